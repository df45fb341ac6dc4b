//! Recorded facts through a fresh engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::{Entry, Line};
use crate::lifecycle::cluster::{ClusterEngine, ClusterOutput};
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::termination::Termination;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::TraceId;

/// Startups are put in order among this many neighbours, so that memory does not grow with the recording.
const WINDOW: usize = 512;

/// The engines' outputs for some entries. After the last entry, or an error, comes what is still under way. As an
/// iterator it gives the startups of a node alone.
pub struct Replay<I> {
    entries: Option<I>,
    engine: Engine,
    cluster: ClusterEngine,
    settings: Settings,
    /// It goes to new engines, once these have given their last outputs.
    unrelated: Option<Entry>,
}

pub enum Replayed {
    Startup(Output),
    Termination(Termination),
    Cluster(ClusterOutput),
}

impl<I: Iterator<Item = Result<T>>, T: Into<Line>> Replay<I> {
    pub fn new(entries: I, settings: Settings) -> Self {
        let (engine, cluster) = engines(settings);
        Self { entries: Some(entries), engine, cluster, settings, unrelated: None }
    }

    pub fn next_of_any_kind(&mut self) -> Option<Result<Replayed>> {
        loop {
            let output = self.engine.poll_output().map(Replayed::Startup);
            if let Some(output) = output.or_else(|| self.engine.poll_termination().map(Replayed::Termination)) {
                return Some(Ok(output));
            }
            match self.cluster.poll_output() {
                Some(output) if output.is_progress() && self.entries.is_some() && self.unrelated.is_none() => continue,
                Some(output) => return Some(Ok(Replayed::Cluster(output))),
                None => {}
            }
            if let Some(entry) = self.unrelated.take() {
                (self.engine, self.cluster) = engines(self.settings);
                self.handle(&entry);
                continue;
            }
            match self.entries.as_mut()?.next().map(|line| line.map(Into::into)) {
                Some(Ok(Line::Entry(entry))) => self.handle(&entry),
                last => {
                    self.engine.close();
                    self.cluster.close();
                    if let Some(Ok(Line::Unrelated(entry))) = last {
                        self.unrelated = Some(entry);
                        continue;
                    }
                    self.entries = None;
                    if let Some(Err(error)) = last {
                        return Some(Err(error));
                    }
                }
            }
        }
    }

    fn handle(&mut self, entry: &Entry) {
        self.engine.handle(entry.seen, &entry.fact);
        self.cluster.handle(entry.seen, &entry.fact);
    }
}

fn engines(settings: Settings) -> (Engine, ClusterEngine) {
    (Engine::new(settings), ClusterEngine::new(settings.stuck_after))
}

impl<I: Iterator<Item = Result<T>>, T: Into<Line>> Iterator for Replay<I> {
    type Item = Result<Output>;

    fn next(&mut self) -> Option<Self::Item> {
        std::iter::from_fn(|| self.next_of_any_kind()).find_map(|replayed| match replayed {
            Ok(Replayed::Startup(output)) => Some(Ok(output)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }
}

/// Puts the last account of each startup in the API's order.
#[derive(Default)]
pub struct OldestFirst {
    held: BTreeMap<(Time, TraceId), Arc<Startup>>,
}

impl OldestFirst {
    /// Returns the oldest once too many are held.
    pub fn add(&mut self, output: Output) -> Option<Arc<Startup>> {
        if let Output::Progress(startup) | Output::Finished(startup) | Output::Amended(startup) = output {
            self.held.insert((startup.start, startup.trace_id), startup);
        }
        (self.held.len() > WINDOW).then(|| self.held.pop_first()).flatten().map(|(_, oldest)| oldest)
    }

    pub fn rest(self) -> impl Iterator<Item = Arc<Startup>> {
        self.held.into_values()
    }
}
