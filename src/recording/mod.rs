//! Facts on disk, as JSON Lines: a [`Header`], then one [`Entry`] a line.

mod reader;
mod recorder;
mod replay;
#[cfg(test)]
mod tests;
mod writer_thread;

use serde::{Deserialize, Serialize};

use crate::lifecycle::fact::Fact;
use crate::lifecycle::time::Time;

pub use reader::{Reader, check};
pub use recorder::Recorder;
pub use replay::{OldestFirst, Replay, Replayed};
pub use writer_thread::{WriterThread, private_file};

const FORMAT: &str = "podspan-recording";
/// Versions 2 to 4 only added kinds of fact, so the same code reads all.
const VERSION: u64 = 4;
/// In bytes, with the line's end.
const LINE_LIMIT: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    format: String,
    version: u64,
    pub node: String,
    /// The version of the program that wrote it.
    pub podspan: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When the engine was handed the fact.
    pub seen: Time,
    pub fact: Fact,
}

/// What a file holds that may be several recordings, joined.
pub enum Line {
    Entry(Entry),
    /// The first entry of a recording that does not continue the last: it is another node's, or an earlier one.
    Unrelated(Entry),
}

impl From<Entry> for Line {
    fn from(entry: Entry) -> Self {
        Self::Entry(entry)
    }
}
