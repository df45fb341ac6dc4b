//! Turns the attempts of a pod into one flat list of steps, with ids, attempt numbers and shares.

use std::collections::HashMap;
use std::ops::Range;

use super::{Ending, PodAttempt, confine, critical_path};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::fact::{ReportedStep, Source};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Step, StepId, TraceId, Value};
use crate::lifecycle::{key, kind};

/// The most steps in one trace. Past it, those that matter least to its length are counted and left out.
pub const STEP_LIMIT: usize = 400;

/// The steps sorted by start, and how many more there were.
pub fn flatten(trace: TraceId, attempts: Vec<PodAttempt>, reported: &[(Time, ReportedStep)]) -> (Vec<Step>, u32) {
    let mut operations = Vec::new();
    let mut reported = reported.iter().peekable();
    let last = attempts.len().saturating_sub(1);
    for (index, mut attempt) in attempts.into_iter().enumerate() {
        while let Some((start, step)) = reported.next_if(|(start, _)| *start < attempt.until || index == last) {
            operations.extend(adopt(&mut attempt, *start, step));
        }
        operations.extend(critical_path::mark(&mut attempt));
        operations.extend(attempt.stages.into_iter().flatten().flat_map(|stage| stage.steps));
    }
    operations.sort_by_key(|operation| operation.start.best);
    drop_twin_waits(&mut operations);
    let omitted = limit(&mut operations, STEP_LIMIT);
    (number(trace, operations), omitted)
}

/// Gives operations their ids and attempt numbers, and sorts them by start.
pub fn number(trace: TraceId, mut operations: Vec<Operation>) -> Vec<Step> {
    operations.sort_by_key(|operation| operation.start.best);
    let mut flat = Flattener { trace, attempts: HashMap::new(), steps: Vec::with_capacity(operations.len() * 2) };
    operations.into_iter().for_each(|operation| flat.add(operation, None));
    flat.steps.sort_by_key(|step| step.start);
    flat.steps
}

/// Puts a step from outside under the work that encloses it, or hands it back.
fn adopt(attempt: &mut PodAttempt, start: Time, reported: &ReportedStep) -> Option<Operation> {
    let exactly = |at: Time| Bounds::around(at, Micros::ZERO, Source::Reported);
    let mut step = Operation::new("", &reported.subject, exactly(start), Some(exactly(reported.end)));
    step.kind = reported.kind.clone().into();
    step.attributes =
        reported.attributes.iter().map(|(key, text)| (key.clone().into(), Value::from(&**text))).collect();
    confine(&mut step, attempt.from, attempt.until, Ending::Interrupts);

    let (until, Range { start, end }) = (attempt.until, step.start.best..step.end_or(attempt.until));
    let candidates = attempt.stages.iter_mut().flatten().flat_map(|stage| &mut stage.steps);
    let enclosing = candidates.filter(|parent| {
        let about_the_same =
            reported.subject.is_empty() || parent.subject.is_empty() || parent.subject == reported.subject;
        about_the_same && parent.start.best <= start && end <= parent.end_or(until)
    });
    match enclosing.min_by_key(|parent| parent.end_or(until).since(parent.start.best)) {
        Some(parent) => parent.parts.push(step),
        None => return Some(step),
    }
    None
}

/// Stages that are due together each have the wait before them; it is one wait.
fn drop_twin_waits(operations: &mut Vec<Operation>) {
    let shared = |operation: &Operation| {
        (kind::is_wait(&operation.kind) || operation.kind == kind::TEARDOWN) && operation.subject.is_empty()
    };
    let mut kept: Vec<Operation> = Vec::with_capacity(operations.len());
    for operation in operations.drain(..) {
        let mut together = kept.iter_mut().rev().take_while(|other| other.start.best == operation.start.best);
        match together.find(|other| shared(&operation) && other.kind == operation.kind) {
            Some(twin) => {
                twin.critical = twin.critical + operation.critical;
                twin.end = twin.end.zip(operation.end).map(|(one, other)| one.max(other));
            }
            None => kept.push(operation),
        }
    }
    *operations = kept;
}

/// Leaves out the least critical steps past the limit. One unexplained wait takes over their shares.
pub fn limit(operations: &mut Vec<Operation>, most: usize) -> u32 {
    let size = |operation: &Operation| 1 + operation.parts.len();
    let total: usize = operations.iter().map(size).sum();
    if total <= most {
        return 0;
    }
    let share = Operation::whole_share;
    operations.sort_by_key(|operation| std::cmp::Reverse((operation.end.is_none(), share(operation))));
    let mut room = most - 1;
    let fitting = operations
        .iter()
        .take_while(|operation| room.checked_sub(size(operation)).map(|left| room = left).is_some())
        .count();
    let omitted = operations.split_off(fitting);
    if let Some(start) = omitted.iter().map(|operation| operation.start).min() {
        let end = omitted.iter().map(|operation| operation.end).reduce(|one, other| Some(one?.max(other?))).flatten();
        let critical = omitted.iter().map(share).sum();
        operations.push(Operation { critical, ..Operation::new(kind::WAIT_UNEXPLAINED, "omitted steps", start, end) });
    }
    operations.sort_by_key(|operation| operation.start.best);
    omitted.iter().map(size).sum::<usize>() as u32
}

struct Flattener {
    trace: TraceId,
    /// The attempts so far, by the id that stands for a kind and subject.
    attempts: HashMap<StepId, u32>,
    steps: Vec<Step>,
}

impl Flattener {
    fn add(&mut self, operation: Operation, parent: Option<StepId>) {
        let Operation { kind, subject, start, end, failure, count, critical, mut attributes, parts, .. } = operation;
        let earlier = self.attempts.entry(self.trace.step_id(&kind, &subject, 0)).or_default();
        let attempt = earlier.saturating_add(1);
        *earlier = earlier.saturating_add(count);
        if count > 1 {
            attributes.push((key::ATTEMPTS.into(), i64::from(count).into()));
        }
        let id = self.trace.step_id(&kind, &subject, attempt);
        // A step whose start is a guess must not pass for a measured one.
        let guessed = start.source == Source::Inferred && Some(start.uncertainty()) >= end.map(Bounds::uncertainty);
        self.steps.push(Step {
            id,
            parent,
            kind,
            subject,
            attempt,
            count,
            start: start.best,
            end: end.map(|end| end.best),
            failure,
            critical,
            source: end.filter(|_| !guessed).unwrap_or(start).source,
            uncertainty: end.map_or(Micros::ZERO, Bounds::uncertainty).max(start.uncertainty()),
            attributes,
        });
        parts.into_iter().for_each(|part| self.add(part, Some(id)));
    }
}
