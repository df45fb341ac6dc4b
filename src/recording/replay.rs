//! Recorded facts through a fresh engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::Entry;
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::TraceId;

/// Startups are put in order among this many neighbours, so that memory does not grow with the recording.
const WINDOW: usize = 512;

/// The engine's outputs for some entries. After the last entry, or an error, come the startups still under way.
pub struct Replay<I> {
    entries: Option<I>,
    engine: Engine,
}

impl<I> Replay<I> {
    pub fn new(entries: I, settings: Settings) -> Self {
        Self { entries: Some(entries), engine: Engine::new(settings) }
    }
}

impl<I: Iterator<Item = Result<Entry>>> Iterator for Replay<I> {
    type Item = Result<Output>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(output) = self.engine.poll_output() {
                return Some(Ok(output));
            }
            match self.entries.as_mut()?.next() {
                Some(Ok(entry)) => self.engine.handle(entry.seen, &entry.fact),
                last => {
                    self.entries = None;
                    self.engine.close();
                    if let Some(Err(error)) = last {
                        return Some(Err(error));
                    }
                }
            }
        }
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
