//! The one place that reads the wall clock.

use crate::lifecycle::time::Time;

#[expect(clippy::disallowed_methods)]
pub fn now() -> Time {
    jiff::Timestamp::now().into()
}
