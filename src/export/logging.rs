//! The agent's own log, and on request its own spans.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry::trace::TracerProvider;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider, Span, SpanData, SpanProcessor};
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

use super::options::{LogFormat, LogOptions};
use super::otlp::Queue;
use super::{Exporter, spans};

const CRATE: &str = env!("CARGO_CRATE_NAME");

/// Sends `tracing` events to standard error. Call it once: after [`Exporter::start`], or with no
/// exporter in a command that has none.
pub fn init_logging(options: &LogOptions, exporter: Option<&Exporter>) -> Result<()> {
    // A failure to write would be reported with `eprintln!`, which then panics.
    let log = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false);
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let log = match options.log_format {
        LogFormat::Text => log.with_ansi(colour).with_target(false).boxed(),
        LogFormat::Json => log.json().flatten_event(true).boxed(),
    };
    let spans = exporter.and_then(agent_spans);
    tracing_subscriber::registry().with(log.with_filter(filter()?)).with(spans).try_init()?;
    exporter.iter().flat_map(|exporter| &exporter.warnings).for_each(|warning| tracing::warn!("{warning}"));
    if exporter.is_some_and(|exporter| exporter.trace_agent && !exporter.exports_traces()) {
        tracing::warn!("--trace-agent does nothing while no traces are exported: set OTEL_EXPORTER_OTLP_ENDPOINT");
    }
    Ok(())
}

/// Libraries are silent by default: podspan reports their failures itself, once and with the cure.
fn filter() -> Result<EnvFilter> {
    let set = |name| Some((name, std::env::var(name).ok().filter(|value| !value.is_empty())?));
    match set("PODSPAN_LOG").or_else(|| set("RUST_LOG")) {
        Some((name, value)) => {
            let chosen = EnvFilter::try_new(&value)
                .with_context(|| format!("{name} is {value:?}: expected a filter such as podspan=debug"))?;
            // It would print a whole pod, environment and all, that it cannot parse.
            Ok(chosen.add_directive("kube_client::client=off".parse()?))
        }
        None => Ok(EnvFilter::new(format!("{CRATE}=info"))),
    }
}

/// The layer that turns podspan's `tracing` spans into OpenTelemetry ones, if they are wanted.
pub(super) fn agent_spans<S>(exporter: &Exporter) -> Option<impl Layer<S> + use<S>>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    let queue = exporter.queue.clone().filter(|_| exporter.trace_agent || exporter.trace_calls)?;
    let own_traces = if exporter.trace_agent { Sampler::AlwaysOn } else { Sampler::AlwaysOff };
    let provider = SdkTracerProvider::builder()
        // Left unset, the SDK would apply OTEL_TRACES_SAMPLER, which is meant for startups.
        .with_sampler(Sampler::ParentBased(Box::new(own_traces)))
        .with_span_processor(Enqueue { queue, resource: exporter.resources.agent() })
        .build();
    // Only our own targets, or sending spans would make more spans to send.
    let ours = Targets::new().with_target(CRATE, Level::DEBUG);
    Some(tracing_opentelemetry::layer().with_tracer(provider.tracer(CRATE)).with_threads(false).with_filter(ours))
}

#[derive(Debug)]
struct Enqueue {
    queue: Queue,
    resource: Resource,
}

/// Flushing and shutting down are the queue's business.
impl SpanProcessor for Enqueue {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        self.queue.push_if_idle(&spans::grouped(self.resource.clone(), vec![span.into()]));
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
