//! What leaves the process: traces and metrics, and the agent's own logs.
//!
//! A command that exports calls, in this order and inside the runtime: [`Exporter::start`],
//! [`init_logging`], the exporter's other methods, and [`Exporter::shutdown`].

mod environment;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod logging;
mod metrics;
mod options;
mod otlp;
mod resource;
mod sampling;
pub mod spans;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::environment::Environment;
pub use self::logging::init_logging;
pub use self::metrics::Metrics;
use self::metrics::{ClusterMetrics, StartupMetrics};
pub use self::options::Options;
use self::otlp::{Destination, Limits, Link, Queue, Signal};
pub use self::otlp::{Encoded, QueuedTrace, tls};
use self::resource::Resources;
use self::sampling::Sampler;
use crate::api::status::{Check, Checker};
use crate::lifecycle::cluster::{Census, ClusterOutput, Report};
use crate::lifecycle::engine::Output;
use crate::lifecycle::fact::Source;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::termination::Termination;
use crate::lifecycle::trace::{Outcome, Subject, Trace};

/// Turns startups into spans and metrics. Only `room` and `shutdown` ever wait.
pub struct Exporter {
    metrics: Metrics,
    startups: StartupMetrics,
    cluster: ClusterMetrics,
    resources: Resources,
    sampler: Sampler,
    /// Unset when traces have nowhere to go.
    queue: Option<Queue>,
    /// About the settings that were ignored, for when there is a log.
    warnings: BTreeSet<String>,
    trace_agent: bool,
    span_subjects: bool,
    /// Whether `tracing` spans under a startup's steps are exported.
    trace_calls: bool,
    closing: watch::Sender<bool>,
    /// Each ends after `closing`, with whether its last data arrived.
    senders: JoinSet<bool>,
    checkers: Arc<[Checker]>,
}

impl Exporter {
    /// Reads the `OTEL_*` variables and spawns the tasks that send. It neither connects nor logs.
    /// From here on the `metrics` macros work anywhere in the process.
    pub fn start(options: &Options, node: &str) -> anyhow::Result<Self> {
        let exporter = Self::start_in(&Environment::of_process()?, options, node)?;
        exporter.metrics.install()?;
        Ok(exporter)
    }

    /// The same for `podspan cluster`, which has none of a node's series.
    pub fn start_for_cluster(options: &Options, replica: &str) -> anyhow::Result<Self> {
        let environment = Environment::of_process()?;
        let exporter = Self::connect(&environment, options, Resources::of_the_cluster(&environment, replica))?;
        exporter.cluster.create_series();
        exporter.metrics.install()?;
        Ok(exporter)
    }

    fn start_in(environment: &Environment, options: &Options, node: &str) -> anyhow::Result<Self> {
        let exporter = Self::connect(environment, options, Resources::new(environment, node))?;
        exporter.startups.create_series();
        Ok(exporter)
    }

    fn connect(environment: &Environment, options: &Options, resources: Resources) -> anyhow::Result<Self> {
        let kinds = [("explicit_bucket_histogram", false), ("base2_exponential_bucket_histogram", true)];
        let exponential = environment.choice("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", &kinds);
        let metrics = Metrics::new(options.native_histograms || exponential == Some(true));
        let closing = watch::Sender::new(false);
        let mut checkers = Vec::new();
        let mut link = |destination| {
            let link = Link::new(destination, metrics.clone(), closing.subscribe());
            checkers.push(link.checker());
            link
        };
        let mut senders = JoinSet::new();

        let mut queue = None;
        if let Some(destination) = Destination::read(environment, Signal::Traces)? {
            let queue = queue.insert(Queue::new(Limits::read(environment, options.trace_queue_bytes), &metrics));
            senders.spawn(queue.clone().drain(link(destination), closing.subscribe()));
        }
        if let Some(destination) = Destination::read(environment, Signal::Metrics)? {
            let interval = environment.millis("OTEL_METRIC_EXPORT_INTERVAL", 1).unwrap_or(Duration::from_secs(60));
            let push = metrics.clone().push(resources.agent(), link(destination), interval, closing.subscribe());
            senders.spawn(push);
        }

        Ok(Self {
            startups: StartupMetrics::new(metrics.clone(), options),
            cluster: ClusterMetrics::new(metrics.clone()),
            sampler: Sampler::new(environment, options),
            warnings: environment.warnings(),
            trace_agent: options.trace_agent,
            span_subjects: options.span_subjects,
            trace_calls: false,
            metrics,
            resources,
            queue,
            closing,
            senders,
            checkers: checkers.into(),
        })
    }

    /// Also exports the calls that are made under a sampled step. Call it before [`init_logging`].
    #[cfg(all(feature = "run", target_os = "linux"))]
    pub fn with_calls(self) -> Self {
        Self { trace_calls: true, ..self }
    }

    /// Whether a trace that has just begun will be exported, however its startup goes.
    #[cfg(all(feature = "run", target_os = "linux"))]
    pub fn will_keep(&self, namespace: &str, trace: crate::lifecycle::trace::TraceId) -> bool {
        self.exports_traces() && self.sampler.admits(namespace) && self.sampler.draws(trace)
    }

    /// Returns what it queued for the collector, if anything.
    pub fn export(&mut self, output: &Output) -> Option<QueuedTrace> {
        match output {
            Output::Progress(startup) => {
                self.progress(startup);
                None
            }
            Output::Stuck(startup) => self.stuck(startup),
            Output::Finished(startup) => self.finished(startup),
            Output::Amended(startup) => {
                self.startups.amended(startup);
                self.enqueue(spans::amendment, startup)
            }
        }
    }

    /// Does nothing for one that is under way.
    pub fn export_termination(&mut self, termination: &Termination) -> Option<QueuedTrace> {
        termination.end?;
        let queued = self.push(spans::trace, termination);
        self.startups.terminated(termination, queued.is_some());
        queued
    }

    pub fn export_cluster(&mut self, output: &ClusterOutput) {
        match output {
            ClusterOutput::Scheduling(Report::Progress(_)) | ClusterOutput::Rollout(Report::Progress(_)) => {}
            ClusterOutput::Scheduling(Report::Stuck(startup)) => _ = self.push(spans::stuck_in_the_cluster, startup),
            ClusterOutput::Rollout(Report::Stuck(rollout)) => _ = self.push(spans::stuck_in_the_cluster, rollout),
            ClusterOutput::Scheduling(Report::Finished(startup)) => {
                // No agent ever hears of a pod that got no node.
                let queued = match startup.outcome {
                    Outcome::Scheduled if startup.steps.len() == 1 => None,
                    Outcome::Scheduled => self.push(spans::scheduling, startup),
                    _ => self.push(spans::trace, startup),
                };
                self.startups.count_findings(startup, Default::default());
                self.cluster.scheduled(startup, queued.is_some());
            }
            ClusterOutput::Rollout(Report::Finished(rollout)) => {
                let queued = self.push(spans::trace, rollout);
                self.startups.count_findings(rollout, Default::default());
                self.cluster.rolled_out(rollout, queued.is_some());
            }
        }
    }

    /// Every replica keeps these gauges, so that an alert lasts while one takes over from another.
    pub fn note_trouble(&self, output: &ClusterOutput) {
        self.cluster.note_trouble(output);
    }

    /// A replica that stands by reports nothing as under way.
    pub fn export_census(&self, census: &Census, leads: bool) {
        self.cluster.census(census, leads);
    }

    fn push<S: Subject>(
        &self,
        build: fn(&Trace<S>, Resource) -> ResourceSpans,
        trace: &Trace<S>,
    ) -> Option<QueuedTrace> {
        self.queue.as_ref().filter(|_| self.sampler.keeps(trace))?.push(&build(trace, self.resources.of(trace)))
    }

    /// Queues a trace that an earlier process left undelivered, within the same bounds as a new one.
    pub fn resend(&self, spans: usize, encoded: Encoded) -> Option<QueuedTrace> {
        self.queue.as_ref()?.push_encoded(spans, encoded)
    }

    /// Takes over a startup whose failures so far an earlier process has counted.
    pub fn take_over(&mut self, startup: &Startup) {
        self.startups.take_over(startup);
    }

    /// Every trace with a lower number has left the queue for good: accepted, or refused and counted.
    /// What [`Self::shutdown`] gives up on has not, and the last value can still be read after it.
    pub fn departed(&self) -> watch::Receiver<u64> {
        self.queue.as_ref().map_or_else(|| watch::channel(0).1, Queue::departed)
    }

    /// Notes where a startup under way stands. It counts as starting until it is `finished`.
    fn progress(&mut self, startup: &Startup) {
        self.startups.progress(startup);
    }

    /// Queues what there is of a trace that may never end.
    fn stuck(&mut self, startup: &Startup) -> Option<QueuedTrace> {
        self.startups.stuck(startup);
        self.enqueue(spans::stuck, startup)
    }

    /// Queues the rest of a startup's trace and records its metrics. Call it once for each startup.
    fn finished(&mut self, startup: &Startup) -> Option<QueuedTrace> {
        let queued = self.enqueue(spans::trace, startup);
        self.startups.finished(startup, queued.is_some());
        queued
    }

    fn enqueue(&self, build: fn(&Startup, Resource) -> ResourceSpans, startup: &Startup) -> Option<QueuedTrace> {
        let queue = self.queue.as_ref().filter(|_| self.sampler.keeps(startup))?;
        let mut trace = build(startup, self.resources.of(startup));
        if self.span_subjects {
            spans::name_subjects(&mut trace, startup);
        }
        queue.push(&trace)
    }

    pub fn source_up(&self, source: Source, up: bool) {
        self.startups.source_up(source, up);
    }

    /// Checks that each signal arrives.
    pub fn checker(&self) -> Checker {
        let unsent = (!self.exports_traces()).then(|| Check::off("traces", "no endpoint is set"));
        let checkers = self.checkers.clone();
        Box::new(move || {
            let unsent = unsent.clone();
            let checks = join_all(checkers.iter().map(|checker| checker()));
            checks.map(|checks| unsent.into_iter().chain(checks.concat()).collect()).boxed()
        })
    }

    pub fn metrics(&self) -> Metrics {
        self.metrics.clone()
    }

    pub fn exports_traces(&self) -> bool {
        self.queue.is_some()
    }

    /// Waits until at least half of the queue is free, which is never while the collector is away.
    pub async fn room(&self) {
        if let Some(queue) = &self.queue {
            queue.room().await;
        }
    }

    /// Sends what is left, for at most `within`. True if no span was lost since the start and the
    /// last push of the metrics arrived.
    pub async fn shutdown(self, within: Duration) -> bool {
        self.closing.send_replace(true);
        let results = tokio::time::timeout(within, self.senders.join_all()).await;
        if let Some(queue) = &self.queue {
            queue.abandon();
        }
        results.is_ok_and(|delivered| !delivered.contains(&false))
    }
}

#[cfg(any(test, fuzzing))]
pub fn resource_of(trace: &Trace<impl Subject>) -> Resource {
    Resources::new(&std::iter::empty::<(&str, &str)>().collect(), "").of(trace)
}
