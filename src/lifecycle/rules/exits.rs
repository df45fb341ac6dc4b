//! What a container's exit means: for the container, for the step that it ends, and for the pod.

use crate::lifecycle::operation::{ExitCause, Operation};
use crate::lifecycle::spec::{Container, PodSpec, RestartPolicy, Role};
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::Outcome;
use crate::lifecycle::{kind, reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterExit {
    Stay,
    Restart,
    RestartAll,
}

/// The first matching rule decides, then the container's policy, then the pod's. `container/helpers.go`,
/// `ShouldContainerBeRestarted`. An exit with no code is known only because a restart followed it.
pub fn after_exit(pod: &PodSpec, container: &Container, code: Option<i32>) -> AfterExit {
    let Some(code) = code else { return AfterExit::Restart };
    let rule = container.restart_rules.iter().find(|rule| rule.exit_codes.contains(&code) != rule.negated);
    let policy = container.restart_policy.unwrap_or(pod.restart_policy);
    match (rule, container.role, policy) {
        (Some(rule), ..) if rule.all_containers => AfterExit::RestartAll,
        (_, Role::Init, _) if code == 0 => AfterExit::Stay,
        (Some(_), ..) | (_, Role::Sidecar, _) | (.., RestartPolicy::Always) => AfterExit::Restart,
        (.., RestartPolicy::OnFailure) if code != 0 => AfterExit::Restart,
        _ => AfterExit::Stay,
    }
}

/// Decides whether the exit that ended an operation is a failure of it.
pub fn judge(pod: &PodSpec, container: &Container, operation: &mut Operation) {
    let Some(exit) = operation.exit.filter(|_| operation.kind != kind::TEARDOWN) else { return };
    operation.set_known("process.exit.code", exit.code.map(i64::from));
    let code = exit.code.map(|code| format!("exit code {code}")).unwrap_or_default();
    let finished = exit.code == Some(0) && after_exit(pod, container, exit.code) == AfterExit::Stay;
    match exit.cause {
        _ if operation.failure.is_some() => {}
        // A container that has done its work needs no probe to pass, so all of its time was its run.
        ExitCause::Itself if finished && container.role != Role::Init => {
            operation.kind = kind::RUN.into();
            operation.parts.clear();
        }
        ExitCause::Itself if finished => {}
        ExitCause::Itself => _ = operation.fail(reason::EXITED, &code),
        ExitCause::OutOfMemory => _ = operation.fail(reason::OUT_OF_MEMORY, &code),
        ExitCause::Probe(check) => {
            operation.fail(reason::PROBE_FAILED, &format!("killed after its {} probe failed", check.name()));
        }
        ExitCause::PodStopped => _ = operation.fail(reason::INTERRUPTED, "the kubelet stopped the pod"),
    }
}

/// How and when the pod ended, if it has. `last_exit` gives the time and code of a container's latest instance.
/// Sidecars play no part, as they are stopped afterwards. `kubelet_pods.go`, `getPhase`.
pub fn outcome(pod: &PodSpec, last_exit: impl Fn(usize) -> Option<(Time, i32)>) -> Option<(Outcome, Time)> {
    let final_exits = |role: Role| {
        let containers = pod.containers.iter().enumerate().filter(move |(_, container)| container.role == role);
        containers.map(|(index, container)| {
            last_exit(index).filter(|&(_, code)| after_exit(pod, container, Some(code)) == AfterExit::Stay)
        })
    };
    if let Some((at, _)) = final_exits(Role::Init).flatten().find(|&(_, code)| code != 0) {
        return Some((Outcome::Failed, at));
    }
    let exits: Vec<_> = final_exits(Role::Regular).collect::<Option<_>>()?;
    let outcome = if exits.iter().all(|&(_, code)| code == 0) { Outcome::Completed } else { Outcome::Failed };
    Some((outcome, exits.into_iter().max()?.0))
}
