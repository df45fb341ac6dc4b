//! What each command's help ends with.

pub const PODSPAN: &str = "\
Examples:
  podspan demo                  See it work, with no cluster
  podspan status                Check an install
  podspan top -A --stuck        What is stuck now?
  podspan explain deploy/web    Why was that rollout slow, and what do I change?";

pub const EXPLAIN: &str = "\
The answer leads with the cause. Then come the steps on a time axis, and what to change. The critical path is the chain \
of steps that the pod really waited for: shortening any other step saves nothing.

Examples:
  podspan explain web-0 -n shop           One pod, whether it is Ready or stuck
  podspan explain web-0 --web             The same in a browser
  podspan explain web-0 --jaeger URL      The same from its trace, when its node is gone
  podspan explain deploy/web              The latest rollout, then its slowest pod
  podspan explain deploy/web --follow     Like kubectl rollout status, with the reason for each wait
  podspan explain deploy/web -o patch | kubectl patch deploy/web --patch-file /dev/stdin";

pub const TOP: &str = "\
A pod is stuck if it is not Ready after five minutes, or the agent's --stuck-after.

Examples:
  podspan top -A                          The slowest workloads of the cluster
  podspan top -n shop -l team=payments    Those of one team
  podspan top -A --stuck                  What is stuck now";

pub const STATUS: &str = "\
It exits with status 1 if any check fails.

Examples:
  podspan status                                  Every node
  podspan status -l node-pool=web                 The nodes with a label
  podspan status --agent http://127.0.0.1:9465    One agent";

pub const DEMO: &str = "\
Examples:
  podspan demo
  OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 podspan demo    Send its traces to Jaeger too";

pub const REPLAY: &str = "\
It exits with status 1 if --pod or --namespace matches nothing.

Examples:
  podspan replay node.jsonl --pod web-0
  podspan replay node.jsonl -o json > startups.json
  cat node.jsonl.1 node.jsonl | podspan replay -";

pub const COMPARE: &str = "\
Exit status: 0 within budget, 1 over budget, 2 for bad input or a budget with nothing to judge.

Examples:
  podspan explain deploy/web -o json > before.json    And the same after your change
  podspan compare before.json after.json
  podspan compare before.json after.json --max-total 30s
  podspan compare deploy/web@3 deploy/web@4 -n shop --jaeger http://localhost:16686";

pub const COMPLETIONS: &str = "\
Example:
  source <(podspan completions bash)";

#[cfg(target_os = "linux")]
pub const WATCH: &str = "\
The Helm chart runs this on every node. A source is one thing that the agent reads, such as the pod watch or the \
container runtime. With fewer sources the answers are coarser.

Examples:
  podspan watch                          On a node, as root
  podspan watch --sources pods,events    With no access to the node
  podspan watch --record node.jsonl      Keep what it sees, for podspan replay";

#[cfg(target_os = "linux")]
pub const CLUSTER: &str = "\
The Helm chart runs this if cluster.enabled=true.

Examples:
  podspan cluster --kubeconfig ~/.kube/config
  podspan explain deploy/web --cluster-api http://127.0.0.1:9467    Ask it";

#[cfg(all(feature = "run", target_os = "linux"))]
pub const RUN: &str = "\
It needs root, and a container runtime that no kubelet uses. What only a cluster can give, such as a claimed volume or \
a token, gets a stand-in and a warning. A sandbox is the pod's namespaces and network.

Examples:
  podspan run pod.yaml
  podspan run pod.yaml --repeat 20    Percentiles of each step
  helm template ./chart | podspan run -";
