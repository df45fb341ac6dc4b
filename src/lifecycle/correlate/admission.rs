//! From the pod's creation to the start of its set-up.

use super::{EvidenceWindow, devices, lags, node_boot, sandbox, volume};
use crate::lifecycle::bounds::{Bounds, first_of};
use crate::lifecycle::evidence::Evidence;
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Due, delays};
use crate::lifecycle::spec::{PodSpec, Volume};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// The pod's first sighting on the node.
pub fn arrival(spec: &PodSpec, pod: &Evidence) -> Bounds {
    if let Some(received) = spec.mirror.as_ref().and_then(|mirror| mirror.received) {
        return Bounds::signal(received, Source::Pods);
    }
    let accounts = [
        pod.received.map(|at| Bounds::signal(at, Source::Cri)),
        pod.sighted.map(|at| Bounds::signal(at, Source::Pods)),
        pod.directory.map(Bounds::file),
        pod.status.acknowledged.map(|second| Bounds::signal(second + Micros::SECOND, Source::Pods).or_at(second)),
    ];
    first_of(accounts).unwrap_or(Bounds::around(spec.created, Micros::SECOND, Source::Inferred))
}

/// The latest time at which the pod can have been created.
pub fn creation(spec: &PodSpec, pod: &Evidence) -> Bounds {
    let arrival = arrival(spec, pod);
    let stamped = Bounds::signal(arrival.best.min(spec.created + Micros::SECOND), Source::Pods).or_at(spec.created);
    if spec.mirror.is_some() { arrival } else { stamped }
}

pub fn operations(window: &EvidenceWindow<'_>, due: Due, followed: Option<Time>) -> (Vec<Operation>, Rest) {
    let EvidenceWindow { spec, pod, .. } = *window;
    let arrival = arrival(spec, pod);
    let predecessor = predecessor(window, arrival);
    let admitted = predecessor.as_ref().and(pod.directory).map_or(arrival, Bounds::file);
    let scheduled = spec.mirror.is_none().then(|| schedule(window, due.at, arrival)).or(predecessor);
    let rejection = pod.status.finished.as_ref().filter(|it| !it.succeeded && !it.reason.is_empty());

    let mut admit = Operation::new(kind::ADMIT, "", admitted, set_up_begins(window, arrival));
    admit.parts = devices::parts(window, admitted);
    match rejection {
        _ if admit.end.is_some() => {}
        Some(rejection) if followed.is_none() && !window.under_way => {
            admit.end = Some(Bounds::signal(rejection.seen, Source::Pods));
            admit.fail(reason::REJECTED, &rejection.message).set("k8s.pod.status.reason", &*rejection.reason);
        }
        _ if followed.is_some() || !window.is_up(Source::Files) => {
            return (Vec::from_iter(scheduled), Rest::Unobserved);
        }
        _ => {}
    }
    (scheduled.into_iter().chain([admit]).collect(), Rest::Awaited)
}

fn schedule(window: &EvidenceWindow<'_>, created: Bounds, arrival: Bounds) -> Operation {
    let parts = window.node.boot.map(|boot| node_boot::parts(boot, &window.spec.node, created.best, arrival.best));
    Operation { parts: parts.unwrap_or_default(), ..Operation::new(kind::SCHEDULE, "", created, Some(arrival)) }
}

/// The wait of a static pod whose earlier version stopped after its manifest was read.
fn predecessor(window: &EvidenceWindow<'_>, arrival: Bounds) -> Option<Operation> {
    // Under the same UID it starts only in the housekeeping that follows the earlier one's end.
    let made = window.pod.directory.filter(|made| window.pod.put_back && made.since(arrival.best) > window.lateness());
    if let Some(made) = made {
        return Some(Operation::new(kind::WAIT_PREDECESSOR, &window.spec.name, arrival, Some(Bounds::file(made))));
    }
    let (uid, stopped) = window.pod.predecessor.as_ref().filter(|(_, stopped)| stopped.best > arrival.best)?;
    let mut wait = Operation::new(kind::WAIT_PREDECESSOR, &window.spec.name, arrival, Some(*stopped));
    wait.set("podspan.predecessor.uid", &**uid);
    window.pod.directory.is_none_or(|made| stopped.earliest <= made).then_some(wait)
}

/// When the volume manager took up the pod's volumes, or else when its sync went on to the claims or the sandbox.
fn set_up_begins(window: &EvidenceWindow<'_>, arrival: Bounds) -> Option<Bounds> {
    let EvidenceWindow { spec, pod, .. } = *window;
    if spec.volumes.is_empty() {
        let claim = pod.claims.values().filter_map(|claim| claim.listed).min().map(Bounds::file);
        let next = first_of([claim, sandbox::requested(window, Time::MIN)]);
        let prompt = |next: &Bounds| pod.directory.is_none_or(|made| next.best.since(made) < delays::VOLUME_POLL);
        return next.filter(prompt).or(pod.directory.map(Bounds::file));
    }
    let gauge = window.set_up_gauge();
    let signs = pod.volumes.iter().filter_map(|(directory, seen)| {
        let volume = spec.volumes.iter().find(|volume| volume.name == *directory);
        Some((
            volume::first_sign(window, seen)?,
            volume.is_some_and(|it| it.token),
            volume.is_some_and(Volume::is_from_the_cache),
        ))
    });
    // The volume manager needs about two passes, and a volume that fetches its content shows nothing until it has it.
    let two_passes = delays::VOLUME_PASS.times(2);
    let unseen = pod.directory.map(|made| Bounds::around(made + two_passes, two_passes, Source::Inferred));
    let Some((sign, token, cached)) = signs.min() else { return unseen };
    let lag = if token { lags::TOKEN_REQUEST } else { lags::VOLUME_DIRECTORY };
    let first = lag.before(Bounds::file(sign), gauge);
    let patience = if token || cached { Micros::ZERO } else { window.lateness() };
    let telling = |unseen: &Bounds| first.best < unseen.latest + patience && first.uncertainty() < unseen.uncertainty();
    // The volume manager does not wait for the pod's worker, so on a busy node it may be ahead of the pod's directory.
    let sometime = |unseen: Bounds| unseen.not_after(sign).or_at(arrival.best);
    Some(unseen.filter(|unseen| !telling(unseen)).map_or(first, sometime))
}
