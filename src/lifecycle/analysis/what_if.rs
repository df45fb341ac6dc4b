//! The rules, run again over a round's measured durations with something changed.

use crate::lifecycle::kind;
use crate::lifecycle::rules::{Milestone, Need, Plan, Stage, Unit};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::timeline::{Lane, Round};

/// How long after a sync the kubelet usually sees its containers running, and so can probe them.
pub const FIRST_PROBE: Micros = Micros::millis(700);

/// A stretch of one unit's lane that a change does away with.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub unit: Unit,
    pub from: Time,
    pub until: Time,
}

pub struct Measured<'a> {
    pub plan: &'a Plan,
    pub round: &'a Round,
}

impl<'a> Measured<'a> {
    pub fn lane(&self, unit: Unit) -> Option<&'a Lane> {
        self.round.lanes[self.plan.stages.iter().position(|stage| stage.unit == unit)?].as_ref()
    }

    /// How much sooner the pod would have been Ready in the order of `plan`, without the cuts.
    pub fn saving(&self, plan: &Plan, cuts: &[Cut]) -> Micros {
        self.ready(self.plan, &[])
            .zip(self.ready(plan, cuts))
            .map_or(Micros::ZERO, |(before, after)| before.since(after))
    }

    fn ready(&self, plan: &Plan, cuts: &[Cut]) -> Option<Time> {
        let mut due: Vec<Time> = Vec::with_capacity(plan.stages.len());
        for stage in &plan.stages {
            let released = stage.released_by(|need| self.reached(plan, cuts, &due, need));
            due.push(if stage.needs.is_empty() { self.round.from } else { released?.1 });
        }
        self.reached(plan, cuts, &due, Need { stage: due.len().checked_sub(1)?, milestone: Milestone::Done })
    }

    /// `due` holds the new times of the stages so far.
    fn reached(&self, plan: &Plan, cuts: &[Cut], due: &[Time], need: Need) -> Option<Time> {
        let stage = &plan.stages[need.stage];
        let lane = self.lane(stage.unit)?;
        let remaining = |from: Time, until: Time| {
            let own = cuts.iter().filter(|cut| cut.unit == stage.unit);
            until.since(from) - own.map(|cut| cut.until.min(until).since(cut.from.max(from))).sum()
        };
        let measured = lane.reached(need.milestone)?.moment.at;
        let on_its_own = |until: Time| due[need.stage] + remaining(lane.due, until);
        let Some(probed_from) = probed_from(lane).filter(|_| need.milestone == Milestone::Done) else {
            return Some(on_its_own(measured));
        };

        // Its probes may have waited for a later container's turn, and may have to in the new order.
        let held_until = self.holder(stage).filter(|&turn| turn > probed_from && turn < measured);
        let Some(turn) = stage.probes_need.and_then(|holder| self.reached(plan, cuts, due, holder)) else {
            return Some(on_its_own(held_until.map_or(measured, |_| probed_from + FIRST_PROBE)));
        };
        Some(match held_until {
            Some(held_until) => on_its_own(probed_from).max(turn) + remaining(held_until, measured),
            None => on_its_own(measured)
                .max(turn + self.holder(stage).map_or(FIRST_PROBE, |turn| measured.since(turn).min(FIRST_PROBE))),
        })
    }

    /// When the container that this one's probes had to wait for had really had its turn.
    fn holder(&self, stage: &Stage) -> Option<Time> {
        let need = self.plan.stages.iter().find(|measured| measured.unit == stage.unit)?.probes_need?;
        Some(self.round.lanes[need.stage].as_ref()?.reached(need.milestone)?.moment.at)
    }
}

/// From when a container's last probe could have passed.
fn probed_from(lane: &Lane) -> Option<Time> {
    lane.steps.last()?.children.iter().find(|part| part.kind == kind::WAIT_PROBE).map(|wait| wait.start.at)
}
