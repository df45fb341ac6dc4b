//! An instant together with how it is known.

use super::fact::Source;
use super::time::{Micros, Time};

/// How far a signal from the node itself lies from the act that it stands for.
pub const NODE_SLACK: Micros = Micros::millis(10);
/// The API cuts its times to this.
pub const SECOND: Micros = Micros::seconds(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub at: Time,
    /// How far off `at` may be.
    pub slack: Micros,
    pub source: Source,
}

impl Moment {
    /// A signal from the node's files or runtime.
    pub fn sharp(at: Time, source: Source) -> Self {
        Self { at, slack: NODE_SLACK, source }
    }

    pub fn file(at: Time) -> Self {
        Self::sharp(at, Source::Files)
    }

    pub fn inferred(at: Time, slack: Micros) -> Self {
        Self { at, slack: slack.max(NODE_SLACK), source: Source::Inferred }
    }

    /// A whole-second time in a status that was delivered at `seen`.
    pub fn truncated(second: Time, seen: Time) -> Self {
        Self { at: (second + Micros::millis(500)).min(seen), slack: SECOND, source: Source::Pods }
    }

    pub fn earliest(self) -> Time {
        self.at - self.slack
    }

    pub fn with_slack(self, slack: Micros) -> Self {
        Self { slack: self.slack.max(slack), ..self }
    }
}

/// Keeps the more certain of two accounts of one moment, whichever arrives first.
pub fn keep_best(known: &mut Option<Moment>, account: Moment) {
    let rank = |moment: &Moment| (moment.slack, moment.at, moment.source);
    if known.is_none_or(|known| rank(&account) < rank(&known)) {
        *known = Some(account);
    }
}

pub fn keep_first<T: Ord>(known: &mut Option<T>, value: T) {
    if known.as_ref().is_none_or(|known| value < *known) {
        *known = Some(value);
    }
}

/// The least of those that are known.
pub fn first_of<T: Ord>(values: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    values.into_iter().flatten().min()
}
