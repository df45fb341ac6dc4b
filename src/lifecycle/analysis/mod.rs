//! What a startup's attempts add up to: its steps, its SLI and its advice.

mod advice;
mod sli;
mod what_if;

use super::fact::{ReportedStep, Source};
use super::kind;
use super::layout::{PodAttempt, steps};
use super::rules::{Plan, Unit};
use super::startup::Startup;
use super::time::Time;
use super::trace::Outcome;

/// Fills in a startup from its closed attempts. `started` tells when a container was first known to have started.
pub fn complete(
    startup: &mut Startup,
    plan: &Plan,
    attempts: Vec<PodAttempt>,
    reported: &[(Time, ReportedStep)],
    started: impl Fn(usize) -> Option<Time>,
) {
    let sandbox = attempts.iter().rev().find_map(|attempt| attempt.stage(Unit::Sandbox)?.steps.last());
    let sandbox = sandbox.filter(|step| step.kind == kind::SANDBOX && step.failure.is_none()).and_then(|it| it.end);
    startup.subject.ready_to_start_containers =
        sandbox.filter(|end| end.source != Source::Inferred).map(|end| end.best);
    let ready = attempts.last().filter(|_| startup.outcome == Outcome::Ready);
    startup.advice = ready.map(|attempt| advice::give(plan, attempt)).unwrap_or_default();
    (startup.steps, startup.omitted_steps) = steps::flatten(startup.trace_id, attempts, reported);
    startup.subject.sli = sli::measure(startup, started);
}
