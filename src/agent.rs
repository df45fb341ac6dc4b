//! The engine with its outputs attached: the exporters and the API.

use std::time::Duration;

use crate::clock;
use crate::export::{self, Exporter};
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::fact::What;
use crate::lifecycle::time::{Micros, Time};
use crate::recording::Entry;
use crate::serve::{self, Addresses, Health, Store};

/// The loop turns at least this often, to show that it is alive.
const HEARTBEAT: Micros = Micros::seconds(5);
/// Well within a pod's usual grace period.
const FLUSH_TIME: Duration = Duration::from_secs(10);

pub struct Agent {
    pub engine: Engine,
    pub addresses: Addresses,
    exporter: Exporter,
    store: Store,
    health: Health,
}

impl Agent {
    pub async fn start(
        settings: Settings,
        export: &export::Options,
        serve: &serve::Options,
        node: &str,
    ) -> anyhow::Result<Self> {
        let exporter = Exporter::start(export, node)?;
        export::init_logging(&export.log, Some(&exporter))?;
        let (store, health, metrics) = (serve.store(), Health::default(), exporter.metrics());
        let addresses =
            serve::start(serve, store.clone(), move |accept| metrics.render(accept), health.clone()).await?;
        Ok(Self { engine: Engine::new(settings), addresses, exporter, store, health })
    }

    pub fn store(&self) -> Store {
        self.store.clone()
    }

    pub fn exports_traces(&self) -> bool {
        self.exporter.exports_traces()
    }

    pub fn handle(&mut self, entry: &Entry) {
        if let What::SourceUp(up) = entry.fact.what {
            self.exporter.source_up(entry.fact.source, up);
        }
        self.engine.handle(entry.seen, &entry.fact);
    }

    /// Sleeps until the engine has something to do.
    pub fn next_deadline(&self) -> tokio::time::Sleep {
        let remaining = self.engine.next_deadline().unwrap_or(Time::MAX).since(clock::now());
        tokio::time::sleep(remaining.min(HEARTBEAT).into())
    }

    /// Sends out what the engine has produced, and returns it.
    pub fn publish(&mut self) -> Vec<Output> {
        self.health.beat();
        let outputs: Vec<Output> = std::iter::from_fn(|| self.engine.poll_output()).collect();
        for output in &outputs {
            self.exporter.export(output);
            self.store.put(output.startup().clone());
        }
        outputs
    }

    pub async fn stop(mut self) {
        self.engine.close();
        self.publish();
        if !self.exporter.shutdown(FLUSH_TIME).await {
            tracing::warn!("some telemetry was not delivered: see podspan_dropped_spans_total");
        }
    }
}
