# docs/install.md walks through these, and docs/security.md says what each kind of access exposes.

image:
  # No image is published: build deploy/Dockerfile and name your copy here.
  repository: podspan
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# `host` reads the node. `restricted` reads only the API server, whatever `sources` says, and passes the
# Pod Security level of that name; its timelines are coarser.
mode: host

# The pod watch is always on. A source that is off takes its access with it.
sources:
  # These two mount the directory of the runtime's socket, which is as good as root on the node.
  cri: true
  containerd: true
  # Mounts the kubelet's root, which holds every pod's volumes, and five more directories; seven on CRI-O.
  files: true
  # Grants `list` on Events and `get` on PersistentVolumeClaims, both for pods that stall.
  events: true
  # Sets hostPID, which shows the agent every process on the node. Needs `cri`.
  ports: true
  # Mounts /sys/fs/cgroup, for CPU throttling and memory kills. It is off if `cri`, `containerd` and `files` all are.
  cgroups: true

host:
  # containerd, aks, crio, eks, gke, k0s, k3s, microk8s, openshift or rke2: see presets.yaml. In either mode, gke
  # adds a ResourceQuota for the priority class, and openshift leaves the user to the cluster.
  preset: containerd
  # In place of the preset's: any of runtimeSocket, kubeletRoot, podLogRoot, containerLogRoot, cniResultsRoot,
  # netnsRoot, multusRoot, crioContainerRoot, crioPullRoot, cgroupRoot and stateDir.
  paths: {}
  # Writes to /var/lib/podspan/agent, so that a restart loses no startup and a new node's first pods are reported.
  state: true
  # How much of that directory finished startups and terminations may take.
  historyMiB: 32
  # Where SELinux is enforcing, reading the node takes {type: spc_t}, which openshift sets.
  seLinuxOptions: {}

# `podspan cluster`: rollouts, and pods that have no node. It may list and watch every pod and workload.
cluster:
  enabled: false
  # Every replica answers `explain`, and only the oldest exports.
  replicas: 1
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 256Mi
  priorityClassName: ""
  tolerations: []
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  extraEnv: []

# Traces the agent's node while its pod network is broken, but opens the API to the node and to every
# other pod on the node's network.
hostNetwork: false

otlp:
  # Such as http://collector.monitoring:4318. $(NODE_IP) is the node's address. Empty sends nothing.
  endpoint: ""
  # Or grpc.
  protocol: http/protobuf
  # A Secret of yours in the release's namespace, whose key holds `name=value,...`.
  headersSecret:
    name: ""
    key: headers
  # Such as {k8s.cluster.name: production}.
  resourceAttributes: {}

traces:
  sampleRatio: 1
  keepSlowerThan: 30s
  excludeNamespaces: []

metrics:
  # "[::]" where pods have IPv6 addresses.
  address: 0.0.0.0
  port: 9464
  # `namespace`, `workload` or both, on the metrics of whole startups.
  labels: [namespace, workload]
  maxLabelValues: 50
  # Far fewer series, if Prometheus takes native histograms. One that does not still gets the classic buckets.
  nativeHistograms: false

api:
  # Always on loopback, so that it is reached only by port-forward.
  port: 9465

# One Event on each slow or stuck pod, so that `kubectl describe pod` gives the cause. Grants `create` on Events.
podEvents:
  enabled: false
  slowerThan: 30s
  # For each node.
  perMinute: 10

users:
  # These groups may run `podspan explain`, `top` and `status`, and so read every namespace's pods and startups.
  groups: []

# The most time that the platform may add to a startup.
sloObjective: 60s
slo:
  # The share of startups that should meet it in 30 days.
  target: 0.99
  # These count for neither the SLO nor the agents' alerts about pods.
  excludeNamespaces: []
stuckAfter: 5m
logFormat: json
# Where the page links to a trace, such as https://jaeger.example.com/trace/{traceId}.
traceUrl: ""

# These two need the Prometheus Operator, and whatever labels your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # Also alert on pods that are never scheduled. Needs kube-state-metrics, and `cluster` has its own alert for that.
  unscheduled: false
  # Where docs/runbook.md is published. Each alert's runbook_url is this and an anchor.
  runbookUrl: ""

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  # Empty means the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

resources:
  requests:
    cpu: 50m
    memory: 32Mi
  limits:
    # The agent has one busy thread. A lower limit would throttle it, and so delay its timestamps.
    cpu: "1"
    memory: 128Mi

priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
# EKS's Fargate nodes and virtual kubelets, as on AKS, run no DaemonSet's pods.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
            - {key: type, operator: NotIn, values: [virtual-kubelet]}
maxUnavailable: 10%
podLabels: {}
podAnnotations: {}

# Every flag of `podspan watch` has a variable. The volumes are for such things as a collector's certificates.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
