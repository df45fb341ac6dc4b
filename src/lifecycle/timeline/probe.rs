//! A startup or readiness probe: its failed attempts, and the wait for the one that passed.

use super::container::{Flow, Life};
use super::describe;
use super::lane::{Handover, Lane};
use crate::lifecycle::evidence::{Attempt, Ended, Shown};
use crate::lifecycle::fact::Source;
use crate::lifecycle::moment::{Moment, SECOND, first_of};
use crate::lifecycle::rules::Phase;
use crate::lifecycle::spec::{Handler, Probe, Role};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

type Exec = Attempt<String, Option<Ended>>;

pub fn draw(lane: &mut Lane, life: &Life<'_>, phase: Phase) -> Flow {
    let Life { scene, container, instance, exit, .. } = *life;
    let startup = phase == Phase::StartupProbe;
    let (probe, shown) = match startup {
        true => (container.startup_probe, instance.shown_started),
        false => (container.readiness_probe, instance.shown_ready),
    };
    let Some(probe) = probe else { return Flow::Passed };
    let from = lane.cursor;

    // The status may lag behind the container that a sidecar's probe let through.
    let released = life.later.filter(|&later| startup && container.role == Role::Sidecar && later > from.at);
    let released = released.filter(|&later| exit.is_none_or(|exit| later < exit.moment.at));
    let released = released.map(|later| Moment::inferred(later, later.since(from.at)));
    let decided = match shown.filter(|&shown| scene.pod.status.overdue_since(shown).is_some()) {
        Some(overdue) => first_of([Some(decided_unheard(life, overdue, from)), released]),
        None => scene.decided(shown).or(released),
    };
    let until = decided.map_or(scene.until, |decided| decided.at);
    let execs = instance.execs.all().iter().filter(|exec| probe.handler == Handler::Exec && exec.began > from.at);
    let execs: Vec<&Exec> = execs.filter(|exec| exec.began <= until).collect();
    let confusable = !startup && container.liveness_probe.is_some_and(|probe| probe.handler == Handler::Exec);
    let passed = decided.map(|decided| {
        let bounded = Moment {
            at: decided.at.max(from.at),
            slack: decided.slack.min(decided.at.since(from.earliest())),
            ..decided
        };
        passing_exec(&execs, probe, confusable).filter(|exec| exec.at <= until).unwrap_or(bounded)
    });

    let step = lane.then(phase.kind(), &container.name, passed.or(exit.map(|exit| exit.moment)));
    describe::probe(step, probe);
    let prefix = if startup { "Startup" } else { "Readiness" };
    let warned = scene.warned(|warning| warning.container == container.name && warning.message.starts_with(prefix));
    let mut last_failure = None;
    for exec in execs.iter().filter(|exec| passed.is_none_or(|passed| exec.began < passed.at)) {
        if let Some(end) = exec.seen.as_ref().filter(|end| end.code != 0) {
            let attempt = step.part(kind::PROBE_ATTEMPT, Moment { at: exec.began, ..end.moment }, Some(end.moment));
            attempt
                .fail(reason::PROBE_FAILED, warned.unwrap_or_default().message)
                .set("process.exit.code", i64::from(end.code))
                .count = exec.count;
            last_failure = Some(end.moment);
        }
    }
    if let Some(warned) = warned.filter(|_| step.children.is_empty()) {
        // Only an Event shows these, and no time depends on an Event.
        let sometime = Moment::inferred(from.at, step.end_or(scene.until).since(from.at));
        step.part(kind::PROBE_ATTEMPT, sometime, Some(sometime)).fail(reason::PROBE_FAILED, warned.message).count =
            warned.count;
    }

    match (passed, exit) {
        (Some(passed), _) => {
            let opened = probe.handler.port().and_then(|port| scene.pod.ports.get(&port));
            let opened = opened.and_then(|openings| openings.iter().rfind(|opened| opened.earliest() <= passed.at));
            // It opened after the container began, however long nobody had looked.
            let opened = opened.map(|&it| Moment { slack: it.slack.min(it.at.distance(from.earliest())), ..it });
            let opened = opened.filter(|opened| opened.slack < SECOND.times(2));
            // An open port passes a TCP probe, so a status that is over a period later was held up in the kubelet.
            let period = Micros::seconds(probe.period_seconds.into()).times(probe.success_threshold.into());
            let sure = from.at + Micros::seconds(probe.initial_delay_seconds.into());
            if let Some(sure) =
                opened.map(|opened| opened.at.max(sure)).filter(|&sure| sure + period + SECOND < passed.at)
                && matches!(probe.handler, Handler::Tcp { .. })
            {
                step.end = step.end.map(|end| end.with_slack(passed.at.since(sure)));
            }
            let attempts_seen = passed.source == Source::Containerd;
            let last_failure = if attempts_seen { last_failure } else { previous_attempt(life, probe, passed) };
            let since = [Some(from), opened, last_failure].into_iter().flatten().max().unwrap_or(from);
            let wait = step.part(kind::WAIT_PROBE, Moment { at: since.at.min(passed.at), ..since }, Some(passed));
            wait.set_known("podspan.probe.port_opened", opened.map(|opened| opened.at.to_string()));
            lane.handover = if startup { Handover::NextSync } else { Handover::StatusUpdate };
            Flow::Passed
        }
        (None, Some(exit)) => {
            describe::exit(step, exit, true);
            let allowed = Micros::seconds(probe.period_seconds.into()).times(i64::from(probe.failure_threshold) - 1);
            let killed = [137, 143].contains(&exit.code) && exit.reason != "OOMKilled";
            if startup && killed && exit.moment.at.since(from.at) >= allowed {
                step.fail(reason::PROBE_FAILED, describe::KILLED_BY_PROBE);
            }
            Flow::Failed
        }
        (None, None) => Flow::UnderWay,
    }
}

/// A status out of a backlog dates only the last of the pod's probes to pass.
fn decided_unheard(life: &Life<'_>, shown: Shown, from: Moment) -> Moment {
    let decided = life.scene.pod.status.decided(shown);
    let lasting = life.scene.spec.containers.iter().filter(|container| container.role != Role::Init);
    if lasting.count() > 1 { decided.with_slack(decided.at.since(from.at)) } else { decided }
}

fn passing_exec(execs: &[&Exec], probe: Probe, confusable: bool) -> Option<Moment> {
    let ends = execs.iter().filter_map(|exec| exec.seen.as_ref());
    let mut in_a_row = 0;
    let mut passes = ends.filter(|end| {
        in_a_row = if end.code == 0 { in_a_row + 1 } else { 0 };
        in_a_row >= probe.success_threshold.max(1)
    });
    // A liveness probe may have passed first; the status follows the readiness probe.
    if confusable { passes.last() } else { passes.next() }.map(|end| end.moment)
}

/// The attempt one period before those that passed, which must have failed if it was made at all.
fn previous_attempt(life: &Life<'_>, probe: Probe, passed: Moment) -> Option<Moment> {
    let at = passed.at - Micros::seconds(probe.period_seconds.into()).times(probe.success_threshold.into());
    let delayed_until: Time = life.instance.started?.at + Micros::seconds(probe.initial_delay_seconds.into());
    let running = match life.instance.shown_running? {
        shown if life.scene.pod.status.overdue_since(shown).is_some() => life.instance.started?.at + SECOND,
        shown => shown.seen - Micros::millis(100),
    };
    (at >= delayed_until.max(running)).then_some(Moment::inferred(at, passed.slack))
}
