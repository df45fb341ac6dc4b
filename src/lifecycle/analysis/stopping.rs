//! What a termination's operations add up to: its steps, its findings and its advice.

use std::cmp::Reverse;

use super::words;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::layout::{Ending, confine, critical_path, steps};
use crate::lifecycle::operation::{ExitCause, Operation};
use crate::lifecycle::rules::delays;
use crate::lifecycle::termination::Termination;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Advice, Finding, Saving};
use crate::lifecycle::{code, key, kind};

pub const HANDLE_SIGTERM: &str = "handle_sigterm";
/// A shorter gap is the signals' own imprecision, and goes to the step that follows.
const NEGLIGIBLE: Micros = Micros::millis(100);

/// `reporting` says that it ends with the kubelet's last status, which follows the last operation.
pub fn complete(termination: &mut Termination, mut operations: Vec<Operation>, grace: Micros, reporting: bool) {
    let (from, until, ending) = (termination.start, termination.as_of, Ending::of(termination.outcome));
    let all_done = operations.iter().try_fold(Bounds::inferred(from), |last, it| Some(last.max(it.end?)));
    if let Some(done) = all_done.filter(|done| reporting && done.best < until) {
        // The kubelet needs a relist to go on, and polls for the unmounts. `kubelet.go`, `SyncTerminatedPod`.
        let limit = done.best + delays::RELIST + delays::VOLUME_POLL + delays::lateness(0);
        let end = (limit < until).then(|| Bounds::inferred(limit).or_at(done.best));
        operations.push(Operation::new(kind::WAIT_STATUS_UPDATE, "", done, end));
    }
    operations.iter_mut().for_each(|operation| confine(operation, from, until, ending));
    let mut killed: Vec<_> = operations.iter().filter(|it| was_killed(it)).collect();
    killed.sort_by_key(|stop| Reverse(stop.end_or(until).since(stop.start.best)));
    termination.findings =
        killed.iter().take(super::findings::MOST).map(|it| finding(it, &operations, grace, until)).collect();
    termination.advice.extend(advice(termination, &operations));

    close_small_gaps(&mut operations, from, until);
    // A sidecar's wait ends with the exit that it waited for, which must win the tie.
    operations.sort_by_key(|operation| operation.kind != kind::WAIT_STOP_ORDER);
    let waits = operations.partition_point(|operation| operation.kind == kind::WAIT_STOP_ORDER);
    let holes = critical_path::mark_by_time(&mut operations[waits..], from, until);
    operations.extend(holes);
    termination.omitted_steps = steps::limit(&mut operations, steps::STEP_LIMIT);
    termination.steps = steps::number(termination.trace_id, operations);
}

fn was_killed(operation: &Operation) -> bool {
    operation.exit.is_some_and(|exit| exit.cause == ExitCause::PodStopped)
}

fn hook_is_unseen(stop: &Operation) -> bool {
    stop.attribute(key::INCLUDES_PRE_STOP).is_some()
}

fn close_small_gaps(operations: &mut [Operation], from: Time, until: Time) {
    let mut ends: Vec<Time> = operations.iter().map(|it| it.end_or(until)).chain([from]).collect();
    ends.sort();
    for operation in operations {
        let before = ends[..ends.partition_point(|&end| end <= operation.start.best)].last();
        if let Some(&end) = before.filter(|&&end| operation.start.best.since(end) < NEGLIGIBLE) {
            operation.start = operation.start.moved_to(end);
        }
    }
}

/// When the kubelet began to stop the pod. The grace period runs from there.
fn began(operations: &[Operation]) -> Option<Time> {
    operations.iter().filter(|it| it.kind != kind::WAIT_RELIST).map(|it| it.start.best).min()
}

/// Whether the container itself had the time to exit, rather than the least that is left after others used it up.
fn had_its_chance(stop: &Operation, operations: &[Operation], grace: Micros) -> bool {
    let used = stop.start.best.since(began(operations).unwrap_or(stop.start.best));
    !hook_is_unseen(stop) && (used < Micros::SECOND || used + delays::MINIMAL_GRACE <= grace)
}

fn finding(stop: &Operation, operations: &[Operation], grace: Micros, until: Time) -> Finding {
    let (name, time) = (&stop.subject, stop.end_or(until).since(stop.start.best));
    let (took, period) = (words::seconds(time), grace.as_seconds());
    if had_its_chance(stop, operations, grace) {
        let when = match grace < delays::MINIMAL_GRACE {
            true => format!(". That is the least that the kubelet gives, though the grace period was {period} s"),
            false => format!(" at the end of the grace period of {period} s"),
        };
        let summary = format!("{name} did not exit in the {took} s after SIGTERM, and was killed{when}");

        return Finding::new(code::SIGTERM_IGNORED, name, time, summary);
    }
    let waited = operations.iter().any(|it| it.kind == kind::WAIT_STOP_ORDER && it.subject == *name);
    let why = match (hook_is_unseen(stop), waited) {
        (true, _) => "podspan cannot see how much of that its preStop hook took".to_owned(),
        (_, true) => format!("The containers that stop before it left it only {took} s after SIGTERM"),
        _ => format!("Its preStop hook left it only {took} s after SIGTERM"),
    };
    let summary = format!("{name} was killed at the end of the grace period of {period} s. {why}");
    Finding::new(code::GRACE_PERIOD_EXCEEDED, name, time, summary)
}

/// Had the containers that ignore SIGTERM exited at once, the slowest of the others would have set the time.
fn advice(termination: &Termination, operations: &[Operation]) -> Option<Advice> {
    let (spec, until) = (&termination.subject.spec, termination.end?);
    let ignoring = termination.findings.iter().filter(|it| it.code == code::SIGTERM_IGNORED);
    let names: Vec<&str> = ignoring.map(|finding| &*finding.subject).collect();
    let index = spec.containers.iter().position(|it| !it.injected && Some(&&*it.name) == names.first())?;
    let of_containers = || operations.iter().filter(|it| it.kind == kind::STOP || it.kind == kind::PRE_STOP);
    let mended = |it: &Operation| it.kind == kind::STOP && names.contains(&&*it.subject);
    let actual = of_containers().map(|it| it.end_or(until)).max()?;
    // The time that stays is that which some other hook or stop covers.
    let mut others: Vec<_> =
        of_containers().filter(|it| !mended(it)).map(|it| (it.start.best, it.end_or(until))).collect();
    others.sort();
    let began = began(operations)?;
    let (mut covered, mut cursor) = (Micros::ZERO, began);
    for (start, end) in others {
        (covered, cursor) = (covered + end.since(start.max(cursor)), cursor.max(end));
    }
    let saving = Some(actual.since(began) - covered).filter(|&it| it >= Micros::SECOND)?;
    let field = super::edits::field(spec, index, "command");
    Some(Advice { saving: Some(Saving::around(saving)), ..handle_sigterm(&names, field) })
}

pub fn handle_sigterm(containers: &[&str], field: String) -> Advice {
    let summary = format!(
        "Make {} exit on SIGTERM. A shell does not pass the signal on unless it starts the program with exec, and \
         process 1 ignores it unless it has a handler",
        containers.join(" and ")
    );
    Advice::new(HANDLE_SIGTERM, containers.first().copied().unwrap_or_default(), field, summary).with_caution(
        "the saving assumes that it exits at once, and shows only when pods that have the change are stopped",
    )
}
