//! Startups that are stuck, failing or repeated.

use std::sync::Arc;

use super::collector::Collector;
use super::sample::{at, retried, shop, with};
use super::{PATIENCE, scraped, start};
use crate::export::otlp::attribute;
use crate::export::spans;
use crate::lifecycle::engine::Output;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::startup::Trigger;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::{Failure, Finding, Outcome, Step, StepId, TraceId};
use crate::lifecycle::{kind, reason};

/// Its sandbox has failed `count` times, and it is backing off.
fn failing(number: u8, count: u32, reason: &'static str, seconds: i64) -> Startup {
    let mut startup = Startup { outcome: Outcome::Starting, end: None, as_of: at(seconds * 1000), ..shop(number) };
    let failure = Some(Failure { reason, message: "pool is empty".into() });
    startup.steps = vec![
        Step { count, failure, ..startup.steps[0].clone() },
        Step { kind: kind::WAIT_BACKOFF.into(), subject: "sandbox".into(), end: None, ..startup.steps[2].clone() },
    ];
    startup
}

fn ended(startup: Startup, outcome: Outcome) -> Startup {
    Startup { outcome, end: Some(startup.as_of), ..startup }
}

fn stuck(number: u8) -> Startup {
    Startup { stuck: true, announced: vec![StepId(2)], ..failing(number, 3, reason::NO_ADDRESSES, 300) }
}

#[tokio::test]
async fn a_stuck_startup_is_sent_at_any_ratio_and_no_span_twice() {
    let unsampled = "--trace-sample-ratio 0 --trace-keep-slower-than 1h";
    for (flags, expected) in [
        (unsampled, vec!["stuck", "sandbox", "pod.startup", "network", "pull", "pull"]),
        ("--exclude-namespace store", vec![]),
    ] {
        let collector = Collector::start(&[], None).await;
        let mut exporter = collector.exporter("grpc", flags, &[]);
        exporter.export(&Output::Stuck(Arc::new(stuck(1))));
        exporter.finished(&Startup { stuck: true, announced: vec![StepId(2)], ..shop(1) });
        assert!(exporter.shutdown(PATIENCE).await);
        let traces = &collector.log.lock().unwrap().traces;
        let names = traces.iter().flat_map(|trace| &trace.scope_spans[0].spans).map(|span| &span.name);
        assert_eq!(Vec::from_iter(names), expected);
    }
}

#[test]
fn the_stuck_span_says_where_and_why() {
    let span = spans::stuck(&stuck(1), Default::default()).scope_spans.remove(0).spans.remove(0);
    assert_eq!((span.parent_span_id, span.end_time_unix_nano), (1u64.to_be_bytes().into(), at(300_000).unix_nanos()));
    assert_eq!(span.status.unwrap().message, "pool is empty");
    for (key, value) in
        [("podspan.step", "wait.backoff"), ("podspan.subject", "sandbox"), ("error.type", "no_addresses")]
    {
        assert!(span.attributes.contains(&attribute(key, value)), "{key}");
    }
}

#[test]
fn the_first_finding_leads_on_the_root_and_a_late_one_gets_a_span() {
    let finding = |code| Finding::new(code, "app", Micros::SECOND, format!("About {code}"));
    let late = Finding { after_the_end: true, ..finding("crashed_after_ready") };
    let startup = Startup { findings: vec![finding("crash_loop"), late], ..shop(1) };
    let root = spans::trace(&startup, Default::default()).scope_spans.remove(0).spans.remove(0);
    assert!(root.attributes.contains(&attribute("podspan.finding", "crash_loop")));
    let span = spans::amendment(&startup, Default::default()).scope_spans.remove(0).spans.remove(0);
    assert_eq!((&*span.name, span.parent_span_id), ("crashed_after_ready", root.span_id));
    assert_eq!(span.status.unwrap().message, "About crashed_after_ready");
}

#[test]
fn the_root_links_a_restart_and_fails_if_deleted_while_failing() {
    let root = |startup| spans::trace(&startup, Default::default()).scope_spans.remove(0).spans.remove(0);
    assert!(root(ended(stuck(1), Outcome::Deleted)).status.is_some());
    assert!(root(ended(retried(1), Outcome::Deleted)).status.is_none());
    let first = TraceId([9; 16]);
    let restart =
        root(Startup { omitted_steps: 2, ..with(shop(1), |pod| pod.restart = Some((Trigger::SandboxLost, first))) });
    assert_eq!(restart.links[0].trace_id, first.0);
    assert_eq!(restart.links[0].span_id, first.root_id().0.to_be_bytes());
    assert!(restart.attributes.contains(&attribute("podspan.omitted_steps", 2)));
}

#[test]
fn each_first_startup_is_judged_once_and_restarts_are_kept_apart() {
    let mut exporter = start("--slo-objective 10s", &[]).unwrap();
    for outcome in Outcome::FINAL {
        for millis in [10_000, 10_001] {
            exporter.finished(&ended(Startup { as_of: at(millis), ..shop(1) }, outcome));
        }
    }
    let restart = Some((Trigger::SandboxLost, TraceId([9; 16])));
    for startup in
        [with(stuck(2), |pod| pod.clock_skew = Some(Micros::seconds(2))), with(stuck(3), |pod| pod.restart = restart)]
    {
        exporter.export(&Output::Stuck(Arc::new(startup.clone())));
        exporter.finished(&ended(startup, Outcome::Ready));
    }
    for (series, expected) in [
        (r#"podspan_slo_startups_total{result="met"}"#, 1.0),
        (r#"podspan_slo_startups_total{result="missed"}"#, 4.0),
        ("podspan_slo_objective_seconds", 10.0),
        ("podspan_stuck_startups_total", 1.0),
        ("podspan_startup_duration_seconds_count", 3.0),
        (r#"podspan_startups_total{outcome="ready"}"#, 3.0),
        (r#"podspan_restarts_total{trigger="sandbox_lost",outcome="ready"}"#, 1.0),
        (r#"podspan_restart_duration_seconds_sum{trigger="sandbox_lost"}"#, 300.0),
        ("podspan_clock_skew_total", 1.0),
        ("podspan_clock_skew_seconds", 2.0),
    ] {
        assert_eq!(scraped(&exporter.metrics(), series), Some(expected), "{series}");
    }
}

#[test]
fn gauges_follow_the_pods_under_way() {
    let mut exporter = start("", &[]).unwrap();
    let metrics = exporter.metrics();
    let series = [
        r#"podspan_stuck_pods{step="wait.backoff"}"#,
        r#"podspan_oldest_starting_pod_age_seconds{step="wait.backoff"}"#,
        "podspan_sandbox_failing_pods",
    ];
    let values = || series.map(|series| scraped(&metrics, series).unwrap());
    exporter.progress(&stuck(1));
    exporter.progress(&failing(2, 2, reason::TIMEOUT, 20));
    assert_eq!(values(), [1.0, 300.0, 1.0]);
    exporter.finished(&ended(stuck(1), Outcome::Deleted));
    assert_eq!(values(), [0.0, 20.0, 0.0]);
}

#[test]
fn each_failed_attempt_counts_once_under_its_settled_reason() {
    let mut exporter = start("", &[]).unwrap();
    let metrics = exporter.metrics();
    let value =
        |reason| scraped(&metrics, &format!(r#"podspan_step_failures_total{{step="sandbox",reason="{reason}"}}"#));
    for (count, reason, seconds, counted) in [
        (1, reason::NETWORK_FAILED, 1, 0.0),
        (1, reason::NO_ADDRESSES, 4, 0.0),
        (2, reason::NO_ADDRESSES, 6, 0.0),
        (3, reason::NO_ADDRESSES, 7, 1.0),
        (3, reason::NO_ADDRESSES, 10, 3.0),
        (3, reason::NO_ADDRESSES, 20, 3.0),
    ] {
        exporter.progress(&failing(1, count, reason, seconds));
        assert_eq!(value(reason::NO_ADDRESSES), Some(counted), "at {seconds} s");
    }
    exporter.finished(&ended(failing(1, 5, reason::NO_ADDRESSES, 21), Outcome::Deleted));
    exporter.finished(&ended(failing(2, 1, reason::INTERRUPTED, 1), Outcome::Deleted));
    assert_eq!(
        [reason::NO_ADDRESSES, reason::NETWORK_FAILED, reason::INTERRUPTED].map(value),
        [Some(5.0), Some(0.0), None]
    );
}

#[test]
fn attempts_that_an_earlier_agent_counted_are_not_counted_again() {
    let mut exporter = start("", &[]).unwrap();
    exporter.take_over(&failing(1, 3, reason::TIMEOUT, 20));
    exporter.finished(&ended(failing(1, 5, reason::TIMEOUT, 40), Outcome::Deleted));
    let series = r#"podspan_step_failures_total{step="sandbox",reason="timeout"}"#;
    assert_eq!(scraped(&exporter.metrics(), series), Some(2.0));
}
