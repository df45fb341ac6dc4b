//! `podspan watch`: the node agent.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tokio::sync::{mpsc, watch};

use super::{EngineOptions, interruption};
use crate::agent::Agent;
use crate::lifecycle::engine::Output;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::wants::Wants;
use crate::recording::{Entry, Recorder};
use crate::{clock, export, observe, serve};

/// Facts that may wait for the engine before the sources have to.
const FACT_QUEUE: usize = 1024;

#[derive(clap::Args)]
#[group(id = "watch")]
pub struct Options {
    /// Write the facts to this file, for `podspan replay`
    #[arg(long, env = "PODSPAN_RECORD", value_name = "FILE")]
    record: Option<PathBuf>,

    /// Move the recording to FILE.1 and begin another at this size
    #[arg(long, env = "PODSPAN_RECORD_MAX_BYTES", value_name = "BYTES", default_value_t = 64 << 20)]
    record_max_bytes: u64,

    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    observe: observe::Options,
    #[command(flatten)]
    export: export::Options,
    #[command(flatten)]
    serve: serve::Options,
    #[command(flatten)]
    steps: serve::steps::Options,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let mut interrupted = interruption()?;
    let node = options.observe.node_name();
    let mut agent = Agent::start(options.engine.settings(true), &options.export, &options.serve, &node).await?;
    let recorder = options.record.map(|path| Recorder::create(path, &node, options.record_max_bytes)).transpose()?;
    let (sender, mut facts) = mpsc::channel(FACT_QUEUE);
    serve::steps::start(&options.steps, agent.store(), sender.clone()).await?;
    let wants = watch::Sender::new(Wants::default());
    // Holding a sender keeps the queue open whichever sources run.
    observe::spawn(options.observe, sender.clone(), wants.subscribe());
    let (api, metrics) = (agent.addresses.api, agent.addresses.metrics);
    tracing::info!(node, %api, %metrics, traces = agent.exports_traces(), "watching pod startups");

    loop {
        tokio::select! {
            Some(fact) = facts.recv() => {
                let entry = Entry { seen: clock::now(), fact };
                recorder.iter().for_each(|recorder| recorder.record(&entry));
                agent.handle(&entry);
            }
            () = agent.next_deadline() => agent.engine.advance(clock::now()),
            () = &mut interrupted => break,
        }
        let outputs = agent.publish();
        if !outputs.is_empty() {
            let wanted = agent.engine.wants();
            wants.send_if_modified(|wants| std::mem::replace(wants, wanted) != *wants);
        }
        for output in outputs {
            match output {
                Output::Finished(startup) => log(&startup, "startup finished"),
                Output::Stuck(startup) => log(&startup, "startup is stuck"),
                Output::Progress(_) => {}
            }
        }
    }
    recorder.into_iter().for_each(Recorder::close);
    agent.stop().await;
    Ok(ExitCode::SUCCESS)
}

fn log(startup: &Startup, message: &str) {
    tracing::info!(
        namespace = startup.spec.namespace,
        pod = startup.spec.name,
        outcome = startup.outcome.name(),
        seconds = startup.duration().as_seconds(),
        largest_cause = startup.largest_cause().map(|cause| cause.kind),
        trace_id = %startup.trace_id,
        "{message}"
    );
}
