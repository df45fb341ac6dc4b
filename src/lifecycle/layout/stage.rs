//! One stage's operations, laid end to end.

use super::Rest;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::kind;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Due, Milestone, Need, Phase, Plan, Progress, Unit, Wait, delays, exits, probes};
use crate::lifecycle::time::{Micros, Time};

/// Within one sync, a shorter gap is the signals' own imprecision, and goes to the step that follows.
const NEGLIGIBLE: Micros = Micros::millis(20);

#[derive(Clone, Debug)]
pub struct StageTimeline {
    pub unit: Unit,
    /// The need that was met last, and from when that made the stage due.
    pub after: Option<Need>,
    pub released: Due,
    pub held_by: Option<Hold>,
    pub progress: Progress,
    pub steps: Vec<Operation>,
    /// Each gap between the steps, with its end unless it lasts.
    pub(super) gaps: Vec<(Due, Option<Bounds>)>,
    /// Each time that a milestone was reached. An exit takes one back, and a restart reaches it again.
    history: Vec<(Milestone, Due)>,
}

/// A probe could have passed at `from`, and did as soon as another stage let it, at `until`.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub need: Need,
    pub from: Time,
    pub until: Time,
}

impl StageTimeline {
    pub(super) fn new(plan: &Plan, unit: Unit, after: Option<Need>, due: Due, own: Vec<Operation>, rest: Rest) -> Self {
        let (steps, gaps, history) = (Vec::with_capacity(own.len() + 1), Vec::new(), Vec::new());
        let progress = Progress::new(unit, due);
        let mut timeline = Self { unit, after, released: due, held_by: None, progress, steps, gaps, history };
        own.into_iter().for_each(|operation| timeline.add(plan, operation));
        if timeline.progress.reached != Some(Milestone::Done) {
            timeline.add_rest(rest);
        }
        timeline
    }

    pub fn is_done(&self) -> bool {
        self.progress.reached == Some(Milestone::Done)
    }

    /// When a milestone was reached for a stage that had `begun` by then, or for one that has not.
    pub fn reached(&self, milestone: Milestone, begun: Option<Time>) -> Option<Due> {
        let mut times = self.history.iter().filter(|(reached, _)| *reached == milestone).map(|(_, due)| *due);
        let standing = times.clone().next_back().filter(|_| self.progress.reached >= Some(milestone));
        let Some(begun) = begun else { return standing };
        let in_time = times.clone().rfind(|due| due.at.earliest <= begun).or(times.next());
        // The later stage has begun, so this one got that far unseen.
        in_time.or(Some(Due::new(self.progress.due.at.not_after(begun), Wait::Unobserved)))
    }

    fn add(&mut self, plan: &Plan, mut operation: Operation) {
        self.wait_until(operation.start);
        operation.end.into_iter().for_each(|end| self.yield_to(end));
        let cursor = self.progress.due.at;
        operation.start = operation.start.not_before(cursor.earliest).moved_to(cursor.best);
        operation.end = operation.end.map(|end| end.moved_to(end.best.max(cursor.best)));
        if let Unit::Container(index) = self.unit {
            exits::judge(&plan.spec, &plan.spec.containers[index], &mut operation);
        }
        let before = self.progress.reached;
        self.progress.advance(plan, self.unit, &operation);
        self.steps.push(operation);
        self.note_milestones(before);
    }

    fn add_rest(&mut self, rest: Rest) {
        let finished = matches!(self.unit, Unit::Container(_)) && self.progress.phase.is_none();
        match rest {
            Rest::Awaited if finished || self.steps.last().is_some_and(|step| step.end.is_none()) => return,
            Rest::Awaited => return self.gaps.push((self.progress.due, None)),
            Rest::Unobserved if matches!(self.progress.due.wait, Wait::Retry { .. }) => {}
            Rest::Unobserved => self.progress.due.wait = Wait::Unobserved,
            Rest::Nothing => {}
            Rest::Decided(at) => {
                self.wait_until(at);
                self.progress.due = Due::new(self.progress.due.at, Wait::StatusUpdate);
            }
        }
        let before = self.progress.reached.replace(Milestone::Done);
        self.progress.phase = None;
        self.note_milestones(before);
    }

    fn note_milestones(&mut self, before: Option<Milestone>) {
        let Progress { due, reached, .. } = self.progress;
        // The next regular container waits for nothing: its turn comes in the same sync.
        let turn = if due.wait == Wait::Unobserved { due } else { Due::new(due.at, Wait::None) };
        let all = [(Milestone::Attempted, turn), (Milestone::Initialized, due), (Milestone::Done, due)];
        self.history.extend(all.into_iter().filter(|&(it, _)| before < Some(it) && Some(it) <= reached));
    }

    /// Moves the cursor to `until`, and notes the gap.
    fn wait_until(&mut self, until: Bounds) {
        self.yield_to(until);
        let due = self.progress.due;
        let negligible = if due.wait == Wait::None { NEGLIGIBLE } else { Micros::millis(1) };
        if until.best.since(due.at.best) > negligible {
            self.gaps.push((due, Some(until)));
            self.progress.due.at = until;
        }
    }

    /// Where a more certain time precedes the cursor, the cursor was late and moves back, within its limits.
    fn yield_to(&mut self, time: Bounds) {
        let cursor = self.progress.due.at;
        if time.uncertainty() < cursor.uncertainty() {
            self.correct(cursor.best, time.best.max(cursor.earliest));
        }
    }

    /// Corrects what was taken to have happened at `from`, and turns out to be no later than `to`.
    pub(super) fn correct(&mut self, from: Time, to: Time) {
        if to < from {
            self.retime(|at| if to < at.best && at.best <= from { at.moved_to(to) } else { at });
        }
    }

    /// Applies the rule that no probe is made before `turn`, when the stage that `need` names had its turn.
    pub(super) fn hold_probes(&mut self, plan: &Plan, need: Need, turn: Time) {
        let Unit::Container(index) = self.unit else { return };
        let first_wait = self.steps.iter().find_map(|step| {
            let wait = step.parts.iter().find(|part| part.kind == kind::WAIT_PROBE)?;
            let probe = plan.spec.containers[index].probe(probes::awaited(Phase::of(&step.kind)?)?)?;
            Some((wait.start.best.max(step.start.best + probe.initial_delay()), wait.end?, probe))
        });
        let Some((could_pass, passed, probe)) = first_wait else { return };
        let pass = passed.best.max((turn + delays::FIRST_PROBE).min(passed.latest));
        if passed.best < turn && pass >= turn {
            let delay = pass.since(passed.best);
            self.retime(|at| if at.best >= passed.best { at.moved_to(at.best + delay) } else { at });
        }
        if could_pass < turn && turn <= pass && pass.since(turn) <= probes::longest_wait(probe) {
            self.held_by = Some(Hold { need, from: could_pass, until: turn });
        }
    }

    fn retime(&mut self, change: impl Fn(Bounds) -> Bounds) {
        self.steps.iter_mut().for_each(|step| step.retime(&change));
        self.gaps.iter_mut().for_each(|(_, until)| *until = until.map(&change));
        let dues = self.gaps.iter_mut().map(|(due, _)| due).chain(self.history.iter_mut().map(|(_, due)| due));
        dues.chain([&mut self.released, &mut self.progress.due]).for_each(|due| due.at = change(due.at));
    }
}
