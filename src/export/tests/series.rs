//! The numbers of series that docs/metrics.md promises.

use super::collector::Collector;
use super::sample::shop;
use crate::export::Exporter;
use crate::lifecycle::engine::Output;
use crate::lifecycle::fact::Source;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::tests::{recordings, story};
use crate::lifecycle::trace::{Failure, Outcome};
use crate::lifecycle::{kind, reason};

/// The limit in the row of the manual's table that begins with these words.
fn assert_within(exporter: &Exporter, row: &str) {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md")).unwrap();
    let line = manual.lines().find(|line| line.starts_with(&format!("| {row}"))).unwrap();
    let limit: usize = line.rsplit_once("Under").unwrap().1.replace([' ', ',', '|'], "").parse().unwrap();
    let series = exporter.metrics().render(None).1.lines().filter(|line| !line.starts_with('#')).count();
    println!("{row}: {series} series");
    assert!((limit * 4 / 5..limit).contains(&series), "{row}: {series} series, and the manual says under {limit}");
}

/// A step of this kind holds up a startup, and then ends.
fn pass_through(exporter: &mut Exporter, kind: &str, failure: Option<&'static str>) {
    let mut startup = shop(1);
    startup.steps.truncate(1);
    startup.steps[0].kind = kind.to_owned().into();
    let mut under_way = Startup { outcome: Outcome::Starting, end: None, ..startup.clone() };
    under_way.steps[0].end = None;
    exporter.progress(&under_way);
    startup.steps[0].failure = failure.map(|reason| Failure { reason, message: String::new() });
    exporter.finished(&startup);
}

#[tokio::test]
async fn a_node_stays_within_each_documented_limit() {
    let (collector, _port) = Collector::away();
    let mut exporter = collector.exporter("grpc", "", &[("OTEL_METRICS_EXPORTER", "otlp")]);
    for source in [Source::Pods, Source::Cri, Source::Containerd, Source::Files, Source::Events, Source::Ports] {
        exporter.source_up(source, true);
    }
    assert_within(&exporter, "At the start");

    kind::ALL.iter().for_each(|kind| pass_through(&mut exporter, kind, None));
    assert_within(&exporter, "After every kind");

    // Only the engine's own steps can fail.
    (0..99).for_each(|number| pass_through(&mut exporter, &format!("own.{number}"), None));
    for kind in kind::ALL {
        reason::ALL.iter().for_each(|reason| pass_through(&mut exporter, kind, Some(reason)));
    }
    assert_within(&exporter, "In any case");
}

#[tokio::test]
async fn with_native_histograms_a_node_whose_pods_start_has_at_most_a_hundred() {
    let (collector, _port) = Collector::away();
    let mut exporter = collector.exporter("grpc", "--native-histograms", &[]);
    for source in [Source::Pods, Source::Cri, Source::Containerd, Source::Files, Source::Events, Source::Ports] {
        exporter.source_up(source, true);
    }
    for (_, entries) in recordings::all() {
        let well = |it: &Output| it.startup().outcome == Outcome::Ready && it.startup().findings.is_empty();
        story::outputs(entries).iter().filter(|it| well(it)).for_each(|output| _ = exporter.export(output));
    }
    // A native histogram is one series, where the text has its buckets, its sum and its count.
    let text = exporter.metrics().render(None).1;
    let series = text.lines().filter(|line| !["#", "_bucket{", "_seconds_sum"].iter().any(|part| line.contains(part)));
    let count = series.count();
    println!("{count} series");
    assert!((60..=100).contains(&count), "{count} series:\n{text}");
}
