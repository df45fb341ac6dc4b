//! What is known about the node and names no pod: pulls, leases, network namespaces, checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use super::Coverage;
use crate::lifecycle::fact::{Fact, LayerStage, Source, What};
use crate::lifecycle::moment::{Moment, keep_first};
use crate::lifecycle::time::{Micros, Time};

/// Each history keeps this many of its latest entries.
const HISTORY: usize = 1024;

#[derive(Debug, Default)]
pub struct NodeEvidence {
    pub coverage: Coverage,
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
    /// When each was first heard of.
    ages: BTreeMap<String, Time>,
    entries: BTreeMap<(Time, String), V>,
}

impl<V: Default> History<V> {
    fn note(&mut self, name: &str, at: Time, update: impl FnOnce(&mut V)) {
        let first = self.ages.entry(name.to_owned()).or_insert(at);
        let mut value = self.entries.remove(&(*first, name.to_owned())).unwrap_or_default();
        update(&mut value);
        *first = at.min(*first);
        self.entries.insert((*first, name.to_owned()), value);
        if self.entries.len() > HISTORY
            && let Some(((_, oldest), _)) = self.entries.pop_first()
        {
            self.ages.remove(&oldest);
        }
    }

    fn get(&self, name: &str) -> Option<&V> {
        self.entries.get(&(*self.ages.get(name)?, name.to_owned()))
    }

    fn since(&self, from: Time) -> impl Iterator<Item = &V> {
        self.entries.range((from, String::new())..).map(|(_, value)| value)
    }
}

impl NodeEvidence {
    pub fn note(&mut self, fact: &Fact) {
        let at = fact.at;
        match &fact.what {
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
        self.coverage.is_up(source)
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
