//! Attempts at the sandbox, each with its networks.

use super::window::{Warnings, failed_unseen};
use super::{EvidenceWindow, crio, lags, multus};
use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN, first_of};
use crate::lifecycle::evidence::{Attempt, Sandbox};
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::delays::VOLUME_POLL;
use crate::lifecycle::rules::{Due, Wait};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{key, kind, reason};

/// A runtime that has the pause image makes the network namespace within this long of the request.
const NAMESPACE_DELAY: Micros = Micros::millis(200);
/// A disk that is not busy saves a small file within this long.
const SLOW_SAVE: Micros = Micros::millis(50);
/// Networks that end closer together than this ran side by side: the later had no time to run alone.
const SHORTEST_NETWORK: Micros = Micros::millis(75);

pub(super) fn operations(window: &EvidenceWindow<'_>, due: Due, followed: Option<Time>) -> (Vec<Operation>, Rest) {
    let warnings = window.warnings(|warning| warning.reason == "FailedCreatePodSandBox");
    let attempts: Vec<_> = window.sandboxes().collect();
    let mut requested = requested(window, due.at.best)
        .map(|it| it.or_at(it.best - unseen_pause(window, Source::Files, due.at.earliest, it.best)));
    let first_begin = attempts.first().map_or(window.until, |first| begin_of(window, first).best);
    let mut operations = Vec::new();

    // On a new node the kubelet makes no attempt until the runtime reports a network.
    if let Some(not_ready) = window.warnings(|warning| warning.reason == "NetworkNotReady")
        && requested.map_or(first_begin, |it| it.best).since(due.at.best) > Micros::SECOND
    {
        let refused = operations.push_mut(failed_unseen(kind::SANDBOX, "", due.at, due.at.latest + Micros::SECOND));
        refused.fail(reason::NETWORK_NOT_READY, not_ready.message);
    }

    let seen_failures = attempts.iter().filter(|attempt| attempt.seen.running.is_none()).map(|attempt| attempt.count);
    let unseen_failures = seen_failures.fold(warnings.map_or(0, |warnings| warnings.count), u32::saturating_sub);
    let begin = requested.unwrap_or(due.at);
    if first_begin.since(begin.best) > Micros::SECOND {
        let abandoned = requested.and_then(|requested| abandoned_namespace(window, requested.best, first_begin));
        if unseen_failures > 0 || abandoned.is_some() {
            let failed = operations.push_mut(failed_unseen(kind::SANDBOX, "", begin, begin.latest + Micros::SECOND));
            (failed.end, requested) = (abandoned.or(failed.end), None);
            fail(failed, warnings, abandoned.is_some(), unseen_failures.max(1));
        }
    }

    for (index, attempt) in attempts.iter().enumerate() {
        let begin = requested.take().unwrap_or_else(|| {
            let (sign, previous) = (begin_of(window, attempt), operations.last().and_then(|it: &Operation| it.end));
            // A log directory that outlived an earlier pod with this UID shows no request, but the same sync made one.
            match previous.is_none() && due.wait == Wait::None && sign.best.since(due.at.best) < window.lateness() {
                true => due.at.or_at(sign.best),
                false if sign.source == Source::Files => lags::PLUGIN_START.before(sign, window.set_up_gauge()),
                // Some runtimes make the record only after the networks.
                false => sign.or_at(previous.unwrap_or(due.at).earliest),
            }
        });
        let operation =
            operations.push_mut(of_attempt(window, attempt, begin, attempts.get(index + 1), followed, warnings));
        if operation.failure.is_none() {
            break;
        }
    }
    operations.extend(requested.filter(|_| followed.is_none()).map(|at| unlisted(window, at)));
    operations.iter_mut().for_each(|operation| operation.describe_sandbox(window.spec));
    // The volumes' wait ends with the request, even if nothing more of the sandbox was seen.
    operations.extend(requested.filter(|_| followed.is_some()).map(|at| Operation::unobserved(at, Some(at))));
    let blind = operations.is_empty() && !window.node.coverage.sees_runtime() && !window.is_up(Source::Files);
    (operations, if blind { Rest::Unobserved } else { Rest::Awaited })
}

/// When the kubelet set out to make the first sandbox, which was after `from`. It makes the pod's log directory then,
/// and with DRA on it has just written its checkpoint, even for a pod with no claim.
pub(super) fn requested(window: &EvidenceWindow<'_>, from: Time) -> Option<Bounds> {
    let directory = window.pod.sandbox_requested.filter(|&at| window.holds(at))?;
    let gauge = window.set_up_gauge();
    let by_lag = lags::SANDBOX_REQUEST.before(Bounds::file(directory), gauge);
    if let Some(held_up) = behind_the_disk(window, from, directory).filter(|it| it.best < by_lag.earliest) {
        return Some(held_up);
    }
    let mut checkpoints = window.node.checkpoints(by_lag.earliest.max(from), directory);
    let by_checkpoint = checkpoints.next().filter(|_| window.spec.claims.is_empty()).map(|latest| {
        // Of several, any may be this pod's.
        let written = Bounds::file(latest).or_at(checkpoints.last().unwrap_or(latest) - SIGNAL_MARGIN);
        lags::VOLUME_DIRECTORY.before(written, gauge)
    });
    let requested = by_checkpoint.unwrap_or(by_lag);
    // A busy kubelet also pauses between the saves of pods that wait their turn, and this pod may have been one.
    let queued = may_have_queued(window, from, directory, lags::CHECKPOINT.longest(gauge));
    Some(queued.map_or(requested, |since| requested.or_at(since)))
}

/// How much of this time the pod may have been held up by other pods, if the source that would show it missed it.
fn unseen_pause(window: &EvidenceWindow<'_>, source: Source, from: Time, until: Time) -> Micros {
    let unseen = window.pod.other_pods > 0 && window.missed(source, from, until);
    if unseen { until.since(from).min(window.lateness()) } else { Micros::ZERO }
}

/// The same if the disk is slow. Pods save the checkpoint in turn and each waits for the disk, so the log directory
/// comes late. The sync then went on at its first look at the volumes that found them ready.
fn behind_the_disk(window: &EvidenceWindow<'_>, from: Time, directory: Time) -> Option<Bounds> {
    let (began, earliest) = (window.pod.directory?, may_have_queued(window, from, directory, SIGNAL_MARGIN)?);
    let polls = (earliest.since(began) + VOLUME_POLL - Micros(1)).0 / VOLUME_POLL.0;
    let looked = if window.spec.volumes.is_empty() { earliest } else { began + VOLUME_POLL.times(polls) };
    Some(Bounds::file(directory).or_at(earliest).moved_to(looked.min(directory)))
}

/// Since when the pod may have waited to save the checkpoint, if no turn comes more than `pause` after the last.
fn may_have_queued(window: &EvidenceWindow<'_>, from: Time, directory: Time, pause: Micros) -> Option<Time> {
    let began = window.pod.directory.filter(|_| window.spec.claims.is_empty())?;
    Some((window.node.saving_since(directory, pause)? - SIGNAL_MARGIN).max(from).max(began).min(directory))
}

/// A sandbox that nothing but the request shows yet. CRI-O lists it only when it is done and keeps no result for
/// loopback, but a namespace that no pod is known to own shows that the networks have begun.
fn unlisted(window: &EvidenceWindow<'_>, requested: Bounds) -> Operation {
    let mut operation = Operation::new(kind::SANDBOX, "", requested, None);
    let mut namespaces = window.node.namespaces.since(requested.best);
    let unowned = namespaces.find(|it| it.latest_network.is_none() && it.removed.is_none()).and_then(|it| it.made);
    let prompt = unowned.filter(|made| made.since(requested.best) < window.lateness());
    if let Some(made) = prompt.filter(|_| window.node.crio.is_the_runtime && !window.spec.host_network) {
        operation.part(kind::NETWORK, Bounds::file(made).or_at(requested.best), None);
    }
    operation
}

/// How long the runtime's last writes may have taken, going by the kubelet's checkpoint.
fn slow_disk(window: &EvidenceWindow<'_>) -> Micros {
    let took = |directory: Time| Some(directory.since(window.node.saving_since(directory, SIGNAL_MARGIN)?));
    window.pod.sandbox_requested.and_then(took).filter(|&took| took > SLOW_SAVE).unwrap_or_default().times(2)
}

fn of_attempt(
    window: &EvidenceWindow<'_>,
    attempt: &Attempt<String, Sandbox>,
    begin: Bounds,
    next: Option<&&Attempt<String, Sandbox>>,
    followed: Option<Time>,
    warnings: Option<Warnings<'_>>,
) -> Operation {
    let (sandbox, gauge) = (&attempt.seen, window.set_up_gauge());
    let namespace = window.node.namespace(sandbox.netns.as_deref().unwrap_or_default());
    let networked = sandbox.networks.values().map(|(ready, _)| *ready).max();
    let last_sign = networked.unwrap_or(attempt.began);
    let abandoned = first_of([namespace.removed.map(Bounds::file), sandbox.stopped]);
    let abandoned = abandoned.or(next.map(|next| Bounds::inferred(last_sign).or_at(next.began)));
    let used = followed.filter(|&followed| abandoned.is_none_or(|abandoned| followed < abandoned.best));
    let running = sandbox.running.map(|running| returned(window, sandbox, running, last_sign, followed));
    let on_crio = window.node.crio.is_the_runtime;
    let running =
        running.map(|it| if on_crio { crio::sandbox_returned(window, &attempt.key, it, last_sign) } else { it });
    // A disk that held up its beginning also holds up the records that the runtime writes before it returns.
    let running = running.map(|it| it.or_at((it.latest + slow_disk(window)).min(followed.unwrap_or(it.latest))));
    let running = running.or(used.map(|used| Bounds::inferred(last_sign).or_at(used)));

    let mut operation = Operation::new(kind::SANDBOX, "", begin, running.or(abandoned));
    operation.set(key::SANDBOX_ID, &*attempt.key);
    let made = namespace.made.map_or(begin.or_at(begin.latest + NAMESPACE_DELAY), Bounds::file);
    let unmarked = if on_crio { lags::FIRST_PLUGIN.after(made, gauge) } else { made };
    // Loopback is begun with the other networks and has next to nothing to do.
    let loopback = sandbox.loopback.map(|ready| Bounds::file(ready.min(networked.unwrap_or(ready))));
    let plugins = loopback.map_or(unmarked, |ready| lags::PLUGIN_START.before(ready, gauge).not_before(made.best));
    // On a busy node the plugins start anywhere between the namespace and loopback.
    let plugins = namespace.made.map_or(plugins, |made| plugins.or_at(made));
    let ends = sandbox.networks.iter().map(|(interface, (ready, name))| {
        (&**interface, &**name, lags::PLUGIN_END.before(Bounds::file(*ready), gauge))
    });
    let attachments = multus::attachments(window, &attempt.key, sandbox);
    operation.parts = attachments.unwrap_or_else(|| networks(plugins, ends, window.node.networks_overlap));
    let attaching = operation.parts.last().is_some_and(|last| last.end.is_none());
    let in_network = attaching || (namespace.made.is_some() && networked.is_none());
    match (running, abandoned) {
        (None, Some(_)) => fail(&mut operation, warnings, in_network, attempt.count),
        (None, None) if in_network && !attaching => _ = operation.part(kind::NETWORK, plugins, None),
        _ => {}
    }
    multus::close(&mut operation);
    operation
}

/// A sandbox's networks, from each one's interface, name and end. Only the ends show, so a network that ended well
/// after the one before it is taken to have followed it, unless the runtime is known to `overlap` them.
pub fn networks<'a>(
    begin: Bounds,
    ends: impl Iterator<Item = (&'a str, &'a str, Bounds)>,
    overlap: bool,
) -> Vec<Operation> {
    let mut previous: Option<Bounds> = None;
    let network = |(interface, name, end): (&str, &str, Bounds)| {
        let start = match previous.replace(end).filter(|previous| !overlap && previous.best < end.best) {
            Some(previous) if end.best.since(previous.best) > SHORTEST_NETWORK => previous.or_at(begin.earliest),
            Some(previous) => begin.or_at(previous.best),
            None => begin,
        };
        let mut network = Operation::new(kind::NETWORK, interface, start, Some(end));
        network.set(key::NETWORK_NAME, name);
        network
    };
    ends.map(network).collect()
}

/// When `RunPodSandbox` returned. `last_sign` is the latest that is known of the sandbox before it ran.
fn returned(
    window: &EvidenceWindow<'_>,
    sandbox: &Sandbox,
    running: Bounds,
    last_sign: Time,
    followed: Option<Time>,
) -> Bounds {
    let unseen = followed.map_or(Micros::ZERO, |followed| unseen_pause(window, Source::Cri, running.best, followed));
    let followed = followed.unwrap_or(Time::MAX).max(last_sign);
    if running.source == Source::Cri {
        // A poll finds it late. After a gap that is far too late, and its networks' end is the better guess.
        let found = running.not_after(followed).not_before(last_sign.min(running.best));
        let in_a_gap = running.uncertainty() > NAMESPACE_DELAY.times(2) && !sandbox.networks.is_empty();
        return if in_a_gap { found.moved_to(found.best.min(last_sign + NAMESPACE_DELAY)) } else { found };
    }
    let gauge = running.best.since(sandbox.created.map_or(running.best, |created| created.best));
    let returned = lags::SANDBOX_RETURN.after(running, gauge);
    // CRI lists a sandbox as the call returns.
    let listed = sandbox.listed.filter(|listed| !window.missed(Source::Cri, running.best, listed.best));
    let unlisted = returned.or_at(running.best + unseen);
    let returned = listed.map_or(unlisted, |listed| {
        // A call that outlasted the usual lag may have taken until the poll that found it.
        let returned = if listed.earliest > returned.best { returned.or_at(listed.best) } else { returned };
        returned.not_before(listed.earliest).not_after(listed.best)
    });
    returned.not_after(followed.max(running.best))
}

fn begin_of(window: &EvidenceWindow<'_>, attempt: &Attempt<String, Sandbox>) -> Bounds {
    let namespace = attempt.seen.netns.as_deref().and_then(|name| window.node.namespace(name).made);
    let first = first_of([
        first_of([namespace, window.node.crio.bundle(&attempt.key).made]).map(Bounds::file),
        attempt.seen.created,
    ]);
    first.unwrap_or(Bounds::around(attempt.began, Micros::SECOND, Source::Inferred))
}

/// The end of a first attempt that left no result: a namespace that no other pod is known to own, made on the
/// request's heels and removed again.
fn abandoned_namespace(window: &EvidenceWindow<'_>, requested: Time, before: Time) -> Option<Bounds> {
    let since = window.node.namespaces.since(requested);
    let mut candidates = since.take_while(|it| it.made.is_none_or(|made| made <= requested + NAMESPACE_DELAY));
    let only = candidates.next().filter(|only| candidates.next().is_none() && only.latest_network.is_none())?;
    only.made.and(only.removed).filter(|&removed| removed < before && !window.spec.host_network).map(Bounds::file)
}

fn fail(operation: &mut Operation, warnings: Option<Warnings<'_>>, in_network: bool, count: u32) {
    let general = if in_network { reason::NETWORK_FAILED } else { reason::RUNTIME_FAILED };
    let why = warnings.map_or(general, |warnings| reason::classify(kind::SANDBOX, warnings.message));
    operation.fail(why, warnings.unwrap_or_default().message).count = count;
}
