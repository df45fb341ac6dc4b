//! Sandboxes, pulls and containers on CRI-O. CRI gives few of their times, so the rest come from CRI-O's directories:
//! one for each sandbox and container, and a temporary one for each pull.

use super::history::History;
use super::pull::{HAND_OFF, Request, Turn, longest_ahead};
use super::{EvidenceWindow, lags};
use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN, keep_first};
use crate::lifecycle::evidence::Instance;
use crate::lifecycle::fact::{BundleStage, CRI_O, Fact, Source, What};
use crate::lifecycle::image;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::time::{Micros, Time};

/// The most from the end of one pull to the directory of the one that waited for it.
const HAND_OVER: Micros = Micros::millis(60);
/// A shorter wait cannot be told from the lags of the signals around it.
const SHORTEST_QUEUE: Micros = Micros::millis(20);
/// Of the time from a container's `pidfile` to its start, the percentage that is still `CreateContainer`'s: the least,
/// the median and the most, as measured.
const SHARE_AFTER_PIDFILE: [i64; 3] = [15, 54, 80];
/// A pull that fails sooner is no queue worth telling, and may be the same pod's.
const QUICK_REFUSAL: Micros = Micros::millis(100);
/// How many of the latest pulls show how this node pulls.
const RECENT_PULLS: usize = 64;

#[derive(Debug, Default)]
pub struct Crio {
    pub is_the_runtime: bool,
    bundles: History<Bundle>,
    pulls: History<PullDirectory>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bundle {
    pub made: Option<Time>,
    configured: Option<Time>,
    created: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default)]
struct PullDirectory {
    made: Option<Time>,
    removed: Option<Time>,
}

/// The runtime's work on some image. `until` is the end of time while that lasts.
#[derive(Clone, Copy, PartialEq)]
struct Transfer {
    from: Time,
    until: Time,
}

impl Crio {
    pub fn note(&mut self, Fact { at, what, .. }: &Fact) {
        match what {
            What::Runtime(name) => self.is_the_runtime = name == CRI_O,
            What::PullDirectory { name, removed } => {
                self.pulls.note(name, *at, |it| keep_first(if *removed { &mut it.removed } else { &mut it.made }, *at));
            }
            What::Bundle { id, stage } => self.bundles.note(id, *at, |it| match stage {
                BundleStage::Made => keep_first(&mut it.made, *at),
                BundleStage::Configured => keep_first(&mut it.configured, *at),
                BundleStage::Created => keep_first(&mut it.created, *at),
            }),
            _ => {}
        }
    }

    pub fn bundle(&self, id: &str) -> Bundle {
        self.bundles.get(id).copied().unwrap_or_default()
    }

    /// Those that began at this time or later, in order.
    fn transfers(&self, from: Time) -> impl DoubleEndedIterator<Item = Transfer> + Clone {
        self.pulls
            .since(from)
            .filter_map(|it| Some(Transfer { from: it.made?, until: it.removed.unwrap_or(Time::MAX) }))
    }

    /// Whether a recent pull began and ended within another, or began well before another ended. A directory that
    /// never goes may have been left by a crash, and shows nothing.
    fn pulls_in_parallel(&self, until: Time) -> bool {
        let ended = self.transfers(Time::MIN).rev().filter(|it| it.from <= until && it.until < Time::MAX);
        let recent: Vec<_> = ended.take(RECENT_PULLS).collect();
        recent.windows(2).any(|pair| pair[0].from + SIGNAL_MARGIN < pair[1].until)
    }
}

/// When `RunPodSandbox` returned, which a poll found only within `found`.
pub fn sandbox_returned(window: &EvidenceWindow<'_>, id: &str, found: Bounds, networked: Time) -> Bounds {
    let (bundle, gauge) = (window.node.crio.bundle(id), window.set_up_gauge());
    let estimate = match (bundle.created, bundle.configured) {
        (Some(created), _) => lags::INFRA_START.after(Bounds::file(created), gauge),
        (None, Some(configured)) => lags::SANDBOX_SAVED.after(Bounds::file(configured), gauge),
        (None, None) => found.moved_to(networked + lags::INFRA_START.median(gauge)),
    };
    estimate.not_before(found.earliest).not_after(found.best)
}

/// When `CreateContainer` returned. CRI's `createdAt` is from before the OCI runtime's part of that call, and so is the
/// log file.
pub fn create_returned(window: &EvidenceWindow<'_>, id: &str, instance: &Instance, created: Bounds) -> Bounds {
    let started = instance.started.filter(|started| started.source.is_runtime()).map(|started| started.best);
    let gauge = started.map_or(Micros::ZERO, |started| started.since(created.best));
    let estimate = match (window.node.crio.bundle(id).created, started) {
        (Some(pidfile), Some(started)) => {
            let share = |percent| pidfile + Micros(started.since(pidfile).0 / 100).times(percent);
            let [least, median, most] = SHARE_AFTER_PIDFILE.map(share);
            Bounds::file(median).or_at(least).or_at(most)
        }
        (Some(pidfile), None) => Bounds::file(pidfile).or_at(pidfile + window.lateness()),
        (None, Some(started)) => {
            Bounds::inferred(started - lags::OCI_START.median(gauge)).or_at(created.best).or_at(started)
        }
        (None, None) => Bounds::inferred(created.best).or_at(created.best + window.lateness()),
    };
    estimate.not_after(started.unwrap_or(Time::MAX))
}

/// Whether the pulls' directories were being watched between these times.
pub fn sees_pulls(window: &EvidenceWindow<'_>, from: Time, until: Time) -> bool {
    let crio = &window.node.crio;
    crio.is_the_runtime && !crio.pulls.is_empty() && !window.missed(Source::Files, from, until)
}

/// The turn and the end of a pull that has succeeded. Its directory went as the image arrived, or as the pod went on.
pub fn finished<'a>(window: &EvidenceWindow<'a>, request: &Request<'_>) -> Option<(Turn<'a>, Bounds)> {
    let (node, image) = (window.node, image::canonical(request.image));
    let from = request.asked().unwrap_or(request.due.at).earliest;
    let until = request.followed.map_or(window.until, |followed| followed.latest);
    let arrivals = node.pulls(from, until + Micros::SECOND).filter(|pull| pull.image == image);
    let arrived = arrivals.map(|pull| pull.end).find(|end| end.earliest <= until);
    let ended = match request.followed {
        Some(followed) if request.always || request.asking.is_some() || arrived.is_some() => {
            followed.or_at(followed.best - HAND_OFF.max(window.set_up_gauge().times(4)))
        }
        Some(_) => return None,
        // The image is there a moment before its directory goes.
        None => arrived.map(|at| at.or_at(at.latest + HAND_OVER))?,
    };
    let candidates =
        node.crio.transfers(from).filter(|it| (ended.earliest..=ended.latest.min(until)).contains(&it.until));
    let last = candidates.clone().min_by_key(|it| it.until.distance(ended.best))?;
    // Of pulls that ran side by side and ended together, this one began as the pod asked.
    let beside =
        candidates.filter(|it| it.until > last.from + SIGNAL_MARGIN && it.until.distance(last.until) < HAND_OVER);
    let own = request.asked().and_then(|asked| beside.min_by_key(|it| it.from.distance(asked.best))).unwrap_or(last);
    let returned = lags::DIRECTORY_RETURN.after(Bounds::file(own.until), window.set_up_gauge());
    Some((
        turn(window, request, own),
        request.followed.map_or(returned, |followed| Bounds { source: Source::Files, ..followed }),
    ))
}

/// The same for a pull that was refused by `shown`: the first since the pod asked with which no image arrived.
pub fn refused<'a>(
    window: &EvidenceWindow<'a>,
    request: &Request<'_>,
    asked: Bounds,
    shown: Time,
) -> Option<(Turn<'a>, Bounds)> {
    let answered = request.asking.and_then(|asking| asking.answered);
    let mut candidates = window.node.crio.transfers(asked.earliest).take_while(|it| it.from <= shown);
    let own = candidates.find(|it| match answered {
        Some(answered) => (answered.earliest - HAND_OVER..=answered.latest).contains(&it.until),
        None => it.until <= shown && !bore_fruit(window, *it),
    })?;
    let turn = turn(window, request, own);
    // Any other pod's refusal looks the same, so one that is neither prompt nor after a queue is not taken.
    let is_own = answered.is_some() || turn.queued.is_some() || own.from <= asked.latest + HAND_OFF;
    is_own.then(|| (turn, Bounds::file(own.until).or_at(own.until + HAND_OFF)))
}

/// What a pull that has not ended is doing.
pub fn unfinished(window: &EvidenceWindow<'_>, request: &Request<'_>, asked: Bounds) -> Vec<Operation> {
    let crio = &window.node.crio;
    let under_way = |from| crio.transfers(from).filter(|it| it.from <= window.until && it.until > window.until);
    let prompt = under_way(asked.earliest).find(|it| it.from <= asked.latest + HAND_OVER);
    let in_turn = || under_way(asked.earliest).next().filter(|_| request.place_in_the_queue(window, asked) == 0);
    match prompt.filter(|_| under_way(Time::MIN).count() > 1).or_else(in_turn) {
        Some(own) => request.operations(turn(window, request, own), None),
        None if under_way(Time::MIN).next().is_some() && window.until.since(asked.latest) > HAND_OFF => {
            vec![request.still_queued(window, asked)]
        }
        None => Vec::new(),
    }
}

/// A pull was queued if it began just as another ended, and that one had held the queue since the pod asked.
fn turn<'a>(window: &EvidenceWindow<'a>, request: &Request<'_>, own: Transfer) -> Turn<'a> {
    let crio = &window.node.crio;
    let began = lags::PULL_DIRECTORY.before(Bounds::file(own.from), window.set_up_gauge());
    let before = |next: &Transfer| {
        let mut earlier = crio.transfers(Time::MIN).rev().filter(|it| it.from < next.from).take(RECENT_PULLS);
        earlier.find(|it| (next.from - HAND_OVER..=next.from + SIGNAL_MARGIN).contains(&it.until))
    };
    let parallel = crio.pulls_in_parallel(own.until);
    let asked = request.asked().filter(|asked| asked.earliest < own.from).map(|asked| asked.not_after(began.best));
    let since = asked.unwrap_or(Bounds::inferred(began.best - SHORTEST_QUEUE).or_at(request.due.at.best));
    // One pull makes a directory for each mirror and credential that it tries, and none of those brings an image.
    let ahead = std::iter::successors(before(&own), before).take_while(|it| it.until > since.earliest);
    let is_foreign = ahead
        .take(RECENT_PULLS)
        .any(|it| (it.from < since.best && it.until.since(it.from) > QUICK_REFUSAL) || bore_fruit(window, it));
    let least = if parallel { window.lateness() } else { SHORTEST_QUEUE };
    match before(&own).filter(|_| is_foreign && began.best.since(since.best) >= least) {
        Some(last) => {
            let start = began.not_before(last.until.min(own.from));
            Turn { start, queued: Some((since, longest_ahead(window.node, since.best, start.best + HAND_OFF))) }
        }
        None if request.follows_at_once() => {
            Turn::at(asked.map_or(began, |asked| Bounds { source: Source::Files, ..asked.or_at(began.best) }))
        }
        None => Turn::at(began),
    }
}

/// Whether some image arrived as it ended.
fn bore_fruit(window: &EvidenceWindow<'_>, transfer: Transfer) -> bool {
    let mut arrivals = window.node.pulls(transfer.until - HAND_OVER, transfer.until + Micros::seconds(2));
    arrivals.any(|pull| pull.end.earliest <= transfer.until && pull.end.best > transfer.from)
}
