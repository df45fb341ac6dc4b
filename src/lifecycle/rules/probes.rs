//! What a probe's results add up to, and how long it can keep a container waiting. `prober/worker.go`, `doProbe`.

use super::delays::RELIST;
use super::transitions::Phase;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::kind;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Check, Probe};
use crate::lifecycle::time::Micros;

/// A probe's latest result, and how often in a row it has come.
#[derive(Clone, Copy, Default)]
pub struct Streak {
    passed: bool,
    length: u32,
}

impl Streak {
    /// Notes `times` equal results, and tells whether they reach the probe's threshold.
    pub fn decides(&mut self, probe: Probe, passed: bool, times: u32) -> bool {
        *self = Self { passed, length: times.saturating_add(if self.passed == passed { self.length } else { 0 }) };
        self.length >= if passed { probe.success_threshold } else { probe.failure_threshold }
    }
}

/// The probe that has to pass in this phase.
pub fn awaited(phase: Phase) -> Option<Check> {
    match phase {
        Phase::StartupProbe => Some(Check::Startup),
        Phase::ReadinessProbe => Some(Check::Readiness),
        _ => None,
    }
}

/// The probe whose failure makes the kubelet kill a container in this phase. Liveness is not probed until the
/// startup probe has passed. `kuberuntime/kuberuntime_manager.go`, `computePodActions`.
pub fn killer(phase: Phase) -> Option<Check> {
    match phase {
        Phase::StartupProbe => Some(Check::Startup),
        Phase::ReadinessProbe | Phase::Run => Some(Check::Liveness),
        _ => None,
    }
}

/// The least time from a container's start until this probe can have failed often enough. The initial delay is
/// compared in whole seconds, so it can end up to one early.
pub fn earliest_kill(probe: Probe) -> Micros {
    (probe.initial_delay() - Micros::SECOND) + probe.period().times(i64::from(probe.failure_threshold) - 1)
}

/// The time that a run of passing attempts needs, counted from the attempt before them.
pub fn passing_time(probe: Probe) -> Micros {
    probe.period().times(probe.success_threshold.into())
}

/// The longest that a healthy container can wait for this probe to pass. A relist must first show it running.
pub fn longest_wait(probe: Probe) -> Micros {
    RELIST + probe.initial_delay() + passing_time(probe) + probe.timeout()
}

/// Adds `wait.probe` to a probe that has passed. It begins with the last sign that the probe could not pass yet:
/// the probe's own start, its last failed attempt, or `unhealthy_until`.
pub fn add_wait(probe: &mut Operation, unhealthy_until: Option<Bounds>) -> Option<&mut Operation> {
    let passed = probe.end?;
    let since = probe.parts.iter().filter_map(|attempt| attempt.end).chain(unhealthy_until).fold(probe.start, Ord::max);
    Some(probe.part(kind::WAIT_PROBE, since.not_after(passed.best), Some(passed)))
}
