//! When each source was listening. What happened while one was not is heard of late, or never.

use std::collections::{BTreeMap, VecDeque};

use crate::lifecycle::fact::{Fact, Source, What};
use crate::lifecycle::time::{Micros, Time};

/// For this long after a stall, what a source delivers may have been waiting for it.
pub const CATCHING_UP: Micros = Micros::seconds(5);
/// Each source keeps this many of its latest changes of state, and as many stalls.
const HISTORY: usize = 64;

#[derive(Debug, Default)]
pub struct Coverage {
    /// When the present agent began.
    pub began: Option<Time>,
    /// A pod that arrived before this and is no longer starting is not reported.
    pub horizon: Option<Time>,
    /// Whether each was up, from each time on.
    states: BTreeMap<Source, BTreeMap<Time, bool>>,
    /// Since when each source has been down by its own word. One that was not asked for says nothing.
    broken: BTreeMap<Source, Time>,
    /// Those of `Inferred` are the whole agent's.
    stalls: BTreeMap<Source, VecDeque<Stall>>,
}

#[derive(Debug)]
struct Stall {
    from: Time,
    until: Time,
}

impl Coverage {
    /// `last_heard` is the engine's time before this fact, and `now` its time with it.
    pub fn note(&mut self, fact: &Fact, last_heard: Time, now: Time) {
        self.began.get_or_insert(now);
        // A source that speaks is up until it says otherwise: a rotated recording begins in mid-stream.
        self.states.entry(fact.source).or_insert_with(|| [(Time::MIN, true)].into());
        match fact.what {
            What::SourceUp(up) => {
                self.set(fact.source, fact.at, up);
                _ = if up { self.broken.remove(&fact.source) } else { self.broken.insert(fact.source, fact.at) };
            }
            What::Began { horizon } => {
                (self.began, self.horizon) = (Some(now), self.horizon.max(Some(horizon)));
                self.broken.clear();
                for source in Source::OF_THE_NODE {
                    self.states.entry(source).or_default().retain(|at, _| *at < last_heard);
                    self.set(source, last_heard, false);
                }
            }
            What::Stalled { since } => {
                let stalls = self.stalls.entry(fact.source).or_default();
                stalls.truncate(HISTORY - 1);
                stalls.push_front(Stall { from: since, until: fact.at });
            }
            _ => {}
        }
    }

    fn set(&mut self, source: Source, at: Time, up: bool) {
        let states = self.states.entry(source).or_default();
        states.insert(at, up);
        if states.len() > HISTORY {
            states.pop_first();
        }
    }

    pub fn is_up(&self, source: Source) -> bool {
        self.states.get(&source).and_then(|states| states.last_key_value()).is_some_and(|(_, &up)| up)
    }

    /// Whether the source failed by then, and has not come back to tell what it missed.
    pub fn was_broken_by(&self, source: Source, at: Time) -> bool {
        self.broken.get(&source).is_some_and(|&since| since <= at)
    }

    pub fn sees_runtime(&self) -> bool {
        Source::OF_THE_NODE.into_iter().any(|source| source.is_runtime() && self.is_up(source))
    }

    /// Whether the source missed any part of this time.
    pub fn missed(&self, source: Source, from: Time, until: Time) -> bool {
        let Some(states) = self.states.get(&source) else { return true };
        let later = states.range(from..=until.max(from));
        states.range(..=from).next_back().into_iter().chain(later).any(|(_, &up)| !up)
            || self.stalled(source, from, until)
    }

    /// Whether the source, or the whole agent, stood still for any part of this time.
    pub fn stalled(&self, source: Source, from: Time, until: Time) -> bool {
        self.stalls_of(source).any(|stall| stall.from < until && from < stall.until)
    }

    /// If what the source delivers at `now` may be old news: since when it may have been waiting.
    pub fn behind_since(&self, source: Source, now: Time) -> Option<Time> {
        let down = self.states.get(&source)?.range(..now).rev().take_while(|(_, up)| !**up).map(|(at, _)| *at);
        down.chain(self.stalls_of(source).filter(|stall| now < stall.until + CATCHING_UP).map(|stall| stall.from)).min()
    }

    fn stalls_of(&self, source: Source) -> impl Iterator<Item = &Stall> {
        [source, Source::Inferred].into_iter().filter_map(|source| self.stalls.get(&source)).flatten()
    }
}
