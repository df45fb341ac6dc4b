//! A measured pod attempt, laid out again with something changed.

use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::kind;
use crate::lifecycle::layout::{Operations, PodAttempt, Rest};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Due, Milestone, Plan, Unit, Wait};
use crate::lifecycle::time::{Micros, Time};

/// A stretch of one unit's time that a change does away with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cut {
    pub unit: Unit,
    pub from: Time,
    pub until: Time,
}

struct Changed<'a> {
    measured: &'a PodAttempt,
    cuts: &'a [Cut],
}

/// When the pod would have been Ready in the order of `plan`, without the cuts.
pub fn ready(measured: &PodAttempt, plan: &Plan, cuts: &[Cut]) -> Option<Time> {
    let start = Due::new(Bounds::inferred(measured.from), Wait::None);
    let attempt = PodAttempt::lay_out(plan, start, None, &Changed { measured, cuts });
    Some(attempt.stage(Unit::Ready)?.reached(Milestone::Done, None)?.at.best)
}

impl Operations for Changed<'_> {
    fn first_sign(&self, unit: Unit) -> Option<Time> {
        Some(self.measured.stage(unit)?.released.at.best)
    }

    fn of(&self, unit: Unit, due: Due, _: Option<Time>) -> (Vec<Operation>, Rest) {
        let Some(stage) = self.measured.stage(unit) else { return (Vec::new(), Rest::Awaited) };
        // The time for which its probe was held is not its own. The layout adds what the new order makes of it.
        let held = stage.held_by.map(|held| Cut { unit, from: held.from, until: held.until });
        let mut cuts: Vec<_> = self.cuts.iter().filter(|cut| cut.unit == unit).copied().chain(held).collect();
        cuts.sort();
        let shift = |at: Bounds| {
            let (mut kept, mut cursor) = (Micros::ZERO, stage.released.at.best);
            for cut in &cuts {
                (kept, cursor) = (kept + cut.from.min(at.best).since(cursor), cursor.max(cut.until));
            }
            // It would have come no sooner than this, and later if a rule holds it back.
            let best = due.at.best + kept + at.best.since(cursor);
            Bounds { best, earliest: best, latest: Time::MAX, ..at }
        };
        let mut operations = stage.steps.clone();
        for operation in &mut operations {
            operation.retime(&shift);
            // The teardown before a new attempt is a gap, not work of this stage.
            if operation.subject.is_empty() && operation.kind == kind::TEARDOWN {
                operation.kind = kind::WAIT_UNEXPLAINED.into();
            }
        }
        (operations, Rest::Nothing)
    }
}
