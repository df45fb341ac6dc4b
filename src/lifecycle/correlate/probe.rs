//! A startup or readiness probe: its failed attempts, when it passed, and whether a probe killed the container.

use super::container::ContainerAttempt;
use super::window::Warnings;
use super::{EvidenceWindow, lags};
use crate::lifecycle::bounds::{Bounds, first_of};
use crate::lifecycle::evidence::{Attempt, Ended, has_failed};
use crate::lifecycle::fact::{Source, Warning};
use crate::lifecycle::operation::{ExitCause, Operation};
use crate::lifecycle::rules::Phase;
use crate::lifecycle::rules::probes::{self, Streak};
use crate::lifecycle::spec::{Check, Container, Handler, Probe, Role};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

type Exec = Attempt<String, Option<Ended>>;

/// How unevenly the runtime begins the execs of one probe.
const EXEC_JITTER: Micros = Micros::millis(200);
/// The exit codes of a process that SIGKILL or SIGTERM ended.
const SIGNALLED: [i32; 2] = [137, 143];

pub fn operation(attempt: &ContainerAttempt<'_>, phase: Phase) -> Operation {
    let ContainerAttempt { window, container, instance, .. } = *attempt;
    let awaited = probes::awaited(phase).and_then(|check| Some((check, container.probe(check)?)));
    let Some((check, probe)) = awaited else { return attempt.until_exit(phase) };
    let from = attempt.progress.due.at;
    let decided = decided(attempt, check).map(|decided| decided.not_before(from.best));
    let until = decided.map_or(window.until, |decided| decided.best);
    let execs = instance.execs.all().iter().filter(|it| probe.handler == Handler::Exec && it.began > from.earliest);
    let hook = instance.execs.all().first().filter(|_| container.post_start == Some(Handler::Exec));
    let is_own = |exec: &&Exec| {
        hook.is_none_or(|hook| hook.key != exec.key) && exec.seen.as_ref().is_none_or(|end| end.at.best > from.best)
    };
    let execs: Vec<&Exec> = execs.filter(|exec| exec.began <= until).filter(is_own).collect();
    // The execs of a liveness probe look the same. One may pass first, but the status follows the readiness probe.
    let confusable =
        check == Check::Readiness && container.liveness_probe.is_some_and(|it| it.handler == Handler::Exec);
    let mut streak = Streak::default();
    let ended = execs.iter().filter_map(|exec| Some((exec.seen.as_ref()?, exec.count)));
    let passes = ended.filter(|(end, count)| streak.decides(probe, end.code == 0, *count) && end.code == 0);
    // An exec that ends well but too late counts as a failure, which the condition's second can show.
    let second = instance.shown_ready.and_then(|shown| shown.second).filter(|_| check == Check::Readiness);
    let passes: Vec<_> = passes.map(|(end, _)| end.at).collect();
    let first = passes.iter().find(|at| !confusable && Some(at.best + Micros::millis(250)) > second);
    let by_exec = first.or(passes.last()).copied();
    let by_exec = by_exec.filter(|exec| decided.is_some() && exec.best <= until);
    let by_status = decided.map(|it| match it.source {
        Source::Pods => {
            it.moved_to((it.best - lags::STATUS.median(window.set_up_gauge())).max(it.earliest).max(from.best))
        }
        _ => it,
    });
    let passed = by_exec.map(|exec| attempt.after_exec(exec, until)).or(by_status);

    let mut operation = passed.map_or_else(|| attempt.until_exit(phase), |_| attempt.next(phase, passed));
    operation.describe_probe(probe);
    let message = events(window, container, check).unwrap_or_default().message;
    // The last failure precedes the passes by a period, so any later one is the liveness probe's.
    let last_failure = passed.filter(|_| confusable).map(|at| at.best - probes::passing_time(probe) + EXEC_JITTER);
    let until = last_failure.or(by_exec.map(|at| at.best)).unwrap_or(Time::MAX);
    let failures = execs.into_iter().filter(|it| has_failed(&it.seen) && it.began < until);
    for (exec, count) in own_failures(failures.collect(), confusable.then_some(probe.period())) {
        let Some(end) = &exec.seen else { continue };
        let failed = operation.part(kind::PROBE_ATTEMPT, Bounds::signal(exec.began, end.at.source), Some(end.at));
        failed.fail(reason::PROBE_FAILED, message).set("process.exit.code", i64::from(end.code)).count = count;
    }
    let Some(passed) = passed else { return operation };

    let openings = probe.handler.port().and_then(|port| window.pod.ports.get(&port));
    let opened = openings.and_then(|openings| openings.iter().rfind(|opened| opened.earliest <= passed.best));
    // It opened after the container began, however long nobody had looked.
    let opened = opened.map(|it| it.not_before(from.best)).filter(|it| it.uncertainty() < Micros::seconds(2));
    // An open port passes a TCP probe, so no later attempt failed, and a status that is later still was held up.
    let sure_to_pass = opened.filter(|_| matches!(probe.handler, Handler::Tcp { .. }));
    if let Some(sure) = sure_to_pass.map(|opened| opened.best.max(from.best + probe.initial_delay()))
        && sure + probes::passing_time(probe) < passed.best
    {
        operation.end = Some(passed.or_at(sure));
    }
    let failed = previous_attempt(attempt, probe, passed).filter(|_| by_exec.is_none() && sure_to_pass.is_none());
    // An HTTP or gRPC server may listen long before it is healthy. With no failed attempt to go by, only the last
    // period is called waiting.
    let unsure = matches!(probe.handler, Handler::Http { .. } | Handler::Grpc { .. }) && failed.is_none();
    let last_period = Bounds::inferred(passed.best - probes::passing_time(probe)).or_at(opened.unwrap_or(from).best);
    let failed = failed.or(Some(last_period).filter(|it| unsure && it.best > from.best));
    if let Some(wait) = probes::add_wait(&mut operation, opened.max(failed)) {
        wait.set_known("podspan.probe.port_opened", opened.map(|opened| opened.best.to_string()));
    }
    operation
}

/// The failed execs and how many attempts each stands for. If another probe's are among them, only as many are kept
/// as this probe's `period` has room for.
fn own_failures(mut execs: Vec<&Exec>, period: Option<Micros>) -> impl Iterator<Item = (&Exec, u32)> {
    let mut room = u32::MAX;
    if let (Some(period), Some(first), Some(last)) = (period, execs.first(), execs.last()) {
        let periods = (last.began.since(first.began) + EXEC_JITTER).0 / period.0.max(1);
        execs.dedup_by(|later, kept| later.count == 1 && later.began.since(kept.began) + EXEC_JITTER < period);
        room = u32::try_from((periods + 1).saturating_sub(execs.len() as i64).max(0)).unwrap_or(u32::MAX);
    }
    execs.into_iter().map(move |exec| {
        let omitted = exec.count.saturating_sub(1).min(room);
        room -= omitted;
        (exec, 1 + omitted)
    })
}

/// When a status, or the container that a sidecar let through, shows that the probe had passed.
fn decided(attempt: &ContainerAttempt<'_>, check: Check) -> Option<Bounds> {
    let ContainerAttempt { window, container, instance, exit, .. } = *attempt;
    let from = attempt.progress.due.at.best;
    let shown = if check == Check::Startup { instance.shown_started } else { instance.shown_ready };
    let let_through = attempt.followed.filter(|&at| {
        check == Check::Startup && container.role == Role::Sidecar && at > from && exit.is_none_or(|it| at < it.0.best)
    });
    let let_through = let_through.map(|at| Bounds::inferred(at).or_at(from));
    let decided = window.decided(shown);
    if shown.is_none_or(|shown| window.pod.status.overdue_since(shown).is_none()) {
        // A probe goes to the pod's address, so the kubelet can credit an instance with its successor's answer.
        let started = || window.instances(&container.name).filter_map(|it| it.seen.started);
        let replaced = |by: &Bounds| started().any(|it| Some(it) > instance.started && it.best < by.best);
        let decided = decided.filter(|it| !replaced(it));
        return decided.map(|it| it.not_after(let_through.map_or(it.best, |by| by.best))).or(let_through);
    }
    // A status out of a backlog dates only the last of the pod's probes to pass.
    let alone = window.spec.containers.iter().filter(|container| container.role != Role::Init).count() == 1;
    first_of([decided.map(|decided| if alone { decided } else { decided.or_at(from) }), let_through])
}

/// The attempt before those that passed, which must have failed if it was made at all.
fn previous_attempt(attempt: &ContainerAttempt<'_>, probe: Probe, passed: Bounds) -> Option<Bounds> {
    let (at, started) = (passed.best - probes::passing_time(probe), attempt.instance.started?.best);
    let probed_from = match attempt.instance.shown_running? {
        shown if attempt.window.pod.status.overdue_since(shown).is_some() => started + Micros::SECOND,
        shown => shown.seen - Micros::millis(100),
    };
    let made = at >= probed_from.max(started + probe.initial_delay());
    made.then(|| Bounds::inferred(at).or_at(at - passed.uncertainty()))
}

/// The probe that killed the instance in this phase, if one had the time to and the evidence shows that it failed.
pub fn cause_of_exit(attempt: &ContainerAttempt<'_>, phase: Phase) -> Option<ExitCause> {
    let ContainerAttempt { window, container, instance, .. } = *attempt;
    let (at, exit) = attempt.exit.filter(|(_, exit)| exit.cause == ExitCause::Itself)?;
    let check = probes::killer(phase)?;
    let (probe, started) = (container.probe(check)?, instance.started?);
    let had_time =
        instance.shown_running.is_some() && at.latest.since(started.earliest) >= probes::earliest_kill(probe);
    let failures = events(window, container, check).filter(|it| it.latest + Micros::SECOND > started.earliest);
    let told = failures.is_some_and(|failures| failures.count >= probe.failure_threshold);
    let signalled = exit.code.is_some_and(|code| SIGNALLED.contains(&code));
    // A startup probe that never passed has failed, Event or not. A process may also end cleanly at SIGTERM.
    let killed = (signalled && (told || check == Check::Startup)) || (told && exit.code == Some(0));
    // The kubelet announces its kills, but one Event stands for all: it dates the latest, and counts the others.
    let words = format!("failed {} probe", check.name());
    let kills =
        window.warnings(|it| it.reason == "Killing" && it.container == container.name && it.message.contains(&words));
    let announced = kills.filter(|kills| kills.latest + Micros::SECOND > started.earliest).is_some_and(|kills| {
        let begun = window.instances(&container.name).filter(|it| it.began < kills.latest);
        kills.latest <= at.latest || begun.fold(0_u32, |sum, it| sum.saturating_add(it.count)) <= kills.count
    });
    (had_time && (killed || announced)).then_some(ExitCause::Probe(check))
}

/// Adds the failed attempts that only an Event shows. It counts those of all instances, so each that the probe killed
/// gets as many as that takes, and the one in which the latest fell gets the rest.
pub fn add_unseen_failures(window: &EvidenceWindow<'_>, container: &Container, operations: &mut [Operation]) {
    for (phase, check) in [(Phase::StartupProbe, Check::Startup), (Phase::ReadinessProbe, Check::Readiness)] {
        let Some((events, probe)) = events(window, container, check).zip(container.probe(check)) else { continue };
        let mut probed: Vec<_> = operations.iter_mut().filter(|it| it.kind == phase.kind()).collect();
        let mut left = events.uncounted(kind::PROBE_ATTEMPT, probed.iter().flat_map(|it| &it.parts));
        probed.retain(|it| it.start.earliest < events.latest + Micros::SECOND);
        // An instance takes the failures that killed it, and those for which the later ones had no time.
        let room = |it: &Operation| it.end_or(window.until).since(it.start.best).0 / probe.period().0.max(1) + 1;
        let mut later_room: i64 = probed.iter().map(|it| room(it)).sum();
        for operation in probed {
            later_room -= room(operation);
            let killed =
                operation.parts.is_empty() && operation.exit.is_some_and(|it| it.cause == ExitCause::Probe(check));
            let overflow = left.saturating_sub(u32::try_from(later_room).unwrap_or(u32::MAX));
            let count = overflow.max(left.min(probe.failure_threshold * u32::from(killed)));
            if count > 0 {
                // No time depends on an Event.
                let sometime = Bounds::inferred(operation.start.best).or_at(operation.end_or(window.until));
                let failed = operation
                    .parts
                    .insert_mut(0, Operation::new(kind::PROBE_ATTEMPT, &container.name, sometime, Some(sometime)));
                failed.fail(reason::PROBE_FAILED, events.message).count = count;
                left -= count;
            }
        }
    }
}

/// The Events about this probe's failed attempts, as in `Startup probe failed`.
fn events<'a>(window: &EvidenceWindow<'a>, container: &Container, check: Check) -> Option<Warnings<'a>> {
    window.warnings(|it| {
        is_about(it, container, check) && it.message.split(' ').nth(2).is_none_or(|verb| !verb.starts_with("errored"))
    })
}

/// Those in which it `errored` are included: it could not be made at all, which the kubelet does not count.
pub fn is_about(warning: &Warning, container: &Container, check: Check) -> bool {
    let names_it = warning.message.split(' ').next().is_some_and(|word| word.eq_ignore_ascii_case(check.name()));
    warning.container == container.name && names_it
}
