//! Writes a recording, and rotates it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use anyhow::{Context, Result};

use super::{Entry, FORMAT, Header, LINE_LIMIT, VERSION, WriterThread, private_file};

const DROPPED: &str = "podspan_recording_dropped_facts_total";
const QUEUE_LIMIT: usize = 4096;

pub struct Recorder {
    thread: WriterThread<Box<Entry>>,
    losses: Arc<Losses>,
}

struct Losses {
    path: PathBuf,
    warning: Once,
}

/// The file being written. It holds the header and whole lines only.
struct Output {
    path: PathBuf,
    header: Vec<u8>,
    max_bytes: u64,
    /// Unset after a rotation has failed, until one succeeds.
    file: Option<File>,
    length: u64,
}

impl Recorder {
    /// Begins a recording at `path`. A file that is there, now or on reaching `max_bytes`, becomes `path.1`.
    pub fn create(path: impl AsRef<Path>, node: &str, max_bytes: u64) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let podspan = env!("CARGO_PKG_VERSION").to_owned();
        let header = line(&Header { format: FORMAT.to_owned(), version: VERSION, node: node.to_owned(), podspan })?;
        let mut output = Output { path: path.clone(), header, max_bytes, file: None, length: 0 };
        let file = output.begin().with_context(|| {
            format!("cannot record to {} (give --record a file in a directory that can be written)", path.display())
        })?;
        output.file = Some(file);

        metrics::describe_counter!(DROPPED, "Facts left out of the recording because its disk was full or slow");
        metrics::counter!(DROPPED).increment(0);
        let losses = Arc::new(Losses { path, warning: Once::new() });
        let shared = losses.clone();
        let thread = WriterThread::start("recorder", QUEUE_LIMIT, move |entry: Box<Entry>| {
            if let Err(error) = line(&entry).and_then(|line| output.append(&line)) {
                shared.count(error);
            }
        })?;
        Ok(Self { thread, losses })
    }

    /// Never blocks: an entry that finds the queue full is dropped and counted.
    pub fn record(&self, entry: &Entry) {
        if !self.thread.offer(Box::new(entry.clone())) {
            self.losses.count("the disk does not keep up");
        }
    }

    /// Waits for the queue to be written, five seconds at most.
    pub fn close(self) {
        if !self.thread.close() {
            tracing::warn!("{} lacks its last facts: the disk does not answer", self.losses.path.display());
        }
    }
}

impl Losses {
    fn count(&self, cause: impl Display) {
        metrics::counter!(DROPPED).increment(1);
        self.warning.call_once(|| {
            let path = self.path.display();
            tracing::warn!("{path} is missing facts, counted in {DROPPED}: {cause}; free its disk or record elsewhere");
        });
    }
}

impl Output {
    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let has_entries = self.length > self.header.len() as u64;
        let full = has_entries && self.length + line.len() as u64 > self.max_bytes;
        let file = match self.file.take() {
            Some(file) if !full => file,
            _ => self.begin()?,
        };
        let file = self.file.insert(file);
        if let Err(error) = file.write_all(line) {
            // Part of a line would make all that follows it unreadable.
            file.set_len(self.length)?;
            file.seek(SeekFrom::Start(self.length))?;
            return Err(error);
        }
        self.length += line.len() as u64;
        Ok(())
    }

    fn begin(&mut self) -> io::Result<File> {
        self.set_aside()?;
        let mut file = private_file().create_new(true).open(&self.path)?;
        if let Err(error) = file.write_all(&self.header) {
            // The next attempt must not put this stump in the place of the previous recording.
            fs::remove_file(&self.path)?;
            return Err(error);
        }
        self.length = self.header.len() as u64;
        Ok(file)
    }

    fn set_aside(&self) -> io::Result<()> {
        match fs::symlink_metadata(&self.path) {
            Ok(existing) if existing.is_file() => fs::rename(&self.path, self.path.with_added_extension("1")),
            Ok(_) => Err(io::Error::other("it is a directory, a link or a device")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn line(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    if line.len() > LINE_LIMIT {
        return Err(io::Error::other("a fact is longer than the limit of 1 MiB"));
    }
    Ok(line)
}
