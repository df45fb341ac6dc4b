//! Preparing one ResourceClaim's devices. The kubelet writes its checkpoint before each attempt,
//! and once more when all of the pod's drivers have succeeded.

use super::lane::{Handover, Lane};
use super::scene::{Scene, Warned};
use crate::lifecycle::fact::Source;
use crate::lifecycle::moment::{Moment, NODE_SLACK, SECOND};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// The kubelet gives up on a driver after 45 s, so anything longer was more than one attempt.
const LONGEST_CALL: Micros = Micros::seconds(46);
/// How often the kubelet looks whether the volumes are ready.
const VOLUME_POLL: Micros = Micros::millis(300);

pub fn draw(lane: &mut Lane, scene: &Scene<'_>, claim: &str, later: Option<Time>) {
    let warned = scene.warned(|warning| warning.reason == "FailedPrepareDynamicResources");
    let seen = scene.pod.claims.get(claim);
    let listed = seen.and_then(|seen| seen.listed);
    if listed.is_none() && warned.is_none() {
        return match later.is_some() || lane.handover == Handover::Unobserved {
            true => lane.finish(Handover::Unobserved),
            false => lane.wait_until(None),
        };
    }

    // Only the latest checkpoint is left of those that were written in a gap.
    let rewritten = listed.is_some_and(|listed| scene.missed(Source::Files, lane.cursor.at, listed));
    let listed = listed.filter(|_| !rewritten);
    if rewritten {
        lane.cursor = lane.cursor.with_slack(VOLUME_POLL);
    }
    let mut begin = listed.map_or(lane.cursor, Moment::file);
    let mut checkpoints = scene.node.checkpoints(begin.at, later.map_or(begin.at, |later| later + NODE_SLACK));
    let end = later.map(|later| Moment::file(checkpoints.next().map_or(later, |written| written.min(later))));
    if warned.is_some() || end.map_or(scene.until, |end| end.at).since(begin.at) > LONGEST_CALL {
        let Warned { count, message } = warned.unwrap_or_default();
        let step = lane.failed_unseen(kind::DRA, claim, begin, SECOND);
        step.fail(reason::classify(kind::DRA, message), message).count = count.max(1);
        match end {
            Some(end) => begin = checkpoints.next().map_or(end.with_slack(SECOND), Moment::file),
            None => lane.wait_until(None),
        }
    }
    if end.is_some() || lane.steps.iter().all(|step| step.end.is_some()) {
        lane.work(kind::DRA, claim, begin, end);
    }
    if end.is_some() {
        lane.finish(Handover::AtOnce);
    }

    let drivers = seen.map(|seen| seen.drivers.iter().map(String::as_str).collect::<Vec<_>>().join(","));
    for step in lane.steps.iter_mut().filter(|step| step.kind == kind::DRA) {
        step.set_known("podspan.dra.driver", drivers.as_deref());
    }
}
