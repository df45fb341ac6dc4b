//! SIGTERM to the real binary, with a collector that is well, has just come back, or never answers.
#![cfg(target_os = "linux")]

#[expect(dead_code, reason = "the unit tests use the rest")]
#[path = "../../src/export/tests/collector.rs"]
mod fake;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

use self::fake::{Answer, Collector, UNAVAILABLE};

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Demo {
    process: Child,
    metrics_address: String,
}

impl Demo {
    /// Returns once it has queued the traces of its recording.
    async fn start(collector: &Collector, protocol: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_podspan"));
        command.args(["demo", "--api-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]).env_clear();
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let start = move || {
            let mut demo = Self { process: command.spawn().unwrap(), metrics_address: String::new() };
            let mut lines = BufReader::new(demo.process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
            let line = lines.find(|line| line.starts_with("Metrics")).unwrap();
            demo.metrics_address = line.split('/').nth(2).unwrap().to_owned();
            demo
        };
        tokio::task::spawn_blocking(start).await.unwrap()
    }

    fn queued_spans(&self) -> usize {
        let mut stream = TcpStream::connect(&self.metrics_address).unwrap();
        write!(stream, "GET /metrics HTTP/1.0\r\nHost: {}\r\n\r\n", self.metrics_address).unwrap();
        let text = read(stream);
        let spans = text.lines().find_map(|line| line.strip_prefix("podspan_export_queue_spans ")?.parse().ok());
        spans.filter(|spans| *spans > 0).expect("spans are waiting")
    }

    /// Returns its log.
    async fn terminate(mut self) -> String {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        until(grace_period(), "it exits", || self.process.try_wait().unwrap().is_some()).await;
        let log = read(self.process.stderr.take().unwrap());
        assert!(self.process.wait().unwrap().success(), "{log}");
        log
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// The chart's, or else Kubernetes' default.
fn grace_period() -> Duration {
    let manifest = include_str!("../../deploy/podspan.yaml");
    let stated = manifest.lines().find_map(|line| line.trim().strip_prefix("terminationGracePeriodSeconds:"));
    Duration::from_secs(stated.map_or(30, |seconds| seconds.trim().parse().unwrap()))
}

fn read(mut source: impl Read) -> String {
    let mut text = String::new();
    source.read_to_string(&mut text).unwrap();
    text
}

fn received_spans(collector: &Collector) -> usize {
    collector
        .log
        .lock()
        .unwrap()
        .traces
        .iter()
        .flat_map(|trace| &trace.scope_spans)
        .map(|scope| scope.spans.len())
        .sum()
}

async fn until(within: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let poll = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(within, poll).await.expect(what);
}

#[tokio::test]
async fn what_waits_for_its_batch_to_fill_is_sent() {
    let never = [("OTEL_BSP_SCHEDULE_DELAY", "3600000"), ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "10000")];
    join_all(PROTOCOLS.map(async |protocol| {
        let collector = Collector::start(&[], None).await;
        let demo = Demo::start(&collector, protocol, &never).await;
        let queued = demo.queued_spans();
        assert_eq!(received_spans(&collector), 0);
        let log = demo.terminate().await;
        assert!(received_spans(&collector) >= queued && !log.contains("WARN"), "{log}");
    }))
    .await;
}

#[tokio::test]
async fn a_collector_that_came_back_during_a_back_off_gets_everything() {
    join_all(PROTOCOLS.map(async |protocol| {
        let collector = Collector::start(&[UNAVAILABLE; 6], None).await;
        let demo = Demo::start(&collector, protocol, &[]).await;
        until(PATIENCE, "it fails six times", || collector.attempts().len() == 6).await;
        let queued = demo.queued_spans();
        let log = demo.terminate().await;
        assert!(received_spans(&collector) >= queued && !log.contains("undelivered"), "{log}");
        let attempts = collector.attempts();
        assert!(attempts[6] - attempts[5] < Duration::from_secs(4), "it sat out a pause of 4 to 8 s");
    }))
    .await;
}

#[tokio::test]
async fn a_collector_that_never_answers_cannot_hold_it_past_the_grace_period() {
    let no_limit = [("OTEL_EXPORTER_OTLP_TIMEOUT", "0")];
    join_all(PROTOCOLS.map(async |protocol| {
        let collector = Collector::start(&[Answer::Silence], None).await;
        let demo = Demo::start(&collector, protocol, &no_limit).await;
        until(PATIENCE, "it sends", || !collector.attempts().is_empty()).await;
        let queued = demo.queued_spans();
        let log = demo.terminate().await;
        let left = log.split_once("stopping with ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        assert!(left >= Some(queued), "{log}");
    }))
    .await;
}
