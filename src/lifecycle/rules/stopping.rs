//! When and in which order a pod's containers are stopped. Numbers index the spec's containers.

use super::delays::MINIMAL_GRACE;
use crate::lifecycle::spec::{Container, PodSpec, RestartPolicy, Role};
use crate::lifecycle::time::Micros;

/// Whether a lost sandbox is replaced. If not, the pod has failed. `kuberuntime/kuberuntime_manager.go`,
/// `computePodActions`.
pub fn replaces_a_lost_sandbox(pod: &PodSpec, has_made_a_container: bool) -> bool {
    pod.restart_policy != RestartPolicy::Never || !has_made_a_container
}

/// Which of the `running` containers get their signal now, as the pod ends: all but the sidecars together, then
/// the sidecars one by one, the last first. No sidecar waits for an init container.
/// `kuberuntime/kuberuntime_termination_order.go`.
pub fn next_to_stop(pod: &PodSpec, running: impl Iterator<Item = usize>) -> Vec<usize> {
    let (mut sidecars, mut next): (Vec<_>, Vec<_>) = running.partition(|&it| pod.containers[it].role == Role::Sidecar);
    if !next.iter().any(|&it| holds_back_sidecars(&pod.containers[it])) {
        next.extend(sidecars.pop());
    }
    next
}

/// Whether the sidecars that still run wait for its exit.
pub fn holds_back_sidecars(container: &Container) -> bool {
    container.role != Role::Init
}

/// How long a container gets from SIGTERM to SIGKILL. All preStop hooks begin at once, a sidecar's too. Then it waits
/// for its turn. Both are taken off the grace period in whole seconds. `kuberuntime/kuberuntime_container.go`,
/// `killContainer`.
pub fn time_to_exit(grace: Micros, hook: Micros, turn: Micros) -> Micros {
    let whole = |time: Micros| Micros::seconds(time.0 / Micros::SECOND.0);
    (grace - whole(hook) - whole(turn)).max(MINIMAL_GRACE)
}

/// Which of the `remaining` containers is removed next, before all start again: regular ones first, and last the
/// one whose exit asked for it. `kuberuntime/kuberuntime_manager.go` in 1.36, `getContainersToReset`.
#[cfg(all(feature = "run", target_os = "linux"))]
pub fn next_to_remove(pod: &PodSpec, remaining: impl Iterator<Item = usize>, cause: Option<usize>) -> Option<usize> {
    remaining.min_by_key(|&index| (Some(index) == cause, pod.containers[index].role != Role::Regular, index))
}
