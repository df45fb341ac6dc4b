//! A trace as a backend returns it.

use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;

use super::spans::{self, Span};
use super::{jaeger, tempo};
use crate::api::Startup;

pub const JAEGER: &str = r#"{"processes": {"p": {"serviceName": "shop", "tags": [
    {"key": "k8s.pod.name", "value": "shop-1"}, {"key": "k8s.pod.uid", "value": "u"}]}},
  "spans": [
    {"traceID": "af7651916cd43dd8448eb211c80319c", "spanID": "1", "operationName": "pod.startup", "processID": "p",
      "startTime": 1000000, "duration": 2000000, "tags": [{"key": "podspan.outcome", "value": "ready"}],
      "logs": [{"timestamp": 1, "fields": [{"key": "event", "value": "finding"}]}]},
    {"traceID": "af7651916cd43dd8448eb211c80319c", "spanID": "2", "operationName": "pull", "processID": "p",
      "startTime": 1000000, "duration": 5,
      "tags": [{"key": "podspan.source", "value": "cri"}, {"key": "podspan.critical_seconds", "value": 1.5}],
      "references": [{"refType": "CHILD_OF", "traceID": "af7651916cd43dd8448eb211c80319c", "spanID": "1"}]}]}"#;

pub fn from_jaeger(input: &[u8]) -> Vec<Startup> {
    read(&serde_json::from_slice(input).map(jaeger::spans).unwrap_or_default())
}

pub fn from_tempo(input: &[u8]) -> Vec<Startup> {
    read(&TracesData::decode(input).map(tempo::spans).unwrap_or_default())
}

fn read(trace: &[Span]) -> Vec<Startup> {
    spans::startup_accounts(trace).into_iter().chain(spans::termination(trace)).collect()
}
