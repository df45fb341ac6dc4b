//! What is known about the node and names no pod: pulls, leases, network namespaces, checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use crate::lifecycle::fact::{Fact, LayerStage, Source, What};
use crate::lifecycle::moment::{Moment, keep_first};
use crate::lifecycle::time::{Micros, Time};

/// Each history keeps this many of its latest entries.
const HISTORY: usize = 1024;

#[derive(Debug, Default)]
pub struct NodeEvidence {
    /// Each source's latest state, and its time.
    sources: BTreeMap<Source, (Time, bool)>,
    pulls: BTreeMap<(Time, String), Pull>,
    leases: History<Lease>,
    namespaces: History<Namespace>,
    stagings: History<Option<Time>>,
    layers: BTreeSet<(Time, LayerStage)>,
    checkpoints: BTreeSet<Time>,
    /// When each pod that now awaits an image asked for it.
    pub awaiting_pull: BTreeMap<String, Time>,
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub end: Moment,
    /// Canonical.
    pub image: String,
    pub bytes: Option<u64>,
    /// `namespace/name` of the pod that had waited longest for it.
    pub pod: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lease {
    pub made: Option<Time>,
    /// It was last listed at the first time, and missing at the second.
    pub gone: Option<(Time, Time)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Namespace {
    pub made: Option<Time>,
    pub removed: Option<Time>,
}

/// Entries by name, of which the oldest are let go.
#[derive(Debug, Default)]
struct History<V> {
    entries: BTreeMap<String, (Time, V)>,
    by_age: BTreeSet<(Time, String)>,
}

impl<V: Default> History<V> {
    fn note(&mut self, name: &str, at: Time, update: impl FnOnce(&mut V)) {
        let (first, value) = self.entries.entry(name.to_owned()).or_insert_with(|| (Time::MAX, V::default()));
        update(value);
        if at < *first {
            self.by_age.remove(&(*first, name.to_owned()));
            self.by_age.insert((at, name.to_owned()));
            *first = at;
        }
        if self.by_age.len() > HISTORY
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.entries.remove(&oldest);
        }
    }

    fn get(&self, name: &str) -> Option<&V> {
        self.entries.get(name).map(|(_, value)| value)
    }

    fn since(&self, from: Time) -> impl Iterator<Item = &V> {
        self.by_age.range((from, String::new())..).filter_map(|(_, name)| self.get(name))
    }
}

impl NodeEvidence {
    pub fn note(&mut self, fact: &Fact) {
        let at = fact.at;
        // A source that speaks is up until it says otherwise: a rotated recording begins in mid-stream.
        let state = self.sources.entry(fact.source).or_insert((Time::MIN, true));
        match &fact.what {
            What::SourceUp(up) => *state = (*state).max((at, *up)),
            What::LeaseMade { id } => self.leases.note(id, at, |lease| keep_first(&mut lease.made, at)),
            What::LeaseGone { id, last_listed } => {
                self.leases.note(id, at, |lease| keep_first(&mut lease.gone, (*last_listed, at)));
            }
            What::NamespaceMade { netns } => self.namespaces.note(netns, at, |known| keep_first(&mut known.made, at)),
            What::NamespaceRemoved { netns } => {
                self.namespaces.note(netns, at, |known| keep_first(&mut known.removed, at));
            }
            What::StagingBegun { staging } => self.stagings.note(staging, at, |begun| *begun = Some(at).max(*begun)),
            What::Layer(stage) => remember(&mut self.layers, (at, *stage)),
            What::Claims(_) => remember(&mut self.checkpoints, at),
            _ => {}
        }
    }

    pub fn note_pull(&mut self, pull: Pull) {
        self.pulls.entry((pull.end.at, pull.image.clone())).or_insert(pull);
        if self.pulls.len() > HISTORY {
            self.pulls.pop_first();
        }
    }

    pub fn is_up(&self, source: Source) -> bool {
        self.sources.get(&source).is_some_and(|&(_, up)| up)
    }

    pub fn sees_runtime(&self) -> bool {
        self.is_up(Source::Cri) || self.is_up(Source::Containerd)
    }

    /// The pulls that ended from `from` to `until`, in order.
    pub fn pulls(&self, from: Time, until: Time) -> impl DoubleEndedIterator<Item = &Pull> {
        let range = (from, String::new())..(until.max(from) + Micros(1), String::new());
        self.pulls.range(range).map(|(_, pull)| pull)
    }

    /// The leases made since `from` with when they were, in that order.
    pub fn leases(&self, from: Time) -> impl Iterator<Item = (Time, Lease)> {
        self.leases.since(from).filter_map(|lease| Some((lease.made?, *lease)))
    }

    pub fn namespace(&self, name: &str) -> Namespace {
        self.namespaces.get(name).copied().unwrap_or_default()
    }

    pub fn namespaces(&self, from: Time) -> impl Iterator<Item = &Namespace> {
        self.namespaces.since(from)
    }

    pub fn staging_begun(&self, staging: &str) -> Option<Time> {
        *self.stagings.get(staging)?
    }

    pub fn layers(&self, from: Time, until: Time) -> impl Iterator<Item = (Time, LayerStage)> {
        let later = self.layers.range((Included((from, LayerStage::Downloaded)), Unbounded));
        later.copied().take_while(move |(at, _)| *at <= until)
    }

    /// The DRA checkpoints written after `after` and no later than `until`, the latest first.
    pub fn checkpoints(&self, after: Time, until: Time) -> impl Iterator<Item = Time> {
        self.checkpoints.range((Excluded(after), Included(until.max(after)))).rev().copied()
    }
}

fn remember<T: Ord>(history: &mut BTreeSet<T>, entry: T) {
    history.insert(entry);
    if history.len() > HISTORY {
        history.pop_first();
    }
}
