//! The exporters' flags. Where telemetry goes is set by the standard `OTEL_*` variables instead.

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum, value_parser};

use crate::lifecycle::time::Micros;

#[derive(Args, Clone, Debug)]
#[group(id = "export")]
pub struct Options {
    /// Share of ordinary startups to trace, from 0 to 1 [default: as OTEL_TRACES_SAMPLER says, or 1]
    #[arg(long, env = "PODSPAN_TRACE_SAMPLE_RATIO", value_name = "RATIO", help_heading = "Traces")]
    #[arg(value_parser = ratio)]
    pub trace_sample_ratio: Option<f64>,

    /// Trace every startup slower than this, whatever the ratio
    #[arg(long, env = "PODSPAN_TRACE_KEEP_SLOWER_THAN", value_name = "DURATION", help_heading = "Traces")]
    #[arg(default_value = "30s")]
    pub trace_keep_slower_than: Micros,

    /// Name spans by kind and subject, as in `pull app`, for viewers whose rows show no attribute
    #[arg(long, env = "PODSPAN_SPAN_SUBJECTS", help_heading = "Traces", value_parser = BoolishValueParser::new())]
    pub span_subjects: bool,

    /// Send no traces for these namespaces; their startups still count in the metrics
    #[arg(
        long,
        env = "PODSPAN_EXCLUDE_NAMESPACE",
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "Traces"
    )]
    pub exclude_namespace: Vec<String>,

    /// Most bytes of encoded spans to hold for a collector that is slow or away
    #[arg(long, env = "PODSPAN_TRACE_QUEUE_BYTES", value_name = "BYTES", help_heading = "Traces")]
    #[arg(default_value_t = 4 << 20, value_parser = value_parser!(u32).range(1024..))]
    pub trace_queue_bytes: u32,

    /// Also export spans of podspan's own work
    #[arg(long, env = "PODSPAN_TRACE_AGENT", value_parser = BoolishValueParser::new(), help_heading = "Traces")]
    pub trace_agent: bool,

    /// A first startup meets the SLO if the platform's share of it is within this time
    #[arg(long, env = "PODSPAN_SLO_OBJECTIVE", value_name = "DURATION", help_heading = "Metrics")]
    #[arg(default_value = "60s")]
    pub slo_objective: Micros,

    /// Leave these namespaces out of the SLO, and of the alerts about pods in trouble
    #[arg(long, env = "PODSPAN_SLO_EXCLUDE_NAMESPACE", value_name = "NAME", value_delimiter = ',')]
    #[arg(help_heading = "Metrics")]
    pub slo_exclude_namespace: Vec<String>,

    /// Offer native histograms to a scrape and push exponential ones, and leave out most series that are zero
    #[arg(long, env = "PODSPAN_NATIVE_HISTOGRAMS", value_parser = BoolishValueParser::new(), help_heading = "Metrics")]
    pub native_histograms: bool,

    /// Labels to add to the metrics of whole startups
    #[arg(long, env = "PODSPAN_METRIC_LABELS", value_name = "LABEL", value_delimiter = ',', help_heading = "Metrics")]
    pub metric_labels: Vec<MetricLabel>,

    /// Most combinations of those labels' values; later ones count as `other`
    #[arg(long, env = "PODSPAN_MAX_LABEL_VALUES", value_name = "COUNT", help_heading = "Metrics")]
    #[arg(default_value_t = 50, value_parser = value_parser!(u16).range(..=1000))]
    pub max_label_values: u16,

    #[command(flatten)]
    pub log: LogOptions,
}

#[derive(Args, Clone, Debug, Default)]
pub struct LogOptions {
    /// Form of the log on standard error; PODSPAN_LOG or RUST_LOG filters it
    #[arg(long, env = "PODSPAN_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MetricLabel {
    Namespace,
    Workload,
}

pub(super) fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("expected a number from 0 to 1")
}
