//! What a trace holds, and which startups get one.

use std::fmt::Write;
use std::sync::Arc;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use tracing_subscriber::prelude::*;

use super::PATIENCE;
use super::collector::Collector;
use super::sample::{at, retried, shop};
use crate::export::logging::agent_spans;
use crate::export::otlp::attribute;
use crate::lifecycle::kind;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::trace::Outcome;

fn outline(trace: &ResourceSpans) -> String {
    let list = |attributes: &[KeyValue]| -> String {
        let line = |it: &KeyValue| format!("  {} = {:?}\n", it.key, it.value.clone().unwrap().value.unwrap());
        attributes.iter().map(line).collect()
    };
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let millis = |nanos: u64| (nanos - at(0).unix_nanos()) / 1_000_000;
    let mut text = format!("resource\n{}", list(&trace.resource.as_ref().unwrap().attributes));
    for span in &trace.scope_spans[0].spans {
        let (from, until) = (millis(span.start_time_unix_nano), millis(span.end_time_unix_nano));
        let ids = [&span.trace_id, &span.parent_span_id, &span.span_id].map(|id| hex(id)).join("/");
        write!(text, "{} {from}..{until} {ids}\n{}", span.name, list(&span.attributes)).unwrap();
        text.extend(span.status.iter().map(|status| format!("  status {:?} {}\n", status.code(), status.message)));
        text.extend(
            span.events.iter().map(|event| format!("  event {} {}\n", event.name, millis(event.time_unix_nano))),
        );
        text.extend(span.links.iter().map(|link| format!("  link {}/{}\n", hex(&link.trace_id), hex(&link.span_id))));
    }
    text
}

async fn kept(flags: &str, variables: &[(&str, &str)], startups: impl IntoIterator<Item = Startup>) -> Vec<u8> {
    let collector = Collector::start(&[], None).await;
    let mut exporter = collector.exporter("grpc", flags, variables);
    startups.into_iter().for_each(|startup| drop(exporter.finished(&startup)));
    assert!(exporter.shutdown(PATIENCE).await);
    collector.numbers()
}

#[tokio::test]
async fn a_startup_is_one_trace_that_belongs_to_its_workload() {
    let collector = Collector::start(&[], None).await;
    let identity = [
        ("OTEL_SERVICE_NAME", "agent"),
        ("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=west%201,k8s.daemonset.name=agent,k8s.pod.ip=192.0.2.1"),
    ];
    let mut exporter = collector.exporter("http/protobuf", "", &identity);
    let mut startup = retried(7);
    Arc::make_mut(&mut startup.subject.spec).traceparent =
        Some(format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)));
    exporter.finished(&startup);
    assert!(exporter.shutdown(PATIENCE).await);
    insta::assert_snapshot!("trace", outline(&collector.log.lock().unwrap().traces[0]));
}

#[test]
fn a_failed_startup_is_an_error_and_its_running_steps_end_with_it() {
    let mut startup = Startup { outcome: Outcome::Failed, as_of: at(4000), ..retried(1) };
    startup.steps[3].end = None;
    let trace = crate::export::spans::trace(&startup, Default::default());
    let spans = &trace.scope_spans[0].spans;
    assert!(spans[0].status.is_some() && spans[0].attributes.contains(&attribute("error.type", "rate_limited")));
    assert!(spans[4].attributes.contains(&attribute("podspan.unfinished", true)));
    assert_eq!(spans[4].end_time_unix_nano, at(4000).unix_nanos());
}

#[tokio::test]
async fn the_ratio_decides_by_trace_id_and_the_flag_beats_the_variables() {
    let quarter = [("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.25")];
    assert_eq!(kept("", &quarter, (1..=255).map(shop)).await, Vec::from_iter(192..=255));
    assert_eq!(kept("--trace-sample-ratio 0.5", &quarter, (1..=255).map(shop)).await, Vec::from_iter(128..=255));
}

#[tokio::test]
async fn slow_and_failed_startups_are_kept_unless_their_namespace_is_excluded() {
    let mut probed = retried(5);
    probed.steps[2].kind = kind::PROBE_ATTEMPT.into();
    let slow = Startup { as_of: at(5001), ..shop(2) };
    let startups = [shop(255), slow, Startup { outcome: Outcome::Failed, ..shop(3) }, retried(4), probed];
    assert_eq!(kept("--trace-sample-ratio 0 --trace-keep-slower-than 5s", &[], startups.clone()).await, [2, 3, 4]);
    assert!(kept("--exclude-namespace kube-system,store", &[], startups).await.is_empty());
}

#[tokio::test]
async fn the_agents_own_spans_share_the_queue_on_request() {
    for (flags, expected) in [("--trace-agent", vec!["list"]), ("", vec![])] {
        let collector = Collector::start(&[], None).await;
        let exporter = collector.exporter("grpc", flags, &[("OTEL_SERVICE_NAME", "agent")]);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(agent_spans(&exporter)), || {
            tracing::debug_span!("list").in_scope(|| drop(tracing::info_span!(target: "h2", "frame")));
        });
        assert!(exporter.shutdown(PATIENCE).await);
        let traces = &collector.log.lock().unwrap().traces;
        assert_eq!(Vec::from_iter(traces.iter().map(|trace| &trace.scope_spans[0].spans[0].name)), expected);
        let mut resources = traces.iter().flat_map(|trace| &trace.resource);
        assert!(resources.all(|resource| resource.attributes.contains(&attribute("service.name", "agent"))));
    }
}

#[test]
fn a_parent_is_on_the_critical_path_through_its_child() {
    let mut startup = shop(1);
    (startup.steps[0].critical.0, startup.steps[2].critical.0) = (0, 0);
    let trace = crate::export::spans::trace(&startup, Default::default());
    let steps = trace.scope_spans[0].spans[1..].iter();
    let marked = steps.map(|span| span.attributes.contains(&attribute("podspan.critical_path", true)));
    assert_eq!(Vec::from_iter(marked), [true, true, false, true]);
}
