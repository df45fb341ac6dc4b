//! The `OTEL_*` variables, the `Accept` header, and startups as spans and metrics. Nothing is sent.

use std::sync::LazyLock;

use super::environment::Environment;
use super::metrics::{Metrics, StartupMetrics};
use super::otlp::{Destination, Limits, Signal};
use super::resource::Resources;
use super::sampling::Sampler;
use super::{Options, spans};
use crate::fuzz::{Target, flags, lines, texts};
use crate::lifecycle::engine::Output;

pub const TARGETS: &[Target] = &[
    Target::new("otel", otel, || {
        texts(&["http://a:4318/b?c\nhttp/protobuf\na=b%2C, c=d\n10\ngzip\notlp,none\nk=v\ntraceidratio\n0.5\n9"])
    }),
    Target::new("accept", accept, || texts(&["application/openmetrics-text;version=1.0.0;q=0.5, text/plain; q=0.4"])),
];

/// One to a line. None of them names a file.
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

static OPTIONS: LazyLock<Options> = LazyLock::new(|| flags(&[]).unwrap());

fn otel(input: &[u8]) -> bool {
    let environment: Environment = VARIABLES.map(String::from).into_iter().zip(lines::<10>(input)).collect();
    let destination = |signal| Destination::read(&environment, signal).map(|found| found.map(|it| it.to_string()));
    destination(Signal::Traces).is_ok()
        & destination(Signal::Metrics).is_ok()
        & Limits::read(&environment, 1).is_ok()
        & Resources::new(&environment, "node").is_ok()
        & Sampler::new(&environment, &OPTIONS).is_ok()
}

fn accept(input: &[u8]) -> bool {
    let [accept] = lines(input);
    let (content_type, body) = Metrics::new().render(Some(&accept));
    let open_metrics = content_type.contains("openmetrics");
    assert_eq!(body.ends_with("# EOF\n"), open_metrics);
    open_metrics
}

pub fn export(output: &Output) {
    let (startup, mut metrics) = (output.startup(), StartupMetrics::new(Metrics::new(), &OPTIONS));
    let trace = match output {
        Output::Progress(_) => return metrics.progress(startup),
        Output::Stuck(_) => {
            metrics.stuck(startup);
            spans::stuck(startup, Default::default())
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
