//! Keeps the sources' states true, and reports them for `podspan status`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::events;
use super::options::Options;
use super::sight::{self, Witness};
use super::supervisor::{Failure, Need, Outlet};
use crate::api::status::{Check, PATIENCE};
use crate::lifecycle::fact::Source;

/// The least time between two unasked looks, and how often a source that is down gets one.
const PAUSE: Duration = Duration::from_secs(5);

pub struct Checkup {
    pub options: Options,
    /// Of the sources that run.
    pub outlets: BTreeMap<Source, Arc<Outlet>>,
    pub witnesses: watch::Receiver<Vec<Witness>>,
}

impl Checkup {
    /// While every source is up, it looks only when there are new witnesses.
    pub async fn follow(self: Arc<Self>) {
        let mut witnesses = self.witnesses.clone();
        while witnesses.changed().await.is_ok() {
            loop {
                self.look().await;
                sleep(PAUSE).await;
                if !self.outlets.values().any(|outlet| matches!(outlet.failure(), Some(Failure::Broken { .. }))) {
                    break;
                }
            }
        }
    }

    async fn look(&self) {
        // While the watch is down, its pods may be long gone.
        if self.outlets.get(&Source::Pods).is_none_or(|pods| pods.failure().is_some()) {
            return;
        }
        let looks = self.outlets.iter().map(async |(&source, outlet)| {
            let blindness = sight::blindness(source, &self.options, || self.witnesses.borrow().clone()).await;
            outlet.judge(Need::Sight, blindness).await;
        });
        join_all(looks).await;
    }

    /// Looks afresh, and gives a check for every source of a node.
    pub async fn checks(self: Arc<Self>) -> Vec<Check> {
        let this = self.clone();
        let looking = tokio::spawn(async move {
            let events = this.outlets.get(&Source::Events);
            let permission = events.map(|outlet| events::try_permission(this.options.kubeconfig.as_deref(), outlet));
            tokio::join!(this.look(), join_all(permission));
        });
        // What does not answer in time keeps the state that it had.
        let _ = timeout(PATIENCE, looking).await;
        let check = |source: Source| match self.outlets.get(&source) {
            Some(outlet) => of_a_source(source, outlet),
            None => Check::off(source.name(), "it is not in --sources"),
        };
        Source::OF_THE_NODE.map(check).into()
    }
}

pub fn of_a_source(source: Source, outlet: &Outlet) -> Check {
    match outlet.failure() {
        Some(Failure::Broken { advice, cause }) => Check::failing(source.name(), advice, cause),
        Some(Failure::Absent(why)) => Check::off(source.name(), why),
        None if outlet.state().borrow().is_none() => Check::failing(source.name(), "it has not connected yet", ""),
        None => Check::ok(source.name()),
    }
}
