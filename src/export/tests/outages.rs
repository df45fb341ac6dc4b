//! Ten minutes of trouble at the collector, on a paused clock, while a recorded startup comes again and again.

use std::time::Duration;

use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use super::collector::{Answer, Collector, UNAVAILABLE};
use super::{PROTOCOLS, dropped, exported, scraped, tick};
use crate::export::{Exporter, QueuedTrace};
use crate::lifecycle::engine::Output;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::tests::story::outputs;
use crate::lifecycle::trace::TraceId;
use crate::recording::Reader;

const TROUBLE: Duration = Duration::from_secs(600);
/// The longest back-off, and then time to send a full queue.
const RECOVERY: Duration = Duration::from_secs(30 + 10);
/// How many of the shop's startups the default queue holds at the least, as docs/traces.md says.
const BOUND: u32 = 300;

struct Node {
    exporter: Exporter,
    queued: Vec<QueuedTrace>,
    produced_spans: usize,
}

impl Node {
    /// Finishes this many startups, evenly over the time of the trouble.
    async fn busy(collector: &Collector, protocol: &str, startups: u32) -> Self {
        let shop = recorded_shop();
        let mut exporter = collector.exporter(protocol, "", &[]);
        let mut queued = Vec::new();
        for number in 1..=startups {
            queued.extend(
                exporter.finished(&Startup { trace_id: TraceId(u128::from(number).to_be_bytes()), ..shop.clone() }),
            );
            sleep(TROUBLE / startups).await;
        }
        Self { exporter, queued, produced_spans: startups as usize * (shop.steps.len() + 1) }
    }

    /// What was queued must arrive in time: once, in order and unchanged.
    async fn assert_recovers(&self, collector: &Collector, within: Duration) {
        let mut departed = self.exporter.departed();
        timeout(within, departed.wait_for(|departed| *departed == self.queued.len() as u64)).await.unwrap().unwrap();
        let queued = self.queued.iter().map(|trace| ResourceSpans::decode(trace.encoded.plain()).unwrap());
        assert!(queued.eq(collector.log.lock().unwrap().traces.iter().cloned()));
        assert_eq!(self.gauge("podspan_export_queue_bytes"), 0.0);
    }

    /// Spans exported, and dropped as `queue_full`, `refused` and `rejected`.
    fn accounts(&self) -> (usize, [usize; 3]) {
        let metrics = self.exporter.metrics();
        (exported(&metrics), ["queue_full", "refused", "rejected"].map(|reason| dropped(&metrics, reason)))
    }

    fn gauge(&self, name: &str) -> f64 {
        scraped(&self.exporter.metrics(), name).unwrap()
    }
}

fn recorded_shop() -> Startup {
    let recording = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/shop.jsonl")).unwrap();
    let entries = Reader::new(&recording[..], "shop.jsonl").unwrap().map(Result::unwrap).collect();
    let shop = outputs(entries).into_iter().find_map(|output| match output {
        Output::Finished(startup) if startup.subject.spec.name.starts_with("shop") => Some(startup),
        _ => None,
    });
    Startup::clone(&shop.unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_collector_that_is_down_loses_nothing_within_the_bound_and_each_span_past_it_is_counted() {
    tick();
    for protocol in PROTOCOLS {
        let (collector, port) = Collector::away();
        let node = Node::busy(&collector, protocol, 2 * BOUND).await;
        let (spans, bytes) = (node.gauge("podspan_export_queue_spans"), node.gauge("podspan_export_queue_bytes"));
        println!("{protocol}: the full queue holds {} startups, {spans} spans, {bytes} bytes", node.queued.len());
        assert!(spans <= 16_384.0 && bytes <= f64::from(4 << 20));
        assert!(node.queued.len() >= BOUND as usize);

        collector.serve(port, None);
        node.assert_recovers(&collector, RECOVERY).await;
        let arrived =
            |trace: &ResourceSpans| u128::from_be_bytes(trace.scope_spans[0].spans[0].trace_id[..].try_into().unwrap());
        let oldest = 1..=node.queued.len() as u128;
        assert!(collector.log.lock().unwrap().traces.iter().map(arrived).eq(oldest));
        assert_eq!(node.accounts(), (spans as usize, [node.produced_spans - spans as usize, 0, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_collector_that_is_slow_silent_or_throttling_gets_everything_in_the_end() {
    tick();
    let minute = Duration::from_secs(60);
    for protocol in PROTOCOLS {
        for (answer, least_pause, recovery) in [
            (Answer::Slow(Duration::from_secs(8)), Duration::from_secs(8), RECOVERY),
            (Answer::Silence, Duration::from_secs(9), Duration::from_secs(10) + RECOVERY),
            (Answer::Throttle(Code::ResourceExhausted, 429, minute), minute, minute + RECOVERY),
        ] {
            let collector = Collector::start(&vec![answer.clone(); 100], None).await;
            let node = Node::busy(&collector, protocol, 110).await;
            let attempts = collector.attempts();
            assert!(
                attempts.len() > 5 && attempts.windows(2).all(|pair| pair[1] - pair[0] >= least_pause),
                "{answer:?}"
            );
            collector.follow(&[]);
            node.assert_recovers(&collector, recovery).await;
            assert_eq!(node.accounts(), (node.produced_spans, [0; 3]), "{protocol} {answer:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_collector_rejects_of_each_batch_is_counted_and_never_sent_again() {
    tick();
    for protocol in PROTOCOLS {
        let collector = Collector::start(&vec![Answer::Partial(3, "too old".into()); 100], None).await;
        let node = Node::busy(&collector, protocol, 110).await;
        node.assert_recovers(&collector, RECOVERY).await;
        assert_eq!(node.accounts(), (node.produced_spans - 300, [0, 0, 300]));
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_cuts_the_longest_back_off_short() {
    tick();
    for protocol in PROTOCOLS {
        let collector = Collector::start(&[UNAVAILABLE; 100], None).await;
        let node = Node::busy(&collector, protocol, 110).await;
        // The next attempt is then at least 14 s away.
        while !collector
            .attempts()
            .last()
            .is_some_and(|last| (100..1000).contains(&(Instant::now() - *last).as_millis()))
        {
            sleep(Duration::from_millis(100)).await;
        }
        collector.follow(&[]);
        assert!(node.exporter.shutdown(Duration::from_secs(10)).await);
        assert_eq!(collector.log.lock().unwrap().traces.len(), 110);
    }
}
