//! The flags that say where and how pods are run.

use std::path::PathBuf;

use crate::lifecycle::time::Micros;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "drive")]
pub struct Options {
    /// Pull every image while volumes, devices and networks are being set up
    #[arg(long)]
    pub overlap_pulls: bool,

    /// Give up on a pod that is not ready after this long
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub timeout: Micros,

    /// Give containers at most this long to stop [default: the pod's grace period]
    #[arg(long, value_name = "DURATION")]
    pub grace_period: Option<Micros>,

    /// Leave the pods as they are at the end, until `podspan run --clear`
    #[arg(long)]
    pub keep: bool,

    /// A shell command to tell when a pod becomes ready to start containers, or ceases to be
    #[arg(long, value_name = "COMMAND")]
    pub on_ready_to_start: Option<String>,

    /// The container runtime's socket [default: that of k3s, RKE2, k0s, MicroK8s, CRI-O or containerd]
    #[arg(long, env = "PODSPAN_RUNTIME_SOCKET", value_name = "PATH", help_heading = "Node")]
    pub runtime_socket: Option<PathBuf>,

    /// Where CSI and DRA plugins register [default: /var/lib/kubelet, or that of k0s or MicroK8s]
    #[arg(long, env = "PODSPAN_KUBELET_ROOT", value_name = "DIR", help_heading = "Node")]
    pub kubelet_root: Option<PathBuf>,

    /// Where volumes are made, and what each run owns is recorded
    #[arg(long, env = "PODSPAN_STATE_DIR", value_name = "DIR", help_heading = "Node")]
    #[arg(default_value = "/var/lib/podspan/run")]
    pub state_dir: PathBuf,

    /// Where each pod's log directory is made
    #[arg(long, env = "PODSPAN_POD_LOG_ROOT", value_name = "DIR", help_heading = "Node")]
    #[arg(default_value = "/var/log/pods")]
    pub pod_log_root: PathBuf,

    /// Where the runtime keeps the results of CNI calls
    #[arg(long, env = "PODSPAN_CNI_RESULTS_ROOT", value_name = "DIR", help_heading = "Node")]
    #[arg(default_value = "/var/lib/cni/results")]
    pub cni_results_root: PathBuf,
}
