//! What must be undone for a pod: one numbered file for each act, written before the act.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{csi, dra, lock};

const JOURNAL: &str = "journal";

/// Each does no harm if its act never happened, or was undone already.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Undo {
    Unmount(PathBuf),
    Unpublish(csi::Publication),
    Unprepare(dra::Preparation),
}

pub struct Journal {
    directory: PathBuf,
    recorded: Mutex<Vec<Undo>>,
}

impl Journal {
    pub fn create(pod: &Path) -> Result<Self> {
        let directory = pod.join(JOURNAL);
        fs::create_dir(&directory)?;
        Ok(Self { directory, recorded: Mutex::default() })
    }

    /// An act that is tried again is recorded once.
    pub fn record(&self, undo: Undo) -> Result<()> {
        let mut recorded = lock(&self.recorded);
        if !recorded.contains(&undo) {
            let path = self.directory.join(format!("{:06}.json", recorded.len()));
            fs::write(&path, serde_json::to_vec(&undo)?).with_context(|| format!("cannot write {}", path.display()))?;
            recorded.push(undo);
        }
        Ok(())
    }
}

/// The files of a pod's journal, latest first.
pub fn entries(pod: &Path) -> Result<Vec<PathBuf>> {
    let listing = match fs::read_dir(pod.join(JOURNAL)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing?,
    };
    let mut entries = listing.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    entries.sort_by(|one, other| other.cmp(one));
    Ok(entries)
}

/// None for an empty file: its run was killed while recording, and so before the act.
pub fn read(entry: &Path) -> Result<Option<Undo>> {
    let read = || {
        let bytes = fs::read(entry)?;
        anyhow::Ok(if bytes.is_empty() { None } else { Some(serde_json::from_slice(&bytes)?) })
    };
    read().with_context(|| format!("cannot read {}", entry.display()))
}
