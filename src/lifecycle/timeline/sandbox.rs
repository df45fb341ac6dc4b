//! Attempts at the sandbox, each with its networks.

use super::describe;
use super::lane::{Draft, Handover, Lane};
use super::scene::{Scene, Warned};
use crate::lifecycle::evidence::{Attempt, Sandbox};
use crate::lifecycle::fact::Source;
use crate::lifecycle::moment::{Moment, SECOND, first_of};
use crate::lifecycle::rules::Unit;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// A runtime that has the pause image makes the network namespace within this long of the request.
const NAMESPACE_DELAY: Micros = Micros::millis(200);
/// On a saturated node, how long after a call's end, or a plugin's start, the next sign of it usually comes.
const BUSY_LAG: Micros = Micros::millis(130);

pub fn draw(lane: &mut Lane, scene: &Scene<'_>, later: Option<Time>) {
    // On a new node the kubelet makes no attempt until the runtime reports a network.
    let held_back = scene.first_sign(Unit::Sandbox).unwrap_or(scene.until).since(lane.cursor.at) > SECOND;
    if let Some(warned) = scene.warned(|warning| warning.reason == "NetworkNotReady").filter(|_| held_back) {
        let step = lane.failed_unseen(kind::SANDBOX, "", lane.cursor, SECOND);
        step.fail(reason::NETWORK_NOT_READY, warned.message);
        lane.back_off("sandbox");
    }
    draw_attempts(lane, scene, later);
    for step in lane.steps.iter_mut().filter(|step| step.kind == kind::SANDBOX) {
        describe::sandbox(step, scene.spec);
    }
}

fn draw_attempts(lane: &mut Lane, scene: &Scene<'_>, later: Option<Time>) {
    let warned = scene.warned(|warning| warning.reason == "FailedCreatePodSandBox");
    let attempts: Vec<_> = scene.sandboxes().collect();
    let mut requested = scene.pod.sandbox_requested.filter(|&at| scene.holds(at)).map(Moment::file);
    let seen_failures = attempts.iter().filter(|attempt| attempt.seen.running.is_none()).map(|attempt| attempt.count);
    let unseen_failures = warned.map_or(0, |warned| warned.count).saturating_sub(seen_failures.sum());

    let first_begin = attempts.first().map_or(scene.until, |first| begin_of(scene, first).at);
    if (unseen_failures > 0 || requested.is_some()) && first_begin.since(requested.unwrap_or(lane.cursor).at) > SECOND {
        let abandoned = requested.and_then(|requested| abandoned_namespace(scene, requested.at, first_begin));
        if unseen_failures > 0 || abandoned.is_some() {
            let begin = requested.take().unwrap_or(lane.cursor);
            lane.work(kind::SANDBOX, "", begin, Some(abandoned.unwrap_or(Moment::inferred(begin.at, SECOND))));
            fail(lane.back_off("sandbox"), warned, abandoned.is_some()).count = unseen_failures.max(1);
        }
    }

    for (index, attempt) in attempts.iter().enumerate() {
        let sandbox = &attempt.seen;
        let namespace = sandbox.netns.as_deref().map(|name| scene.node.namespace(name)).unwrap_or_default();
        let mut begin = requested.take().unwrap_or_else(|| begin_of(scene, attempt));
        if namespace.made.is_none() && begin.source != Source::Files {
            // Some runtimes make the record only after the networks.
            begin = begin.with_slack(begin.at.since(lane.cursor.earliest()));
        }
        // A log directory that outlived an earlier pod with this UID shows no request, but the same sync made one.
        let unseen = begin.at.since(lane.cursor.at);
        if scene.pod.sandbox_requested.is_none() && lane.handover == Handover::AtOnce && unseen < SECOND {
            lane.cursor = lane.cursor.with_slack(unseen);
            begin = lane.cursor;
        }
        let networked = sandbox.networks.values().map(|(ready, _)| *ready).max();
        let last_sign = networked.unwrap_or(attempt.began);
        let abandoned = first_of([namespace.removed.map(Moment::file), sandbox.stopped])
            .or_else(|| attempts.get(index + 1).map(|next| Moment::inferred(last_sign, next.began.since(last_sign))));
        let followed = later.filter(|&later| abandoned.is_none_or(|abandoned| later < abandoned.at));
        let running = match sandbox.running {
            Some(running) => Some(returned(scene, running, sandbox, last_sign, later)),
            None => followed.map(|later| Moment::inferred(last_sign, later.since(last_sign))),
        };

        let step = lane.work(kind::SANDBOX, "", begin, running.or(abandoned));
        step.set("podspan.sandbox.id", &*attempt.key);
        let networks_begin = namespace.made.map_or(step.start.with_slack(NAMESPACE_DELAY), Moment::file);
        // Loopback is begun with the other networks and has next to nothing to do.
        let networks_begin =
            shortly_before(networks_begin, sandbox.loopback.map(|ready| ready.min(networked.unwrap_or(ready))));
        for (interface, (ready, name)) in &sandbox.networks {
            let network = step.children.push_mut(Draft::new(
                kind::NETWORK,
                interface,
                networks_begin,
                Some(Moment::file(*ready)),
            ));
            network.set("podspan.network.name", &**name);
        }
        let in_network = namespace.made.is_some() && networked.is_none();
        match (running, abandoned) {
            (Some(running), _) => {
                let unsure = running.source == Source::Inferred;
                return lane.finish(if unsure { Handover::Unobserved } else { Handover::AtOnce });
            }
            (None, Some(_)) => fail(lane.back_off("sandbox"), warned, in_network).count = attempt.count,
            (None, None) => {
                if in_network {
                    step.part(kind::NETWORK, networks_begin, None);
                }
                return;
            }
        }
    }

    let failing = matches!(lane.handover, Handover::Backoff { .. });
    match (requested, later) {
        (Some(begin), None) => _ = lane.work(kind::SANDBOX, "", begin, None),
        (Some(begin), Some(_)) => {
            lane.wait_until(Some(begin));
            lane.finish(Handover::Unobserved);
        }
        (None, Some(_)) if failing => lane.pass(),
        (None, Some(_)) => lane.finish(Handover::Unobserved),
        (None, None) if !failing && !scene.node.sees_runtime() && !scene.node.is_up(Source::Files) => {
            lane.finish(Handover::Unobserved);
        }
        (None, None) => lane.wait_until(None),
    }
}

/// When `RunPodSandbox` returned. `last_sign` is the latest that is known of it before it ran.
fn returned(scene: &Scene<'_>, running: Moment, sandbox: &Sandbox, last_sign: Time, later: Option<Time>) -> Moment {
    if running.source != Source::Containerd {
        // A poll finds it late; whatever follows it is a better bound. After a gap that is all too late.
        let latest = running.at.min(later.unwrap_or(Time::MAX).max(last_sign));
        let in_a_gap = running.slack > NAMESPACE_DELAY.times(2) && !sandbox.networks.is_empty();
        return Moment { at: if in_a_gap { latest.min(last_sign + BUSY_LAG) } else { latest }, ..running };
    }
    let Some(listed) = sandbox.listed else { return running };
    if scene.missed(Source::Cri, running.at, listed.at) {
        return running.with_slack(later.map_or(Micros::ZERO, |later| later.since(running.at)).min(SECOND.times(2)));
    }
    let unlisted = Moment { at: listed.earliest(), slack: BUSY_LAG, ..running };
    shortly_before(
        if unlisted.at > running.at + BUSY_LAG { unlisted } else { running },
        first_of([Some(listed.at), later]),
    )
}

/// A moment that follows `earliest` at once on an idle node, and on a busy one lies nearer to `latest`.
fn shortly_before(earliest: Moment, latest: Option<Time>) -> Moment {
    let at = latest.map_or(earliest.at, |latest| earliest.at.max(latest - BUSY_LAG));
    let slack = if at > earliest.at { at.since(earliest.earliest()).max(BUSY_LAG) } else { earliest.slack };
    Moment { at, slack, ..earliest }
}

fn begin_of(scene: &Scene<'_>, attempt: &Attempt<String, Sandbox>) -> Moment {
    let namespace = attempt.seen.netns.as_deref().and_then(|name| scene.node.namespace(name).made);
    first_of([namespace.map(Moment::file), attempt.seen.created]).unwrap_or(Moment::inferred(attempt.began, SECOND))
}

/// The end of a first attempt that left no result: a namespace made on the request's heels and removed again.
fn abandoned_namespace(scene: &Scene<'_>, requested: Time, before: Time) -> Option<Moment> {
    let on_its_heels = |made: Option<Time>| made.is_none_or(|made| made <= requested + NAMESPACE_DELAY);
    let mut candidates = scene.node.namespaces(requested).take_while(|namespace| on_its_heels(namespace.made));
    let only = candidates.next().filter(|_| candidates.next().is_none() && !scene.spec.host_network)?;
    only.made.and(only.removed).filter(|&removed| removed < before).map(Moment::file)
}

fn fail<'a>(step: &'a mut Draft, warned: Option<Warned<'_>>, in_network: bool) -> &'a mut Draft {
    match warned {
        Some(Warned { message, .. }) => step.fail(reason::classify(kind::SANDBOX, message), message),
        None => step.fail(if in_network { reason::NETWORK_FAILED } else { reason::RUNTIME_FAILED }, ""),
    }
}
