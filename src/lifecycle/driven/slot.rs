//! One stage of a driven pod: its lane, and what it is waiting for.

use std::collections::HashMap;

use super::container::Life;
use super::order::{Action, Answer, Check};
use crate::lifecycle::fact::Source;
use crate::lifecycle::moment::{Moment, first_of};
use crate::lifecycle::rules::{Milestone, Retry};
use crate::lifecycle::startup::{StepId, TraceId};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::timeline::{Draft, Lane};
use crate::lifecycle::{assemble, reason};

#[derive(Default)]
pub struct Slot {
    /// Set once it is due.
    pub lane: Option<Lane>,
    /// An order other than a probe is unanswered.
    pub busy: bool,
    /// The id that its latest step will have.
    pub span: Option<StepId>,
    /// Whether its image is present, once that has been asked.
    pub image_present: Option<bool>,
    /// When that was asked, until the step that follows takes it for its start.
    pub asked: Option<Time>,
    pub life: Life,
    /// Failures in a row, and the end of the back-off after the last.
    failures: u32,
    retry_at: Option<Time>,
    sandboxes: u32,
}

/// Knows the ids of steps before the startup is assembled, so that live spans can name their parents.
pub struct Ledger {
    pub trace: TraceId,
    attempts: HashMap<(&'static str, String), u32>,
}

impl Ledger {
    pub fn new(trace: TraceId) -> Self {
        Self { trace, attempts: HashMap::new() }
    }

    fn next_id(&mut self, kind: &'static str, subject: &str) -> StepId {
        let attempt = self.attempts.entry((kind, subject.to_owned())).or_default();
        *attempt += 1;
        assemble::step_id(self.trace, kind, subject, *attempt)
    }
}

/// The driver reads the clock around its own calls.
pub fn moment(at: Time) -> Moment {
    Moment { at, slack: Micros::millis(1), source: Source::Cri }
}

pub fn is_part_of_a_step(action: Action) -> bool {
    !matches!(action, Action::FindImage(_) | Action::Probe(_, Check::Liveness))
}

impl Slot {
    pub fn lane(&mut self) -> &mut Lane {
        self.lane.as_mut().expect("only a stage that is due acts")
    }

    pub fn may_act(&mut self, now: Time) -> bool {
        self.retry_at.take_if(|at| *at <= now);
        !self.busy && self.retry_at.is_none()
    }

    pub fn is_done(&self) -> bool {
        self.lane.as_ref().is_some_and(|lane| lane.reached(Milestone::Done).is_some())
    }

    pub fn next_deadline(&self) -> Option<Time> {
        first_of([self.retry_at, self.life.probes.next_deadline()])
    }

    pub fn begin(&mut self, ledger: &mut Ledger, kind: &'static str, subject: &str, now: Time) -> &mut Draft {
        self.span = Some(ledger.next_id(kind, subject));
        let start = moment(self.asked.take().unwrap_or(now));
        self.lane().work(kind, subject, start, None)
    }

    pub fn running_step(&mut self) -> Option<&mut Draft> {
        self.lane.as_mut()?.steps.last_mut().filter(|step| step.end.is_none())
    }

    /// Ends the running step, if there is one.
    pub fn end(&mut self, end: Moment) -> Option<&mut Draft> {
        self.running_step()?;
        self.span = None;
        let lane = self.lane.as_mut()?;
        let step = lane.steps.last_mut()?;
        lane.cursor = moment(end.at.max(step.start.at));
        step.end = Some(Moment { at: lane.cursor.at, ..end });
        Some(step)
    }

    pub fn succeed(&mut self, answer: Answer, now: Time) {
        self.failures = 0;
        if let Some(step) = self.end(moment(now)) {
            step.attributes.extend(answer.attributes.into_iter().map(|(key, value)| (key.into(), value)));
        }
    }

    /// Fails the running step, and tries again after the back-off for its kind.
    pub fn fail(&mut self, retry: Retry, message: &str, now: Time) {
        self.failures += 1;
        self.retry_at = Some(now + retry.back_off(self.failures));
        if let Some(step) = self.end(moment(now)) {
            step.fail(reason::classify(&step.kind.clone(), message), message);
            let subject = if step.subject.is_empty() { step.kind.to_string() } else { step.subject.clone() };
            self.lane().back_off(&subject);
        }
    }

    pub fn wait(&mut self, until: Time) {
        self.retry_at = Some(until);
    }

    /// Forgets the round that is over, but not what the runtime still holds.
    pub fn clear(&mut self) {
        *self = Self {
            busy: self.busy,
            life: std::mem::take(&mut self.life),
            sandboxes: self.sandboxes,
            ..Self::default()
        };
    }

    /// Returns the order's container and attempt.
    pub fn note_order(&mut self, action: Action) -> (String, u32) {
        self.busy |= !matches!(action, Action::Probe(..));
        match action {
            Action::RunSandbox => {
                self.sandboxes += 1;
                (String::new(), self.sandboxes - 1)
            }
            Action::Create(_) => (String::new(), self.life.instances),
            Action::Remove(_) => (self.life.held.pop().unwrap_or_default(), 0),
            _ => (self.life.id.clone().unwrap_or_default(), self.life.instances.saturating_sub(1)),
        }
    }

    /// Keeps track of what exists in the runtime, whatever the pod is doing.
    pub fn note_answer(&mut self, action: Action, answer: Option<&Answer>) {
        self.busy &= matches!(action, Action::Probe(..));
        match (action, answer) {
            (Action::FindImage(_), _) => self.image_present = Some(answer.is_some_and(|answer| answer.image_present)),
            (Action::Create(_), Some(answer)) => self.life.note_created(&answer.id),
            (Action::Start(_), Some(_)) => self.life.note_started(),
            // If stopping failed, the sandbox's removal will kill it.
            (Action::Stop(..), _) => self.life.running = false,
            _ => {}
        }
    }
}
