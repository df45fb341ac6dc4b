use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use clap::Parser;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::*;
use crate::lifecycle::fact::Warning;
use crate::lifecycle::fact::{Fact, Source};
use crate::lifecycle::wants::Troubled;
use crate::observe::supervisor::supervise;

fn troubled(pods: impl IntoIterator<Item = impl ToString>, failures: u32) -> Wants {
    let pods = pods
        .into_iter()
        .map(|pod| (pod.to_string(), Troubled { namespace: "shop".into(), failures, claims: Vec::new() }));
    let mut wants = Wants { troubled: pods.collect(), ..Wants::default() };
    wants.starting = wants.troubled.keys().cloned().chain(["healthy".into()]).collect();
    wants
}

/// The first reads for this many pods that stay troubled: seconds from the start, and for whom.
fn reads(pods: u32, succeed: bool, count: usize) -> Vec<(f64, String)> {
    let start = Instant::now();
    let mut schedule = Schedule::new(12, start);
    schedule.follow(&troubled(0..pods, 0), start);
    let mut now = start;
    let read = |_| {
        let read = schedule.next().unwrap();
        now = now.max(read.at);
        schedule.record(&read.pod, succeed, now);
        ((now - start).as_secs_f64(), read.pod)
    };
    (0..count).map(read).collect()
}

fn assert_backs_off(reads: &[(f64, String)]) {
    for (pair, pause) in reads.windows(2).zip([5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]) {
        assert!((pause * 0.79..pause * 1.01).contains(&(pair[1].0 - pair[0].0)), "{reads:?}");
    }
}

#[test]
fn a_pod_is_read_soon_and_then_ever_more_rarely() {
    let reads = reads(1, true, 9);
    assert!((0.3..0.8).contains(&reads[0].0));
    assert_backs_off(&reads);
}

#[test]
fn errors_slow_the_whole_node() {
    assert_backs_off(&reads(50, false, 9));
}

#[test]
fn many_pods_take_turns_within_the_ration() {
    let reads = reads(50, true, 50);
    assert_eq!(reads.iter().filter(|(at, _)| *at < 1.0).count(), 10);
    assert_eq!(reads.iter().filter(|(at, _)| *at < 61.0).count(), 22);
    assert_eq!(reads.iter().map(|(_, pod)| pod).collect::<std::collections::BTreeSet<_>>().len(), 50);
}

#[test]
fn a_new_failure_cuts_the_back_off_short_and_recovery_ends_the_reads() {
    let now = Instant::now();
    let mut schedule = Schedule::new(12, now);
    schedule.follow(&troubled(["u"], 1), now);
    (0..4).for_each(|_| schedule.record("u", true, now));
    schedule.follow(&troubled(["u"], 1), now);
    assert!(schedule.next().unwrap().at > now + Duration::from_secs(30));
    schedule.follow(&troubled(["u"], 2), now);
    assert_eq!(schedule.next().unwrap().at, now + Duration::from_secs(5));
    schedule.follow(&Wants { starting: ["u".into()].into(), ..Wants::default() }, now);
    assert!(schedule.next().is_none());
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// The source, with the pod `u` troubled, against a server that always gives one answer.
struct Rig {
    requests: Arc<Mutex<Vec<String>>>,
    facts: mpsc::Receiver<Fact>,
    _wants: watch::Sender<Wants>,
    _kubeconfig: tempfile::NamedTempFile,
}

impl Rig {
    async fn new(status: StatusCode, body: Value) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}]});
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let answer = move |uri: Uri| async move {
            log.lock().unwrap().push(percent_encoding::percent_decode_str(&uri.to_string()).decode_utf8_lossy().into());
            (status, axum::Json(body))
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

        let flags = Flags::parse_from(["podspan", "--kubeconfig", kubeconfig.path().to_str().unwrap()]);
        let (wants, (sender, mut facts)) = (watch::Sender::new(troubled([""; 0], 0)), mpsc::channel(16));
        supervise(Events::new(&flags.options, wants.subscribe()), Outlet::new(Source::Events, sender));
        assert_eq!(facts.recv().await.unwrap().what, What::SourceUp(true));
        assert!(timeout(Duration::from_secs(1), facts.recv()).await.is_err());
        assert!(requests.lock().unwrap().is_empty());
        wants.send_replace(troubled(["u"], 0));
        Self { requests, facts, _wants: wants, _kubeconfig: kubeconfig }
    }
}

#[tokio::test]
async fn only_a_troubled_pod_is_read_and_only_news_without_its_output_is_sent() {
    let event = json!({"metadata": {"name": "app.1"}, "involvedObject": {"fieldPath": "spec.containers{app}"},
        "reason": "Unhealthy", "message": "Readiness probe failed: CANARY", "count": 3,
        "lastTimestamp": "1970-01-01T00:00:07Z"});
    let mut rig = Rig::new(StatusCode::OK, json!({"metadata": {}, "items": [event]})).await;
    let (id, reason, container) = ("app.1".into(), "Unhealthy".into(), "app".into());
    let what = What::Warning(Warning {
        class: None,
        id,
        reason,
        container,
        message: "Readiness probe failed (--keep-workload-output shows the text)".into(),
        count: 3,
    });
    assert_eq!(
        rig.facts.recv().await,
        Some(Fact { at: Time(7_000_000), source: Source::Events, pod: "u".into(), what })
    );
    assert!(timeout(Duration::from_secs(7), rig.facts.recv()).await.is_err());
    let request = "/api/v1/namespaces/shop/events?&fieldSelector=involvedObject.uid=u&limit=100";
    assert_eq!(*rig.requests.lock().unwrap(), [request; 2]);
}

#[tokio::test]
async fn a_refusal_takes_the_source_down_and_overload_does_not() {
    for (code, expected) in [(403, vec![What::SourceUp(false)]), (429, vec![])] {
        let status = json!({"kind": "Status", "status": "Failure", "code": code});
        let mut rig = Rig::new(StatusCode::from_u16(code).unwrap(), status).await;
        let mut facts = Vec::new();
        while let Ok(Some(fact)) = timeout(Duration::from_secs(2), rig.facts.recv()).await {
            facts.push(fact.what);
        }
        assert_eq!((facts, rig.requests.lock().unwrap().len()), (expected, 1));
    }
}
