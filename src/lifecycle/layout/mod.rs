//! The one evaluator of the rules. It walks a plan, places each stage's operations from where the stage was due,
//! and names the gaps between them. It does not know where the operations come from.

pub mod critical_path;
mod gaps;
mod stage;
pub mod steps;

pub use self::stage::StageTimeline;
use super::bounds::{Bounds, first_of};
use super::operation::Operation;
use super::rules::{Due, Need, Plan, Unit, Wait};
use super::startup::Trigger;
use super::time::Time;
use super::trace::Outcome;
use super::{kind, reason};
use crate::lifecycle::key;

/// What there is to lay out: a node's evidence, the calls of `run`, or a startup with something changed.
pub trait Operations {
    /// The first sign that a unit had begun, and so that all it needs had been reached.
    fn first_sign(&self, unit: Unit) -> Option<Time>;

    /// `followed` is the first sign of anything that needs the unit.
    fn of(&self, unit: Unit, due: Due, followed: Option<Time>) -> (Vec<Operation>, Rest);
}

/// What is left of a stage that its operations do not finish.
#[derive(Clone, Copy, Debug)]
pub enum Rest {
    /// It has yet to happen.
    Awaited,
    /// No source would show it.
    Unobserved,
    /// There is none, so the next stage inherits this one's wait.
    Nothing,
    /// The kubelet took note of the stage at this time, and the status is on its way.
    Decided(Bounds),
}

/// One pass through the plan. A lost sandbox or a restart of all containers begins another.
#[derive(Clone, Debug)]
pub struct PodAttempt {
    pub from: Time,
    pub until: Time,
    /// By stage; unset for one that is not due yet.
    pub stages: Vec<Option<StageTimeline>>,
}

/// What the end of a pod attempt means for work that is still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The end is only the present.
    UnderWay,
    Interrupts,
    /// The pod succeeded without it.
    Completes,
}

impl Ending {
    pub fn of(outcome: Outcome) -> Self {
        match outcome {
            _ if outcome.is_under_way() => Self::UnderWay,
            Outcome::Completed | Outcome::Complete | Outcome::Stopped | Outcome::Scheduled => Self::Completes,
            _ => Self::Interrupts,
        }
    }
}

impl PodAttempt {
    /// Places the operations. The gaps stay unnamed until [`Self::close`].
    pub fn lay_out(plan: &Plan, start: Due, trigger: Option<Trigger>, operations: &impl Operations) -> Self {
        let (mut begun, mut followed) = (vec![None; plan.stages.len()], vec![None; plan.stages.len()]);
        for (index, stage) in plan.stages.iter().enumerate().rev() {
            begun[index] = first_of([operations.first_sign(stage.unit), followed[index]]);
            stage.needs.iter().for_each(|need| followed[need.stage] = first_of([followed[need.stage], begun[index]]));
        }

        let mut attempt = Self { from: start.at.best, until: Time::MAX, stages: Vec::with_capacity(begun.len()) };
        for (index, stage) in plan.stages.iter().enumerate() {
            let Some((after, due)) = attempt.release(&stage.needs, begun[index], start) else {
                attempt.stages.push(None);
                continue;
            };
            let (own, rest) = match trigger {
                Some(trigger) if stage.unit.survives(trigger) => (Vec::new(), Rest::Nothing),
                _ => operations.of(stage.unit, due, followed[index]),
            };
            let timeline = StageTimeline::new(plan, stage.unit, after, due, own, rest);
            if let Some(Some(earlier)) = after.map(|need| &mut attempt.stages[need.stage]) {
                earlier.correct(due.at.best, timeline.released.at.best);
            }
            attempt.stages.push(Some(timeline));
            attempt.hold_probes(plan, index);
        }
        attempt
    }

    /// If all of the needs are met: the one that was met last, and from when the stage is due.
    fn release(&self, needs: &[Need], begun: Option<Time>, start: Due) -> Option<(Option<Need>, Due)> {
        let (mut after, mut due, mut unobserved) = (None, start, false);
        for &need in needs {
            let reached = self.stages[need.stage].as_ref()?.reached(need.milestone, begun)?;
            unobserved |= reached.wait == Wait::Unobserved;
            if after.is_none() || reached.at.best >= due.at.best {
                (after, due) = (Some(need), reached);
            }
        }
        // If one of the needs went unseen, so did the time at which the stage was due.
        Some((after, if unobserved { Due::new(due.at, Wait::Unobserved) } else { due }))
    }

    /// Tells the stages whose probes need the stage at `index` when it had its turn.
    fn hold_probes(&mut self, plan: &Plan, index: usize) {
        let (earlier, [Some(holder)]) = self.stages.split_at_mut(index) else { return };
        for (timeline, stage) in earlier.iter_mut().zip(&plan.stages) {
            if let (Some(timeline), Some(need)) = (timeline, stage.probes_need.filter(|need| need.stage == index))
                && let Some(turn) = holder.reached(need.milestone, None)
            {
                timeline.hold_probes(plan, need, turn.at.best);
            }
        }
    }

    /// Names the gaps, and keeps every step within the attempt. `other_pods` were starting beside this one.
    pub fn close(mut self, plan: &Plan, until: Time, ending: Ending, other_pods: u32) -> Self {
        self.until = until.max(self.from);
        let namer = gaps::Namer::new(&self, ending, other_pods);
        for timeline in self.stages.iter_mut().flatten() {
            namer.name(plan, timeline);
            timeline.steps.iter_mut().for_each(|step| confine(step, self.from, self.until, ending));
        }
        self
    }

    pub fn stage(&self, unit: Unit) -> Option<&StageTimeline> {
        self.stages.iter().flatten().find(|timeline| timeline.unit == unit)
    }
}

/// Keeps a step within these times, and its parts within it.
pub fn confine(step: &mut Operation, from: Time, until: Time, ending: Ending) {
    let within = |bounds: Bounds, from: Time| bounds.moved_to(bounds.best.within(from, until));
    step.start = within(step.start, from);
    if step.end.is_none() && ending != Ending::UnderWay {
        step.end = Some(Bounds::signal(until, step.start.source));
        match ending {
            _ if kind::is_wait(&step.kind) || step.kind == kind::TEARDOWN || step.failure.is_some() => {}
            Ending::Completes => _ = step.set(key::UNFINISHED, true),
            _ => _ = step.fail(reason::INTERRUPTED, ""),
        }
    }
    step.end = step.end.map(|end| within(end, step.start.best));
    let (from, until) = (step.start.best, step.end_or(until));
    let ending = if step.end.is_some() && ending == Ending::UnderWay { Ending::Interrupts } else { ending };
    step.parts.iter_mut().for_each(|part| confine(part, from, until, ending));
}
