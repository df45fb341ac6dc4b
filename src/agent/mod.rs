//! The engine with its outputs attached: the exporters, the API and the saved state.

pub mod cluster;
#[cfg(target_os = "linux")]
pub mod pod_events;
mod replicas;

use std::path::Path;
use std::time::Duration;

use tokio::sync::watch;

use crate::api;
use crate::export::{self, Exporter};
use crate::lifecycle::cluster::ClusterOutput;
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::fact::What;
use crate::lifecycle::termination::Termination;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::{Subject, Trace};
use crate::recording::{Entry, Replayed};
use crate::serve::{self, Addresses, Checks, Health, History, Stores};
use crate::state::{Restored, State};
use crate::system::{batching, clock, clock_check};

/// Well within a pod's usual grace period.
const FLUSH_TIME: Duration = Duration::from_secs(10);

pub struct Agent {
    pub engine: Engine,
    pub addresses: Addresses,
    pub checks: Checks,
    exporter: Exporter,
    stores: Stores,
    health: Health,
    state: Option<State>,
    unreported: Vec<Output>,
    departed: watch::Receiver<u64>,
}

impl Agent {
    pub async fn start(
        settings: Settings,
        export: &export::Options,
        serve: &serve::Options,
        node: &str,
    ) -> anyhow::Result<Self> {
        let exporter = Exporter::start(export, node)?;
        let (stores, health, checks, addresses) = start_serving(&exporter, export, serve).await?;
        let departed = exporter.departed();
        let (engine, state, unreported) = (Engine::new(settings), None, Vec::new());
        Ok(Self { engine, addresses, checks, exporter, stores, health, state, unreported, departed })
    }

    /// Goes on from where an earlier agent stood, and keeps the state from here on. What that one had not
    /// reported comes with the next [`Self::publish`].
    #[tracing::instrument(name = "resume", level = "debug", skip_all, fields(facts = restored.entries.len()))]
    pub fn resume(&mut self, mut state: State, restored: &Restored) {
        for (spans, encoded) in &restored.traces {
            self.exporter.resend(*spans, encoded.clone()).into_iter().for_each(|trace| state.queued(trace));
        }
        let mut unreported = Vec::new();
        for entry in &restored.entries {
            self.engine.handle(entry.seen, &entry.fact);
            while let Some(output) = self.engine.poll_output() {
                match &output {
                    Output::Stuck(startup) if !state.was_announced(&startup.subject.uid) => unreported.push(output),
                    Output::Finished(_) | Output::Amended(_) => unreported.push(output),
                    Output::Stuck(startup) | Output::Progress(startup) => self.exporter.take_over(startup),
                }
            }
        }
        // The agent before this one has reported the terminations that these facts end.
        while self.engine.poll_termination().is_some() {}
        (self.state, self.unreported) = (Some(state), unreported);
    }

    /// Serves what earlier agents finished. Terminations are smaller, and get a third of the room.
    pub async fn keep_history(&self, state_dir: &Path, bytes: u64) -> std::io::Result<()> {
        self.stores.startups.keep_history(History::open(state_dir, "startups", bytes - bytes / 3)?).await;
        self.stores.terminations.keep_history(History::open(state_dir, "terminations", bytes / 3)?).await;
        Ok(())
    }

    pub fn keeps_state(&self) -> bool {
        self.state.is_some()
    }

    pub fn stores(&self) -> Stores {
        self.stores.clone()
    }

    pub fn exports_traces(&self) -> bool {
        self.exporter.exports_traces()
    }

    pub fn handle(&mut self, entry: &Entry) {
        if let What::SourceUp(up) = entry.fact.what {
            self.exporter.source_up(entry.fact.source, up);
        }
        self.engine.handle(entry.seen, &entry.fact);
        if let Some(state) = &mut self.state {
            state.note(entry, &self.engine);
        }
    }

    /// Sleeps until the engine has something to do, or the clocks are due to be checked.
    pub fn next_deadline(&self) -> tokio::time::Sleep {
        let remaining = self.engine.next_deadline().unwrap_or(Time::MAX).since(clock::now());
        batching::pause(clock_check::PERIOD.min(remaining.into()))
    }

    /// Sends out what the engine has produced, and returns it.
    pub fn publish(&mut self) -> Vec<Output> {
        self.health.beat();
        let mut outputs = std::mem::take(&mut self.unreported);
        outputs.extend(std::iter::from_fn(|| self.engine.poll_output()));
        while let Some(termination) = self.engine.poll_termination() {
            self.send_out_termination(&termination);
            if termination.end.is_some() {
                log(&termination, "pod stopped");
            }
        }
        self.send_out(&outputs);
        outputs
    }

    fn send_out(&mut self, outputs: &[Output]) {
        for output in outputs {
            let queued = self.exporter.export(output);
            self.stores.startups.put(output.startup().clone());
            if let Some(state) = &mut self.state {
                // Spans first: a kill between the two then sends them again, rather than never.
                queued.into_iter().for_each(|trace| state.queued(trace));
                state.reported(output, clock::now());
            }
        }
        if let Some(state) = &mut self.state {
            let counted = outputs.iter().any(|output| !matches!(output, Output::Progress(_)));
            state.save(&self.engine, *self.departed.borrow(), counted);
        }
    }

    /// Serves and exports what some other engine found, as the demo does for its rollout.
    pub fn show(&mut self, replayed: Replayed) {
        match replayed {
            Replayed::Startup(output) => self.send_out(&[output]),
            Replayed::Termination(termination) => self.send_out_termination(&termination),
            // The pods' startups are in the store already, under the same ids.
            Replayed::Cluster(output) => {
                self.exporter.export_cluster(&output);
                matches!(output, ClusterOutput::Rollout(_)).then(|| cluster::keep(&self.stores, &output));
            }
        }
    }

    fn send_out_termination(&mut self, termination: &Termination) {
        let queued = self.exporter.export_termination(termination);
        self.state.iter_mut().zip(queued).for_each(|(state, trace)| state.queued(trace));
        self.stores.terminations.put_as::<_, api::Startup>(termination);
    }

    pub async fn stop(mut self) {
        self.engine.close();
        self.publish();
        tokio::join!(self.stores.startups.flush_history(), self.stores.terminations.flush_history());
        let delivered = self.exporter.shutdown(FLUSH_TIME).await;
        match self.state {
            Some(mut state) => {
                state.save(&self.engine, *self.departed.borrow(), true);
                // Closing waits for the disk.
                let _ = tokio::task::spawn_blocking(|| state.close()).await;
            }
            None if !delivered => tracing::warn!("some telemetry was not delivered: see podspan_dropped_spans_total"),
            None => {}
        }
    }
}

async fn start_serving(
    exporter: &Exporter,
    export: &export::Options,
    serve: &serve::Options,
) -> anyhow::Result<(Stores, Health, Checks, Addresses)> {
    export::init_logging(&export.log, Some(exporter))?;
    let (stores, health, metrics) = (serve.stores(), Health::default(), exporter.metrics());
    let checks = Checks::default();
    checks.add(exporter.checker()).await;
    let scrape = move |accept: Option<&str>| metrics.scrape(accept);
    let addresses = serve::start(serve, stores.clone(), scrape, health.clone(), checks.clone()).await?;
    Ok((stores, health, checks, addresses))
}

/// One line for a trace that has ended or is stuck.
pub fn log(trace: &Trace<impl Subject>, message: &str) {
    let (pod, finding) = (trace.subject.pod().map(|(_, spec)| &*spec.name), trace.findings.first());
    tracing::info!(
        namespace = trace.subject.namespace(),
        pod,
        workload = pod.is_none().then(|| trace.subject.workload_name()),
        finding = finding.map(|finding| finding.code),
        why = finding.map(|finding| &*finding.summary),
        outcome = trace.outcome.name(),
        seconds = trace.duration().as_seconds(),
        largest_cause = trace.largest_cause().map(|cause| cause.kind),
        trace_id = %trace.trace_id,
        "{message}"
    );
}
