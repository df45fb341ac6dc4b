//! The recent traces of one kind, kept encoded to stay small.
//!
//! Nothing is queued for a reader. Each change gets a revision and a watcher holds only the last one
//! that it saw, so no reader can hold up `put` or make the store grow.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::Stream;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::api;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::trace::{Outcome, Subject, Trace, TraceId};

use super::history::{History, Room};
use super::query::{Filter, Refusal};
use super::record::Record;

pub(super) const WATCHER_LIMIT: usize = 16;
/// A snapshot keeps its startups in memory after their eviction, so there are few.
pub(super) const SNAPSHOT_LIMIT: usize = 4;

type Revision = u64;

#[derive(Clone)]
pub struct Store {
    contents: watch::Sender<Contents>,
    watchers: Arc<Semaphore>,
    snapshots: Arc<Semaphore>,
    history: Arc<OnceLock<History>>,
}

#[derive(Clone)]
pub struct Stores {
    pub startups: Store,
    pub terminations: Store,
    pub rollouts: Store,
}

/// Encoded startups as of one moment, oldest first.
pub(super) struct Snapshot {
    pub startups: Vec<Bytes>,
    pub permit: OwnedSemaphorePermit,
}

enum Place<T> {
    Memory(T),
    History(Bytes),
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
            history: Arc::default(),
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
        let record = Record::new(trace, encoded, gist);
        self.history.get().filter(|_| trace.end.is_some()).inspect(|history| history.save(&record));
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

    pub(super) async fn get(&self, trace_id: TraceId) -> Result<Bytes, Refusal> {
        let recent = self.contents.borrow().get(trace_id).cloned();
        let record = match (recent, self.history.get()) {
            (None, Some(history)) => history.get(trace_id).await,
            (recent, _) => recent,
        };
        record.map(|record| record.encoded).ok_or(Refusal::NotKept)
    }

    /// The matching startups, oldest first. One in memory is fetched only when the reader gets to it.
    pub(super) async fn list(&self, filter: Filter) -> Result<impl Iterator<Item = Bytes> + use<>, Refusal> {
        let older = self.older(&filter).await;
        let permit = (!older.is_empty()).then(|| self.snapshot_permit()).transpose()?;
        let listed = self.contents.borrow().oldest_first(&filter, older, |recent| recent.trace_id);
        let store = self.clone();
        Ok(listed.into_iter().filter_map(move |place| match place {
            Place::Memory(trace_id) => {
                let contents = store.contents.borrow();
                contents.get(trace_id).filter(|record| filter.matches(record)).map(|record| record.encoded.clone())
            }
            Place::History(encoded) => {
                let _held_until_sent = &permit;
                Some(encoded)
            }
        }))
    }

    pub(super) async fn snapshot(&self, filter: &Filter) -> Result<Snapshot, Refusal> {
        let (permit, older) = (self.snapshot_permit()?, self.older(filter).await);
        let listed = self.contents.borrow().oldest_first(filter, older, |recent| recent.encoded.clone());
        let startups = listed.into_iter().map(|(Place::Memory(encoded) | Place::History(encoded))| encoded).collect();
        Ok(Snapshot { startups, permit })
    }

    fn snapshot_permit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.snapshots.clone().try_acquire_owned().map_err(|_| Refusal::Busy(SNAPSHOT_LIMIT))
    }

    /// What only the history has. It is searched for a pod or a workload, and never listed whole.
    async fn older(&self, filter: &Filter) -> Vec<Record> {
        let Some(history) = self.history.get().filter(|_| filter.names().next().is_some()) else { return Vec::new() };
        let mut found = history.find(filter, self.room()).await;
        found.retain(|record| self.contents.borrow().get(record.trace_id).is_none());
        found
    }

    fn room(&self) -> Room {
        let contents = self.contents.borrow();
        Room { count: contents.max_count, bytes: contents.max_bytes }
    }

    /// Takes up the newest of the history, and from now on saves there what finishes.
    pub async fn keep_history(&self, history: History) {
        for record in history.find(&Filter::default(), self.room()).await {
            self.contents.send_if_modified(|contents| contents.put(record));
        }
        self.history.get_or_init(|| history);
    }

    pub async fn flush_history(&self) {
        if let Some(history) = self.history.get() {
            history.flush().await;
        }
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

    /// The matching records here, each as `take` gives it, among the `older` ones.
    fn oldest_first<T>(&self, filter: &Filter, older: Vec<Record>, take: fn(&Record) -> T) -> Vec<Place<T>> {
        let recent = self.records.values().filter(|record| filter.matches(record));
        let recent = recent.map(|it| ((it.start, it.trace_id), Place::Memory(take(it))));
        let older = older.into_iter().map(|it| ((it.start, it.trace_id), Place::History(it.encoded)));
        BTreeMap::from_iter(older.chain(recent)).into_values().collect()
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
        store.list(Filter::default()).now_or_never().unwrap().unwrap().map(describe).collect()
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
        assert_eq!(
            api::Startup::decode(store.get(older.trace_id).now_or_never().unwrap().unwrap()).unwrap().duration_seconds,
            13.0
        );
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
        let snapshots: Vec<_> =
            (0..SNAPSHOT_LIMIT).map(|_| store.snapshot(&Filter::default()).now_or_never().unwrap().unwrap()).collect();
        assert_eq!(store.watch(Filter::default()).err(), Some(Refusal::Busy(WATCHER_LIMIT)));
        assert_eq!(
            store.snapshot(&Filter::default()).now_or_never().unwrap().err(),
            Some(Refusal::Busy(SNAPSHOT_LIMIT))
        );
        drop((watchers, snapshots));
        assert!(
            store.watch(Filter::default()).is_ok()
                && store.snapshot(&Filter::default()).now_or_never().unwrap().is_ok()
        );
    }
}
