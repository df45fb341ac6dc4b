//! A pull, and the queue before it. The runtime announces only a pull's end and names no pod, so the
//! rest comes from its leases and from the pull being what the pod was due for.

use super::lane::{Draft, Handover, Lane, NEGLIGIBLE};
use super::scene::Scene;
use crate::lifecycle::evidence::{Lease, Pull};
use crate::lifecycle::fact::{LayerStage, Source};
use crate::lifecycle::moment::{Moment, NODE_SLACK, SECOND};
use crate::lifecycle::rules::Phase;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{image, kind, reason};

/// Leases are listed this often while an image is wanted, so a pull with no known lease was shorter.
const LEASE_POLL: Micros = Micros::millis(100);
/// The most between the end of a pull and the start of what was waiting for it.
const HAND_OFF: Micros = Micros::millis(150);
/// The same on a saturated node.
const BUSY_HAND_OFF: Micros = Micros::seconds(2);
/// How far back a lease that is still held may have been made.
const LONGEST_PULL: Micros = Micros::seconds(6 * 3600);

pub struct Request<'a> {
    pub subject: &'a str,
    pub image: &'a str,
    /// The first sign of what follows the pull.
    pub followed: Option<Time>,
}

/// Attempts that the API or an Event complained of.
pub struct Refusal<'a> {
    pub shown: Time,
    pub count: u32,
    pub message: &'a str,
}

/// Adds the pull, if one has ended since the cursor.
pub fn draw_finished(lane: &mut Lane, scene: &Scene<'_>, request: &Request<'_>) -> bool {
    let until = request.followed.map_or(scene.until, |followed| followed + NODE_SLACK);
    let polled = !scene.node.is_up(Source::Containerd);
    // A poll can find the image after the container has been created from it.
    let mut ends =
        scene.node.pulls(lane.cursor.earliest(), if polled { until + SECOND } else { until }).rev().peekable();
    if ends.peek().is_none() {
        return false;
    }
    let image = image::canonical(request.image);
    let Some(pull) = ends.find(|pull| pull.image == image && pull.end.earliest() <= until) else { return false };
    // The call returns a little after the image is announced, and the kubelet's next move shows when.
    let returned = request.followed.filter(|&followed| followed < pull.end.at + NEGLIGIBLE.times(2));
    let end = Moment { at: returned.unwrap_or(pull.end.at), ..pull.end };

    // Another pod may have fetched the image while this one was not yet asking for it.
    let asking = entered(lane).is_some_and(|entered| entered.earliest() < end.at);
    if !asking && request.followed.is_none_or(|followed| followed.since(end.at) > HAND_OFF) {
        return false;
    }
    // Leases that came and went in a gap were never listed, and one that went in it may be any pull's.
    let unlisted = polled || scene.missed(Source::Containerd, end.at - LEASE_POLL, end.at);
    let begin = match lease_of(scene, lane.cursor.earliest(), pull.end.at, end.at).filter(|_| polled || !unlisted) {
        Some(made) => Moment::sharp(made, Source::Containerd),
        None => begin_without_lease(lane, scene, &image, end, unlisted),
    };
    let step = attempt(lane, scene, request, begin, Some(end));
    step.set_known("podspan.image.size_bytes", pull.bytes.and_then(|bytes| i64::try_from(bytes).ok()));
    split(step, scene, end);
    true
}

/// Adds one error step for the attempts that failed, and backs off.
pub fn draw_refused(lane: &mut Lane, scene: &Scene<'_>, request: &Request<'_>, refusal: &Refusal<'_>) {
    let from = entered(lane).filter(|entered| entered.at < refusal.shown).unwrap_or(lane.cursor);
    let fruitless =
        scene.node.leases(from.earliest()).take_while(|(made, _)| *made < refusal.shown).find_map(|(made, lease)| {
            let (listed, gone) =
                lease.gone.filter(|&(listed, gone)| gone <= refusal.shown && listed.since(made) > LEASE_POLL)?;
            scene.node.pulls(listed - HAND_OFF, gone).next().is_none().then_some((made, gone))
        });
    let (begin, end) = match fruitless {
        Some((made, gone)) => {
            (Moment::sharp(made, Source::Containerd), Moment::sharp(gone, Source::Containerd).with_slack(LEASE_POLL))
        }
        None if scene.node.is_up(Source::Containerd) => {
            // A status follows a failure within a relist; if it came later, the pull had been queued.
            let ahead = scene
                .node
                .pulls(from.at, refusal.shown)
                .next_back()
                .filter(|_| refusal.shown.since(from.at) > SECOND.times(2));
            let begin = ahead.map_or(from, |ahead| ahead.end);
            (begin, Moment::inferred(begin.at, LEASE_POLL))
        }
        None => {
            let unknown = Moment::inferred(refusal.shown, refusal.shown.since(from.earliest()));
            (if lane.handover == Handover::Unobserved { unknown } else { from }, unknown)
        }
    };
    attempt(lane, scene, request, begin, Some(end));
    let step = lane.back_off(request.subject);
    step.fail(reason::classify(kind::PULL, refusal.message), refusal.message).count = refusal.count.max(1);
}

/// Adds what a pull that has not ended is doing now, if that can be told.
pub fn draw_unfinished(lane: &mut Lane, scene: &Scene<'_>, request: &Request<'_>) -> bool {
    let retrying = matches!(lane.handover, Handover::Backoff { .. } | Handover::Restart { .. } | Handover::Unobserved);
    let entered = entered(lane).filter(|_| !retrying);
    lane.pending = Some((Phase::Pull, entered.map_or(Time::MAX, |entered| entered.at)));
    let Some(entered) = entered else { return false };
    if !scene.node.is_up(Source::Containerd) {
        // Nothing else between two containers takes long.
        let pulling = scene.node.is_up(Source::Cri) && scene.until.since(entered.at) > SECOND;
        return pulling
            .then(|| attempt(lane, scene, request, Moment::inferred(entered.at, entered.slack), None))
            .is_some();
    }

    let held =
        |(made, lease): &(Time, Lease)| *made <= scene.until && lease.gone.is_none_or(|(_, gone)| gone > scene.until);
    let leases: Vec<Time> = scene.node.leases(entered.at - LONGEST_PULL).filter(held).map(|(made, _)| made).collect();
    // The queue is first come, first served.
    let earlier = scene.node.awaiting_pull.iter().filter(|(uid, at)| **at < entered.at && *uid != scene.uid);
    let place = if scene.under_way { earlier.count() } else { 0 };
    match leases.iter().skip(place).find(|&&made| made >= entered.earliest()) {
        Some(&made) => _ = attempt(lane, scene, request, Moment::sharp(made, Source::Containerd), None),
        None if leases.is_empty() || scene.until.since(entered.at) < HAND_OFF.times(2) => return false,
        None => _ = lane.work(kind::WAIT_PULL_QUEUE, request.subject, entered, None),
    }
    true
}

/// When the kubelet asked for the image, if that is known.
fn entered(lane: &Lane) -> Option<Moment> {
    match &lane.handover {
        Handover::AtOnce | Handover::Unobserved => Some(lane.cursor),
        Handover::NextSync => Some(lane.cursor.with_slack(SECOND)),
        Handover::Relist { noticed } | Handover::Restart { noticed, .. } => *noticed,
        _ => None,
    }
}

/// When the lease was made that was released as a pull ended.
fn lease_of(scene: &Scene<'_>, from: Time, announced: Time, end: Time) -> Option<Time> {
    let made_in_time = scene.node.leases(from).take_while(|(made, _)| *made < end);
    let released_then = made_in_time.filter_map(|(made, lease)| match lease.gone {
        Some((listed, gone)) => (gone + NODE_SLACK >= announced && listed <= end + HAND_OFF).then_some((gone, made)),
        None => Some((Time::MAX, made)),
    });
    released_then.min().map(|(_, made)| made)
}

fn begin_without_lease(lane: &Lane, scene: &Scene<'_>, image: &str, end: Moment, unlisted: bool) -> Moment {
    let from = entered(lane).filter(|entered| entered.at < end.at && lane.handover != Handover::Unobserved);
    let since = from.unwrap_or(lane.cursor);
    let mut earlier = scene.node.pulls(since.at, end.at - NODE_SLACK).rev();
    if unlisted {
        // Whether pulls are serial on this node cannot be told from their ends alone.
        return match (earlier.find(|pull| !image::is_alias(image, &pull.image)), from) {
            (Some(ahead), _) => Moment::inferred(ahead.end.at, ahead.end.at.since(since.earliest())),
            (None, Some(from)) => Moment::inferred(from.at, from.slack),
            (None, None) => Moment::inferred(end.at, end.at.since(since.earliest())),
        };
    }
    // A pull whose lease was never listed was a short one.
    let waited = end.at.since(since.at) > LEASE_POLL.times(3);
    let ahead = earlier.find(|pull| waited || pull.image != image).filter(|pull| end.at.since(pull.end.at) < HAND_OFF);
    match (ahead, from) {
        (Some(ahead), _) => ahead.end,
        (None, Some(from)) if !waited => Moment::inferred(from.at, from.slack),
        (None, _) => Moment::inferred((end.at - Micros::millis(50)).max(lane.cursor.at), LEASE_POLL),
    }
}

/// Adds a pull that began at `begin`, after the queue if it had to wait for another.
fn attempt<'a>(
    lane: &'a mut Lane,
    scene: &Scene<'_>,
    request: &Request<'_>,
    begin: Moment,
    end: Option<Moment>,
) -> &'a mut Draft {
    let retrying = matches!(lane.handover, Handover::Restart { .. } | Handover::Unobserved);
    let waited = entered(lane).filter(|entered| !retrying && begin.at.since(entered.at) > NEGLIGIBLE);
    let mut begin = begin;
    if let Some(entered) = waited {
        let hand_off = if begin.at.since(entered.at) > SECOND { BUSY_HAND_OFF } else { HAND_OFF };
        let released = scene.node.pulls((begin.at - hand_off).max(entered.at), begin.at).next().is_some();
        if released || lease_released(scene, entered.at, begin.at) {
            // Its turn came some time between the end of the last pull and its lease.
            let last_end = scene.node.pulls(entered.at, begin.at).next_back().map_or(begin.at, |pull| pull.end.at);
            if was_busy(scene, begin.at) {
                begin = begin.with_slack(begin.at.since(last_end));
            }
            let ahead = pull_ahead(scene, entered.at, begin.at);
            let queue = lane.work(kind::WAIT_PULL_QUEUE, request.subject, entered, Some(begin));
            queue.set_known("podspan.ahead.image", ahead.map(|pull| &*pull.image));
            queue.set_known("podspan.ahead.pod", ahead.and_then(|pull| pull.pod.as_deref()));
        } else if lane.handover == Handover::AtOnce && begin.at.since(entered.at) < SECOND {
            begin = entered.with_slack(begin.at.since(entered.at));
        } else if lane.handover == Handover::AtOnce && was_busy(scene, begin.at) {
            // A busy runtime can take many seconds to make the lease. With no pull ahead, that is this one's time.
            begin = entered.with_slack(begin.at.since(entered.at));
            lane.cursor = begin;
        }
    }
    lane.work(kind::PULL, request.subject, begin, end).set("container.image.name", request.image)
}

/// The pull that held the queue for the longest part of a wait.
fn pull_ahead<'a>(scene: &Scene<'a>, from: Time, until: Time) -> Option<&'a Pull> {
    let mut previous = from;
    let ends = scene.node.pulls(from, until).map(|pull| pull.end.at);
    let (_, end) = ends.map(|end| (end.since(std::mem::replace(&mut previous, end)), end)).max()?;
    // An image is announced under its tag and its digest; people know it by the tag.
    scene.node.pulls(end, (end + NEGLIGIBLE).min(until)).min_by_key(|pull| pull.image.contains('@'))
}

/// Whether a pull that was under way before `begin` ended then, with or without an image.
fn lease_released(scene: &Scene<'_>, entered: Time, begin: Time) -> bool {
    let mut earlier = scene.node.leases(entered - LONGEST_PULL).take_while(|(made, _)| *made + LEASE_POLL < begin);
    earlier.any(|(_, lease)| lease.gone.is_some_and(|(listed, gone)| listed <= begin && begin <= gone + HAND_OFF))
}

/// Making any sandbox or container takes a lease too, and on an idle node holds it for an instant.
fn was_busy(scene: &Scene<'_>, at: Time) -> bool {
    let earlier = scene.node.leases(at - SECOND.times(60)).take_while(|(made, _)| *made + LEASE_POLL < at);
    earlier.filter(|(_, lease)| lease.gone.is_some_and(|(_, gone)| gone + BUSY_HAND_OFF > at)).count() > 2
}

/// Layer events name no image, so only a pull that ran alone is split.
fn split(step: &mut Draft, scene: &Scene<'_>, end: Moment) {
    let start = step.start;
    let overlapping =
        scene.node.leases(start.at - LONGEST_PULL).take_while(|(made, _)| *made < end.at).filter(|(made, lease)| {
            let last = lease.gone.map_or(end.at, |(listed, _)| listed.min(end.at));
            last.since(start.at.max(*made)) > LEASE_POLL
        });
    let layers = |wanted: LayerStage| scene.node.layers(start.at, end.at).filter(move |(_, stage)| *stage == wanted);
    let Some((resolved, _)) = layers(LayerStage::Unpacking).next() else { return };
    if overlapping.count() > 1 {
        return;
    }
    let resolved = Moment::sharp(resolved, Source::Containerd);
    step.part(kind::PULL_RESOLVE, start, Some(resolved));
    if let Some((downloaded, _)) = layers(LayerStage::Downloaded).last() {
        let downloaded = Moment::sharp(downloaded.max(resolved.at), Source::Containerd);
        step.part(kind::PULL_DOWNLOAD, resolved, Some(downloaded));
        step.part(kind::PULL_UNPACK, downloaded, Some(end));
    }
}

/// An image volume, which the kubelet pulls between the sandbox and the first container.
pub fn draw_image_volume(lane: &mut Lane, scene: &Scene<'_>, request: &Request<'_>) {
    if draw_finished(lane, scene, request) || request.followed.is_some() {
        return lane.pass();
    }
    // A cached image leaves no sign, so only a pull in flight holds back what follows.
    if !draw_unfinished(lane, scene, request) {
        lane.pass();
    }
}
