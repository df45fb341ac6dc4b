//! Encoded spans on their way out. Each is counted once: as exported, or as dropped with a reason.
//!
//! A full queue refuses new traces and keeps the old, which exemplars may already name.

use std::collections::VecDeque;
use std::time::Duration;

use metrics::{Counter, Gauge, counter, gauge};
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use prost::Message;
use tokio::sync::watch;

use super::encoded::Encoded;
use super::link::Link;
use super::transport::Request;
use crate::export::environment::Environment;
use crate::export::metrics::{Metrics, catalog};
use crate::system::batching;

/// Behind this many bytes a trace is compressed. A collector that answers never lets them pile up.
const BACKLOG: usize = 256 << 10;

/// One entry of the queue.
#[derive(Clone, Debug)]
pub struct QueuedTrace {
    /// Rises by one from 0 with every entry that the queue takes, the agent's own spans included.
    pub number: u64,
    pub spans: usize,
    /// A `ResourceSpans`.
    pub encoded: Encoded,
}

#[derive(Clone, Copy, Debug, Default)]
struct Size {
    spans: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The batch in flight counts towards it.
    queue: Size,
    /// A trace is never split, so a larger one goes alone.
    batch: Size,
    /// The least time from one batch to the next, unless that is full.
    delay: Duration,
}

#[derive(Clone, Debug)]
pub struct Queue {
    limits: Limits,
    state: watch::Sender<State>,
    departed: watch::Sender<u64>,
    health: Health,
}

#[derive(Debug, Default)]
struct State {
    traces: VecDeque<QueuedTrace>,
    next_number: u64,
    size: Size,
    /// It has refused a trace since it was last empty.
    overflowing: bool,
    has_lost_spans: bool,
}

#[derive(Clone, Debug)]
struct Health {
    spans: Gauge,
    bytes: Gauge,
    exported: Counter,
    queue_full: Counter,
    refused: Counter,
    rejected: Counter,
}

impl QueuedTrace {
    fn size(&self) -> Size {
        Size { spans: self.spans, bytes: self.encoded.length() }
    }
}

impl Size {
    fn plus(self, other: Self) -> Self {
        Self { spans: self.spans + other.spans, bytes: self.bytes + other.bytes }
    }

    fn minus(self, other: Self) -> Self {
        Self { spans: self.spans - other.spans, bytes: self.bytes - other.bytes }
    }

    fn half(self) -> Self {
        Self { spans: self.spans / 2, bytes: self.bytes / 2 }
    }

    fn fits(self, limit: Self) -> bool {
        self.spans <= limit.spans && self.bytes <= limit.bytes
    }
}

impl Limits {
    pub fn read(environment: &Environment, bytes: u32) -> Self {
        Self {
            queue: Size {
                spans: environment.count("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(16_384),
                bytes: bytes as usize,
            },
            // A quarter of what a gRPC server accepts by default.
            batch: Size { spans: environment.count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(512), bytes: 1 << 20 },
            delay: environment.millis("OTEL_BSP_SCHEDULE_DELAY", 0).unwrap_or(Duration::from_millis(200)),
        }
    }
}

impl Queue {
    pub fn new(limits: Limits, metrics: &Metrics) -> Self {
        let dropped = |reason: &'static str| counter!(catalog::DROPPED_SPANS, "reason" => reason);
        let health = metrics.record(|| Health {
            spans: gauge!(catalog::QUEUE_SPANS),
            bytes: gauge!(catalog::QUEUE_BYTES),
            exported: counter!(catalog::EXPORTED_SPANS),
            queue_full: dropped("queue_full"),
            refused: dropped("refused"),
            rejected: dropped("rejected"),
        });
        Self { limits, state: watch::Sender::default(), departed: watch::Sender::default(), health }
    }

    /// Takes all of a trace or none of it.
    pub fn push(&self, trace: &ResourceSpans) -> Option<QueuedTrace> {
        self.push_encoded(count(trace), Encoded::Plain(trace.encode_to_vec().into()))
    }

    pub fn push_encoded(&self, spans: usize, encoded: Encoded) -> Option<QueuedTrace> {
        let taken = self.push_within(self.limits.queue, spans, encoded);
        if taken.is_none() && self.update(|state| !std::mem::replace(&mut state.overflowing, true)) {
            tracing::warn!(
                "the span queue is full, so traces are being dropped: mend the collector, or raise \
                 --trace-queue-bytes and OTEL_BSP_MAX_QUEUE_SIZE"
            );
        }
        taken
    }

    /// For the agent's own spans, which must leave room for startups. It does not log, since the
    /// logger calls it.
    pub fn push_if_idle(&self, spans: &ResourceSpans) {
        self.push_within(self.limits.queue.half(), count(spans), Encoded::Plain(spans.encode_to_vec().into()));
    }

    /// The number of the oldest trace on which the receiver has not yet decided.
    pub fn departed(&self) -> watch::Receiver<u64> {
        self.departed.subscribe()
    }

    pub async fn room(&self) {
        self.until(|state| self.has_room(state)).await;
    }

    /// Sends batches until `closing` is set and nothing is left. True if no span was ever lost.
    pub async fn drain(self, mut link: Link, mut closing: watch::Receiver<bool>) -> bool {
        loop {
            // A busy node sends fewer and larger batches.
            let due = batching::sleep(self.limits.delay + batching::interval() * 10);
            tokio::select! {
                biased;
                () = self.until(|state| !state.traces.is_empty()) => {}
                _ = closing.wait_for(|closing| *closing) => return !self.state.borrow().has_lost_spans,
            }
            tokio::select! {
                () = due => {}
                () = self.until(|state| state.size.spans >= self.limits.batch.spans || !self.has_room(state)) => {}
                _ = closing.wait_for(|closing| *closing) => {}
            }
            let (request, size) = self.next_batch();
            let (lost, reason) = match link.deliver(&request).await {
                Some(rejected) => (rejected.min(size.spans), &self.health.rejected),
                None => (size.spans, &self.health.refused),
            };
            reason.increment(lost as u64);
            self.health.exported.increment((size.spans - lost) as u64);
            self.update(|state| {
                state.traces.drain(..request.resources.len());
                state.size = state.size.minus(size);
                state.overflowing &= !state.traces.is_empty();
                state.has_lost_spans |= lost > 0;
                self.departed.send_replace(state.traces.front().map_or(state.next_number, |oldest| oldest.number));
            });
        }
    }

    /// Reports what the process is about to take with it. No scrape would see a counter now.
    pub fn abandon(&self) {
        let spans = self.state.borrow().size.spans;
        if spans > 0 {
            tracing::warn!("stopping with {spans} spans undelivered");
        }
    }

    fn push_within(&self, limit: Size, spans: usize, encoded: Encoded) -> Option<QueuedTrace> {
        self.update(|state| {
            let mut trace = QueuedTrace { number: state.next_number, spans, encoded };
            if !state.size.plus(trace.size()).fits(limit) {
                self.health.queue_full.increment(spans as u64);
                state.has_lost_spans = true;
                return None;
            }
            if let Encoded::Plain(plain) = &trace.encoded
                && state.size.bytes > BACKLOG
            {
                trace.encoded = Encoded::deflated(plain);
            }
            state.next_number += 1;
            state.size = state.size.plus(trace.size());
            state.traces.push_back(trace.clone());
            Some(trace)
        })
    }

    fn next_batch(&self) -> (Request, Size) {
        let (mut request, mut total) = (Request::default(), Size::default());
        for trace in &self.state.borrow().traces {
            if !request.resources.is_empty() && !total.plus(trace.size()).fits(self.limits.batch) {
                break;
            }
            request.resources.push(trace.encoded.plain());
            total = total.plus(trace.size());
        }
        (request, total)
    }

    fn has_room(&self, state: &State) -> bool {
        state.size.fits(self.limits.queue.half())
    }

    fn update<T: Default>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = T::default();
        self.state.send_modify(|state| {
            result = change(state);
            self.health.spans.set(state.size.spans as f64);
            self.health.bytes.set(state.size.bytes as f64);
        });
        result
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        self.state.subscribe().wait_for(holds).await.expect("the queue holds the sender");
    }
}

fn count(trace: &ResourceSpans) -> usize {
    trace.scope_spans.iter().map(|scope| scope.spans.len()).sum()
}
