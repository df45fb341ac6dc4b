//! What the node has shown lately, within a bound.

use std::collections::{BTreeMap, BTreeSet};

use crate::lifecycle::time::Time;

/// Each history keeps this many of its latest entries.
pub const HISTORY: usize = 1024;

/// Entries by name, of which the oldest are dropped.
#[derive(Debug, Default)]
pub struct History<V> {
    /// When each was first heard of.
    ages: BTreeMap<String, Time>,
    entries: BTreeMap<(Time, String), V>,
}

impl<V: Default> History<V> {
    pub fn note(&mut self, name: &str, at: Time, update: impl FnOnce(&mut V)) {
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

    pub fn get(&self, name: &str) -> Option<&V> {
        self.entries.get(&(*self.ages.get(name)?, name.to_owned()))
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut V> {
        self.entries.get_mut(&(*self.ages.get(name)?, name.to_owned()))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn since(&self, from: Time) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.entries.range((from, String::new())..).map(|(_, value)| value)
    }
}

pub fn remember<T: Ord>(history: &mut BTreeSet<T>, entry: T) {
    history.insert(entry);
    if history.len() > HISTORY {
        history.pop_first();
    }
}
