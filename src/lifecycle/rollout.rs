//! One kind of trace: a workload's rollout, from the change to its spec until `kubectl rollout status` would return.

use super::spec::{PodSpec, Workload};
use super::trace::{Subject, Trace};

pub type Rollout = Trace<WorkloadRollout>;

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadRollout {
    pub namespace: String,
    pub workload: Workload,
    /// As `kubectl rollout history` numbers it.
    pub revision: i64,
    pub trigger: RolloutTrigger,
    /// How many new pods on its critical path started one after another.
    pub waves: u32,
    pub desired: u32,
    /// New pods that are available.
    pub available: u32,
    /// What it is waiting for, or why it did not complete.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutTrigger {
    Install,
    Update,
    /// An update to a template that the workload has had before.
    Rollback,
    ScaleUp,
}

impl RolloutTrigger {
    pub fn name(self) -> &'static str {
        ["install", "update", "rollback", "scale_up"][self as usize]
    }
}

impl Subject for WorkloadRollout {
    const SPAN: &str = "rollout";

    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn workload(&self) -> Option<&Workload> {
        Some(&self.workload)
    }

    fn pod(&self) -> Option<(&str, &PodSpec)> {
        None
    }
}
