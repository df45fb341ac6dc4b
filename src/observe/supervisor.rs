//! Keeps each source running on its own, and says once what is wrong with it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use crate::lifecycle::fact::{Fact, Source, What};
use crate::lifecycle::time::Time;
use crate::system::clock;
use crate::system::sync::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A source that has worked for this long has recovered: its next failure is news.
const RECOVERED: Duration = Duration::from_secs(60);
/// Distinct warnings from one source until it recovers.
const WARNING_LIMIT: usize = 32;

pub trait Observer: Send + 'static {
    /// The longest pause between attempts.
    const LONGEST_PAUSE: Duration;

    /// Connects, calls [`Outlet::up`], and sends facts until something breaks.
    fn observe(&mut self, outlet: &Outlet) -> impl Future<Output = Result<Infallible, Failure>> + Send;
}

#[derive(Clone, Debug)]
pub enum Failure {
    Broken {
        /// What is wrong, and the cure. Failures with the same advice are one failure.
        advice: String,
        cause: String,
    },
    /// This node has no such source, and nothing is wrong with that.
    Absent(String),
}

impl Failure {
    pub fn new(advice: impl Into<String>, cause: impl Into<anyhow::Error>) -> Self {
        Self::Broken { advice: advice.into(), cause: cause.into().root_cause().to_string() }
    }
}

/// What a source needs in order to be up. Each can fail and recover alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Connection,
    Permission,
    /// It sees the pods that are known to run on the node.
    Sight,
    Watches,
}

/// Where one source's facts, state and warnings go.
pub struct Outlet {
    source: Source,
    facts: mpsc::Sender<Fact>,
    up: watch::Sender<Option<bool>>,
    /// Each need that has been tried, with its failure.
    needs: Mutex<BTreeMap<Need, Option<Failure>>>,
    said: Mutex<BTreeSet<String>>,
    sent: AtomicU64,
}

impl Outlet {
    pub fn new(source: Source, facts: mpsc::Sender<Fact>) -> Self {
        let (needs, said, sent) = Default::default();
        Self { source, facts, up: watch::Sender::new(None), needs, said, sent }
    }

    /// Whether the source works; unset until it has been tried.
    pub fn state(&self) -> watch::Receiver<Option<bool>> {
        self.up.subscribe()
    }

    /// The number of facts so far, by which a poller tells whether a look found anything.
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub async fn send(&self, at: Time, pod: &str, what: What) {
        self.sent.fetch_add(1, Relaxed);
        // With the receiver gone, the supervisor is about to end this source.
        let _ = self.facts.send(Fact { at, source: self.source, pod: pod.to_owned(), what }).await;
    }

    pub async fn up(&self) {
        self.judge(Need::Connection, None).await;
    }

    /// Why it is down, if it is.
    pub fn failure(&self) -> Option<Failure> {
        lock(&self.needs).values().flatten().next().cloned()
    }

    /// Notes how one need stands, and tells the engine if the source went up or down by that.
    pub async fn judge(&self, need: Need, failure: Option<Failure>) {
        failure.iter().for_each(|failure| self.report(failure));
        let up = {
            let mut needs = lock(&self.needs);
            needs.insert(need, failure);
            needs.contains_key(&Need::Connection).then(|| needs.values().all(Option::is_none))
        };
        if let Some(up) = up
            && self.up.send_if_modified(|state| state.replace(up) != Some(up))
        {
            tracing::debug!(source = self.source.name(), up, "source changed state");
            self.send(clock::now(), "", What::SourceUp(up)).await;
        }
    }

    /// Logs a failure, unless it has been logged already.
    pub fn report(&self, failure: &Failure) {
        let (Failure::Broken { advice: text, .. } | Failure::Absent(text)) = failure;
        let mut said = lock(&self.said);
        let is_news = said.len() < WARNING_LIMIT && said.insert(text.clone());
        let source = self.source.name();
        match failure {
            Failure::Broken { cause, .. } if is_news => tracing::warn!(source, cause, "{text}"),
            Failure::Absent(_) if is_news => tracing::info!(source, "{text}"),
            _ => tracing::debug!(source, ?failure, "failed again"),
        }
    }
}

pub fn supervise<O: Observer>(mut observer: O, outlet: impl Into<Arc<Outlet>>) {
    let outlet = outlet.into();
    tokio::spawn(async move {
        tokio::select! {
            _ = keep_trying(&mut observer, &outlet) => {}
            () = outlet.facts.closed() => {}
        }
    });
}

async fn keep_trying<O: Observer>(observer: &mut O, outlet: &Outlet) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let Err(failure) = observer.observe(outlet).await;
        if *outlet.up.borrow() == Some(true) && began.elapsed() >= RECOVERED {
            pause = FIRST_PAUSE;
            lock(&outlet.said).clear();
        }
        outlet.judge(Need::Connection, Some(failure)).await;
        // Jitter keeps a cluster's agents from coming back at the API server all at once.
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        pause = (pause * 2).min(O::LONGEST_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails three times, works once and breaks, then works for good.
    struct Flaky(u32);

    impl Observer for Flaky {
        const LONGEST_PAUSE: Duration = Duration::from_secs(1);

        async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
            self.0 += 1;
            if self.0 > 3 {
                outlet.up().await;
            }
            if self.0 > 4 {
                return std::future::pending().await;
            }
            Err(Failure::Absent("not here".into()))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_change_of_state_is_one_fact() {
        let (sender, mut facts) = mpsc::channel(16);
        supervise(Flaky(0), Outlet::new(Source::Cri, sender));
        sleep(RECOVERED).await;
        let states: Vec<_> = std::iter::from_fn(|| facts.try_recv().ok()).map(|fact| fact.what).collect();
        assert_eq!(states, [false, true, false, true].map(What::SourceUp));
    }
}
