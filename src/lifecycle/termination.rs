//! One kind of trace: a pod's termination, from its deletion until the kubelet has let it go.

use std::sync::Arc;

use super::kind;
use super::spec::PodSpec;
use super::trace::{Subject, Trace, TraceId};

pub type Termination = Trace<PodTermination>;

#[derive(Clone, Debug, PartialEq)]
pub struct PodTermination {
    pub uid: String,
    pub spec: Arc<PodSpec>,
    /// The trace of the pod's first startup.
    pub startup: TraceId,
}

impl Subject for PodTermination {
    const SPAN: &str = kind::POD_TERMINATION;

    fn pod(&self) -> Option<(&str, &PodSpec)> {
        Some((&self.uid, &self.spec))
    }
}
