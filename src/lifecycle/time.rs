//! Instants and lengths of time, in microseconds, with arithmetic that cannot overflow.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// A wall-clock instant: microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub i64);

/// A length of time in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Micros(pub i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_unix_nanos(nanos: i64) -> Self {
        Self(nanos / 1000)
    }

    /// Zero for an instant before 1970.
    pub fn unix_nanos(self) -> u64 {
        u64::try_from(self.0).unwrap_or(0).saturating_mul(1000)
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Micros {
        Micros(self.0.saturating_sub(earlier.0).max(0))
    }

    pub fn distance(self, other: Self) -> Micros {
        self.max(other).since(self.min(other))
    }

    /// The nearest instant from `from` to `until`. If those cross, `until` wins.
    pub fn within(self, from: Self, until: Self) -> Self {
        self.max(from).min(until)
    }

    /// The nearest instant that a calendar can show.
    pub fn timestamp(self) -> jiff::Timestamp {
        let nearest = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(nearest)
    }
}

impl Micros {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self::seconds(1);

    pub const fn millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    pub const fn seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e6).round() as i64)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn times(self, factor: i64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl From<std::time::Duration> for Micros {
    fn from(duration: std::time::Duration) -> Self {
        Self(i64::try_from(duration.as_micros()).unwrap_or(i64::MAX))
    }
}

impl From<Micros> for std::time::Duration {
    fn from(length: Micros) -> Self {
        Self::from_micros(u64::try_from(length.0).unwrap_or(0))
    }
}

/// As people write it: `90s`, `1m30s`, `250ms`.
impl std::str::FromStr for Micros {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let length =
            text.parse::<jiff::SignedDuration>().ok().and_then(|length| std::time::Duration::try_from(length).ok());
        length.map(Self::from).ok_or("expected a length of time with its unit, such as 500ms, 30s or 5m")
    }
}

/// RFC 3339 in UTC with six fractional digits.
impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.6}", self.timestamp())
    }
}

impl Add<Micros> for Time {
    type Output = Self;
    fn add(self, length: Micros) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl Sub<Micros> for Time {
    type Output = Self;
    fn sub(self, length: Micros) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl Add for Micros {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Stops at zero. Only a step of the clock is ever negative, and none is subtracted from another.
impl Sub for Micros {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(0))
    }
}

impl std::iter::Sum for Micros {
    fn sum<I: Iterator<Item = Self>>(lengths: I) -> Self {
        lengths.fold(Self::ZERO, Add::add)
    }
}
