//! What the controllers of Deployments, StatefulSets and DaemonSets wait for.

use crate::lifecycle::object::{DAEMON_SET, DEPLOYMENT, STATEFUL_SET, Strategy, WorkloadObject};

/// Whether `kubectl rollout status` would return. It does not wait for old pods to stop.
/// `kubectl/pkg/polymorphichelpers/rollout_status.go`.
pub fn is_complete(it: &WorkloadObject) -> bool {
    let rolls = it.strategy != Strategy::OnDelete;
    let no_old_pods = it.workload.kind != DEPLOYMENT || it.total <= it.updated;
    it.observed_generation >= it.generation
        && (!rolls || (it.updated >= it.desired.saturating_sub(it.partition) && no_old_pods))
        && it.available >= it.desired
}

/// Whether a new pod is made only once an old one is gone. A rolling Deployment makes it as soon as the old one is
/// deleted. `pkg/controller/deployment/recreate.go`, `pkg/controller/statefulset/stateful_set_control.go` and
/// `pkg/controller/daemon/update.go`.
pub fn waits_for_old_pods(it: &WorkloadObject) -> bool {
    match it.strategy {
        Strategy::Rolling { surge, .. } => {
            it.workload.kind == STATEFUL_SET || (it.workload.kind == DAEMON_SET && surge == 0)
        }
        Strategy::Recreate | Strategy::OnDelete => true,
    }
}

/// How many pods it replaces at a time.
pub fn batch(it: &WorkloadObject) -> u32 {
    match it.strategy {
        Strategy::Rolling { surge, unavailable } => surge.saturating_add(unavailable).max(1),
        Strategy::Recreate | Strategy::OnDelete => it.desired,
    }
}
