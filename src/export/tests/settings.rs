//! The standard variables and the flags. Nothing here connects.

use super::{options, start};
use crate::export::otlp::{Destination, Signal};

fn variables(line: &str) -> Vec<(&str, &str)> {
    line.split(' ').filter_map(|variable| variable.split_once('=')).collect()
}

fn spelled_out(line: &str) -> String {
    line.replace('~', "OTEL_EXPORTER_OTLP_")
}

#[test]
fn each_signal_goes_where_the_variables_say() {
    for (line, traces, metrics) in [
        ("~ENDPOINT=", "", ""),
        ("~ENDPOINT=http://c:1/base/", "http://c:1/base/v1/traces", ""),
        (
            "~ENDPOINT=http://[::1]:1 OTEL_METRICS_EXPORTER=otlp",
            "http://[::1]:1/v1/traces",
            "http://[::1]:1/v1/metrics",
        ),
        ("~ENDPOINT=http://c ~TRACES_ENDPOINT=http://t/x ~METRICS_ENDPOINT=http://m", "http://t/x", "http://m/"),
        ("~ENDPOINT=http://c OTEL_TRACES_EXPORTER=none", "", ""),
        ("~ENDPOINT=http://c OTEL_METRICS_EXPORTER=otlp OTEL_SDK_DISABLED=TRUE", "", ""),
        ("~ENDPOINT=c:1 ~PROTOCOL=grpc ~INSECURE=true", "http://c:1/", ""),
        ("OTEL_TRACES_EXPORTER=otlp", "http://localhost:4318/v1/traces", ""),
        ("OTEL_TRACES_EXPORTER=otlp ~PROTOCOL=http/protobuf ~TRACES_PROTOCOL=grpc", "http://localhost:4317/", ""),
    ] {
        let environment = variables(&spelled_out(line)).into_iter().collect();
        let endpoint = |signal| Destination::read(&environment, signal).unwrap().map(|it| it.to_string());
        assert_eq!([Signal::Traces, Signal::Metrics].map(endpoint).map(Option::unwrap_or_default), [traces, metrics]);
    }
}

/// The first variable of each line is the one at fault. No task runs, since this never awaits.
#[tokio::test]
async fn a_destination_that_cannot_work_is_refused_and_no_secret_is_quoted() {
    for line in [
        "~ENDPOINT=collector.invalid:4318",
        "~ENDPOINT=ftp://collector.invalid",
        "~ENDPOINT=http://collector.invalid:99999",
        "~TRACES_ENDPOINT=https://me:canary@collector.invalid",
        "~HEADERS=a=b,canary",
        "~TRACES_HEADERS=a=canary%0A",
        "~CERTIFICATE=missing.pem",
        "~CERTIFICATE=Cargo.toml",
    ] {
        let scheme = if line.contains("CERTIFICATE") { "https" } else { "http" };
        let line = spelled_out(&format!("~ENDPOINT={scheme}://collector.invalid {line}"));
        let variables = variables(&line);
        let error = format!("{:#}", start("", &variables).err().expect(&line));
        assert!(error.starts_with(variables[1].0) && !error.contains("canary"), "{line}: {error}");
    }
}

#[tokio::test]
async fn an_unknown_value_is_ignored_with_one_warning() {
    for line in [
        "~PROTOCOL=http/json",
        "~TIMEOUT=10s",
        "~COMPRESSION=zstd",
        "OTEL_BSP_MAX_QUEUE_SIZE=0",
        "OTEL_METRIC_EXPORT_INTERVAL=0 OTEL_METRICS_EXPORTER=otlp",
        "OTEL_METRICS_EXPORTER=statsd",
        "OTEL_RESOURCE_ATTRIBUTES=zone",
        "OTEL_SDK_DISABLED=1",
        "OTEL_TRACES_EXPORTER=console",
        "OTEL_TRACES_EXPORTER=console,otlp",
        "OTEL_TRACES_SAMPLER=xray",
        "OTEL_TRACES_SAMPLER_ARG=NaN OTEL_TRACES_SAMPLER=traceidratio",
    ] {
        let line = spelled_out(&format!("~ENDPOINT=http://collector.invalid {line}"));
        let variables = variables(&line);
        let exporter = start("", &variables).expect(&line);
        let warned: Vec<_> = exporter.warnings.iter().filter_map(|it| it.split([' ', ':']).next()).collect();
        assert_eq!((warned, exporter.exports_traces()), (vec![variables[1].0], true), "{line}");
    }
}

#[test]
fn flags_out_of_range_are_refused() {
    for flag in
        ["--trace-sample-ratio=1.5", "--trace-keep-slower-than=-1s", "--metric-labels=pod", "--max-label-values=5000"]
    {
        let error = options(flag).unwrap_err().to_string();
        assert!(error.starts_with("error: invalid value"), "{error}");
    }
}
