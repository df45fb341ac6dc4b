//! `podspan demo`: a recording of the lab, moved to the present, through the same engine and servers.
//! It is played once as the minute just gone, and then again and again as it happened.

use std::io::{Write, stdout};
use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{EngineOptions, interruption, web};
use crate::agent::Agent;
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::time::{Micros, Time};
use crate::recording::{Entry, Reader, Replay};
use crate::report::{Style, waterfall};
use crate::system::clock;
use crate::{api, export, serve};

/// Made by `tests/lab/demo/record`.
const RECORDING: &str = include_str!("demo.jsonl");
/// Made by `tests/lab/demo/record-rollout`: the facts of an agent and of `podspan cluster` together.
const ROLLOUT: &str = include_str!("demo-rollout.jsonl");

#[derive(clap::Args)]
#[group(id = "demo")]
#[command(after_help = super::help::DEMO)]
// Nothing needs to reach a demo from elsewhere, and its pods have only a minute in which to get stuck.
#[command(
    mut_arg("metrics_listen", |listen| listen.default_value("127.0.0.1:9464")),
    mut_arg("stuck_after", |deadline| deadline.default_value("30s")),
    mut_arg("slo_objective", |objective| objective.default_value("20s"))
)]
pub struct Options {
    /// Do not open the page in a browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    export: export::Options,
    #[command(flatten)]
    serve: serve::Options,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let interrupted = interruption()?;
    let reader = Reader::new(RECORDING.as_bytes(), "the built-in recording")?;
    let mut agent =
        Agent::start(options.engine.settings(false), &options.export, &options.serve, &reader.header().node).await?;
    let entries = reader.collect::<Result<Vec<_>>>()?;
    let (first, last) = entries.first().zip(entries.last()).context("the built-in recording is empty")?;

    show_rollout(&mut agent, options.engine.settings(false), clock::now() - last.seen.since(first.seen))?;
    for entry in moved(&entries, last.seen, clock::now()) {
        agent.handle(&entry);
    }
    agent.engine.close();
    let outputs = agent.publish();
    let finished = outputs.iter().filter(|output| matches!(output, Output::Finished(_))).map(Output::startup);
    let richest =
        finished.max_by_key(|startup| startup.steps.len()).context("the built-in recording holds no startup")?;
    let richest = api::Startup::from(richest.as_ref());
    let page = page_of(&agent, &richest);
    introduce(&agent, &richest, &page)?;
    if !options.no_open {
        web::open(page);
    }

    tokio::select! {
        never = play_on(&mut agent, options.engine.settings(true), &entries, first.seen) => match never {},
        () = interrupted => {}
    }
    agent.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// Plays the rollout once, as having ended at `until`.
fn show_rollout(agent: &mut Agent, settings: Settings, until: Time) -> Result<()> {
    let entries = Reader::new(ROLLOUT.as_bytes(), "the built-in rollout")?.collect::<Result<Vec<_>>>()?;
    let last = entries.last().context("the built-in rollout is empty")?.seen;
    // Its pods wait for a node for longer than the demo's deadline, and are not stuck.
    let mut replay =
        Replay::new(moved(&entries, last, until).map(Ok), Settings { stuck_after: Micros::seconds(300), ..settings });
    std::iter::from_fn(|| replay.next_of_any_kind()).try_for_each(|replayed| replayed.map(|it| agent.show(it)))
}

fn page_of(agent: &Agent, startup: &api::Startup) -> String {
    let mut address = agent.addresses.api;
    // Browsers refuse to visit 0.0.0.0.
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    web::page(address, startup)
}

fn introduce(agent: &Agent, startup: &api::Startup, page: &str) -> Result<()> {
    let serve::Addresses { api, metrics } = agent.addresses;
    let mut out = stdout();
    writeln!(out, "This is a recording of a real kubelet, moved to the present. No cluster is being watched.\n")?;
    writeln!(out, "{}", waterfall(startup, &Style::for_stdout()))?;
    writeln!(out, "Page      {page}")?;
    writeln!(out, "Startups  http://{api}/api/v1/startups\nMetrics   http://{metrics}/metrics")?;
    writeln!(out, "Rollout   podspan explain deploy/storefront --agent http://{api}")?;
    if !agent.exports_traces() {
        writeln!(out, "Traces    set OTEL_EXPORTER_OTLP_ENDPOINT to send them to Jaeger or a collector")?;
    }
    Ok(writeln!(out, "\nServing until Ctrl-C. The recording repeats every minute.")?)
}

async fn play_on(agent: &mut Agent, settings: Settings, entries: &[Entry], first: Time) -> std::convert::Infallible {
    loop {
        // The pods are the same ones, so each time needs an engine that has not met them.
        agent.engine = Engine::new(settings);
        for entry in moved(entries, first, clock::now() + Micros::seconds(1)) {
            while let wait @ Micros(1..) = entry.seen.since(clock::now()) {
                let _ = tokio::time::timeout(wait.into(), agent.next_deadline()).await;
                agent.engine.advance(clock::now().min(entry.seen));
                agent.publish();
            }
            agent.handle(&entry);
        }
        agent.engine.close();
        agent.publish();
    }
}

/// The entries, shifted so that `from` falls just before `to`: by whole seconds, as the API's times are.
fn moved(entries: &[Entry], from: Time, to: Time) -> impl Iterator<Item = Entry> {
    let by = Micros::seconds((to.0 - from.0).div_euclid(1_000_000));
    entries.iter().map(move |entry| Entry { seen: entry.seen + by, fact: entry.fact.retimed(|time| time + by) })
}
