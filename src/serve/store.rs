//! The recent traces of one kind, kept encoded to stay small.
//!
//! Nothing is queued for a reader. Each change gets a revision and a watcher holds only the last one
//! that it saw, so no reader can hold up `put` or make the store grow.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::api;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::{Outcome, Subject, Trace, TraceId};

use super::query::{Filter, Refusal};

pub(super) const WATCHER_LIMIT: usize = 16;
/// A snapshot keeps its startups in memory after their eviction, so there are few.
pub(super) const SNAPSHOT_LIMIT: usize = 4;

type Revision = u64;

#[derive(Clone)]
pub struct Store {
    contents: watch::Sender<Contents>,
    watchers: Arc<Semaphore>,
    snapshots: Arc<Semaphore>,
}

#[derive(Clone)]
pub struct Stores {
    pub startups: Store,
    pub terminations: Store,
    pub rollouts: Store,
}

#[derive(Clone)]
pub(super) struct Record {
    pub uid: Box<str>,
    pub namespace: Box<str>,
    pub pod: Box<str>,
    pub workload: Box<str>,
    pub outcome: Outcome,
    pub stuck: bool,
    pub findings: Box<[&'static str]>,
    pub trace_id: TraceId,
    pub start: Time,
    /// A hash of all that does not change merely as time passes.
    gist: u64,
    /// The API's message for it.
    encoded: Bytes,
}

/// Encoded startups as of one moment, oldest first.
pub(super) struct Snapshot {
    pub startups: Vec<Bytes>,
    pub permit: OwnedSemaphorePermit,
}

#[derive(Default)]
struct Contents {
    max_count: usize,
    max_bytes: usize,
    records: BTreeMap<Revision, Record>,
    revisions: HashMap<TraceId, Revision>,
    bytes: usize,
    latest: Revision,
    latest_evicted: Revision,
    evictions: u64,
}

pub(super) enum News {
    Changed(Bytes),
    /// All that the store holds: given once the watcher has caught up, and again after an eviction.
    Kept(Vec<TraceId>),
}

pub(super) struct Watcher {
    contents: watch::Receiver<Contents>,
    filter: Filter,
    opened: Revision,
    seen: Revision,
    evictions_told: Option<u64>,
    _permit: OwnedSemaphorePermit,
}

impl Store {
    /// The startup that was put last is kept whatever the limits.
    pub fn new(max_count: usize, max_bytes: usize) -> Self {
        Self {
            contents: watch::Sender::new(Contents { max_count, max_bytes, ..Contents::default() }),
            watchers: Arc::new(Semaphore::new(WATCHER_LIMIT)),
            snapshots: Arc::new(Semaphore::new(SNAPSHOT_LIMIT)),
        }
    }

    /// Adds the startup, or replaces the one with its trace id.
    pub fn put(&self, startup: Arc<Startup>) {
        let message = api::Startup::from(&*startup);
        self.put_encoded(&startup, message.encode_to_vec(), gist(message));
    }

    /// For traces that change seldom, so that every change counts as news.
    pub fn put_as<S: Subject, M: Message + for<'a> From<&'a Trace<S>>>(&self, trace: &Trace<S>) {
        self.put_encoded(trace, M::from(trace).encode_to_vec(), trace.as_of.0.cast_unsigned());
    }

    fn put_encoded(&self, trace: &Trace<impl Subject>, encoded: Vec<u8>, gist: u64) {
        let (uid, pod) = trace.subject.pod().map(|(uid, spec)| (uid, &*spec.name)).unwrap_or_default();
        let record = Record {
            uid: uid.into(),
            namespace: trace.subject.namespace().into(),
            pod: pod.into(),
            workload: trace.subject.workload_name().into(),
            outcome: trace.outcome,
            stuck: trace.stuck,
            findings: trace.findings.iter().map(|finding| finding.code).collect(),
            trace_id: trace.trace_id,
            start: trace.start,
            encoded: encoded.into(),
            gist,
        };
        self.contents.send_if_modified(|contents| contents.put(record));
    }

    /// Of the matching startups, the one that began last.
    pub(super) fn newest(&self, matches: impl Fn(&Record) -> bool) -> Option<Record> {
        self.contents
            .borrow()
            .records
            .values()
            .filter(|record| matches(record))
            .max_by_key(|record| record.start)
            .cloned()
    }

    pub(super) fn is_under_way(&self, trace_id: TraceId) -> bool {
        self.contents.borrow().get(trace_id).is_some_and(|record| record.outcome == Outcome::Starting)
    }

    pub(super) fn get(&self, trace_id: TraceId) -> Result<Bytes, Refusal> {
        self.contents.borrow().get(trace_id).map(|record| record.encoded.clone()).ok_or(Refusal::NotKept)
    }

    /// The matching startups, oldest first, each fetched only when the reader gets to it.
    pub(super) fn list(&self, filter: Filter) -> impl Iterator<Item = Bytes> + use<> {
        let trace_ids: Vec<_> = self.contents.borrow().oldest_first(&filter).map(|record| record.trace_id).collect();
        let store = self.clone();
        trace_ids.into_iter().filter_map(move |trace_id| {
            let contents = store.contents.borrow();
            let record = contents.get(trace_id)?;
            filter.matches(record).then(|| record.encoded.clone())
        })
    }

    pub(super) fn snapshot(&self, filter: &Filter) -> Result<Snapshot, Refusal> {
        let permit = self.snapshots.clone().try_acquire_owned().map_err(|_| Refusal::Busy(SNAPSHOT_LIMIT))?;
        let startups = self.contents.borrow().oldest_first(filter).map(|record| record.encoded.clone()).collect();
        Ok(Snapshot { startups, permit })
    }

    pub(super) fn watcher(&self, filter: Filter) -> Result<Watcher, Refusal> {
        let _permit = self.watchers.clone().try_acquire_owned().map_err(|_| Refusal::Busy(WATCHER_LIMIT))?;
        let opened = self.contents.borrow().latest;
        Ok(Watcher { contents: self.contents.subscribe(), filter, opened, seen: 0, evictions_told: None, _permit })
    }

    /// The matching startups in the order of their last change, then each again as it changes.
    /// An error is the last item.
    pub(super) fn watch(&self, filter: Filter) -> Result<impl Stream<Item = Result<Bytes, Refusal>> + use<>, Refusal> {
        Ok(futures::stream::unfold(Some(self.watcher(filter)?), |watcher| async {
            let mut watcher = watcher?;
            let item = watcher.next().await?;
            let rest = item.is_ok().then_some(watcher);
            Some((item, rest))
        }))
    }
}

fn gist(mut startup: api::Startup) -> u64 {
    startup.duration_seconds = 0.0;
    for advice in &mut startup.advice {
        (advice.saving_seconds, advice.saving_low_seconds, advice.saving_high_seconds) = (0.0, 0.0, 0.0);
    }
    // A finding's figures grow with the time, and a watcher hears of them every five seconds.
    for finding in &mut startup.findings {
        (finding.seconds, finding.summary) = ((finding.seconds / 5.0).floor(), String::new());
    }
    for step in startup.steps.iter_mut().chain(&mut startup.current_step) {
        (step.critical_seconds, step.uncertainty_seconds) = (0.0, 0.0);
    }
    let mut hasher = DefaultHasher::new();
    startup.encode_to_vec().hash(&mut hasher);
    hasher.finish()
}

impl Contents {
    fn get(&self, trace_id: TraceId) -> Option<&Record> {
        self.records.get(self.revisions.get(&trace_id)?)
    }

    /// Says whether it is news. A startup that has only grown older keeps its revision.
    fn put(&mut self, record: Record) -> bool {
        if let Some(kept) = self.revisions.get(&record.trace_id).and_then(|revision| self.records.get_mut(revision))
            && kept.gist == record.gist
            && let bytes = self.bytes - kept.encoded.len() + record.encoded.len()
            && bytes <= self.max_bytes.max(self.bytes)
        {
            (*kept, self.bytes) = (record, bytes);
            return false;
        }
        self.insert(record);
        true
    }

    fn insert(&mut self, record: Record) {
        if let Some(&replaced) = self.revisions.get(&record.trace_id) {
            self.remove(replaced);
        }
        while (self.records.len() >= self.max_count || self.bytes + record.encoded.len() > self.max_bytes)
            && let Some(evicted) = self.least_needed()
        {
            self.remove(evicted);
            self.latest_evicted = self.latest_evicted.max(evicted);
            self.evictions += 1;
        }
        self.latest += 1;
        self.bytes += record.encoded.len();
        self.revisions.insert(record.trace_id, self.latest);
        self.records.insert(self.latest, record);
    }

    fn remove(&mut self, revision: Revision) {
        if let Some(record) = self.records.remove(&revision) {
            self.revisions.remove(&record.trace_id);
            self.bytes -= record.encoded.len();
        }
    }

    /// The startup that finished first, or else the one that has been unchanged for longest.
    fn least_needed(&self) -> Option<Revision> {
        let finished = self.records.iter().find(|(_, record)| !record.outcome.is_under_way());
        finished.or(self.records.first_key_value()).map(|(revision, _)| *revision)
    }

    fn oldest_first(&self, filter: &Filter) -> impl Iterator<Item = &Record> {
        let mut records: Vec<_> = self.records.values().filter(|record| filter.matches(record)).collect();
        records.sort_unstable_by_key(|record| (record.start, record.trace_id));
        records.into_iter()
    }
}

impl Watcher {
    async fn next(&mut self) -> Option<Result<Bytes, Refusal>> {
        loop {
            if let Some(item) = self.unseen() {
                return Some(item);
            }
            self.contents.changed().await.ok()?;
        }
    }

    /// Nothing is lost if the call is cancelled.
    pub async fn news(&mut self) -> Option<Result<News, Refusal>> {
        loop {
            if let Some(news) = self.unseen().map(|item| item.map(News::Changed)).or_else(|| self.untold().map(Ok)) {
                return Some(news);
            }
            self.contents.changed().await.ok()?;
        }
    }

    fn untold(&mut self) -> Option<News> {
        let contents = self.contents.borrow();
        let is_news = self.evictions_told.replace(contents.evictions) != Some(contents.evictions);
        is_news.then(|| News::Kept(contents.revisions.keys().copied().collect()))
    }

    fn unseen(&mut self) -> Option<Result<Bytes, Refusal>> {
        let contents = self.contents.borrow_and_update();
        if contents.latest_evicted > self.seen.max(self.opened) {
            return Some(Err(Refusal::Lagged));
        }
        let found = contents.records.range(self.seen + 1..).find(|(_, record)| self.filter.matches(record));
        self.seen = found.map_or(contents.latest, |(revision, _)| *revision);
        found.map(|(_, record)| Ok(record.encoded.clone()))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;
    use crate::api::sample::{ready, starting};

    fn describe(encoded: Bytes) -> String {
        let startup = api::Startup::decode(encoded).unwrap();
        format!("{} {}", startup.pod.unwrap().name, startup.outcome)
    }

    fn put(store: &Store, startups: impl IntoIterator<Item = Startup>) {
        startups.into_iter().for_each(|startup| store.put(Arc::new(startup)));
    }

    fn kept(store: &Store) -> Vec<String> {
        store.list(Filter::default()).map(describe).collect()
    }

    #[test]
    fn replaces_by_trace_id_and_lists_oldest_first() {
        let store = Store::new(2, usize::MAX);
        put(&store, [starting(1), starting(2), ready(1)]);
        assert_eq!(kept(&store), ["shop-1 ready", "shop-2 starting"]);
    }

    #[test]
    fn evicts_finished_startups_before_those_under_way() {
        let store = Store::new(3, usize::MAX);
        put(&store, [starting(1), ready(2), ready(3), starting(4)]);
        assert_eq!(kept(&store), ["shop-1 starting", "shop-3 ready", "shop-4 starting"]);
        put(&store, [starting(5), ready(6)]);
        assert_eq!(kept(&store), ["shop-4 starting", "shop-5 starting", "shop-6 ready"]);
    }

    #[test]
    fn the_passing_of_time_reaches_get_but_not_the_stream() {
        let store = Store::new(2, usize::MAX);
        put(&store, [starting(1)]);
        let mut stream = Box::pin(store.watch(Filter::default()).unwrap());
        assert!(stream.next().now_or_never().is_some());

        let mut older = starting(1);
        older.as_of.0 += 1_000_000;
        older.steps[12].critical.0 += 1_000_000;
        put(&store, [older.clone()]);
        assert!(stream.next().now_or_never().is_none());
        assert_eq!(api::Startup::decode(store.get(older.trace_id).unwrap()).unwrap().duration_seconds, 13.0);
        put(&store, [Startup { stuck: true, ..older }]);
        assert!(stream.next().now_or_never().is_some());
    }

    #[test]
    fn is_bounded_by_bytes() {
        let store = Store::new(100, api::Startup::from(&ready(1)).encoded_len() * 5 / 2);
        put(&store, (1..=9).map(ready));
        assert_eq!(kept(&store), ["shop-8 ready", "shop-9 ready"]);
    }

    #[test]
    fn a_slow_watcher_skips_to_the_latest_state_and_ends_once_it_has_missed_one() {
        let store = Store::new(2, usize::MAX);
        put(&store, (1..=3).map(ready));
        let mut stream = Box::pin(store.watch(Filter::default()).unwrap().map(|item| item.map(describe)));
        let mut next = || stream.next().now_or_never();

        put(&store, [starting(4), ready(4)]);
        assert_eq!(next(), Some(Some(Ok("shop-3 ready".into()))));
        assert_eq!(next(), Some(Some(Ok("shop-4 ready".into()))));
        assert_eq!(next(), None);

        put(&store, (5..=7).map(ready));
        assert_eq!(next(), Some(Some(Err(Refusal::Lagged))));
        assert_eq!(next(), Some(None));
    }

    #[test]
    fn readers_past_the_limits_are_refused_until_one_leaves() {
        let store = Store::new(1, 1);
        let watchers: Vec<_> = (0..WATCHER_LIMIT).map(|_| store.watch(Filter::default()).unwrap()).collect();
        let snapshots: Vec<_> = (0..SNAPSHOT_LIMIT).map(|_| store.snapshot(&Filter::default()).unwrap()).collect();
        assert_eq!(store.watch(Filter::default()).err(), Some(Refusal::Busy(WATCHER_LIMIT)));
        assert_eq!(store.snapshot(&Filter::default()).err(), Some(Refusal::Busy(SNAPSHOT_LIMIT)));
        drop((watchers, snapshots));
        assert!(store.watch(Filter::default()).is_ok() && store.snapshot(&Filter::default()).is_ok());
    }
}
