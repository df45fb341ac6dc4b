//! What `podspan cluster` knows of a pod or a workload.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{Address, Agent, Finder, Target};
use crate::api::{ListStartupsRequest, Rollout, Startup};
use crate::report::printable;

pub struct Service<'a> {
    finder: &'a Finder,
    /// Unset where the finder's one agent is asked, which may be `podspan cluster` itself.
    own: Option<Agent>,
}

impl<'a> Service<'a> {
    /// Nothing if it is not installed.
    pub async fn find(finder: &'a Finder, given: Option<Address>) -> Result<Option<Self>> {
        let own = match (given, finder) {
            (Some(address), _) => Some(Agent::At(address)),
            (None, Finder::OneAgent { .. }) => None,
            (None, Finder::Backend { .. }) => return Ok(None),
            (None, Finder::Cluster(cluster)) => match cluster.cluster_service().await? {
                Some(pod) => Some(Agent::In(Box::new(pod))),
                None => return Ok(None),
            },
        };
        Ok(Some(Self { finder, own }))
    }

    /// Whether it is known to be `podspan cluster`.
    pub fn is_certain(&self) -> bool {
        self.own.is_some()
    }

    pub async fn latest_rollout(&self, target: &Target) -> Result<Option<Rollout>> {
        let filter = target.filter(self.finder.namespace());
        let mut rollouts: Vec<Rollout> = match (&self.own, self.finder) {
            (Some(own), _) => own.list_of("rollouts", &filter).await?,
            // An agent of an earlier release has no such route.
            (None, Finder::OneAgent { agent, .. }) => agent.list_of("rollouts", &filter).await.unwrap_or_default(),
            (None, Finder::Cluster(_) | Finder::Backend { .. }) => Vec::new(),
        };
        rollouts.retain(|rollout| target.is(&rollout.workload_kind, &rollout.workload));
        let namespaces = Vec::from_iter(rollouts.iter().map(|it| printable(&it.namespace)).collect::<BTreeSet<_>>());
        ensure!(namespaces.len() < 2, "{target} is in the namespaces {}: choose one with -n", namespaces.join(", "));
        Ok(rollouts.pop())
    }

    /// The waits for a node of the target's pods.
    pub async fn waits(&self, target: &Target) -> Result<Vec<Startup>> {
        let filter: ListStartupsRequest = target.filter(self.finder.namespace());
        let Some(own) = &self.own else { return Ok(Vec::new()) };
        own.list(&filter).await
    }
}
