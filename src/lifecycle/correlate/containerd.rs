//! Pulls on containerd. It announces only a pull's end, so the start comes from the lease that was released then,
//! and a queue from what else was being pulled.

use super::leases::{Lease, RELEASE};
use super::node::{Node, Pull};
use super::pull::{Request, Turn, longest_ahead, queued_pulls};
use super::{EvidenceWindow, lags};
use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN};
use crate::lifecycle::fact::{LayerStage, Source};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{image, kind};

/// Leases are listed this often while an image is wanted, so a shorter pull may show none.
const LEASE_POLL: Micros = Micros::millis(100);
/// A shorter wait cannot be told from the lags of the signals around it.
const SHORTEST_QUEUE: Micros = Micros::millis(20);
/// How far back other pulls are taken to show how this node pulls now.
const RECENT: Micros = Micros::seconds(300);
/// The most recent pulls that are looked at for that.
const RECENT_PULLS: usize = 256;

/// Whether its leases were being listed at this time.
pub fn sees_pulls(window: &EvidenceWindow<'_>, at: Time) -> bool {
    window.is_up(Source::Containerd) && !window.missed(Source::Containerd, at - LEASE_POLL, at)
}

/// When the lease was made that was released as this pull returned, at `end`.
pub fn lease_of(window: &EvidenceWindow<'_>, request: &Request<'_>, pull: &Pull, end: Time) -> Option<Bounds> {
    let (node, due, announced, gauge) = (window.node, request.due.at, pull.end.best, window.set_up_gauge());
    let mut leases: Vec<_> = released_by(node, announced, end).filter(|it| it.made >= due.earliest).collect();
    leases.sort_by_key(|lease| lease.made);
    let parallel = overlaps(node, announced);
    let previous = previous_end(node, request, pull).filter(|_| !parallel);
    let outlasted = |lease: &Lease, by: Micros| Some(lease.listed - by) > previous;
    // A lease that was made as the pod asked, and outlasted the pull before, shows that the two ran side by side.
    let promptly = request.asked().map_or(Time::MIN, |asked| asked.latest + lags::LEASE.longest(gauge));
    let at_once = leases.iter().find(|it| it.made <= promptly && outlasted(it, lags::PULL_RETURN.longest(gauge)));
    if at_once.is_none()
        && parallel
        && let Some(made) = among_parallel(&leases, end)
    {
        return Some(made);
    }
    // Otherwise this one began after that had ended. Failing that, a lease that outlasted it is at least not its own.
    let in_turn = leases.iter().find(|lease| Some(lease.made + SIGNAL_MARGIN) >= previous);
    let own = at_once.or(in_turn).or(leases.iter().find(|lease| outlasted(lease, SHORTEST_QUEUE)));
    own.map(|lease| Bounds::signal(lease.made, Source::Containerd))
}

/// When one of several pulls began that ended at about one time. Any of their leases may be its own, but one that was
/// still listed after it had `returned` is the less likely.
fn among_parallel(leases: &[Lease], returned: Time) -> Option<Bounds> {
    let of_pulls = leases.iter().filter(|lease| outlasted_a_poll(lease));
    let likeliest = of_pulls.clone().min_by_key(|lease| lease.listed > returned)?;
    Some(of_pulls.fold(Bounds::signal(likeliest.made, Source::Containerd), |made, lease| made.or_at(lease.made)))
}

/// A container's lease is usually gone by the next list, so this one is likely to be a pull's.
fn outlasted_a_poll(lease: &Lease) -> bool {
    lease.listed.since(lease.made) > LEASE_POLL
}

/// When a pull began whose lease was never listed, so that it fitted between two lists. That tells nothing if the pod
/// had only just asked.
pub fn unlisted_start(node: &Node, request: &Request<'_>, pull: &Pull) -> Option<Bounds> {
    let (end, from) = (pull.end.best, previous_end(node, request, pull).unwrap_or(request.due.at.best));
    let start = Bounds::inferred(end).or_at(end - LEASE_POLL.times(2)).moved_to(from.max(end - LEASE_POLL));
    request.asked().is_none_or(|asked| asked.best < start.earliest).then_some(start)
}

/// The end of the last other pull since this one was due.
fn previous_end(node: &Node, request: &Request<'_>, pull: &Pull) -> Option<Time> {
    let mut earlier = queued_pulls(node, request.due.at.best, pull.end.best - Micros(1));
    earlier.rfind(|other| !is_the_same(pull, other)).map(|other| other.end.best)
}

/// When a pull that was refused by `shown` got its turn, and when it ended, if a lease shows that.
pub fn turn_of_refused<'a>(
    window: &EvidenceWindow<'a>,
    request: &Request<'_>,
    asked: Bounds,
    shown: Time,
) -> (Turn<'a>, Option<Bounds>) {
    let node = window.node;
    let is_foreign = |pull: &&Pull| {
        !window.spec.containers.iter().any(|it| image::is_alias(&image::canonical(&it.image), &pull.image))
    };
    // Where pulls are serial, it waited at least for the one that was under way as the pod asked.
    let mut ahead = queued_pulls(node, asked.best, shown).take_while(is_foreign).map(|pull| pull.end.best);
    let was_under_way = |lease: Lease| lease.made <= asked.best && lease.listed > asked.latest + LEASE_POLL;
    let first = ahead.next().filter(|&end| released_by(node, end, end).any(was_under_way) && !overlaps(node, shown));
    let sign = first.map_or(asked, |first| {
        // Its status may wait for the next sync, so only one that comes at once shows that it waited for the others.
        let last = ahead.last().unwrap_or(first);
        Bounds::inferred(first).or_at(last).moved_to(if shown.since(last) < RELEASE.times(2) { last } else { first })
    });
    let turn = turn(window, request, sign);
    let fruitless = node.leases.released(turn.start.best, shown).find(|lease| {
        lease.made.distance(turn.start.best) < RELEASE
            && outlasted_a_poll(lease)
            && node.pulls(lease.listed - RELEASE, lease.gone).next().is_none()
    });
    (turn, fruitless.map(|lease| Bounds::signal(lease.gone, Source::Containerd).or_at(lease.listed)))
}

/// What a pull that has not ended is doing, if the leases show it.
pub fn unfinished(window: &EvidenceWindow<'_>, request: &Request<'_>, asked: Bounds) -> Vec<Operation> {
    let mut held: Vec<Time> = window.node.leases.held_at(window.until).map(|lease| lease.made).collect();
    held.sort();
    match held.iter().skip(request.place_in_the_queue(window, asked)).find(|&&made| made >= asked.earliest) {
        Some(&made) => request.operations(turn(window, request, Bounds::signal(made, Source::Containerd)), None),
        None if !held.is_empty() && is_a_queue(window, asked.best + RELEASE, window.until) => {
            vec![request.still_queued(window, asked)]
        }
        None => Vec::new(),
    }
}

/// The turn of a pull whose first `sign` is known: after a queue, if another pull made way for it just then.
pub fn turn<'a>(window: &EvidenceWindow<'a>, request: &Request<'_>, sign: Bounds) -> Turn<'a> {
    let (node, gauge) = (window.node, window.set_up_gauge());
    // After a relist or a back-off, it is known only roughly when the kubelet asked, or not at all.
    let asked = request.asked().unwrap_or(Bounds::inferred(sign.best).or_at(request.due.at.best)).not_after(sign.best);
    let pulled = queued_pulls(node, asked.earliest.max(sign.best - window.lateness()), sign.best).next_back();
    // A pull that fails or is cancelled announces nothing, but its lease goes. A container's is never held as long.
    let long_held = |lease: &Lease| {
        let outlasted_the_request = lease.made < asked.best && lease.listed > asked.latest + LEASE_POLL;
        outlasted_the_request && lease.listed.since(lease.made) > window.lateness()
    };
    let mut released = node.leases.released(sign.best - RELEASE, sign.best + RELEASE).filter(long_held);
    let failed = released.find(|lease| lease.listed <= sign.best).map(|lease| lease.gone.min(sign.best));
    let queued = pulled.map(|pull| pull.end.best).or(failed).and_then(|made_way| {
        // A pull that begins just as another ends was waiting for it, for however long.
        let on_its_heels =
            sign.best.since(made_way) < lags::PULL_RETURN.longest(gauge) + lags::LEASE.longest(gauge) + SHORTEST_QUEUE;
        if request.follows_at_once() || (asked.latest < made_way && is_a_queue(window, asked.best, made_way)) {
            return is_a_queue(window, asked.best, made_way).then_some((asked, made_way));
        }
        let since = asked.moved_to(asked.best.min(sign.best - SHORTEST_QUEUE));
        // A status that shows the kubelet asking just then makes it a coincidence.
        let asked_then = request.asked().is_some_and(|it| (made_way..sign.best + RELEASE).contains(&it.best));
        (on_its_heels && !asked_then && !overlaps(node, window.until)).then_some((since, made_way))
    });
    match queued {
        Some((since, made_way)) => {
            let start = if sign.best.since(made_way) < RELEASE { sign } else { sign.moved_to(made_way) };
            Turn { start: start.or_at(made_way), queued: Some((since, longest_ahead(node, since.best, made_way))) }
        }
        // A busy runtime makes the lease late. With no pull ahead, that time is this pull's own.
        None if request.follows_at_once() && sign.best.since(asked.best) < window.lateness() => {
            Turn::at(Bounds { source: sign.source, ..asked.or_at(sign.best) })
        }
        // Nothing shows a queue, but the pull may have had its turn from the end of the last one on.
        None => {
            let last = queued_pulls(node, asked.best, sign.best).next_back().filter(|_| !overlaps(node, window.until));
            Turn::at(lags::LEASE.before(sign, gauge).or_at(last.map_or(sign.best, |it| it.end.best)))
        }
    }
}

/// Whether a pull that had not begun between these times was held up by others. Where pulls overlap, a late lease
/// explains a short wait as well, and only `maxParallelImagePulls` explains a long one.
fn is_a_queue(window: &EvidenceWindow<'_>, from: Time, until: Time) -> bool {
    let waited = until.since(from);
    let at_a_limit = || waited > window.lateness() && window.node.leases.held_at(until - RELEASE).count() > 1;
    waited >= SHORTEST_QUEUE && (!overlaps(window.node, window.until.min(until + RECENT)) || at_a_limit())
}

/// Whether some recent pull must have been under way as the one before it ended, which serial pulls never are.
fn overlaps(node: &Node, until: Time) -> bool {
    let ends: Vec<_> = queued_pulls(node, until - RECENT, until).rev().take(RECENT_PULLS).collect();
    ends.windows(2).any(|pair| {
        let (end, previous) = (pair[0].end.best, pair[1].end.best);
        let youngest = released_by(node, end, end).max_by_key(|lease| lease.made);
        // When lists are slow, a lease that went with the pull before is found gone only now.
        end.since(previous) > RELEASE.times(2)
            && !is_the_same(pair[1], pair[0])
            && youngest.is_some_and(|lease| lease.made + RELEASE < previous && lease.listed > previous)
    })
}

/// The leases that may be that of a pull which was announced at one time and had returned by another.
fn released_by(node: &Node, announced: Time, returned: Time) -> impl Iterator<Item = Lease> {
    let released = node.leases.released(announced - SIGNAL_MARGIN, returned + RELEASE.times(20));
    let mut then =
        released.filter(move |lease| lease.listed <= returned + RELEASE && lease.made < announced).peekable();
    // The list that shows the release may be yet to come.
    let unreleased = then.peek().is_none().then(|| node.leases.held().filter(move |lease| lease.made < announced));
    then.chain(unreleased.into_iter().flatten())
}

/// Whether the second announcement is the first one's image under its digest.
fn is_the_same(pull: &Pull, other: &Pull) -> bool {
    pull.image != other.image && image::is_alias(&pull.image, &other.image)
}

/// Adds the parts of a pull. Layer events name no image, so only a pull that ran alone has any.
pub fn split(node: &Node, pull: &mut Operation) {
    let (start, Some(end)) = (pull.start, pull.end) else { return };
    let layers = node.layers.range((start.best, LayerStage::Downloaded)..).take_while(|(at, _)| *at <= end.best);
    let layers = |wanted| layers.clone().filter(move |(_, stage)| *stage == wanted).map(|(at, _)| *at);
    let Some(resolved) = layers(LayerStage::Unpacking).next() else { return };
    let leases = node.leases.released(start.best, Time::MAX).chain(node.leases.held());
    if leases.filter(|it| it.listed.min(end.best).since(it.made.max(start.best)) > LEASE_POLL).count() > 1 {
        return;
    }
    let signal = |at: Time| Bounds::signal(at.max(resolved), Source::Containerd);
    pull.part(kind::PULL_RESOLVE, start, Some(signal(resolved)));
    if let Some(downloaded) = layers(LayerStage::Downloaded).last().map(signal) {
        pull.part(kind::PULL_DOWNLOAD, signal(resolved), Some(downloaded));
        pull.part(kind::PULL_UNPACK, downloaded, Some(end));
    }
}
