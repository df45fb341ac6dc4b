//! The steps of one unit, laid end to end, with a name for each stretch between them.

use std::borrow::Cow;

use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::moment::{Moment, SECOND};
use crate::lifecycle::rules::{Milestone, Need, Phase};
use crate::lifecycle::startup::{Failure, Value};
use crate::lifecycle::time::{Micros, Time};

/// Shorter gaps are the signals' own imprecision, and go to the step that follows.
pub const NEGLIGIBLE: Micros = Micros::millis(20);

/// A step that has no id yet.
#[derive(Clone, Debug)]
pub struct Draft {
    pub kind: Cow<'static, str>,
    pub subject: String,
    pub start: Moment,
    pub end: Option<Moment>,
    pub failure: Option<Failure>,
    /// The attempts that it stands for.
    pub count: u32,
    pub critical: Micros,
    pub attributes: Vec<(Cow<'static, str>, Value)>,
    pub children: Vec<Draft>,
}

/// What lies between the end of one step and the start of the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Handover {
    /// Nothing: the same sync goes on.
    AtOnce,
    VolumePoll,
    /// The kubelet has to notice a container. A status may show when it did.
    Relist {
        noticed: Option<Moment>,
    },
    /// A sync is asked for at once, but waits for a relist if the last one was recent.
    NextSync,
    /// It has to notice an exit, and may then wait before the restart.
    Restart {
        noticed: Option<Moment>,
        subject: String,
    },
    /// It has to notice that the pod must start again, and stop what is left of it.
    Teardown {
        noticed: Option<Moment>,
    },
    Backoff {
        subject: String,
    },
    StatusUpdate,
    /// Work that no source showed.
    Unobserved,
}

/// A moment from which a lane can go on, and how.
#[derive(Clone, Debug)]
pub struct Due {
    pub moment: Moment,
    pub handover: Handover,
}

#[derive(Clone, Debug)]
pub struct Lane {
    /// What released it.
    pub after: Option<Need>,
    pub due: Time,
    /// Where its latest step ended.
    pub cursor: Moment,
    pub handover: Handover,
    pub steps: Vec<Draft>,
    /// Indexed by milestone.
    reached: [Option<Due>; 3],
    /// The phase of a container that is due or under way, and since when.
    pub pending: Option<(Phase, Time)>,
}

impl Draft {
    pub fn new(kind: &'static str, subject: &str, start: Moment, end: Option<Moment>) -> Self {
        Self {
            kind: kind.into(),
            subject: subject.to_owned(),
            start,
            end: end.map(|end| Moment { at: end.at.max(start.at), ..end }),
            failure: None,
            count: 1,
            critical: Micros::ZERO,
            attributes: Vec::new(),
            children: Vec::new(),
        }
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) -> &mut Self {
        self.attributes.push((key.into(), value.into()));
        self
    }

    pub fn set_known(&mut self, key: &'static str, value: Option<impl Into<Value>>) -> &mut Self {
        if let Some(value) = value {
            self.set(key, value);
        }
        self
    }

    pub fn fail(&mut self, reason: &'static str, message: &str) -> &mut Self {
        self.failure = Some(Failure { reason, message: message.to_owned() });
        self
    }

    /// Adds a part with the same subject.
    pub fn part(&mut self, kind: &'static str, start: Moment, end: Option<Moment>) -> &mut Self {
        self.children.push_mut(Self::new(kind, &self.subject, start, end))
    }

    pub fn end_or(&self, now: Time) -> Time {
        self.end.map_or(now, |end| end.at)
    }

    /// Moves each of its times, and its children's, through `shift`.
    pub fn retime(&mut self, shift: &impl Fn(Time) -> Time) {
        self.start.at = shift(self.start.at);
        if let Some(end) = &mut self.end {
            end.at = shift(end.at);
        }
        self.children.iter_mut().for_each(|child| child.retime(shift));
    }
}

impl Lane {
    pub fn new(after: Option<Need>, due: Due) -> Self {
        let Due { moment, handover } = due;
        Self {
            after,
            due: moment.at,
            cursor: moment,
            handover,
            steps: Vec::new(),
            reached: [const { None }; 3],
            pending: None,
        }
    }

    pub fn reached(&self, milestone: Milestone) -> Option<&Due> {
        self.reached[milestone as usize].as_ref()
    }

    /// Marks the milestone at the cursor, unless it stands already.
    pub fn reach(&mut self, milestone: Milestone) {
        let Self { cursor, handover, .. } = self;
        self.reached[milestone as usize].get_or_insert_with(|| Due { moment: *cursor, handover: handover.clone() });
    }

    /// After a failure the same sync goes on to the next regular container.
    pub fn pass_turn(&mut self) {
        let turn = Due { moment: self.cursor, handover: Handover::AtOnce };
        self.reached[Milestone::Attempted as usize].get_or_insert(turn);
    }

    pub fn withdraw(&mut self, milestone: Milestone) {
        self.reached[milestone as usize] = None;
    }

    /// Ends the lane; what follows it begins by way of `handover`.
    pub fn finish(&mut self, handover: Handover) {
        self.handover = handover;
        self.pass();
    }

    /// Ends a lane that had nothing more to do, and hands on what it was handed.
    pub fn pass(&mut self) {
        [Milestone::Attempted, Milestone::Cleared, Milestone::Done]
            .into_iter()
            .for_each(|milestone| self.reach(milestone));
    }

    /// Adds a step, after the wait that led up to it.
    pub fn work(&mut self, kind: &'static str, subject: &str, start: Moment, end: Option<Moment>) -> &mut Draft {
        self.wait_until(Some(start));
        let start = if start.at < self.cursor.at && start.slack < self.cursor.slack { start } else { self.cursor };
        self.push(Draft::new(kind, subject, start, end))
    }

    /// Adds a step that begins where the last one ended.
    pub fn then(&mut self, kind: &'static str, subject: &str, end: Option<Moment>) -> &mut Draft {
        if let Some(end) = end {
            self.yield_to(end);
        }
        self.push(Draft::new(kind, subject, self.cursor, end))
    }

    fn push(&mut self, step: Draft) -> &mut Draft {
        self.cursor = step.end.unwrap_or(step.start);
        self.handover = Handover::AtOnce;
        self.steps.push_mut(step)
    }

    /// Where a sharper moment precedes the cursor, the cursor was late: moves it back, within its slack.
    fn yield_to(&mut self, moment: Moment) {
        if moment.at < self.cursor.at && moment.slack < self.cursor.slack {
            self.pull_back(self.cursor.at, moment.at.max(self.cursor.earliest()));
        }
    }

    /// Corrects a moment that was taken to be `from` and turns out to be no later than `to`.
    pub fn pull_back(&mut self, from: Time, to: Time) {
        let shift = |at: Time| if to < at && at <= from { to } else { at };
        self.steps.iter_mut().for_each(|step| step.retime(&shift));
        self.due = shift(self.due);
        self.cursor.at = shift(self.cursor.at);
        for reached in self.reached.iter_mut().flatten() {
            reached.moment.at = shift(reached.moment.at);
        }
    }

    /// Names the stretch from the cursor to `until`, or to the present.
    pub fn wait_until(&mut self, until: Option<Moment>) {
        if let Some(until) = until {
            self.yield_to(until);
            if until.at.since(self.cursor.at) < Micros::millis(1) {
                // The two accounts are of one moment.
                if until.slack < self.cursor.slack {
                    self.cursor = until;
                }
                self.handover = Handover::AtOnce;
                return;
            }
        }
        let longer_than = |from: Moment, limit: Micros| until.is_none_or(|until| until.at.since(from.at) > limit);
        match std::mem::replace(&mut self.handover, Handover::AtOnce) {
            Handover::AtOnce if !longer_than(self.cursor, NEGLIGIBLE) => {}
            Handover::VolumePoll if until.is_none() || !longer_than(self.cursor, SECOND) => {
                self.wait(kind::WAIT_VOLUME_POLL, "", until);
            }
            Handover::Unobserved => {
                let unseen = Draft::new(kind::WAIT_UNEXPLAINED, "", self.cursor, until);
                self.push(unseen).set("podspan.unobserved", true);
            }
            Handover::AtOnce | Handover::VolumePoll => self.wait(kind::WAIT_UNEXPLAINED, "", until),
            Handover::Relist { noticed } => {
                self.relist_then(
                    noticed.filter(|&at| longer_than(at, Micros::millis(250))),
                    kind::WAIT_UNEXPLAINED,
                    "",
                    until,
                );
            }
            Handover::Restart { noticed: None, subject }
                if until.is_some() && longer_than(self.cursor, SECOND.times(5)) =>
            {
                self.wait(kind::WAIT_BACKOFF, &subject, until);
            }
            Handover::Restart { noticed, subject } => {
                self.relist_then(noticed.filter(|&at| longer_than(at, SECOND)), kind::WAIT_BACKOFF, &subject, until);
            }
            Handover::Teardown { noticed } => {
                let noticed = noticed.filter(|&at| longer_than(at, Micros::ZERO)).unwrap_or(self.cursor);
                self.relist_then(Some(noticed), kind::TEARDOWN, "", until);
            }
            Handover::Backoff { subject } => self.wait(kind::WAIT_BACKOFF, &subject, until),
            Handover::NextSync => self.wait(kind::WAIT_RELIST, "", until),
            Handover::StatusUpdate => self.wait(kind::WAIT_STATUS_UPDATE, "", until),
        }
    }

    fn relist_then(&mut self, noticed: Option<Moment>, rest: &'static str, subject: &str, until: Option<Moment>) {
        if noticed.is_none_or(|noticed| noticed.at > self.cursor.at) {
            self.wait(kind::WAIT_RELIST, "", noticed.or(until));
        }
        if noticed.is_some() {
            self.wait(rest, subject, until);
        }
    }

    fn wait(&mut self, kind: &'static str, subject: &str, until: Option<Moment>) {
        self.push(Draft::new(kind, subject, self.cursor, until));
    }

    /// Adds the error step that stands for attempts whose ends no source shows, and backs off.
    pub fn failed_unseen(&mut self, kind: &'static str, subject: &str, start: Moment, slack: Micros) -> &mut Draft {
        self.wait_until(Some(start));
        let end = Moment { source: Source::Inferred, ..self.cursor.with_slack(slack) };
        self.then(kind, subject, Some(end));
        self.back_off(subject)
    }

    /// Marks the latest step as one that is retried after a wait.
    pub fn back_off(&mut self, subject: &str) -> &mut Draft {
        self.handover = Handover::Backoff { subject: subject.to_owned() };
        self.steps.last_mut().expect("a back-off follows a step")
    }
}
