//! A pull and the queue before it, on any runtime. CRI alone shows only that an image has arrived, so with that the
//! start is when the pod asked, and no queue is claimed.

use super::intents::{self, Asking};
use super::node::{Node, Pull};
use super::{EvidenceWindow, containerd, crio, lags};
use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN};
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Due, Wait};
use crate::lifecycle::spec::{PodSpec, Volume};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{image, key, kind, reason};

/// The most from an image's arrival to the first sign of its container.
pub const HAND_OFF: Micros = Micros::millis(150);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub pod: &'a PodSpec,
    pub subject: &'a str,
    pub image: &'a str,
    /// It is pulled even if the node has it.
    pub always: bool,
    pub due: Due,
    /// The first sign of what follows the pull.
    pub followed: Option<Bounds>,
    /// What a pull intent shows of this very request.
    pub asking: Option<Asking>,
}

/// When a pull began.
pub struct Turn<'a> {
    pub start: Bounds,
    /// If it had to wait: since when, and behind what.
    pub queued: Option<(Bounds, Option<&'a Pull>)>,
}

impl Turn<'_> {
    pub fn at(start: Bounds) -> Self {
        Self { start, queued: None }
    }
}

impl Request<'_> {
    /// When the kubelet asked for the image, if that is known.
    pub fn asked(&self) -> Option<Bounds> {
        self.due.resumed()
    }

    pub fn follows_at_once(&self) -> bool {
        self.due.wait == Wait::None
    }

    /// How many pods asked before this one and still wait. The queue is first come, first served.
    pub fn place_in_the_queue(&self, window: &EvidenceWindow<'_>, asked: Bounds) -> usize {
        let earlier = window.node.awaiting_pull.iter().filter(|(uid, at)| **at < asked.best && *uid != window.uid);
        if window.under_way { earlier.count() } else { 0 }
    }

    /// Its wait so far, behind the pod that is pulling now.
    pub fn still_queued(&self, window: &EvidenceWindow<'_>, asked: Bounds) -> Operation {
        let others = window.node.pulling.iter().filter(|(uid, _)| *uid != window.uid && window.under_way);
        let ahead = others.min_by_key(|(uid, _)| window.node.awaiting_pull.get(*uid)).map(|(_, pull)| pull);
        self.queue(asked, None, ahead.map(|(pod, _)| &**pod), ahead.map(|(_, image)| &**image))
    }

    fn queue(&self, asked: Bounds, end: Option<Bounds>, pod: Option<&str>, image: Option<&str>) -> Operation {
        let mut queue = Operation::new(kind::WAIT_PULL_QUEUE, self.subject, asked, end);
        queue.set_known(key::AHEAD_IMAGE, image);
        queue.set_known(key::POD_AHEAD, pod);
        queue
    }

    /// The same request, dated by its pull intent if exactly one by `until` `fits`.
    fn with_intent(self, window: &EvidenceWindow<'_>, until: Time, fits: impl Fn(&Asking) -> bool) -> Self {
        match Vec::from_iter(intents::requests(window, self.image, self.due, until).into_iter().filter(fits))[..] {
            [asking] => Self { due: Due::new(asking.asked, Wait::None), asking: Some(asking), ..self },
            _ => self,
        }
    }

    /// The pull, after its queue if it had one.
    pub fn operations(&self, turn: Turn<'_>, end: Option<Bounds>) -> Vec<Operation> {
        let queue = turn.queued.map(|(asked, ahead)| {
            // Of two pods that ask for one image at once, the wrong one may have been taken for the first.
            let is_other = |pod: &&str| pod.split_once('/') != Some((&self.pod.namespace, &self.pod.name));
            let pod = ahead.and_then(|pull| pull.by.longest_waiting.as_deref()).filter(is_other);
            self.queue(asked, Some(turn.start), pod, ahead.map(|pull| &*pull.image))
        });
        let mut pull = Operation::new(kind::PULL, self.subject, turn.start, end);
        pull.set("container.image.name", self.image);
        queue.into_iter().chain([pull]).collect()
    }

    /// The pull, if one has ended since it was due.
    pub fn finished(&self, window: &EvidenceWindow<'_>) -> Option<Vec<Operation>> {
        let until = self.followed.map_or(window.until, |followed| followed.best);
        // An intent outlasts this pod's pull while another pod asks for the image.
        let led_on =
            |it: &Asking| self.followed.is_none() || it.answered.is_none_or(|at| until.since(at.best) < HAND_OFF);
        let request = self.with_intent(window, until, led_on);
        if !crio::sees_pulls(window, request.due.at.best, until) {
            return request.by_its_image(window).or_else(|| request.of_a_cached_image(window));
        }
        let (turn, end) = crio::finished(window, &request)?;
        let mut operations = request.operations(turn, Some(end));
        let image = image::canonical(self.image);
        let arrival = window.node.pulls(self.due.at.earliest, end.best + Micros::SECOND).find(|it| it.image == image);
        set_size(operations.last_mut()?, arrival);
        Some(operations)
    }

    /// A poll sees no pull of an image that the node has. The kubelet makes one all the same for the policy `Always`,
    /// and to check a pod's credentials.
    fn of_a_cached_image(&self, window: &EvidenceWindow<'_>) -> Option<Vec<Operation>> {
        let (asked, end) = self.asked().zip(self.followed.filter(|followed| followed.source != Source::Pods))?;
        let pulled = self.asking.is_some() || (self.always && !containerd::sees_pulls(window, end.best));
        // It may have been queued until the last moment.
        let others = window.node.pulls(asked.best, end.best).next_back().map_or(asked.best, |other| other.end.best);
        let start = Bounds { source: Source::Inferred, ..asked.not_after(end.best).or_at(others) };
        pulled.then(|| self.operations(Turn::at(start), Some(end)))
    }

    fn by_its_image(&self, window: &EvidenceWindow<'_>) -> Option<Vec<Operation>> {
        let until = self.followed.map_or(window.until, |followed| followed.latest - SIGNAL_MARGIN);
        // A poll can find the image after a container has been made from it.
        let ends = window.node.pulls(self.due.at.earliest, until + Micros::SECOND);
        let image = ends.clone().next().map(|_| image::canonical(self.image))?;
        let ended_by = |at: Time| {
            let image = &image;
            ends.clone().filter(move |pull| pull.image == *image && pull.end.earliest + SIGNAL_MARGIN <= at)
        };
        // With nothing after it to go by, it is the first that began in time. A later one is a retry, or another pod's.
        let began_in_time = |pull: &&Pull| containerd::lease_of(window, self, pull, pull.end.best).is_some();
        let first = ended_by(until).take_while(|_| self.followed.is_none()).find(began_in_time);
        // A file's time is cut to the kernel's last tick, so on a fast node it can precede the image's arrival.
        let just_after = || {
            let file = self.followed.filter(|followed| followed.source == Source::Files)?;
            ended_by(file.latest).find(|pull| self.always || began_in_time(pull))
        };
        let pull = first.or(ended_by(until).next_back()).or_else(just_after)?;
        // The call returns a little after the image has arrived under all its names, and the kubelet's next move
        // shows when.
        let mut names = window.node.pulls(pull.end.best, until.min(pull.end.best + window.lateness()));
        let arrived = names.rfind(|other| image::is_alias(&image, &other.image)).unwrap_or(pull).end;
        let returned = self.followed.filter(|followed| followed.best.since(arrived.best) < window.lateness());
        let unreturned = || lags::PULL_RETURN.after(arrived, window.set_up_gauge());
        let end = returned.map_or_else(unreturned, |returned| Bounds { source: arrived.source, ..returned });

        // Another pod may have fetched the image before this one asked for it, or again after it was here.
        let sees_pulls = containerd::sees_pulls(window, pull.end.best);
        let lease = containerd::lease_of(window, self, pull, end.best).filter(|_| sees_pulls);
        let asked = self.asked().filter(|asked| asked.earliest + SIGNAL_MARGIN < pull.end.best);
        let asked = asked.map(|asked| asked.not_after(pull.end.best));
        let was_asking = asked.is_some() && (self.follows_at_once() || lease.is_some() || !sees_pulls);
        let went_on = self.followed.is_some_and(|followed| followed.earliest.since(arrived.best) < HAND_OFF);
        let prompt = until.since(self.asked().unwrap_or(self.due.at).best) < window.lateness();
        let cached = || window.node.pulls(Time::MIN, self.due.at.earliest).any(|it| it.image == image);
        if !(was_asking || went_on) || (!self.always && prompt && cached()) {
            return None;
        }
        let sign = lease.or_else(|| containerd::unlisted_start(window.node, self, pull).filter(|_| sees_pulls));
        let turn = match (sign, asked) {
            (Some(sign), _) => containerd::turn(window, self, sign),
            // It may have been queued behind any pull that ended meanwhile, or behind none.
            (None, Some(asked)) => {
                let mut others = window.node.pulls(asked.best, pull.end.best - SIGNAL_MARGIN);
                let latest = others.rfind(|other| !image::is_alias(&image, &other.image)).map(|it| it.end.best);
                Turn::at(Bounds { source: Source::Inferred, ..asked.or_at(latest.unwrap_or(asked.best)) })
            }
            (None, None) => Turn::at(Bounds::inferred(end.best).or_at(self.due.at.earliest)),
        };
        let mut operations = self.operations(turn, Some(end));
        let own = operations.last_mut()?;
        set_size(own, Some(pull));
        containerd::split(window.node, own);
        Some(operations)
    }

    /// The attempts that a status first showed as refused at `shown`, as one.
    pub fn refused(&self, window: &EvidenceWindow<'_>, shown: Time, count: u32, message: &str) -> Vec<Operation> {
        let request = self.with_intent(window, shown, |asking| asking.answered.is_some());
        let (turn, end) = request.first_refusal(window, shown);
        let answered =
            request.asking.and_then(|asking| asking.answered).filter(|it| it.uncertainty() < end.uncertainty());
        let mut operations = request.operations(turn, Some(answered.unwrap_or(end)));
        if let Some(pull) = operations.last_mut() {
            pull.fail(reason::classify(kind::PULL, message), message);
            (pull.count, pull.retried_unseen) = (count.max(1), true);
        }
        operations
    }

    fn first_refusal<'a>(&self, window: &EvidenceWindow<'a>, shown: Time) -> (Turn<'a>, Bounds) {
        match self.asked().filter(|asked| asked.best < shown) {
            Some(asked)
                if crio::sees_pulls(window, asked.best, shown)
                    && let Some(refusal) = crio::refused(window, self, asked, shown) =>
            {
                refusal
            }
            Some(asked) if containerd::sees_pulls(window, shown) => {
                let (turn, end) = containerd::turn_of_refused(window, self, asked, shown);
                let at_once = Bounds { source: Source::Inferred, ..turn.start.or_at(turn.start.latest + HAND_OFF) };
                (turn, end.unwrap_or(at_once))
            }
            Some(asked) => (Turn::at(asked), Bounds::inferred(shown).or_at(asked.earliest)),
            None => {
                let sometime = Bounds::inferred(shown).or_at(self.due.at.earliest);
                (Turn::at(sometime), sometime)
            }
        }
    }

    /// What a pull that has not ended is doing now, if that can be told.
    pub fn unfinished(&self, window: &EvidenceWindow<'_>) -> Vec<Operation> {
        let request = self.with_intent(window, window.until, |asking| asking.answered.is_none());
        match request.asked() {
            Some(asked) if containerd::sees_pulls(window, window.until) => {
                containerd::unfinished(window, &request, asked)
            }
            Some(asked) if crio::sees_pulls(window, asked.best, window.until) => {
                crio::unfinished(window, &request, asked)
            }
            // Nothing else between two containers takes long.
            Some(asked) if window.is_up(Source::Cri) && window.until.since(asked.best) > window.lateness() => {
                self.operations(Turn::at(Bounds { source: Source::Inferred, ..asked }), None)
            }
            _ => Vec::new(),
        }
    }
}

fn set_size(operation: &mut Operation, pull: Option<&Pull>) {
    operation.set_known(key::IMAGE_SIZE_BYTES, pull.and_then(|pull| i64::try_from(pull.bytes?).ok()));
}

/// The runtime pulls the pause image itself, past the kubelet's queue.
pub fn queued_pulls(node: &Node, from: Time, until: Time) -> impl DoubleEndedIterator<Item = &Pull> {
    node.pulls(from, until).filter(|pull| !pull.image.contains("/pause:") && !pull.image.contains("/pause@"))
}

/// The pull that held the queue for the longest part of a wait.
pub fn longest_ahead(node: &Node, from: Time, until: Time) -> Option<&Pull> {
    let mut previous = from;
    let ends = queued_pulls(node, from, until).map(|pull| pull.end.best);
    let (_, end) = ends.map(|end| (end.since(std::mem::replace(&mut previous, end)), end)).max()?;
    // People know an image by its tag, not by its digest.
    node.pulls(end, (end + SIGNAL_MARGIN.times(2)).min(until)).min_by_key(|pull| pull.image.contains('@'))
}

/// The kubelet pulls an image volume between the sandbox and the first container. A cached image leaves no sign,
/// so only a pull that is seen holds anything back.
pub fn of_image_volume(
    window: &EvidenceWindow<'_>,
    volume: &Volume,
    due: Due,
    followed: Option<Time>,
) -> (Vec<Operation>, Rest) {
    let image = volume.image.as_deref().unwrap_or_default();
    // What follows may be another pull, which hides this one's return.
    let request =
        Request { pod: window.spec, subject: &volume.name, image, always: true, due, followed: None, asking: None };
    let until = followed.unwrap_or(window.until);
    let finished = request.finished(&EvidenceWindow { until, ..*window });
    let operations = finished.or_else(|| followed.is_none().then(|| request.unfinished(window))).unwrap_or_default();
    let rest = if operations.is_empty() { Rest::Nothing } else { Rest::Awaited };
    (operations, rest)
}
