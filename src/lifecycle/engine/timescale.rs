//! The engine's time runs on evenly when the node's clock is set. Times are converted on the way in and out.

use std::sync::Arc;

use crate::lifecycle::fact::Fact;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Trace;

/// Older settings of the clock are forgotten.
const ERA_LIMIT: usize = 8;
/// No clock is out by two centuries, and arithmetic near the ends of time would not be exact.
const FURTHEST: Micros = Micros::seconds(200 * 365 * 24 * 3600);
/// How far a source's clock may run ahead of the agent's reading of it.
const LEAD: Micros = Micros::millis(50);

#[derive(Debug)]
pub struct Timescale {
    /// Oldest first, and never empty.
    eras: Vec<Era>,
}

/// The time between two steps of the clock.
#[derive(Clone, Copy, Debug)]
struct Era {
    /// On its own clock.
    begins: Time,
    /// Its clock less the engine's.
    offset: Micros,
}

impl Default for Timescale {
    fn default() -> Self {
        Self { eras: vec![Era { begins: Time::MIN, offset: Micros::ZERO }] }
    }
}

impl Timescale {
    /// `before` is the last reading of the old clock.
    pub fn step(&mut self, before: Time, by: Micros) {
        self.eras.push(Era { begins: before + by, offset: (self.offset() + by).clamp(Micros(-FURTHEST.0), FURTHEST) });
        if self.eras.len() > ERA_LIMIT {
            self.eras.remove(0);
            self.eras[0].begins = Time::MIN;
        }
    }

    /// The node's clock less the engine's.
    pub fn offset(&self) -> Micros {
        self.eras.last().map_or(Micros::ZERO, |era| era.offset)
    }

    /// The engine's time at this reading of the node's clock. It stops short of the ends of time, where a
    /// deadline could not be put off.
    pub fn now(&self, reading: Time) -> Time {
        (reading - self.offset()).within(Time(i64::MIN / 2), Time(i64::MAX / 2))
    }

    /// The fact in the engine's time, unless it is so already. `now` is the engine's too.
    pub fn inward(&self, fact: &Fact, now: Time) -> Option<Fact> {
        (self.eras.len() > 1).then(|| fact.retimed(|stamp| self.place(stamp, now)))
    }

    /// A source may have stamped a thing before a step and told of it afterwards. The stamp is of the
    /// latest clock that can have shown it by now.
    fn place(&self, stamp: Time, now: Time) -> Time {
        let latest = if stamp.0 % Micros::SECOND.0 == 0 { stamp + Micros::SECOND } else { stamp };
        let readings = self.eras.iter().rev().filter(|era| latest >= era.begins).map(|era| stamp - era.offset);
        readings.clone().find(|&at| at <= now + LEAD).or(readings.min()).unwrap_or(stamp)
    }

    /// Moves the startup to the node's present clock.
    pub fn outward(&self, mut startup: Arc<Startup>) -> Arc<Startup> {
        if self.offset() != Micros::ZERO {
            let startup = Arc::make_mut(&mut startup);
            self.move_outward(startup);
            startup.subject.ready_to_start_containers.iter_mut().for_each(|time| *time = *time + self.offset());
        }
        startup
    }

    pub fn move_outward<S>(&self, Trace { start, end, as_of, steps, .. }: &mut Trace<S>) {
        let of_steps = steps.iter_mut().flat_map(|step| step.end.iter_mut().chain([&mut step.start]));
        [start, as_of].into_iter().chain(end).chain(of_steps).for_each(|time| *time = *time + self.offset());
    }
}
