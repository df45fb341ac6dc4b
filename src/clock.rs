//! The one place that reads the wall clock.

use crate::lifecycle::time::Time;

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}
