//! The `OTEL_*` variables, the `Accept` header, and startups as spans and metrics. Nothing is sent.

use super::environment::Environment;
use super::metrics::{Metrics, StartupMetrics};
use super::otlp::{Destination, Limits, Signal};
use super::resource::Resources;
use super::sampling::Sampler;
use super::{Options, spans};
use crate::lifecycle::engine::Output;

/// None of them names a file.
const VARIABLES: [&str; 10] = [
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_PROTOCOL",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TIMEOUT",
    "OTEL_EXPORTER_OTLP_COMPRESSION",
    "OTEL_METRICS_EXPORTER",
    "OTEL_RESOURCE_ATTRIBUTES",
    "OTEL_TRACES_SAMPLER",
    "OTEL_TRACES_SAMPLER_ARG",
    "OTEL_BSP_MAX_QUEUE_SIZE",
];

pub fn otel(values: [String; 10], options: &Options) -> bool {
    let environment: Environment = VARIABLES.map(String::from).into_iter().zip(values).collect();
    let destination = |signal| Destination::read(&environment, signal).map(|found| found.map(|it| it.to_string()));
    let _ = (Limits::read(&environment, 1), Resources::new(&environment, "node"), Sampler::new(&environment, options));
    destination(Signal::Traces).is_ok() & destination(Signal::Metrics).is_ok() & environment.warnings().is_empty()
}

pub fn accept(accept: &str) -> bool {
    let (content_type, body) = Metrics::new(false).render(Some(accept));
    let open_metrics = content_type.contains("openmetrics");
    assert_eq!(body.ends_with("# EOF\n"), open_metrics);
    open_metrics
}

pub fn export(output: &Output, options: &Options) {
    let (startup, mut metrics) = (output.startup(), StartupMetrics::new(Metrics::new(false), options));
    let trace = match output {
        Output::Progress(_) => return metrics.progress(startup),
        Output::Stuck(_) => {
            metrics.stuck(startup);
            spans::stuck(startup, Default::default())
        }
        Output::Amended(_) => {
            metrics.amended(startup);
            spans::amendment(startup, Default::default())
        }
        Output::Finished(_) => {
            metrics.finished(startup, true);
            spans::trace(startup, Default::default())
        }
    };
    for span in trace.scope_spans.iter().flat_map(|scope| &scope.spans) {
        assert!(span.start_time_unix_nano <= span.end_time_unix_nano, "it ends before it starts: {span:?}");
    }
}

/// As a backend would return it.
pub fn otlp(startup: &crate::lifecycle::startup::Startup) -> Vec<u8> {
    let resource_spans = vec![spans::trace(startup, super::resource_of(startup))];
    prost::Message::encode_to_vec(&opentelemetry_proto::tonic::trace::v1::TracesData { resource_spans })
}
