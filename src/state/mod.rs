//! What one agent leaves for the next: which startups it has reported, the facts of those under way, and
//! the spans that the collector has yet to take.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod journal;
mod kept;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;

use self::journal::{Found, Item, Journal, Line};
use self::kept::Kept;
use crate::export::{Encoded, QueuedTrace};
use crate::lifecycle::engine::{Engine, Output};
use crate::lifecycle::fact::{ContainerStage, Fact, Source, VolumeStage, What};
use crate::lifecycle::time::{Micros, Time};
use crate::recording::Entry;

/// However long no agent ran, pods that arrived before this are no news.
const LONGEST_ABSENCE: Micros = Micros::seconds(3600);
/// How long facts may wait to be written. The sources find most of them again.
const WRITE_DELAY: Duration = Duration::from_secs(1);
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "state")]
#[command(next_help_heading = "State")]
pub struct Options {
    /// Where to keep what the next agent needs, so that no startup is lost or counted twice
    #[arg(long, env = "PODSPAN_STATE_DIR", value_name = "DIR", default_value = "/var/lib/podspan/agent")]
    pub state_dir: PathBuf,

    /// Keep no state, and report no startup that ended before the agent began
    #[arg(long, env = "PODSPAN_NO_STATE")]
    no_state: bool,

    /// On a node with no state yet, also report the pods that arrived this long before the agent
    #[arg(long, env = "PODSPAN_LOOK_BACK", value_name = "DURATION", default_value = "5m")]
    look_back: Micros,

    /// How much of the state directory finished startups and terminations may take; 0 keeps none there
    #[arg(long, env = "PODSPAN_HISTORY_BYTES", value_name = "BYTES", default_value_t = 32 << 20)]
    pub history_bytes: u64,
}

pub struct State {
    /// Every startup of a pod that arrived after this has been reported, or is for this agent to report.
    pub horizon: Time,
    kept: Kept,
    journal: Journal,
    unwritten: Vec<Item>,
    written: Instant,
}

/// What the agent before this one left.
#[derive(Default)]
pub struct Restored {
    /// In their order. They bring a new engine to where the old one stood.
    pub entries: Vec<Entry>,
    /// Each undelivered trace's number of spans, and its bytes.
    pub traces: Vec<(usize, Encoded)>,
}

/// Nothing if state is off or cannot be had, which is logged: the agent works without it.
pub async fn open(options: Options, node: &str, now: Time) -> Option<(State, Restored)> {
    if options.no_state {
        return None;
    }
    let (directory, node) = (options.state_dir.clone(), node.to_owned());
    let opening = tokio::task::spawn_blocking(move || State::open(&options, &node, now));
    let opened = async { tokio::time::timeout(OPEN_TIMEOUT, opening).await.context("its disk does not answer")?? };
    opened.await.inspect_err(|error| journal::report_unusable(&directory, error)).ok()
}

impl State {
    fn open(options: &Options, node: &str, now: Time) -> Result<(Self, Restored)> {
        let lock = journal::lock(&options.state_dir)?;
        let (mut kept, mut traces) = (Kept::default(), Vec::new());
        let found = journal::read(&options.state_dir, node, |line| match line {
            Line::Fact(entry) => kept.note(&entry, &journal::encode(&entry)),
            // A full queue, held plain while the file is read, would set the peak of the agent's memory.
            Line::Spans { number, count, encoded } => traces.push((number, count, Encoded::deflated(&encoded.0))),
            Line::Departed(before) => traces.retain(|(number, ..)| *number >= before),
        })?;
        let horizon = match found {
            Found::Nothing => now - options.look_back,
            Found::Whole { horizon } => horizon.within(now - LONGEST_ABSENCE, now),
            // What was reported is not known, and to miss a startup is better than to count it twice.
            Found::Lost => {
                kept = Kept::default();
                now
            }
        };
        let entries = kept.facts().iter().filter_map(|line| journal::decode(line)).collect();
        let traces = traces.into_iter().map(|(_, count, encoded)| (count, encoded)).collect();
        let journal = Journal::start(lock, &options.state_dir, node)?;
        let state = Self { horizon, kept, journal, unwritten: Vec::new(), written: Instant::now() };
        Ok((state, Restored { entries, traces }))
    }

    /// The pods that were in the API when it was last heard.
    pub fn pods(&self) -> Vec<String> {
        self.kept.pods()
    }

    pub fn was_announced(&self, pod: &str) -> bool {
        self.kept.was_announced(pod)
    }

    /// Call it after the engine has handled the entry.
    pub fn note(&mut self, entry: &Entry, engine: &Engine) {
        let Fact { at, pod, what, .. } = &entry.fact;
        if is_found_again(&entry.fact) {
            return;
        }
        let Some(since) = engine.settled_since(pod) else { return self.add(&with_failure_count(entry, engine)) };
        let is_spec = matches!(what, What::Spec(_));
        if !is_spec && !self.kept.has_spec(pod) {
            return;
        }
        if is_spec || *what == What::PodGone || (*at > since && may_begin_another_startup(what)) {
            self.add(entry);
        }
        // The engine found that it had started long ago, or there is no more to keep of it.
        if !self.kept.is_settled(pod) || *what == What::PodGone {
            self.mark(entry.seen, since, pod, What::Settled);
        }
    }

    pub fn reported(&mut self, output: &Output, now: Time) {
        match output {
            Output::Progress(_) | Output::Amended(_) => {}
            // The pod is gone, and has been let go.
            Output::Finished(startup) if !self.kept.has_spec(&startup.subject.uid) => {}
            Output::Stuck(startup) => {
                self.mark(
                    now,
                    now,
                    &startup.subject.uid,
                    What::Announced(startup.announced.iter().map(|id| id.0).collect()),
                );
            }
            Output::Finished(startup) => self.mark(now, startup.as_of, &startup.subject.uid, What::Settled),
        }
    }

    pub fn queued(&mut self, trace: QueuedTrace) {
        self.kept.traces.push_back(trace.clone());
        self.unwritten.push(Item::QueuedTrace(trace));
    }

    /// Hands what is new to the journal's thread: at once if it is `urgent`, or else now and then.
    /// The traces numbered below `departed` have left the queue.
    pub fn save(&mut self, engine: &Engine, departed: u64, urgent: bool) {
        if !urgent && self.written.elapsed() < WRITE_DELAY {
            return;
        }
        self.written = Instant::now();
        if self.kept.traces.front().is_some_and(|trace| trace.number < departed) {
            self.kept.traces.retain(|trace| trace.number >= departed);
            self.unwritten.push(Item::Departed(departed));
        }
        let news = std::mem::take(&mut self.unwritten);
        if self.journal.wants_replacing() {
            self.kept.retain_pods(|pod| engine.remembers(pod));
            let traces = self.kept.traces.iter().cloned().map(Item::QueuedTrace);
            self.horizon = self.horizon.max(engine.horizon().unwrap_or(Time::MIN));
            self.journal.replace(self.horizon, self.kept.facts().into_iter().map(Item::Fact).chain(traces).collect());
        } else if !news.is_empty() {
            self.journal.append(news);
        }
    }

    pub fn close(self) {
        self.journal.close();
    }

    fn mark(&mut self, seen: Time, at: Time, pod: &str, what: What) {
        self.add(&Entry { seen, fact: Fact { at, source: Source::Inferred, pod: pod.to_owned(), what } });
    }

    fn add(&mut self, entry: &Entry) {
        let line = journal::encode(entry);
        self.kept.note(entry, &line);
        self.unwritten.push(Item::Fact(line));
    }
}

/// The next agent finds these on the node, and version 1 of the state has no such facts.
fn is_found_again(fact: &Fact) -> bool {
    fact.source == Source::Cgroups
        || matches!(fact.what, What::NodeBoot(_) | What::Volume { stage: VolumeStage::Held, .. })
        || matches!(fact.what, What::ContainerLogMade { .. } | What::ContainerLogLinked { .. } | What::Listeners(_))
}

/// Only a pod's first and latest facts are kept, so the end of each exec says how many have failed.
fn with_failure_count<'a>(entry: &'a Entry, engine: &Engine) -> Cow<'a, Entry> {
    let What::Container { id, name, stage: ContainerStage::ExecEnded { exec, code, .. } } = &entry.fact.what else {
        return Cow::Borrowed(entry);
    };
    let failures = engine.failed_execs(&entry.fact.pod, name, id);
    let stage = ContainerStage::ExecEnded { exec: exec.clone(), code: *code, failures };
    let what = What::Container { id: id.clone(), name: name.clone(), stage };
    Cow::Owned(Entry { seen: entry.seen, fact: Fact { what, ..entry.fact.clone() } })
}

/// Of a running pod's facts these few matter, and its exec probes would never let the disk rest.
fn may_begin_another_startup(what: &What) -> bool {
    match what {
        What::Container { stage, .. } => {
            !matches!(stage, ContainerStage::ExecBegun { .. } | ContainerStage::ExecEnded { .. })
        }
        _ => matches!(what, What::Status(_) | What::Sandbox { .. } | What::NetworkReady { .. }),
    }
}
