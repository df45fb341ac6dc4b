//! The cluster's engine with its outputs attached: the exporters and the API.

use std::sync::Arc;

use super::replicas::Replicas;
use super::{FLUSH_TIME, log, start_serving};
use crate::api;
use crate::export::{self, Exporter};
use crate::lifecycle::cluster::{ClusterEngine, ClusterOutput, Report};
use crate::lifecycle::fact::What;
use crate::lifecycle::time::Micros;
use crate::lifecycle::wants::Wants;
use crate::recording::Entry;
use crate::serve::{self, Addresses, Checks, Health, Stores};

pub struct ClusterAgent {
    pub engine: ClusterEngine,
    pub addresses: Addresses,
    pub checks: Checks,
    exporter: Exporter,
    stores: Stores,
    health: Health,
    /// Unset outside a pod, where it takes itself for the only one.
    replicas: Option<Replicas>,
}

impl ClusterAgent {
    /// `own_pod` is a namespace and a name.
    pub async fn start(
        stuck_after: Micros,
        export: &export::Options,
        serve: &serve::Options,
        own_pod: Option<(&str, &str)>,
    ) -> anyhow::Result<Self> {
        let exporter = Exporter::start_for_cluster(export, own_pod.map_or("cluster", |(_, name)| name))?;
        let (stores, health, checks, addresses) = start_serving(&exporter, export, serve).await?;
        let replicas = own_pod.map(|(namespace, name)| Replicas::new(namespace, name));
        Ok(Self { engine: ClusterEngine::new(stuck_after), addresses, checks, exporter, stores, health, replicas })
    }

    pub fn handle(&mut self, entry: &Entry) {
        match &entry.fact.what {
            What::SourceUp(up) => self.exporter.source_up(entry.fact.source, *up),
            What::Object(object) => self.replicas.iter_mut().for_each(|replicas| replicas.note(object)),
            _ => {}
        }
        self.engine.handle(entry.seen, &entry.fact);
    }

    fn leads(&self) -> bool {
        self.replicas.as_ref().is_none_or(Replicas::leads)
    }

    /// Sends out what the engine has produced. Every replica serves it, and one exports it.
    pub fn publish(&mut self) {
        self.health.beat();
        let mut leads = None;
        while let Some(output) = self.engine.poll_output() {
            match &output {
                ClusterOutput::Rollout(Report::Finished(rollout)) => log(rollout, "rollout finished"),
                ClusterOutput::Rollout(Report::Stuck(rollout)) => log(rollout, "rollout is stuck"),
                ClusterOutput::Scheduling(Report::Stuck(startup)) => log(startup, "pod has no node"),
                _ => {}
            }
            if *leads.get_or_insert_with(|| self.leads()) {
                self.exporter.export_cluster(&output);
            }
            self.exporter.note_trouble(&output);
            keep(&self.stores, &output);
        }
    }

    /// Sets the gauges, and returns whose Events are worth reading.
    pub fn take_census(&self) -> Wants {
        let census = self.engine.census();
        self.exporter.export_census(&census, self.leads());
        census.wants
    }

    pub async fn stop(self) {
        if !self.exporter.shutdown(FLUSH_TIME).await {
            tracing::warn!("some telemetry was not delivered: see podspan_dropped_spans_total");
        }
    }
}

pub(super) fn keep(stores: &Stores, output: &ClusterOutput) {
    match output {
        ClusterOutput::Scheduling(report) => stores.startups.put(Arc::new(report.trace().clone())),
        ClusterOutput::Rollout(report) => stores.rollouts.put_as::<_, api::Rollout>(report.trace()),
    }
}
