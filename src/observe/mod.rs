//! The sources: they watch a node, change nothing, and send what they see as facts.

mod backoff;
mod cgroups;
mod cluster;
mod containerd;
mod cri;
mod events;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod node_boot;
mod objects;
mod options;
mod pods;
mod ports;
mod readiness;
mod reduced;
mod runtime;
mod supervisor;
mod volume_path;

use tokio::sync::{mpsc, watch};

use self::options::SourceName;
pub use self::options::{ClusterOptions, Options};
use self::supervisor::{Outlet, supervise};
#[cfg(feature = "run")]
pub use self::{
    files::{kubelet_root, networks},
    options::hostname,
    runtime::Runtime,
    supervisor::Failure,
};
use crate::lifecycle::fact::{Fact, Source};
use crate::lifecycle::time::Time;
use crate::lifecycle::wants::Wants;

/// Questions for CRI beyond this many are dropped, so that a slow answer never holds up events.
const QUESTION_LIMIT: usize = 1024;

/// Where the sources take up from.
pub struct Past {
    /// The pods that an earlier agent last knew to be in the API.
    pub pods: Vec<String>,
    /// What happened on the node before this is of no interest.
    pub since: Time,
}

/// Starts the chosen sources on the current runtime. They end when the receiver of `facts` is dropped.
pub fn spawn(options: Options, past: Past, facts: mpsc::Sender<Fact>, wants: watch::Receiver<Wants>) {
    let outlet = |source| Outlet::new(source, facts.clone());
    let socket = &options.runtime_socket;
    let events = outlet(Source::Containerd);
    let (ask, questions) = mpsc::channel(QUESTION_LIMIT);

    if options.sources.contains(&SourceName::Pods) {
        supervise(pods::Pods::new(&options, past.pods), outlet(Source::Pods));
        node_boot::spawn(&options, wants.clone(), outlet(Source::Pods));
    }
    if options.sources.contains(&SourceName::Files) {
        supervise(files::Files::new(options.roots.clone(), wants.clone()), outlet(Source::Files));
    }
    if options.sources.contains(&SourceName::Events) {
        supervise(events::Events::new(&options, wants.clone()), outlet(Source::Events));
    }
    if options.sources.contains(&SourceName::Ports) {
        supervise(ports::Ports::new(options.proc_root.clone(), wants.clone()), outlet(Source::Ports));
    }
    if options.sources.contains(&SourceName::Cgroups) {
        supervise(cgroups::Cgroups::new(options.cgroup_root.clone(), wants.clone()), outlet(Source::Cgroups));
    }
    if options.sources.contains(&SourceName::Cri) {
        supervise(cri::Cri::new(socket.clone(), wants.clone(), events.state(), questions), outlet(Source::Cri));
    }
    if options.sources.contains(&SourceName::Containerd) {
        supervise(containerd::Containerd::new(socket.clone(), wants, ask, past.since), events);
    }
}

/// The same for `podspan cluster`.
pub fn spawn_for_cluster(options: ClusterOptions, facts: mpsc::Sender<Fact>, wants: watch::Receiver<Wants>) {
    let outlet = |source| Outlet::new(source, facts.clone());
    let (workloads, kubeconfig) = (outlet(Source::Workloads), &options.kubeconfig);
    supervise(
        objects::AllPods { kubeconfig: kubeconfig.clone(), workloads_up: workloads.state() },
        outlet(Source::Pods),
    );
    supervise(objects::Workloads { kubeconfig: kubeconfig.clone() }, workloads);
    if options.events_per_minute > 0 {
        supervise(events::Events::for_cluster(&options, wants), outlet(Source::Events));
    }
}
