//! What is going wrong with a startup, told the same way by the API, the spans and the metrics.

use crate::lifecycle::startup::Startup;
use crate::lifecycle::trace::{Failure, Step, Trace};
use crate::lifecycle::{kind, reason};

/// A step's failure, unless it was only cut short by the startup's end.
pub fn fault(step: &Step) -> Option<&Failure> {
    step.failure.as_ref().filter(|failure| failure.reason != reason::INTERRUPTED)
}

pub fn sandbox_failures(startup: &Startup) -> u32 {
    let failed = startup.steps.iter().filter(|step| step.kind == kind::SANDBOX && fault(step).is_some());
    failed.fold(0, |sum, step| sum.saturating_add(step.count))
}

/// The latest failure that no later attempt has made good.
pub fn latest_failure<S>(startup: &Trace<S>) -> Option<&Failure> {
    latest_among(&startup.steps, |_| true)
}

/// The same, among the attempts at what the current step is, or waits to retry.
pub fn current_failure<S>(startup: &Trace<S>) -> Option<&Failure> {
    let current = startup.current_step()?;
    let whole = startup.steps.iter().find(|step| Some(step.id) == current.parent).unwrap_or(current);
    latest_among(&startup.steps, |step| match (&*whole.subject, kind::is_wait(&whole.kind)) {
        ("", true) => true,
        ("", false) => step.kind == whole.kind,
        // A back-off names the sandbox, which has no subject, by its kind.
        (subject, wait) => step.subject == subject || (wait && step.subject.is_empty() && step.kind == subject),
    })
}

fn latest_among(steps: &[Step], concerned: impl Fn(&Step) -> bool) -> Option<&Failure> {
    steps.iter().enumerate().rev().filter(|(_, step)| concerned(step)).find_map(|(index, step)| {
        let mends = |later: &Step| {
            later.kind == step.kind && later.subject == step.subject && later.end.is_some() && later.failure.is_none()
        };
        // A probe's failed attempts are only a symptom once its container has ended for a reason of its own.
        let superseded = steps[..index].iter().any(|whole| Some(whole.id) == step.parent && fault(whole).is_some());
        fault(step).filter(|_| !superseded && !steps[index..].iter().any(mends))
    })
}
