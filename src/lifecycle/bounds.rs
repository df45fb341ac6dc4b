//! An instant that is known only within limits.

use super::fact::Source;
use super::time::{Micros, Time};

/// How far a signal from an idle node lies from the act that it stands for. File times alone lag by up to 4 ms.
pub const SIGNAL_MARGIN: Micros = Micros::millis(10);

/// A watch that keeps up delivers a change within this long.
const PROMPT_DELIVERY: Micros = Micros::millis(250);

/// The true instant lies from `earliest` to `latest`, and so does `best`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bounds {
    pub best: Time,
    pub earliest: Time,
    pub latest: Time,
    pub source: Source,
}

impl Bounds {
    pub fn around(best: Time, margin: Micros, source: Source) -> Self {
        Self { best, earliest: best - margin, latest: best + margin, source }
    }

    /// A signal from the node's files or runtime.
    pub fn signal(at: Time, source: Source) -> Self {
        Self::around(at, SIGNAL_MARGIN, source)
    }

    pub fn file(at: Time) -> Self {
        Self::signal(at, Source::Files)
    }

    /// What the API dates to a `second`, and a watch delivered at `seen`. A prompt delivery is the sharper of the two.
    pub fn shown(second: Time, seen: Time) -> Self {
        let end = second + Micros::SECOND;
        if seen <= end + PROMPT_DELIVERY {
            Self::signal(seen, Source::Pods)
        } else {
            Self::around(second + Micros::millis(500), Micros::millis(500), Source::Pods)
        }
    }

    /// An instant that no source showed. Widen it to what the evidence allows.
    pub fn inferred(best: Time) -> Self {
        Self::signal(best, Source::Inferred)
    }

    pub fn uncertainty(self) -> Micros {
        self.best.since(self.earliest).max(self.latest.since(self.best))
    }

    /// Widens the limits so that they include `time`.
    pub fn or_at(self, time: Time) -> Self {
        Self { earliest: self.earliest.min(time), latest: self.latest.max(time), ..self }
    }

    /// Changes the best estimate. The limits still include the truth, so the uncertainty grows as it must.
    pub fn moved_to(self, best: Time) -> Self {
        Self { best, ..self.or_at(best) }
    }

    /// Narrows it by a signal that cannot have come before it.
    pub fn not_after(self, signal: Time) -> Self {
        Self { latest: self.latest.min(signal + SIGNAL_MARGIN), ..self.moved_to(self.best.min(signal)) }
    }

    /// Narrows it by a signal that cannot have come after it.
    pub fn not_before(self, signal: Time) -> Self {
        Self { earliest: self.earliest.max(signal - SIGNAL_MARGIN), ..self.moved_to(self.best.max(signal)) }
    }
}

/// Keeps the more certain of two accounts of one instant, whichever arrives first.
pub fn keep_best(known: &mut Option<Bounds>, account: Bounds) {
    *known = known.iter().copied().chain([account]).min_by_key(|bounds| (bounds.uncertainty(), *bounds));
}

pub fn keep_first<T: Ord>(known: &mut Option<T>, value: T) {
    *known = first_of([known.take(), Some(value)]);
}

/// The least of those that are known.
pub fn first_of<T: Ord>(values: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    values.into_iter().flatten().min()
}
