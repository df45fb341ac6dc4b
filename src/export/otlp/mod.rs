//! OTLP for both signals: where to send, one attempt, retries, and the queue of spans.
//!
//! opentelemetry-otlp gives the settings' names, defaults and compression type. Its exporter is not used: it has one
//! resource for all spans, cannot send the encoded spans that the state keeps, and does not say what was rejected.
//! Its retry loop and its classification of errors are private to that exporter.

mod destination;
mod encoded;
mod link;
mod queue;
pub mod tls;
mod transport;

use opentelemetry_proto::tonic::common::v1::{InstrumentationScope, KeyValue};

pub use self::destination::{Destination, Signal};
pub use self::encoded::Encoded;
pub use self::link::Link;
pub use self::queue::{Limits, Queue, QueuedTrace};
pub use self::transport::Request;

pub fn attribute(key: impl Into<String>, value: impl Into<opentelemetry::Value>) -> KeyValue {
    KeyValue { key: key.into(), value: Some(value.into().into()), ..KeyValue::default() }
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope {
        name: env!("CARGO_PKG_NAME").to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..InstrumentationScope::default()
    }
}
