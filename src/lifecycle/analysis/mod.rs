//! What a startup's attempts add up to: its steps, its SLI, its findings and its advice.

mod advice;
pub mod after_ready;
mod blind;
mod edits;
mod failures;
mod findings;
pub mod owner;
mod remedies;
mod sli;
pub mod stopping;
mod what_if;
pub mod words;

pub use self::findings::Circumstances;

use super::fact::{ReportedStep, Source};
use super::kind;
use super::layout::{PodAttempt, steps};
use super::rules::{Plan, Unit};
use super::startup::Startup;
use super::time::Time;
use super::trace::Outcome;

const ADVICE_LIMIT: usize = 5;

/// Fills in a startup from its closed attempts. `started` tells when a container was first known to have started.
pub fn complete(
    startup: &mut Startup,
    plan: &Plan,
    attempts: Vec<PodAttempt>,
    reported: &[(Time, ReportedStep)],
    around: &Circumstances<'_>,
    started: impl Fn(usize) -> Option<Time>,
) {
    let sandbox = attempts.iter().rev().find_map(|attempt| attempt.stage(Unit::Sandbox)?.steps.last());
    let sandbox = sandbox.filter(|step| step.kind == kind::SANDBOX && step.failure.is_none()).and_then(|it| it.end);
    startup.subject.ready_to_start_containers =
        sandbox.filter(|end| end.source != Source::Inferred).map(|end| end.best);
    let ready = startup.outcome == Outcome::Ready;
    let found = findings::diagnose(&plan.spec, &attempts, ready, around);
    if let Some(last) = attempts.last() {
        startup.advice = remedies::give(&plan.spec, &found, |index| advice::cores_wanted(last, index));
        startup.advice.extend(ready.then(|| advice::give(plan, last, &found)).into_iter().flatten());
        startup.advice.truncate(ADVICE_LIMIT);
    }
    startup.findings = found.into_iter().map(|diagnosis| diagnosis.finding).collect();
    (startup.steps, startup.omitted_steps) = steps::flatten(startup.trace_id, attempts, reported);
    startup.subject.sli = sli::measure(startup, started);
}
