//! When a file came to be. inotify gives no times, and the agent may hear late or have just started.

use std::fs::Metadata;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::lifecycle::time::{Micros, Time};
use crate::system::clock;

/// File times come from the kernel's coarse clock, which usually lags by up to this much.
pub const TICK: Micros = Micros::millis(4);

/// Its birth, or its last change on a filesystem that keeps no births; nothing if it is gone.
pub fn born(path: &Path) -> Option<Time> {
    let file = path.symlink_metadata().ok()?;
    Some(by_now(birth(&file).or_else(|| file.modified().ok())))
}

/// Some filesystems have no such field, and some leave it at zero.
pub fn birth(file: &Metadata) -> Option<SystemTime> {
    file.created().ok().filter(|stamp| *stamp > UNIX_EPOCH)
}

/// For a directory, the latest moment at which an entry can have come or gone.
pub fn changed(path: &Path) -> Time {
    by_now(path.metadata().and_then(|file| file.modified()).ok())
}

fn by_now(stamp: Option<SystemTime>) -> Time {
    let stamp = stamp.and_then(|stamp| jiff::Timestamp::try_from(stamp).ok()).map(Time::from);
    stamp.filter(|stamp| stamp.0 > 0).map_or(Time::MAX, |stamp| stamp + TICK).min(clock::now())
}
