//! What a scrape and a push hold.

use std::sync::Arc;

use opentelemetry_proto::tonic::metrics::v1::metric::Data;

use super::collector::Collector;
use super::sample::{retried, shop};
use super::{PATIENCE, PROTOCOLS, scraped, start};
use crate::lifecycle::fact::Source;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::trace::Outcome;

const OPEN_METRICS: &str = "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3,*/*;q=0.2";

fn running(mut startup: Startup, step: usize) -> Startup {
    startup.steps.truncate(step + 1);
    startup.steps[step].end = None;
    Startup { outcome: Outcome::Starting, end: None, ..startup }
}

#[tokio::test]
async fn both_expositions_match_their_snapshots() {
    let collector = Collector::start(&[], None).await;
    let mut exporter = collector.exporter("grpc", "", &[]);
    let metrics = exporter.metrics();
    exporter.source_up(Source::Pods, true);
    exporter.source_up(Source::Cri, false);
    exporter.finished(&retried(1));
    exporter.progress(&running(shop(2), 2));
    assert!(exporter.shutdown(PATIENCE).await);

    let steady = |accept| {
        let text = metrics.render(accept).1.replace(&format!("\"{}\"", env!("CARGO_PKG_VERSION")), "\"VERSION\"");
        let without_clock = |line: &str| match line.rsplit_once(' ') {
            Some((rest, _)) if line.contains("trace_id") => format!("{rest} 1800000003.000\n"),
            Some((name @ "podspan_start_time_seconds", _)) => format!("{name} 1800000000\n"),
            _ => format!("{line}\n"),
        };
        text.lines().map(without_clock).collect::<String>()
    };
    insta::assert_snapshot!("classic", steady(None));
    insta::assert_snapshot!("open_metrics", steady(Some(OPEN_METRICS)));
}

#[test]
fn the_format_follows_the_accept_header() {
    let metrics = start("", &[]).unwrap().metrics();
    for (accept, expected) in [
        (OPEN_METRICS, "application/openmetrics-text"),
        ("*/*", "text/plain"),
        ("application/openmetrics-text; q=0", "text/plain"),
        ("application/openmetrics-text;q=0.2, text/plain", "text/plain"),
        ("application/openmetrics-text; version=0.0.1,text/plain;version=0.0.4;q=0.5", "application/openmetrics-text"),
        ("application/openmetrics-text;version=2.0.0,text/plain;version=0.0.4;q=0.5", "text/plain"),
        (
            "text/plain;version=1.0.0,application/openmetrics-text;version=\"1.0.0\";q=0.5",
            "application/openmetrics-text",
        ),
        ("Application/OpenMetrics-Text;Q=0.1,text/plain;q=0.5", "text/plain"),
    ] {
        assert!(metrics.render(Some(accept)).0.starts_with(expected), "{accept}");
    }
}

#[test]
fn help_is_escaped_as_each_format_wants() {
    let metrics = start("", &[]).unwrap().metrics();
    metrics.record(|| {
        metrics::describe_gauge!("odd", "a \"b\"\\\nc");
        metrics::gauge!("odd").set(1);
    });
    for (accept, expected) in [("*/*", r#"# HELP odd a "b"\\\nc"#), (OPEN_METRICS, r#"# HELP odd a \"b\"\\\nc"#)] {
        assert!(metrics.render(Some(accept)).1.lines().any(|line| line == expected), "{accept}");
    }
}

#[test]
fn a_starting_pod_counts_in_one_step_until_it_ends() {
    let mut exporter = start("", &[]).unwrap();
    let metrics = exporter.metrics();
    let counts = || {
        ["sandbox", "pull"].map(|step| scraped(&metrics, &format!("podspan_starting_pods{{step=\"{step}\"}}")).unwrap())
    };
    exporter.progress(&running(shop(1), 0));
    exporter.progress(&running(shop(1), 0));
    exporter.progress(&running(shop(2), 0));
    assert_eq!(counts(), [2.0, 0.0]);
    exporter.progress(&running(shop(1), 2));
    assert_eq!(counts(), [1.0, 1.0]);
    exporter.finished(&shop(1));
    exporter.finished(&shop(3));
    assert_eq!(counts(), [1.0, 0.0]);
}

#[test]
fn only_ready_pods_have_a_latency_and_only_exported_ones_an_exemplar() {
    let mut exporter = start("", &[]).unwrap();
    Outcome::FINAL.into_iter().for_each(|outcome| drop(exporter.finished(&Startup { outcome, ..shop(1) })));
    exporter.finished(&super::sample::with(shop(2), |pod| pod.sli = None));
    let metrics = exporter.metrics();
    assert_eq!(scraped(&metrics, "podspan_startup_duration_seconds_count"), Some(2.0));
    assert_eq!(scraped(&metrics, "podspan_startup_sli_duration_seconds_count"), Some(1.0));
    assert_eq!(scraped(&metrics, "podspan_startups_total{outcome=\"deleted\"}"), Some(1.0));
    assert!(!metrics.render(Some(OPEN_METRICS)).1.contains("trace_id"));
}

#[test]
fn labels_are_escaped_and_capped() {
    let mut exporter = start("--metric-labels workload,namespace --max-label-values 2", &[]).unwrap();
    for number in 0..100 {
        let mut startup = shop(number);
        Arc::make_mut(&mut startup.subject.spec).namespace = format!("\"\\\n{number}");
        Arc::make_mut(&mut startup.subject.spec).workload = None;
        startup.steps[0].kind = format!("custom.{number}").into();
        exporter.finished(&startup);
    }
    let value = |series| scraped(&exporter.metrics(), series);
    assert_eq!(value(r#"podspan_startup_duration_seconds_count{namespace="\"\\\n1",workload="none"}"#), Some(1.0));
    assert_eq!(value(r#"podspan_startup_duration_seconds_count{namespace="other",workload="other"}"#), Some(98.0));
    assert_eq!(value(r#"podspan_step_duration_seconds_count{step="other"}"#), Some(84.0));
}

#[tokio::test]
async fn the_same_values_are_pushed_with_their_exemplars() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(&[], None).await;
        let mut exporter = collector.exporter(protocol, "", &[("OTEL_METRICS_EXPORTER", "prometheus,otlp")]);
        let scrape = exporter.metrics();
        exporter.finished(&shop(9));
        assert!(exporter.shutdown(PATIENCE).await);

        let pushed = &collector.log.lock().unwrap().metrics[0].scope_metrics[0].metrics;
        let text = scrape.render(None).1;
        let names = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        assert_eq!(Vec::from_iter(pushed.iter().map(|metric| &metric.name)), Vec::from_iter(names));
        let duration = pushed.iter().find(|metric| metric.name == "podspan_startup_duration_seconds").unwrap();
        let Some(Data::Histogram(histogram)) = &duration.data else { panic!("{duration:?}") };
        let point = &histogram.data_points[0];
        let bucket = point.bucket_counts.iter().position(|count| *count == 1).unwrap();
        assert_eq!((point.count, point.sum, point.explicit_bounds[bucket]), (1, Some(3.0), 3.0));
        assert_eq!(point.exemplars[0].trace_id, [9; 16]);
    }
}
