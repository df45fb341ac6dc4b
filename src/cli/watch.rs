//! `podspan watch`: the node agent.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tokio::sync::{mpsc, watch};

use super::{EngineOptions, interruption};
use crate::agent::pod_events::{self, PodEvents};
use crate::agent::{self, Agent};
use crate::lifecycle::engine::Output;
use crate::lifecycle::fact::{Fact, What};
use crate::lifecycle::time::Micros;
use crate::lifecycle::wants::Wants;
use crate::recording::{Entry, Recorder};
use crate::system::clock_check::{ClockReading, of_the_agent};
use crate::system::{batching, clock};
use crate::{export, observe, serve, state};

/// Facts that may wait for the engine before the sources have to.
pub(super) const FACT_QUEUE: usize = 1024;
/// A pod that is still starting may be this old and have its pulls found.
const LONGEST_STARTUP: Micros = Micros::seconds(3600);

#[derive(clap::Args)]
#[group(id = "watch")]
#[command(after_help = super::help::WATCH)]
pub struct Options {
    #[command(flatten)]
    record: RecordOptions,

    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    observe: observe::Options,
    #[command(flatten)]
    export: export::Options,
    #[command(flatten)]
    serve: serve::Options,
    #[command(flatten)]
    state: state::Options,
    #[command(flatten)]
    steps: serve::steps::Options,
    #[command(flatten)]
    pod_events: pod_events::Options,
}

#[derive(clap::Args)]
pub(super) struct RecordOptions {
    /// Write the facts to this file, for `podspan replay`
    #[arg(long, env = "PODSPAN_RECORD", value_name = "FILE")]
    record: Option<PathBuf>,

    /// Move the recording to FILE.1 and begin another at this size
    #[arg(long, env = "PODSPAN_RECORD_MAX_BYTES", value_name = "BYTES", default_value_t = 64 << 20)]
    record_max_bytes: u64,
}

impl RecordOptions {
    pub fn recorder(self, node: &str) -> Result<Option<Recorder>> {
        self.record.map(|path| Recorder::create(path, node, self.record_max_bytes)).transpose()
    }
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let mut interrupted = interruption()?;
    let node = options.observe.node_name();
    let mut agent = Agent::start(options.engine.settings(true), &options.export, &options.serve, &node).await?;
    let recorder = options.record.recorder(&node)?;
    let (sender, mut facts) = mpsc::channel(FACT_QUEUE);
    serve::steps::start(&options.steps, agent.stores().startups, sender.clone()).await?;
    let (past, mut news) = take_over(&mut agent, &options.state, &node, recorder.as_ref()).await?;
    let wants = watch::Sender::new(Wants::default());
    let state_dir = agent.keeps_state().then_some(&*options.state.state_dir);
    let pod_events = PodEvents::start(&options.pod_events, options.observe.kubeconfig.clone(), state_dir);
    // Holding a sender keeps the queue open whichever sources run.
    agent.checks.add(observe::spawn(options.observe, past, sender.clone(), wants.subscribe())).await;
    let (api, metrics) = (agent.addresses.api, agent.addresses.metrics);
    tracing::info!(node, %api, %metrics, traces = agent.exports_traces(), "watching pod startups");

    let mut last = ClockReading::read();
    loop {
        let reading = ClockReading::read();
        for fact in reading.since(std::mem::replace(&mut last, reading)).chain(news.drain(..)) {
            let entry = Entry { seen: reading.now, fact };
            recorder.iter().for_each(|recorder| recorder.record(&entry));
            agent.handle(&entry);
        }
        agent.engine.advance(reading.now);
        for output in agent.publish() {
            log(&output);
            pod_events.iter().for_each(|events| events.note(&output));
        }
        batching::set(agent.engine.excess_changing_pods());
        if let Some(wanted) = agent.engine.poll_wants() {
            wants.send_replace(wanted);
        }
        tokio::select! {
            _ = facts.recv_many(&mut news, FACT_QUEUE) => {}
            () = agent.next_deadline() => {}
            () = &mut interrupted => break,
        }
    }
    if let Some(recorder) = recorder {
        // Closing waits for the disk.
        tokio::task::spawn_blocking(|| recorder.close()).await?;
    }
    agent.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// Takes up the state, if there is any. Returns where the sources begin, and the first facts.
async fn take_over(
    agent: &mut Agent,
    options: &state::Options,
    node: &str,
    recorder: Option<&Recorder>,
) -> Result<(observe::Past, Vec<Fact>)> {
    let now = clock::now();
    let (mut horizon, mut pods) = (now, Vec::new());
    if let Some((state, restored)) = state::open(options.clone(), node, now).await {
        if options.history_bytes > 0 {
            agent.keep_history(&options.state_dir, options.history_bytes).await?;
        }
        (horizon, pods) = (state.horizon, state.pods());
        recorder.iter().for_each(|recorder| restored.entries.iter().for_each(|entry| recorder.record(entry)));
        agent.resume(state, &restored);
    }
    let last_heard = agent.engine.clock();
    let set_back = (now < last_heard).then(|| What::ClockStepped { by: Micros(now.0.saturating_sub(last_heard.0)) });
    let facts = set_back.map(|step| of_the_agent(last_heard, step)).into_iter();
    let past = observe::Past { pods, since: horizon.min(now - LONGEST_STARTUP) };
    Ok((past, facts.chain([of_the_agent(now, What::Began { horizon })]).collect()))
}

fn log(output: &Output) {
    let (startup, message) = match output {
        Output::Finished(startup) => (startup, "startup finished"),
        Output::Stuck(startup) => (startup, "startup is stuck"),
        Output::Amended(startup) => (startup, "pod crashed soon after it was Ready"),
        Output::Progress(_) => return,
    };
    agent::log(startup, message);
}
