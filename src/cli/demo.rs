//! `podspan demo`: a recording of the lab, moved to the present, through the same engine and servers.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{EngineOptions, interruption};
use crate::agent::Agent;
use crate::lifecycle::engine::Output;
use crate::lifecycle::time::{Micros, Time};
use crate::recording::{Entry, Reader};
use crate::report::{Style, waterfall};
use crate::{clock, export, serve};

const RECORDING: &str = include_str!("demo.jsonl");
/// No number in a fact but a time is this large.
const LEAST_TIME: i64 = 1_000_000_000_000_000;

#[derive(clap::Args)]
#[group(id = "demo")]
// Nothing needs to reach a demo from elsewhere.
#[command(mut_arg("metrics_listen", |listen| listen.default_value("127.0.0.1:9464")))]
pub struct Options {
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    export: export::Options,
    #[command(flatten)]
    serve: serve::Options,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let mut interrupted = interruption()?;
    let reader = Reader::new(RECORDING.as_bytes(), "the built-in recording")?;
    let mut agent =
        Agent::start(options.engine.settings(false), &options.export, &options.serve, &reader.header().node).await?;
    let entries = reader.collect::<Result<Vec<_>>>()?;
    let last = entries.last().context("the built-in recording is empty")?.seen;
    for entry in moved(&entries, last, clock::now())? {
        agent.handle(&entry);
    }
    agent.engine.close();

    let outputs = agent.publish();
    let richest = outputs.iter().map(Output::startup).max_by_key(|startup| startup.steps.len());
    let richest = richest.context("the built-in recording holds no startup")?;
    let serve::Addresses { api, metrics } = agent.addresses;
    let mut out = stdout();
    writeln!(out, "This is a recording of a real kubelet, moved to the present. No cluster is being watched.\n")?;
    writeln!(out, "{}", waterfall(&(&**richest).into(), &Style::for_stdout()))?;
    writeln!(out, "Startups  http://{api}/api/v1/startups\nMetrics   http://{metrics}/metrics")?;
    if !agent.exports_traces() {
        writeln!(out, "Traces    set OTEL_EXPORTER_OTLP_ENDPOINT to send them to Jaeger or a collector")?;
    }
    writeln!(out, "\nServing until Ctrl-C.")?;

    loop {
        tokio::select! {
            () = agent.next_deadline() => agent.engine.advance(clock::now()),
            () = &mut interrupted => break,
        }
        agent.publish();
    }
    agent.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// The entries, shifted so that `from` falls just before `to`: by whole seconds, as the API's times are.
fn moved(entries: &[Entry], from: Time, to: Time) -> Result<Vec<Entry>> {
    let mut entries = serde_json::to_value(entries)?;
    shift(&mut entries, Micros::seconds((to.0 - from.0).div_euclid(1_000_000)));
    Ok(serde_json::from_value(entries)?)
}

fn shift(value: &mut Value, by: Micros) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| shift(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| shift(field, by)),
        _ => {
            if let Some(time) = value.as_i64().filter(|&number| number >= LEAST_TIME) {
                *value = (Time(time) + by).0.into();
            }
        }
    }
}
