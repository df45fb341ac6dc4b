//! `google.protobuf.Timestamp` as the engine's time, and as RFC 3339 for serde.

use prost_types::Timestamp;
use serde::{Deserialize, Deserializer, Serializer};

use crate::lifecycle::time::{Micros, Time};

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        Self { seconds: time.0.div_euclid(1_000_000), nanos: time.0.rem_euclid(1_000_000) as i32 * 1000 }
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_unix_nanos(timestamp.nanos.into()) + Micros::seconds(timestamp.seconds)
    }
}

pub fn serialize<S: Serializer>(timestamp: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    match *timestamp {
        Some(timestamp) => serializer.collect_str(&Time::from(timestamp)),
        None => serializer.serialize_none(),
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<jiff::Timestamp>::deserialize(deserializer)?.map(|timestamp| Time::from(timestamp).into()))
}
