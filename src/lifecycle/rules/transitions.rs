//! What the kubelet does next, after each operation that succeeds or fails.

use super::exits::{AfterExit, after_exit};
use super::plan::{Milestone, Plan, Unit};
use super::waits::{Due, Wait};
use crate::lifecycle::kind;
use crate::lifecycle::operation::{ExitCause, Operation};
use crate::lifecycle::spec::{Container, Role};

/// What is done for one instance of a container, in order. `kuberuntime/kuberuntime_container.go`,
/// `startContainer`, and then `prober/worker.go`, `doProbe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Only after a failure: the instance is stopped, so that the next can begin.
    Kill,
    Pull,
    Create,
    Start,
    PostStart,
    Init,
    StartupProbe,
    ReadinessProbe,
    /// It is ready, and nothing is due until it exits.
    Run,
}

const PHASES: [(Phase, &str); 9] = [
    (Phase::Kill, kind::TEARDOWN),
    (Phase::Pull, kind::PULL),
    (Phase::Create, kind::CREATE),
    (Phase::Start, kind::START),
    (Phase::PostStart, kind::POST_START),
    (Phase::Init, kind::INIT),
    (Phase::StartupProbe, kind::STARTUP_PROBE),
    (Phase::ReadinessProbe, kind::READINESS_PROBE),
    (Phase::Run, kind::RUN),
];

/// Where one stage of a plan stands.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub due: Due,
    /// A container's phase that is due or under way. Unset once it has exited for good, and for any other unit.
    pub phase: Option<Phase>,
    /// The furthest milestone that stands.
    pub reached: Option<Milestone>,
    failures: u32,
}

impl Progress {
    pub fn new(unit: Unit, due: Due) -> Self {
        Self { due, phase: matches!(unit, Unit::Container(_)).then_some(Phase::Pull), reached: None, failures: 0 }
    }

    /// Moves past an operation, or into one that is still running.
    pub fn advance(&mut self, plan: &Plan, unit: Unit, operation: &Operation) {
        let wait = match unit {
            // A static pod is not woken when its predecessor has stopped, but asks again like a failed sync.
            // `pod_workers.go`, `allowPodStart`.
            _ if operation.kind == kind::WAIT_PREDECESSOR => Wait::Retry { of: kind::ADMIT, failures: 1 },
            _ if kind::is_wait(&operation.kind) => Wait::None,

            Unit::Container(index) => self.in_container(plan, &plan.spec.containers[index], operation),
            _ => self.in_set_up(plan, unit, operation),
        };
        self.due = Due {
            at: operation.end.unwrap_or(operation.start),
            wait: if plan.polls { wait } else { wait.without_polling() },
            noticed: operation.noticed,
            open_ended: operation.retried_unseen || operation.count > 1,
        };
    }

    fn in_container(&mut self, plan: &Plan, container: &Container, operation: &Operation) -> Wait {
        let Some(phase) = Phase::of(&operation.kind) else { return Wait::None };
        let failed = operation.failure.is_some();
        let (next, wait) = match (phase, operation.exit) {
            _ if operation.end.is_none() => (Some(phase), Wait::None),
            (_, Some(exit)) if exit.cause == ExitCause::PodStopped => (Some(Phase::Kill), Wait::Teardown),
            // `kuberuntime/kuberuntime_manager.go`, `computePodActions`.
            (_, Some(exit)) => match after_exit(&plan.spec, container, exit.code) {
                AfterExit::Restart => (Some(Phase::Pull), Wait::Restart { restarts: exit.restarts }),
                AfterExit::Stay if container.role == Role::Init && exit.code == Some(0) => {
                    (self.phase, self.reached) = (None, Some(Milestone::Done));
                    return Wait::Relist;
                }
                AfterExit::Stay | AfterExit::RestartAll => (None, Wait::None),
            },
            // After a failed postStart hook the kubelet kills the container, within the same sync and with the pod's
            // grace period. The next container waits until it has exited. That exit then counts like any other, so
            // the restart policy decides what follows.
            // `kuberuntime/kuberuntime_container.go`, the end of `startContainer`.
            (Phase::PostStart, None) if failed => {
                self.phase = Some(Phase::Kill);
                return Wait::None;
            }
            // A failed pull or create is tried again from the pull, in a later sync. The same function.
            (_, None) if failed => (Some(Phase::Pull), self.retry(phase.kind(), operation)),
            // `kubelet.go`, `syncLoopIteration`: a readiness result is published at once; a startup one needs a sync.
            (Phase::StartupProbe, None) => (Some(phase.next(container)), Wait::NextSync),
            (Phase::ReadinessProbe, None) => (Some(Phase::Run), Wait::StatusUpdate),
            (_, None) => {
                let next = phase.next(container);
                (Some(next), if next > Phase::StartupProbe { Wait::Relist } else { Wait::None })
            }
        };
        // Whether a launch succeeds or fails, the sync goes on to the next regular container.
        // `kuberuntime/kuberuntime_manager.go`, the end of `SyncPod`.
        let attempted = failed || operation.exit.is_some() || next > Some(Phase::PostStart) || self.reached.is_some();
        self.reached = match next {
            Some(Phase::Run) => Some(Milestone::Done),
            Some(Phase::ReadinessProbe) => Some(Milestone::Initialized),
            _ => attempted.then_some(Milestone::Attempted),
        };
        self.phase = next;
        wait
    }

    fn in_set_up(&mut self, plan: &Plan, unit: Unit, operation: &Operation) -> Wait {
        if operation.failure.is_some() {
            return self.retry(kind::ALL.iter().find(|kind| **kind == operation.kind).unwrap_or(&""), operation);
        }

        self.reached = (operation.end.is_some() && operation.kind != kind::SCHEDULE).then_some(Milestone::Done);
        // Volumes are set up beside the sync, which looks for them. `kubelet.go`, `SyncPod`.
        match unit {
            Unit::Admission if self.reached.is_some() && !plan.spec.volumes.is_empty() => Wait::VolumePoll,
            Unit::Volume(_) => Wait::VolumePoll,
            Unit::Gate(_) => Wait::StatusUpdate,
            _ => Wait::None,
        }
    }

    fn retry(&mut self, of: &'static str, operation: &Operation) -> Wait {
        self.failures = self.failures.saturating_add(operation.count);
        Wait::Retry { of, failures: self.failures }
    }
}

impl Phase {
    pub fn of(kind: &str) -> Option<Self> {
        PHASES.into_iter().find(|(_, known)| *known == kind).map(|(phase, _)| phase)
    }

    pub fn kind(self) -> &'static str {
        PHASES[self as usize].1
    }

    /// The first later phase that applies to this container.
    pub fn next(self, container: &Container) -> Self {
        let applies = |phase: &Self| match phase {
            Self::PostStart => container.post_start.is_some(),
            Self::Init => container.role == Role::Init,
            Self::StartupProbe => container.startup_probe.is_some(),
            Self::ReadinessProbe => container.readiness_probe.is_some(),
            _ => true,
        };
        PHASES.into_iter().skip(self as usize + 1).map(|(phase, _)| phase).find(applies).unwrap_or(Self::Run)
    }

    /// Whether the pod's one worker is busy with it, and so can do nothing for another container. `pod_workers.go`.
    pub fn occupies_the_worker(self) -> bool {
        self <= Self::PostStart
    }
}
