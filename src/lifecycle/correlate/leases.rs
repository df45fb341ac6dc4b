//! containerd's leases. A pull holds one while it lasts, but so does the making of any container, and none names
//! an image or a pod.

use std::collections::BTreeMap;

use crate::lifecycle::time::{Micros, Time};

/// The most leases that are remembered of each sort: held, released, and released as a pull ended.
const LIMIT: usize = 1024;
/// A pull gives up its lease within this long of announcing its image.
pub const RELEASE: Micros = Micros::millis(150);

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub made: Time,
    /// It was still listed then, and missing at `gone`. Both are `Time::MAX` while it is held.
    pub listed: Time,
    pub gone: Time,
}

#[derive(Debug, Default)]
pub struct Leases {
    held: BTreeMap<String, Time>,
    /// By when they were gone. A release can be heard of first, and then has no time of making yet.
    released: BTreeMap<(Time, String), (Option<Time>, Time)>,
    /// Older ones that may have been a pull's, so that a flood of others does not push them out.
    of_pulls: BTreeMap<(Time, String), (Option<Time>, Time)>,
}

impl Leases {
    pub fn made(&mut self, id: &str, at: Time) {
        let mut since = self.released.range_mut((at, String::new())..);
        match since.find(|((_, known), _)| known == id) {
            Some((_, (made, _))) => *made = Some(at),
            None => _ = self.held.insert(id.to_owned(), at),
        }
        if self.held.len() > LIMIT
            && let Some(oldest) = self.held.values().min().copied()
        {
            self.held.retain(|_, made| *made > oldest);
        }
    }

    /// `pulled` tells whether some pull ended between two times.
    pub fn gone(&mut self, id: &str, listed: Time, gone: Time, pulled: impl Fn(Time, Time) -> bool) {
        let made = self.held.remove(id);
        self.released.entry((gone, id.to_owned())).or_insert((made, listed));
        if self.released.len() > LIMIT
            && let Some(((gone, id), oldest)) = self.released.pop_first()
            && pulled(oldest.1 - RELEASE, gone)
        {
            self.of_pulls.insert((gone, id), oldest);
        }
        if self.of_pulls.len() > LIMIT {
            self.of_pulls.pop_first();
        }
    }

    /// Those that were gone between the two times, the earliest first.
    pub fn released(&self, from: Time, until: Time) -> impl Iterator<Item = Lease> {
        let since = [&self.of_pulls, &self.released].into_iter().flat_map(move |it| it.range((from, String::new())..));
        let leases = since.take_while(move |((gone, _), _)| *gone <= until);
        leases.filter_map(|((gone, _), &(made, listed))| Some(Lease { made: made?, listed, gone: *gone }))
    }

    /// Those that have not been seen to go.
    pub fn held(&self) -> impl Iterator<Item = Lease> {
        self.held.values().map(|&made| Lease { made, listed: Time::MAX, gone: Time::MAX })
    }

    /// Those that were made by this time and not yet known to be gone.
    pub fn held_at(&self, at: Time) -> impl Iterator<Item = Lease> {
        self.released(at, Time::MAX).chain(self.held()).filter(move |lease| lease.made <= at)
    }
}
