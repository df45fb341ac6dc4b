//! One kind of trace: a pod's startup.

use std::sync::Arc;

use super::kind;
use super::spec::PodSpec;
use super::time::{Micros, Time};
use super::trace::{Subject, Trace, TraceId};

pub type Startup = Trace<PodStartup>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodStartup {
    pub uid: String,
    pub spec: Arc<PodSpec>,
    /// Unless it is the pod's first startup: what caused it, and the trace of the first.
    pub restart: Option<(Trigger, TraceId)>,
    /// The sandbox's end, before any pull.
    pub ready_to_start_containers: Option<Time>,
    /// The official SLI, for a pod that is eligible and whose containers have all started.
    pub sli: Option<Micros>,
    /// How far, at the least, the API server's clock is ahead of the node's.
    pub clock_skew: Option<Micros>,
}

/// Why all of a pod's containers start again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    SandboxLost,
    RestartAllContainers,
}

impl Subject for PodStartup {
    const SPAN: &str = kind::POD_STARTUP;

    fn pod(&self) -> Option<(&str, &PodSpec)> {
        Some((&self.uid, &self.spec))
    }
}

impl Trigger {
    pub fn name(self) -> &'static str {
        match self {
            Self::SandboxLost => "sandbox_lost",
            Self::RestartAllContainers => "restart_all_containers",
        }
    }
}
