//! The critical path: back from a pod attempt's end, always through what was waited for. Every microsecond goes to
//! exactly one step.

use super::{PodAttempt, StageTimeline};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::kind;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::Milestone;
use crate::lifecycle::time::{Micros, Time};

/// Gives the steps their shares, and returns new steps for the stretches that none covers.
pub fn mark(attempt: &mut PodAttempt) -> Vec<Operation> {
    let mut holes = Vec::new();
    let (mut cursor, mut stage) = (attempt.until, last_stage(attempt));
    while let Some(timeline) = stage.and_then(|index| attempt.stages[index].as_mut()) {
        let held = timeline.held_by.filter(|held| held.until < cursor);
        let floor = held.map_or(timeline.released.at.best, |held| held.until).within(attempt.from, cursor);
        share(&mut timeline.steps, floor, cursor, &mut |from, until| holes.push(unexplained(from, until)));
        (cursor, stage) = (floor, held.map(|held| held.need).or(timeline.after).map(|need| need.stage));
    }
    holes.extend((cursor > attempt.from).then(|| unexplained(attempt.from, cursor)));
    holes
}

/// The stage that held the attempt up last. Of several, one that is failing, then the furthest on.
fn last_stage(attempt: &PodAttempt) -> Option<usize> {
    let stages = attempt.stages.iter().enumerate().filter_map(|(index, stage)| Some((index, stage.as_ref()?)));
    let rank = |(_, stage): &(usize, &StageTimeline)| {
        let end = stage.steps.last().map_or(stage.released.at.best, |step| step.end_or(attempt.until));
        let failing = stage.steps.iter().rev().skip(1).any(|step| step.failure.is_some());
        (end.min(attempt.until), stage.progress.reached != Some(Milestone::Done) && failing)
    };
    stages.max_by_key(rank).map(|(index, _)| index)
}

/// The same for steps that depend on nothing but their order in time.
pub fn mark_by_time(steps: &mut [Operation], from: Time, until: Time) -> Vec<Operation> {
    let mut holes = Vec::new();
    share(steps, from, until, &mut |from, until| holes.push(unexplained(from, until)));
    holes
}

/// Shares out `from..until` among steps, the one that ends last first, and reports what is left.
fn share(steps: &mut [Operation], from: Time, until: Time, left: &mut dyn FnMut(Time, Time)) {
    let mut order: Vec<usize> = (0..steps.len()).collect();
    order.sort_by_key(|&index| steps[index].end_or(until).min(until));
    let mut cursor = until;
    for index in order.into_iter().rev() {
        let step = &mut steps[index];
        let (start, end) = (step.start.best.max(from), step.end_or(cursor).min(cursor));
        if start >= end {
            continue;
        }
        if end < cursor {
            left(end, cursor);
        }
        let mut own = Micros::ZERO;
        share(&mut step.parts, start, end, &mut |from, until| own = own + until.since(from));
        step.critical = step.critical + own;
        cursor = start;
    }
    if from < cursor {
        left(from, cursor);
    }
}

pub fn unexplained(from: Time, until: Time) -> Operation {
    let hole = Operation::new(kind::WAIT_UNEXPLAINED, "", Bounds::inferred(from), Some(Bounds::inferred(until)));
    Operation { critical: until.since(from), ..hole }
}
