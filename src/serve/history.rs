//! Finished traces on disk, so that they outlast the agent and the limits of its memory.
//!
//! Each is one file: the API's message, and then its SHA-256, as a message that is cut short may still decode. The name
//! says enough to order and to find it, so no index is kept and a damaged file loses only itself.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, oneshot};

use super::query::Filter;
use super::record::Record;
use crate::lifecycle::fact::hashed_name;
use crate::lifecycle::trace::TraceId;

/// It holds the format's version.
const FOLDER: &str = "history-1";
const UNFINISHED: &str = "unfinished";
/// What a file takes on disk is counted in whole blocks.
const BLOCK: u64 = 4096;
const FILE_LIMIT: u64 = 4 << 20;
/// Traces that may wait for the disk. A node's every pod can end at once.
const QUEUE: usize = 512;
const RETRY: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(3);

pub struct History {
    folder: PathBuf,
    orders: SyncSender<Order>,
    /// One search at a time, so that a hung disk holds one thread.
    searches: Arc<Semaphore>,
}

/// How much a search may return.
#[derive(Clone, Copy)]
pub struct Room {
    pub count: usize,
    pub bytes: usize,
}

enum Order {
    Save { name: String, encoded: Bytes },
    Flush(oneshot::Sender<()>),
}

struct Writer {
    folder: PathBuf,
    limit: u64,
    /// An upper bound, as a file that is replaced counts twice. Unset until the folder has been measured.
    used: Option<u64>,
}

impl History {
    /// It touches the disk only on other threads.
    pub fn open(state_dir: &Path, kind: &str, limit: u64) -> io::Result<Self> {
        let (folder, (orders, inbox)) = (state_dir.join(FOLDER).join(kind), sync_channel(QUEUE));
        let writer = Writer { folder: folder.clone(), limit, used: None };
        std::thread::Builder::new().name("history".into()).spawn(|| writer.run(inbox))?;
        Ok(Self { folder, orders, searches: Arc::new(Semaphore::new(1)) })
    }

    /// It replaces an earlier account of the same trace.
    pub(super) fn save(&self, record: &Record) {
        let Record { start, trace_id, pod, workload, encoded, .. } = record;
        let name = format!("{:020}.{trace_id}.{}.{}", start.0.max(0), digest(pod), digest(workload));
        if self.orders.try_send(Order::Save { name, encoded: encoded.clone() }).is_err() {
            tracing::debug!(%trace_id, "the disk is behind, so a trace is left out of the history");
        }
    }

    /// Waits a little for what has been saved to be written.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        if self.orders.try_send(Order::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(PATIENCE, written).await;
        }
    }

    /// The newest that match and fit, oldest first.
    pub(super) async fn find(&self, filter: &Filter, room: Room) -> Vec<Record> {
        let parts = filter.names().map(|name| format!(".{}", digest(name)));
        let filter = filter.clone();
        self.search(parts.collect(), move |record| filter.matches(record), room).await
    }

    pub(super) async fn get(&self, trace_id: TraceId) -> Option<Record> {
        self.search(vec![trace_id.to_string()], |_| true, Room { count: 1, bytes: usize::MAX }).await.pop()
    }

    /// Of the files whose names hold all these `parts`.
    async fn search(
        &self,
        parts: Vec<String>,
        matches: impl Fn(&Record) -> bool + Send + 'static,
        mut room: Room,
    ) -> Vec<Record> {
        let folder = self.folder.clone();
        let read_all = move || {
            let names = names(&folder)?.into_iter().rev().filter(|name| parts.iter().all(|it| name.contains(it)));
            let records = names.filter_map(|name| read(&folder.join(name))).filter(matches).take(room.count);
            let mut fits = |record: &Record| room.bytes.checked_sub(record.encoded.len()).map(|left| room.bytes = left);
            let mut found = Vec::from_iter(records.take_while(|record| fits(record).is_some()));
            found.reverse();
            Ok(found)
        };
        let searching = async {
            let turn = self.searches.clone().acquire_owned().await?;
            tokio::task::spawn_blocking(move || (read_all(), turn).0).await?
        };
        let found: Result<_> = tokio::time::timeout(PATIENCE, searching).await.context("no answer in time").flatten();
        found
            .inspect_err(|error| tracing::warn!("cannot read {}: {error:#}", self.folder.display()))
            .unwrap_or_default()
    }
}

impl Writer {
    fn run(mut self, orders: Receiver<Order>) {
        let (mut unwritten, mut retry) = (VecDeque::new(), None::<Instant>);
        loop {
            let patience = retry.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            let flushed = match orders.recv_timeout(patience) {
                Ok(Order::Save { name, encoded }) => {
                    unwritten.extend((unwritten.len() < QUEUE).then_some((name, encoded)));
                    None
                }
                Ok(Order::Flush(done)) => Some(done),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if flushed.is_some() || retry.is_none_or(|at| at <= Instant::now()) {
                let failure = self.save_all(&mut unwritten).err();
                if let Some(error) = failure.as_ref().filter(|_| retry.is_none()) {
                    let folder = self.folder.display();
                    tracing::warn!("cannot write to {folder}, so new traces are only in memory for now: {error}");
                }
                retry = failure.map(|_| Instant::now() + RETRY);
            }
            flushed.into_iter().for_each(|done| _ = done.send(()));
        }
    }

    fn save_all(&mut self, unwritten: &mut VecDeque<(String, Bytes)>) -> io::Result<()> {
        while let Some((name, encoded)) = unwritten.front() {
            self.save(name, encoded)?;
            unwritten.pop_front();
        }
        Ok(())
    }

    fn save(&mut self, name: &str, encoded: &[u8]) -> io::Result<()> {
        let content = [encoded, &Sha256::digest(encoded)].concat();
        let size = on_disk(content.len() as u64);
        if size > self.limit.min(FILE_LIMIT) {
            tracing::warn!("a trace of {size} bytes is too large for the history: see --history-bytes");
            return Ok(());
        }
        let used = match self.used.take().filter(|used| used + size <= self.limit) {
            Some(used) => used,
            // A tenth goes at once, so that the folder is not measured for every trace.
            None => self.shrink_to((self.limit - self.limit / 10).min(self.limit - size))?,
        };
        let unfinished = self.folder.join(UNFINISHED);
        fs::write(&unfinished, content).inspect_err(|_| _ = fs::remove_file(&unfinished))?;
        fs::rename(unfinished, self.folder.join(name))?;
        self.used = Some(used + size);
        Ok(())
    }

    /// Removes the oldest files, and returns the size of the rest.
    fn shrink_to(&self, limit: u64) -> io::Result<u64> {
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(&self.folder)?;
        let (mut kept, mut seen) = (0, 0);
        for path in names(&self.folder)?.iter().rev().map(|name| self.folder.join(name)) {
            seen += on_disk(path.metadata()?.len());
            if seen <= limit {
                kept = seen;
            } else {
                fs::remove_file(path)?;
            }
        }
        Ok(kept)
    }
}

fn on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK)
}

fn digest(name: &str) -> String {
    hashed_name(name)[..8].to_owned()
}

/// Oldest first.
fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let files = entries.into_iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let mut names = Vec::from_iter(files.filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| name != UNFINISHED);
    names.sort_unstable();
    Ok(names)
}

/// Nothing if it is damaged, or has been removed meanwhile.
fn read(path: &Path) -> Option<Record> {
    let mut content = Vec::new();
    fs::File::open(path).ok()?.take(FILE_LIMIT).read_to_end(&mut content).ok()?;
    let (encoded, checksum) = content.split_last_chunk::<32>()?;
    if Sha256::digest(encoded)[..] != *checksum {
        tracing::warn!("{} is damaged, and is left out of the history", path.display());
        return None;
    }
    Record::of_finished(Bytes::copy_from_slice(encoded))
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::api::sample::{ready, starting};
    use crate::api::{ListStartupsRequest, Startup};
    use crate::lifecycle::trace::Outcome;
    use crate::serve::Store;

    async fn store(state_dir: &Path, in_memory: usize, limit: u64) -> Store {
        let store = Store::new(in_memory, usize::MAX);
        store.keep_history(History::open(state_dir, "startups", limit).unwrap()).await;
        store
    }

    async fn listed(store: &Store, pod: &str) -> Vec<Startup> {
        let request = ListStartupsRequest { pod: pod.into(), ..ListStartupsRequest::default() };
        let found = store.list(Filter::new(request, &Outcome::OF_STARTUPS).unwrap()).await.unwrap();
        found.map(|encoded| Startup::decode(encoded).unwrap()).collect()
    }

    #[tokio::test]
    async fn the_next_agent_lists_the_newest_and_finds_the_rest_by_name_and_by_id() {
        let folder = tempfile::tempdir().unwrap();
        let first = store(folder.path(), 2, 1 << 20).await;
        (1..=5).map(ready).chain([ready(5), starting(6)]).for_each(|startup| first.put(startup.into()));
        first.flush_history().await;

        let next = store(folder.path(), 2, 1 << 20).await;
        assert_eq!(listed(&next, "").await, [4, 5].map(|number| Startup::from(&ready(number))));
        for number in [1, 5] {
            assert_eq!(listed(&next, &format!("shop-{number}")).await, [Startup::from(&ready(number))]);
        }
        assert_eq!(Startup::decode(next.get(ready(2).trace_id).await.unwrap()).unwrap(), Startup::from(&ready(2)));
        assert_eq!(listed(&next, "shop-6").await, []);
    }

    #[tokio::test]
    async fn the_oldest_make_room_and_a_damaged_file_loses_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let (startups, limit) = (folder.path().join(FOLDER).join("startups"), 10 * BLOCK);
        let first = store(folder.path(), 1, limit).await;
        for number in 1..=40 {
            first.put(ready(number).into());
            first.flush_history().await;
            let files = names(&startups).unwrap().into_iter().map(|name| startups.join(name).metadata().unwrap());
            assert!(files.map(|file| on_disk(file.len())).sum::<u64>() <= limit);
        }
        let kept = names(&startups).unwrap();
        fs::File::options().write(true).open(startups.join(&kept[0])).unwrap().set_len(100).unwrap();

        let found = listed(&store(folder.path(), 100, limit).await, "").await;
        assert_eq!((found.len() + 1, found.last()), (kept.len(), Some(&Startup::from(&ready(40)))));
        assert!(found.len() >= 8, "{}", found.len());
    }

    #[tokio::test]
    async fn what_the_disk_refused_is_written_once_it_has_room() {
        let folder = tempfile::tempdir().unwrap();
        let obstacle = folder.path().join(FOLDER).join("startups").join(UNFINISHED);
        fs::create_dir_all(&obstacle).unwrap();
        let first = store(folder.path(), 1, 1 << 20).await;
        (1..=3).for_each(|number| first.put(ready(number).into()));
        first.flush_history().await;
        assert_eq!(listed(&store(folder.path(), 9, 0).await, "").await, []);

        fs::remove_dir(obstacle).unwrap();
        first.flush_history().await;
        assert_eq!(listed(&store(folder.path(), 9, 0).await, "").await, [1, 2, 3].map(|it| Startup::from(&ready(it))));
    }

    #[tokio::test]
    async fn version_1_opens_whole() {
        let kept = listed(&store(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/state"), 9, 0).await, "").await;
        insta::assert_snapshot!(serde_json::to_string_pretty(&kept).unwrap());
    }
}
