//! The sources: they watch a node, change nothing, and send what they see as facts.

mod api_watch;
mod backoff;
mod cgroups;
mod checkup;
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
mod sight;
mod supervisor;
mod volume_path;

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::{mpsc, watch};

use self::checkup::Checkup;
pub use self::cluster::connect;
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
use crate::api::status::Checker;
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
/// What it returns checks them.
pub fn spawn(options: Options, past: Past, facts: mpsc::Sender<Fact>, wants: watch::Receiver<Wants>) -> Checker {
    let outlet = |name: &SourceName| (name.source(), Arc::new(Outlet::new(name.source(), facts.clone())));
    let outlets: BTreeMap<_, _> = options.sources.iter().map(outlet).collect();
    let chosen = |source| outlets.get(&source).cloned();
    let socket = &options.runtime_socket;
    let (ask, questions) = mpsc::channel(QUESTION_LIMIT);
    let pods = pods::Pods::new(&options, past.pods);
    let witnesses = pods.witnesses();

    if let Some(outlet) = chosen(Source::Pods) {
        supervise(pods, outlet);
        node_boot::spawn(&options, wants.clone(), Outlet::new(Source::Pods, facts.clone()));
    }
    if let Some(outlet) = chosen(Source::Files) {
        supervise(files::Files::new(options.roots.clone(), wants.clone()), outlet);
    }
    if let Some(outlet) = chosen(Source::Events) {
        supervise(events::Events::new(&options, wants.clone()), outlet);
    }
    if let Some(outlet) = chosen(Source::Ports) {
        supervise(ports::Ports::new(options.proc_root.clone(), wants.clone()), outlet);
    }
    if let Some(outlet) = chosen(Source::Cgroups) {
        supervise(cgroups::Cgroups::new(options.cgroup_root.clone(), wants.clone()), outlet);
    }
    if let Some(outlet) = chosen(Source::Cri) {
        let streaming = chosen(Source::Containerd).map_or_else(|| watch::channel(None).1, |events| events.state());
        supervise(cri::Cri::new(socket.clone(), wants.clone(), streaming, questions), outlet);
    }
    if let Some(outlet) = chosen(Source::Containerd) {
        supervise(containerd::Containerd::new(socket.clone(), wants, ask, past.since), outlet);
    }
    let checkup = Arc::new(Checkup { options, outlets, witnesses });
    tokio::spawn(checkup.clone().follow());
    Box::new(move || checkup.clone().checks().boxed())
}

/// The same for `podspan cluster`.
pub fn spawn_for_cluster(options: ClusterOptions, facts: mpsc::Sender<Fact>, wants: watch::Receiver<Wants>) -> Checker {
    let outlet = |source| Arc::new(Outlet::new(source, facts.clone()));
    let (pods, workloads, kubeconfig) = (outlet(Source::Pods), outlet(Source::Workloads), &options.kubeconfig);
    supervise(objects::AllPods { kubeconfig: kubeconfig.clone(), workloads_up: workloads.state() }, pods.clone());
    supervise(objects::Workloads { kubeconfig: kubeconfig.clone() }, workloads.clone());
    let mut outlets = vec![(Source::Workloads, workloads), (Source::Pods, pods)];
    if options.events_per_minute > 0 {
        let (_, events) = outlets.push_mut((Source::Events, outlet(Source::Events)));
        supervise(events::Events::for_cluster(&options, wants), events.clone());
    }
    Box::new(move || {
        ready(outlets.iter().map(|(source, outlet)| checkup::of_a_source(*source, outlet)).collect()).boxed()
    })
}
