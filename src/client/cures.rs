//! What to change in the chart for each fault. An agent's own message names a flag or a right.

pub const NO_AGENT: &str = "Let the chart's tolerations, nodeSelector and affinity include the node. If no node has \
    an agent, `kubectl describe daemonset` says why: GKE needs host.preset=gke, and OpenShift host.preset=openshift";
pub const VERSIONS: &str = "Set image.tag to one version, and let the rollout finish";

/// The first of these whose words are in the message applies.
const BY_MESSAGE: [(&str, &str); 13] = [
    ("--runtime-socket", "Set host.preset, or host.paths.runtimeSocket"),
    ("--kubelet-root", "Set host.preset, or host.paths.kubeletRoot"),
    ("--pod-log-root", "Set host.paths.podLogRoot"),
    ("--cgroup-root", "Set host.paths.cgroupRoot, or do without with sources.cgroups=false"),
    (
        "hostPID",
        "sources.ports=true sets hostPID: run `helm upgrade` to put it back. If a policy removes it, set sources.ports=false",
    ),
    ("`events`", "sources.events=true grants it: run `helm upgrade` to put it back, or set sources.events=false"),
    ("ClusterRole", "The chart's ClusterRole grants it: run `helm upgrade` to put the role and its binding back"),
    ("run as root", "Set mode=host and, where SELinux is enforcing, host.seLinuxOptions.type=spc_t"),
    ("OTEL_EXPORTER_OTLP_HEADERS", "Set otlp.headersSecret.name"),
    ("OTEL_EXPORTER_OTLP_PROTOCOL", "Set otlp.endpoint and otlp.protocol"),
    ("OTEL_EXPORTER_OTLP_CERTIFICATE", "Set those variables in extraEnv, and mount the files with extraVolumes"),
    ("OTEL_", "Set that variable in extraEnv"),
    ("cannot send", "Check otlp.endpoint"),
];

/// Empty where no chart value helps, as for a limit of the node's kernel.
pub fn for_message(message: &str) -> &'static str {
    BY_MESSAGE.iter().find(|(words, _)| message.contains(words)).map_or("", |(_, cure)| cure)
}

/// For a pod whose container waits with this reason.
pub fn for_waiting(reason: &str) -> &'static str {
    match reason {
        "ContainerCreating" => {
            "Nothing, if the pod is only seconds old: ask again. If `kubectl describe pod` names a missing directory, \
             set host.preset, or host.paths.runtimeSocket or host.paths.kubeletRoot"
        }
        "CreateContainerConfigError" => "Check that the Secret in otlp.headersSecret.name exists",
        "CrashLoopBackOff" => "Its log names the setting that it refuses. If it was OOMKilled, raise resources.limits",
        "Pending" => "`kubectl describe pod` says why it has no node: check resources and priorityClassName",
        _ if reason.contains("Image") => "Set image.repository, image.tag and imagePullSecrets",
        _ => "",
    }
}
