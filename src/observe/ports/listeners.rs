//! The listeners of one network namespace. Reading a socket table makes the kernel walk the whole node's hash table,
//! which takes about 7 ms, so the namespace's counters (0.03 ms) decide when that is needed.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::process::{self, CounterFiles, Counts, FAMILIES};
use crate::lifecycle::fact::Listener;
use crate::observe::backoff::Backoff;

/// A listener that replaces another between two looks changes no counter, so tables are also read this often.
/// At the slowest pace that is done only after a connection, which a probe makes as soon as its port is open.
const SAFETY_READ: Backoff = Backoff { fastest: Duration::from_secs(10), slowest: Duration::from_secs(60), divisor: 1 };
/// A port that is open at the first look may have been so for any length of time.
const UNKNOWN: Duration = Duration::from_secs(3600);

/// The most listeners in one fact. A pod on the host's network has all of the node's.
const REPORTED_LIMIT: usize = 128;

/// One for each of the [`FAMILIES`].
type Tables = [Vec<(IpAddr, u16)>; 2];

#[derive(Default)]
pub struct Listeners {
    tables: Tables,
    last_look: Option<Look>,
    last_read: Option<Look>,
}

#[derive(Clone, Copy)]
pub struct Look {
    at: Instant,
    /// Unset if the kernel does not give them, and then every look reads the tables.
    counts: Option<Counts>,
}

pub struct Update {
    pub read_table: bool,
    pub changed: bool,
    /// A listener that is new opened by this time, and at most `slack` before it.
    pub by: Instant,
    pub slack: Duration,
}

impl Look {
    pub fn take(process: &Path, open: &mut CounterFiles) -> Self {
        Self { at: Instant::now(), counts: process::counts(process, open) }
    }
}

impl Listeners {
    /// Whether a probe could connect to the port.
    pub fn is_open(&self, port: u16) -> bool {
        self.tables.iter().flatten().any(|(address, open)| *open == port && !address.to_canonical().is_loopback())
    }

    pub fn all(&self) -> Vec<Listener> {
        let all = self.tables.iter().flatten();
        let all = all.map(|&(address, port)| Listener { port, loopback: address.to_canonical().is_loopback() });
        BTreeSet::from_iter(all).into_iter().take(REPORTED_LIMIT).collect()
    }

    pub async fn update(&mut self, process: &Path, look: Look, since_change: Duration) -> io::Result<Update> {
        let (pause, accepted) = (SAFETY_READ.pause(since_change), |look: Look| look.counts.map(|it| it.accepted));
        let is_worth_it = |read| pause < SAFETY_READ.slowest || accepted(read) != accepted(look);
        let overdue = self.last_read.is_some_and(|read| look.at - read.at >= pause && is_worth_it(read));
        let families = self.families_to_read(look.counts, overdue);
        let mut tables = self.tables.clone();
        for (table, sockets) in tables.iter_mut().zip(look.counts.iter().flat_map(|counts| counts.sockets)) {
            if sockets == 0 {
                table.clear();
            }
        }
        let is_complete = |tables: &Tables| look.counts.is_some_and(|counts| counts.unconnected() == count(tables));
        for &family in &families {
            tables[family] = read(process, FAMILIES[family].table).await?;
            if is_complete(&tables) && !overdue {
                break;
            }
        }
        let read_table = !families.is_empty();
        // If the counters had already counted every listener, the time that the read took does not matter.
        let by = if is_complete(&tables) { look.at } else { Instant::now() };
        let absent = if self.counters_could_miss(look, &tables) { self.last_read } else { self.last_look };
        let changed = tables != self.tables;
        (self.tables, self.last_look) = (tables, Some(look));
        if read_table {
            self.last_read = Some(look);
        }
        Ok(Update { read_table, changed, by, slack: absent.map_or(UNKNOWN, |absent| by - absent.at) })
    }

    /// Those whose count has changed come first, since the other may then need no read.
    fn families_to_read(&self, counts: Option<Counts>, overdue: bool) -> Vec<usize> {
        let mut families = Vec::from_iter(0..FAMILIES.len());
        let Some(counts) = counts else { return families };
        let (before, known) = (self.last_look.and_then(|look| look.counts), count(&self.tables));
        let unchanged = counts.unconnected() == known || before.is_some_and(|it| it.has_the_sockets_of(counts));
        if unchanged && !(overdue && counts.unconnected() > 0) {
            return Vec::new();
        }
        families.retain(|&family| counts.sockets[family] > 0);
        families.sort_by_key(|&family| before.is_some_and(|before| before.sockets[family] == counts.sockets[family]));
        families
    }

    /// Whether a new listener may have taken the place of another unconnected socket, unnoticed by earlier looks.
    fn counters_could_miss(&self, look: Look, tables: &Tables) -> bool {
        let Some((before, now)) = self.last_look.and_then(|look| look.counts).zip(look.counts) else { return false };
        let listener_closed = self.tables.iter().flatten().any(|old| tables.iter().flatten().all(|new| new != old));
        let had_half_open = before.unconnected() > count(&self.tables);
        listener_closed || (had_half_open && now.total() <= before.total())
    }
}

fn count(tables: &Tables) -> usize {
    tables.iter().map(Vec::len).sum()
}

#[tracing::instrument(name = "read socket table", level = "debug", skip(process))]
async fn read(process: &Path, table: &str) -> io::Result<Vec<(IpAddr, u16)>> {
    let path = process.join(table);
    tokio::task::spawn_blocking(move || process::listeners(&path)).await?
}
