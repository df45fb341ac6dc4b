//! How often a source polls: quickly after a change, and less often the longer nothing happens.

use std::time::Duration;

pub struct Backoff {
    pub fastest: Duration,
    pub slowest: Duration,
    /// Between those two, the pause is the time since the last change divided by this.
    pub divisor: u32,
}

impl Backoff {
    pub fn pause(&self, since_change: Duration) -> Duration {
        (since_change / self.divisor).clamp(self.fastest, self.slowest)
    }
}
