//! The state file: JSON Lines that a thread of its own appends to, and now and then replaces with what still
//! matters. A file that could not be kept up is emptied, so that the next agent does not trust it.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::export::QueuedTrace;
use crate::lifecycle::time::Time;
use crate::recording::{Entry, WriterThread, check, private_file};
use crate::report::printable;

const FORMAT: &str = "podspan-state";
const VERSION: u64 = 1;
pub const FILE: &str = "state.jsonl";
const UP: &str = "podspan_state_up";
/// The file is replaced when it has grown by this much, or has doubled if that is more.
const GROWTH: usize = 1 << 20;
/// How soon a file that could not be written is tried again.
const RETRY: Duration = Duration::from_secs(10);
const QUEUE_LIMIT: usize = 256;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Header {
    format: String,
    version: u64,
    node: String,
    horizon: Time,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<E = Entry> {
    Fact(E),
    /// An OTLP `ResourceSpans` that has been queued.
    Spans {
        number: u64,
        count: usize,
        encoded: Base64,
    },
    /// Those with lower numbers have left the queue.
    Departed(u64),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Base64(pub Bytes);

/// A line to write, sharing its bytes with whoever else holds them.
pub enum Item {
    Fact(Bytes),
    QueuedTrace(QueuedTrace),
    Departed(u64),
}

pub enum Found {
    Nothing,
    Whole { horizon: Time },
    Lost,
}

pub struct Journal {
    thread: WriterThread<Change>,
    /// The file holds all that has been handed over, or soon will.
    whole: Arc<AtomicBool>,
    /// The bytes that may yet be appended.
    room: usize,
    replaced: Option<Instant>,
}

enum Change {
    Append(Vec<Item>),
    Replace(Time, Vec<Item>),
}

struct Writer {
    _lock: File,
    path: PathBuf,
    node: String,
    /// Unset from a failure until the file has been replaced.
    file: Option<File>,
    failing: bool,
}

pub fn encode(entry: &Entry) -> Bytes {
    serde_json::to_vec(&Line::Fact(entry)).unwrap_or_default().into_boxed_slice().into()
}

pub fn decode(line: &[u8]) -> Option<Entry> {
    let Line::Fact(entry) = serde_json::from_slice(line).ok()? else { return None };
    Some(entry)
}

/// Makes the directory and takes it for this process.
pub fn lock(directory: &Path) -> Result<File> {
    fs::create_dir_all(directory)?;
    let lock = File::open(directory)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => bail!("another agent is using it"),
        Err(TryLockError::Error(error)) => bail!(error),
    }
}

/// Hands over each line. A file that cannot be used whole is set aside.
pub fn read(directory: &Path, node: &str, each: impl FnMut(Line)) -> Result<Found> {
    let path = directory.join(FILE);
    // Opened for writing too: a file that can be neither kept up nor emptied may be stale.
    let file = match File::options().read(true).write(true).open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // From here on an agent has been here, even if it can never write a byte.
            create(&path)?;
            return Ok(Found::Nothing);
        }
        file => file?,
    };
    if file.metadata()?.len() == 0 {
        return Ok(Found::Lost);
    }
    read_lines(file, node, each).or_else(|error| {
        let aside = path.with_added_extension("unread");
        let cause = format!("{:.400}", printable(&error.to_string()));
        tracing::warn!(cause, "cannot use {}, which is now {}", path.display(), aside.display());
        fs::rename(&path, aside)?;
        create(&path)?;
        Ok(Found::Lost)
    })
}

pub fn read_lines(file: impl Read, node: &str, mut each: impl FnMut(Line)) -> Result<Found> {
    let mut input = serde_json::Deserializer::from_reader(BufReader::new(file));
    let Header { format, version, node: owner, horizon } = Header::deserialize(&mut input)?;
    ensure!(format == FORMAT, "it is not podspan's state");
    ensure!(version == VERSION, "it is of version {version}, and this podspan reads version {VERSION}");
    if owner != node {
        // A machine image has carried it here.
        return Ok(Found::Nothing);
    }
    for line in input.into_iter() {
        match line {
            Ok(line) => {
                if let Line::Fact(entry) = &line {
                    check(entry)?;
                }
                each(line);
            }
            // The agent was killed while it wrote.
            Err(error) if error.is_eof() => break,
            Err(error) => bail!(error),
        }
    }
    Ok(Found::Whole { horizon })
}

pub fn report_unusable(directory: &Path, cause: &anyhow::Error) {
    publish(false);
    tracing::warn!(
        cause = format!("{cause:#}"),
        "cannot keep state in {}, so startups may be lost when the agent restarts: \
         give --state-dir a directory with room that it alone writes, or set --no-state",
        directory.display()
    );
}

fn publish(up: bool) {
    metrics::describe_gauge!(UP, "Whether the agent's state is being saved.");
    metrics::gauge!(UP).set(u8::from(up));
}

fn create(path: &Path) -> io::Result<File> {
    private_file().create(true).truncate(true).open(path)
}

impl Journal {
    /// The file is left as it is until it is first replaced.
    pub fn start(lock: File, directory: &Path, node: &str) -> io::Result<Self> {
        let mut writer =
            Writer { _lock: lock, path: directory.join(FILE), node: node.to_owned(), file: None, failing: false };
        let whole = Arc::new(AtomicBool::new(false));
        let shared = whole.clone();
        let thread = WriterThread::start("state", QUEUE_LIMIT, move |change| {
            if !writer.apply(change) {
                shared.store(false, Relaxed);
            }
        })?;
        publish(true);
        Ok(Self { thread, whole, room: 0, replaced: None })
    }

    pub fn wants_replacing(&self) -> bool {
        match self.whole.load(Relaxed) {
            true => self.room == 0,
            false => self.replaced.is_none_or(|replaced| replaced.elapsed() >= RETRY),
        }
    }

    pub fn append(&mut self, items: Vec<Item>) {
        if self.whole.load(Relaxed) {
            self.room = self.room.saturating_sub(size(&items));
            self.send(Change::Append(items));
        }
    }

    pub fn replace(&mut self, horizon: Time, items: Vec<Item>) {
        (self.room, self.replaced) = (size(&items).max(GROWTH), Some(Instant::now()));
        self.whole.store(true, Relaxed);
        self.send(Change::Replace(horizon, items));
    }

    pub fn close(self) {
        if !self.thread.close() {
            tracing::warn!("the state lacks its last changes: its disk does not answer");
        }
    }

    fn send(&self, change: Change) {
        if !self.thread.offer(change) {
            self.whole.store(false, Relaxed);
            publish(false);
        }
    }
}

fn size(items: &[Item]) -> usize {
    let size = |item: &Item| match item {
        Item::Fact(line) => line.len(),
        Item::QueuedTrace(trace) => trace.encoded.length() * 4 / 3,
        Item::Departed(_) => size_of::<Item>(),
    };
    items.iter().map(size).sum()
}

impl Writer {
    /// Says whether the file is whole.
    fn apply(&mut self, change: Change) -> bool {
        let written = match (change, self.file.take()) {
            (Change::Replace(horizon, items), _) => self.replace(horizon, items),
            (Change::Append(items), Some(file)) => write(&file, items).map(|()| file),
            (Change::Append(_), None) => return false,
        };
        let was_failing = std::mem::replace(&mut self.failing, written.is_err());
        match written {
            Ok(file) => {
                publish(true);
                self.file = Some(file);
            }
            Err(error) => {
                let _ = (fs::remove_file(self.draft()), create(&self.path));
                if !was_failing {
                    report_unusable(self.path.parent().unwrap_or(&self.path), &error.into());
                }
            }
        }
        !self.failing
    }

    fn replace(&self, horizon: Time, items: Vec<Item>) -> io::Result<File> {
        let header = Header { format: FORMAT.to_owned(), version: VERSION, node: self.node.clone(), horizon };
        let mut file = create(&self.draft())?;
        writeln!(file, "{}", serde_json::to_string(&header)?)?;
        write(&file, items)?;
        fs::rename(self.draft(), &self.path)?;
        Ok(file)
    }

    fn draft(&self) -> PathBuf {
        self.path.with_added_extension("new")
    }
}

fn write(file: &File, items: Vec<Item>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(32 << 10, file);
    for item in items {
        match item {
            Item::Fact(line) => output.write_all(&line)?,
            Item::QueuedTrace(QueuedTrace { number, spans: count, encoded }) => {
                serde_json::to_writer(
                    &mut output,
                    &Line::<Entry>::Spans { number, count, encoded: Base64(encoded.plain()) },
                )?;
            }
            Item::Departed(before) => serde_json::to_writer(&mut output, &Line::<Entry>::Departed(before))?,
        }
        output.write_all(b"\n")?;
    }
    output.flush()
}

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(BASE64_STANDARD.decode(text)?.into()))
    }
}

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}
