//! The flags that choose the sources and say where they look.

use std::path::PathBuf;

use crate::lifecycle::fact::Source;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "observe")]
#[command(next_help_heading = "Sources")]
pub struct Options {
    /// The sources to run
    #[arg(
        long,
        env = "PODSPAN_SOURCES",
        value_delimiter = ',',
        default_value = "pods,cri,containerd,files,events,ports,cgroups"
    )]
    pub(super) sources: Vec<SourceName>,

    /// This node's name in Kubernetes [default: $NODE_NAME, or else the hostname]
    #[arg(long, env = "PODSPAN_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,

    /// Credentials for the API server [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "PODSPAN_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The container runtime's socket [default: that of k3s, RKE2, k0s, MicroK8s, CRI-O or containerd]
    #[arg(long, env = "PODSPAN_RUNTIME_SOCKET", value_name = "PATH")]
    pub(super) runtime_socket: Option<PathBuf>,

    #[command(flatten)]
    pub(super) roots: Roots,

    /// The host's /proc, where a pod's listening ports are read
    #[arg(long, env = "PODSPAN_PROC_ROOT", value_name = "DIR", default_value = "/proc")]
    pub(super) proc_root: PathBuf,

    /// The host's cgroups, where a container's CPU time and memory kills are read
    #[arg(long, env = "PODSPAN_CGROUP_ROOT", value_name = "DIR", default_value = "/sys/fs/cgroup")]
    pub(super) cgroup_root: PathBuf,

    /// The most requests for troubled pods' Events in a minute, after a burst of 10
    #[arg(long, env = "PODSPAN_EVENTS_PER_MINUTE", value_name = "N", default_value_t = 12)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=600))]
    pub(super) events_per_minute: u32,

    /// Keep the output of failed probes and hooks, and start errors, which may hold secrets
    #[arg(long, env = "PODSPAN_KEEP_WORKLOAD_OUTPUT")]
    pub(super) keep_workload_output: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Sources")]
pub struct ClusterOptions {
    /// Credentials for the API server [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "PODSPAN_KUBECONFIG", value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,

    /// The most requests in a minute for the Events of unschedulable pods and stalled rollouts. 0 reads none
    #[arg(long, env = "PODSPAN_EVENTS_PER_MINUTE", value_name = "N", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=600))]
    pub(super) events_per_minute: u32,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Roots {
    /// The kubelet's root directory [default: /var/lib/kubelet, or that of k0s or MicroK8s]
    #[arg(long, env = "PODSPAN_KUBELET_ROOT", value_name = "DIR")]
    pub kubelet_root: Option<PathBuf>,

    /// Where the kubelet makes each pod's log directory
    #[arg(long, env = "PODSPAN_POD_LOG_ROOT", value_name = "DIR", default_value = "/var/log/pods")]
    pub pod_log_root: PathBuf,

    /// Where the kubelet links each container's log
    #[arg(long, env = "PODSPAN_CONTAINER_LOG_ROOT", value_name = "DIR", default_value = "/var/log/containers")]
    pub container_log_root: PathBuf,

    /// Where the runtime keeps the results of CNI calls
    #[arg(long, env = "PODSPAN_CNI_RESULTS_ROOT", value_name = "DIR", default_value = "/var/lib/cni/results")]
    pub cni_results_root: PathBuf,

    /// Where the runtime keeps network namespaces
    #[arg(long, env = "PODSPAN_NETNS_ROOT", value_name = "DIR", default_value = "/var/run/netns")]
    pub netns_root: PathBuf,

    /// Where Multus keeps the list of each pod's networks, if the node has Multus
    #[arg(long, env = "PODSPAN_MULTUS_ROOT", value_name = "DIR", default_value = "/var/lib/cni/multus")]
    pub multus_root: PathBuf,

    /// Where CRI-O makes a directory for each container: `overlay-containers` in its runroot
    #[arg(long, env = "PODSPAN_CRIO_CONTAINER_ROOT", value_name = "DIR")]
    #[arg(default_value = "/run/containers/storage/overlay-containers")]
    pub crio_container_root: PathBuf,

    /// Where CRI-O makes a temporary directory for each pull
    #[arg(long, env = "PODSPAN_CRIO_PULL_ROOT", value_name = "DIR", default_value = "/var/tmp")]
    pub crio_pull_root: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SourceName {
    /// The node's pods, from the API server
    Pods,
    /// Read calls to the container runtime
    Cri,
    /// containerd's own events and leases
    Containerd,
    /// The node's directories and mount table
    Files,
    /// The Warning Events of pods that stall or fail, from the API server
    Events,
    /// When a probed port opens, from /proc
    Ports,
    /// A starting container's CPU time, throttling and memory kills
    Cgroups,
}

impl SourceName {
    pub fn source(self) -> Source {
        match self {
            Self::Pods => Source::Pods,
            Self::Cri => Source::Cri,
            Self::Containerd => Source::Containerd,
            Self::Files => Source::Files,
            Self::Events => Source::Events,
            Self::Ports => Source::Ports,
            Self::Cgroups => Source::Cgroups,
        }
    }
}

impl Options {
    pub fn node_name(&self) -> String {
        let given = [self.node_name.clone(), std::env::var("NODE_NAME").ok()];
        given.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or_else(hostname)
    }
}

/// In lower case, as the kubelet registers it.
pub fn hostname() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_lowercase()
}
