//! Finished traces that are read back: from the history, from Jaeger and from Tempo.

use prost::Message;

use super::startups::{FINISHED, SAMPLE, check_drawing};
use super::{Target, texts};
use crate::api::Startup;
use crate::client::backend::fuzz::{JAEGER, from_jaeger, from_tempo};
use crate::{export, serve};

pub const TARGETS: &[Target] = &[
    Target::new("history", |input| draw(serve::fuzz::history(input)), || vec![SAMPLE.encode_to_vec()]),
    Target::new("jaeger", |input| draw(from_jaeger(input)), || texts(&[JAEGER])),
    Target::new("tempo", |input| draw(from_tempo(input)), || vec![export::fuzz::otlp(&FINISHED)]),
];

fn draw(traces: impl IntoIterator<Item = Startup>) -> bool {
    let draw = |trace| {
        serde_json::to_vec(&trace).unwrap();
        check_drawing(&trace);
    };
    traces.into_iter().map(draw).count() > 0
}
