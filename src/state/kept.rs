//! The part of the journal that still matters. The same rules trim it as it is written and as it is read.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

use crate::export::QueuedTrace;
use crate::lifecycle::fact::{Source, What};
use crate::recording::Entry;

/// Of one pod's facts this many bytes of the first are kept, and as many of the latest.
const POD_BYTES: usize = 16 << 10;
const NODE_BYTES: usize = 64 << 10;
const AGENT_BYTES: usize = 8 << 10;
const CLOCK_BYTES: usize = 1 << 10;

/// A fact's place among all the others, and its line.
type Numbered = (u64, Bytes);

#[derive(Default)]
pub struct Kept {
    count: u64,
    /// Apart from the node's, so that a busy node does not crowd out the gaps in what was heard.
    of_the_agent: Run,
    of_the_clock: Run,
    of_the_node: Run,
    pods: HashMap<String, Pod>,
    pub traces: VecDeque<QueuedTrace>,
}

#[derive(Default)]
struct Pod {
    spec: Option<Numbered>,
    status: Option<Bytes>,
    settled: bool,
    announced: Option<Numbered>,
    gone: bool,
    first: Run,
    latest: Run,
}

#[derive(Default)]
struct Run {
    facts: VecDeque<Numbered>,
    bytes: usize,
}

impl Run {
    /// Lets the oldest go to stay within `limit`.
    fn push(&mut self, fact: Numbered, limit: usize) {
        self.bytes += fact.1.len();
        self.facts.push_back(fact);
        while self.bytes > limit
            && self.facts.len() > 1
            && let Some((_, oldest)) = self.facts.pop_front()
        {
            self.bytes -= oldest.len();
        }
    }
}

impl Kept {
    pub fn note(&mut self, Entry { fact, .. }: &Entry, line: &Bytes) {
        self.count += 1;
        let numbered = (self.count, line.clone());
        match fact.what {
            What::ClockStepped { .. } => self.of_the_clock.push(numbered, CLOCK_BYTES),
            // These are short, and on a busy node many.
            What::Stalled { .. } if fact.source == Source::Files => self.of_the_node.push(numbered, NODE_BYTES),
            What::SourceUp(_) | What::Runtime(_) | What::Began { .. } | What::Stalled { .. } => {
                self.of_the_agent.push(numbered, AGENT_BYTES);
            }
            _ if fact.pod.is_empty() => self.of_the_node.push(numbered, NODE_BYTES),
            _ => self.pods.entry(fact.pod.clone()).or_default().note(&fact.what, numbered),
        }
        // With its last startup reported, a pod that is gone has nothing more to tell.
        if self.pods.get(&fact.pod).is_some_and(|pod| pod.gone && fact.what == What::Settled) {
            self.pods.remove(&fact.pod);
        }
    }

    /// The lines, in the order in which they came.
    pub fn facts(&self) -> Vec<Bytes> {
        let runs = self.pods.values().flat_map(|pod| [&pod.first, &pod.latest]);
        let facts = runs.chain([&self.of_the_agent, &self.of_the_clock, &self.of_the_node]).flat_map(|run| &run.facts);
        let mut facts: Vec<_> = facts.chain(self.pods.values().flat_map(|pod| &pod.announced)).collect();
        facts.sort_by_key(|(number, _)| *number);
        facts.into_iter().map(|(_, line)| line.clone()).collect()
    }

    pub fn pods(&self) -> Vec<String> {
        self.pods.iter().filter(|(_, pod)| pod.spec.is_some() && !pod.gone).map(|(uid, _)| uid.clone()).collect()
    }

    pub fn retain_pods(&mut self, keep: impl Fn(&str) -> bool) {
        self.pods.retain(|uid, _| keep(uid));
    }

    pub fn has_spec(&self, pod: &str) -> bool {
        self.pods.get(pod).is_some_and(|pod| pod.spec.is_some())
    }

    /// Whether any startup of it has been dealt with.
    pub fn is_settled(&self, pod: &str) -> bool {
        self.pods.get(pod).is_some_and(|pod| pod.settled)
    }

    pub fn was_announced(&self, pod: &str) -> bool {
        self.pods.get(pod).is_some_and(|pod| pod.announced.is_some())
    }
}

impl Pod {
    fn note(&mut self, what: &What, fact: Numbered) {
        match what {
            What::Announced(_) => return self.announced = Some(fact),
            What::Spec(_) => (self.spec, self.gone) = (Some(fact.clone()), false),
            What::PodGone => self.gone = true,
            What::Status(_) => self.status = Some(fact.1.clone()),
            What::Settled => {
                let Self { spec, status, gone, .. } = std::mem::take(self);
                // The status is what later ones are compared with. After the mark, it begins no startup.
                let last_status = status.clone().map(|line| (fact.0, line));
                let stays: Vec<_> = spec.iter().cloned().chain([fact]).chain(last_status).collect();
                *self = Self { spec, status, gone, settled: true, ..Self::default() };
                return stays.into_iter().for_each(|fact| self.first.push(fact, usize::MAX));
            }
            _ => {}
        }
        if self.first.bytes < POD_BYTES {
            self.first.push(fact, usize::MAX);
        } else {
            self.latest.push(fact, POD_BYTES);
        }
    }
}
