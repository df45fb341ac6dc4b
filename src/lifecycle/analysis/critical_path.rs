//! The critical path: back from a round's end, always through what was waited for. Every
//! microsecond goes to exactly one step.

use crate::lifecycle::kind;
use crate::lifecycle::moment::Moment;
use crate::lifecycle::rules::{Milestone, Plan};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::timeline::{Draft, Lane, Round};

/// Gives the steps their shares, and returns new steps for the stretches that none covers.
pub fn mark(plan: &Plan, round: &mut Round) -> Vec<Draft> {
    let mut holes = Vec::new();
    let mut cursor = round.until;
    let mut stage = last_lane(round);
    while let Some(index) = stage {
        let held = held_probes(plan, round, index).filter(|&(_, until)| until < cursor);
        let Some(lane) = &mut round.lanes[index] else { break };
        let floor = held.map_or(lane.due, |(_, until)| until).within(round.from, cursor);
        share(&mut lane.steps, floor, cursor, &mut |from, until| holes.push(unexplained(from, until)));
        cursor = floor;
        stage = held.map(|(holder, _)| holder).or(lane.after.map(|need| need.stage));
    }
    if cursor > round.from {
        holes.push(unexplained(round.from, cursor));
    }
    holes
}

/// The lane that the round was last held up by. Of several, one that has failed, then the furthest on.
fn last_lane(round: &Round) -> Option<usize> {
    let lanes = round.lanes.iter().enumerate().filter_map(|(index, lane)| Some((index, lane.as_ref()?)));
    let rank = |(_, lane): &(usize, &Lane)| {
        let end = lane.steps.last().map_or(lane.due, |step| step.end_or(round.until)).min(round.until);
        let failing = lane.steps.iter().rev().skip(1).any(|step| step.failure.is_some());
        (end, lane.reached(Milestone::Done).is_none() && failing)
    };
    lanes.max_by_key(rank).map(|(index, _)| index)
}

/// If a container's probes could not begin until a later one had had its turn: that one, and until when.
fn held_probes(plan: &Plan, round: &Round, index: usize) -> Option<(usize, Time)> {
    let need = plan.stages[index].probes_need?;
    let until = round.lanes[need.stage].as_ref()?.reached(need.milestone)?.moment.at;
    let probing = |step: &Draft| [kind::STARTUP_PROBE, kind::READINESS_PROBE].contains(&&*step.kind);
    let mut steps = round.lanes[index].as_ref()?.steps.iter();
    steps
        .any(|step| probing(step) && step.start.at < until && until < step.end_or(round.until))
        .then_some((need.stage, until))
}

/// Shares out `from..until` among steps, the one that ends last first, and reports what is left.
fn share(steps: &mut [Draft], from: Time, until: Time, left: &mut dyn FnMut(Time, Time)) {
    let mut order: Vec<usize> = (0..steps.len()).collect();
    order.sort_by_key(|&index| steps[index].end_or(until).min(until));
    let mut cursor = until;
    for index in order.into_iter().rev() {
        let step = &mut steps[index];
        let (start, end) = (step.start.at.max(from), step.end_or(cursor).min(cursor));
        if start >= end {
            continue;
        }
        if end < cursor {
            left(end, cursor);
        }
        let mut own = Micros::ZERO;
        share(&mut step.children, start, end, &mut |from, until| own = own + until.since(from));
        step.critical = step.critical + own;
        cursor = start;
    }
    if from < cursor {
        left(from, cursor);
    }
}

fn unexplained(from: Time, until: Time) -> Draft {
    let end = Moment::inferred(until, Micros::ZERO);
    Draft {
        critical: until.since(from),
        ..Draft::new(kind::WAIT_UNEXPLAINED, "", Moment { at: from, ..end }, Some(end))
    }
}
