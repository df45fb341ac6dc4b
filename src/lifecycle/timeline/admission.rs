//! From the pod's creation to the start of its set-up.

use super::lane::{Handover, Lane};
use super::scene::Scene;
use crate::lifecycle::evidence::Evidence;
use crate::lifecycle::fact::Source;
use crate::lifecycle::moment::{Moment, SECOND, first_of};
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// The volume manager takes up a pod within this long of its directory being made.
const VOLUME_MANAGER_DELAY: Micros = Micros::millis(350);

/// The pod's first sighting on the node.
pub fn arrival(spec: &PodSpec, pod: &Evidence) -> Moment {
    if let Some(received) = spec.mirror.as_ref().and_then(|mirror| mirror.received) {
        return Moment::sharp(received, Source::Pods);
    }
    let accounts = [
        pod.received.map(|at| Moment::sharp(at, Source::Cri)),
        pod.sighted.map(|at| Moment::sharp(at, Source::Pods)),
        pod.directory.map(Moment::file),
        pod.status.acknowledged.map(|second| Moment::sharp(second + SECOND, Source::Pods).with_slack(SECOND)),
    ];
    first_of(accounts).unwrap_or(Moment::inferred(spec.created, SECOND))
}

/// The latest moment at which the pod can have been created.
pub fn creation(spec: &PodSpec, pod: &Evidence) -> Moment {
    let arrival = arrival(spec, pod);
    if spec.mirror.is_some() {
        return arrival;
    }
    let at = arrival.at.min(spec.created + SECOND);
    Moment::sharp(at, Source::Pods).with_slack(at.distance(spec.created))
}

/// `later` is the first sign of anything that follows.
pub fn draw(lane: &mut Lane, scene: &Scene<'_>, later: Option<Time>) {
    let Scene { spec, pod, .. } = *scene;
    if spec.mirror.is_none() {
        let arrival = arrival(spec, pod);
        lane.then(kind::SCHEDULE, "", Some(Moment { slack: arrival.slack.max(lane.cursor.slack), ..arrival }));
        lane.cursor = arrival;
    }

    let rejection = pod.status.finished.as_ref().filter(|(_, succeeded, why, _)| !succeeded && !why.is_empty());
    match (set_up_begins(spec, pod), rejection) {
        (Some(begins), _) => _ = lane.then(kind::ADMIT, "", Some(begins)),
        (None, Some((seen, _, why, message))) if later.is_none() && !scene.under_way => {
            let step = lane.then(kind::ADMIT, "", Some(Moment::sharp(*seen, Source::Pods)));
            step.fail(reason::REJECTED, message).set("k8s.pod.status.reason", why.as_str());
            return;
        }
        (None, _) if later.is_some() || !scene.node.is_up(Source::Files) => return lane.finish(Handover::Unobserved),
        (None, _) => {
            lane.then(kind::ADMIT, "", None);
            return;
        }
    }
    lane.finish(Handover::AtOnce);
}

fn set_up_begins(spec: &PodSpec, pod: &Evidence) -> Option<Moment> {
    let volume = pod.volumes.values().filter_map(|volume| volume.first_sign()).min();
    let claim = pod.claims.values().filter_map(|claim| claim.listed).min();
    let first = if spec.volumes.is_empty() { first_of([claim, pod.sandbox_requested]) } else { volume };
    // Unlike a volume that first fetches its content, any other makes its directory as it is taken up.
    let fetched = |plugin: &str| ["configmap", "secret", "projected"].contains(&plugin);
    let prompt = pod.volumes.values().any(|seen| seen.first_sign() == volume && !fetched(&seen.plugin));
    let patience = if prompt { SECOND } else { VOLUME_MANAGER_DELAY };
    match pod.directory {
        Some(directory) if first.is_none_or(|first| first > directory + patience) => {
            Some(if spec.volumes.is_empty() {
                Moment::file(directory)
            } else {
                // A volume that first fetches something, or fails to, leaves no sign of when it was taken up.
                Moment::inferred(directory + Micros::millis(200), Micros::millis(200))
            })
        }
        _ => first.map(Moment::file),
    }
}
