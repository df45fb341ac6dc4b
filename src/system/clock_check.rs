//! Notices what no source can tell: that the agent has not been running, or that the node's clock was set.

use std::time::Duration;

use tokio::time::Instant;

use crate::lifecycle::fact::{Fact, Source, What};
use crate::lifecycle::time::{Micros, Time};
use crate::system::clock;

/// The clocks are read at least this often.
pub const PERIOD: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_secs(2);
/// Slewing moves both clocks alike, so any difference is a step. Smaller ones are not worth telling.
const LEAST_STEP: Micros = Micros::millis(50);

#[derive(Clone, Copy)]
/// The wall clock and the monotonic clock at one moment.
pub struct ClockReading {
    pub now: Time,
    steady: Instant,
}

impl ClockReading {
    pub fn read() -> Self {
        loop {
            let reading = Self { steady: Instant::now(), now: clock::now() };
            // A pause between the two readings would look like a step.
            if reading.steady.elapsed() < Duration::from_millis(5) {
                return reading;
            }
        }
    }

    /// The steps of the clock and the stalls of the agent since the reading before.
    pub fn since(self, before: Self) -> impl Iterator<Item = Fact> {
        let passed = self.steady - before.steady;
        let expected = before.now + passed.into();
        let stepped = (self.now.distance(expected) >= LEAST_STEP).then(|| {
            let by = Micros(self.now.0 - expected.0);
            tracing::warn!(seconds = by.as_seconds(), "the node's clock was set; durations are corrected for it");
            of_the_agent(before.now, What::ClockStepped { by })
        });
        let stalled = (passed > STALL).then(|| {
            tracing::warn!(seconds = passed.as_secs_f64(), "the agent did not run: check its CPU limit");
            of_the_agent(self.now, What::Stalled { since: self.now - passed.into() })
        });
        stepped.into_iter().chain(stalled)
    }
}

pub fn of_the_agent(at: Time, what: What) -> Fact {
    Fact { at, source: Source::Inferred, pod: String::new(), what }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_step_from_a_stall() {
        let before = ClockReading { now: Time(0), steady: Instant::now() };
        let after = |wall, steady| {
            let after = ClockReading {
                now: Time(0) + Micros::millis(wall),
                steady: before.steady + Duration::from_millis(steady),
            };
            after.since(before).map(|fact| (fact.at.0 / 1000, fact.what)).collect::<Vec<_>>()
        };
        let (stepped, stalled) = (|by| What::ClockStepped { by: Micros::millis(by) }, |since| What::Stalled { since });
        assert_eq!(after(1010, 1000), []);
        assert_eq!(after(61_000, 1000), [(0, stepped(60_000))]);
        assert_eq!(after(9000, 9000), [(9000, stalled(Time(0)))]);
        assert_eq!(after(2000, 9000), [(0, stepped(-7000)), (2000, stalled(Time(-7_000_000)))]);
    }
}
