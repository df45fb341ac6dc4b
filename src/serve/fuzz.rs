//! Requests, from where hyper hands them over.

use axum::Router;

use super::steps::check;
use super::{Options, api_routes, page};
use crate::lifecycle::fact::ReportedStep;
use crate::lifecycle::time::Time;

pub fn routes(options: &Options) -> Router {
    api_routes(options, options.stores(), Default::default()).unwrap()
}

pub fn link(template: &str) -> bool {
    page::trace_url(template).inspect(|url| assert!(url.to_ascii_lowercase().starts_with("http"))).is_ok()
}

/// The step with its start, if it is accepted.
pub fn step(input: &[u8], now: Time) -> Option<(Time, ReportedStep)> {
    check::step(&serde_json::from_slice(input).ok()?, now).ok()
}

/// A file of the history, less its checksum.
pub fn history(encoded: &[u8]) -> Option<crate::api::Startup> {
    prost::Message::decode(super::record::Record::of_finished(encoded.to_vec().into())?.encoded).ok()
}
