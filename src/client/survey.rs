//! Asks every agent at once, for `podspan top`.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};

use super::{Address, Agent, Cluster};
use crate::api::{ListStartupsRequest, Rollout, Startup};

/// With these, 200 agents take 8 s if not one of them answers.
pub(super) const AGENTS_AT_ONCE: usize = 100;
const PATIENCE: Duration = Duration::from_secs(4);

/// Whom to ask, each with the name to complain of it by.
pub struct Respondents(Vec<(String, Agent)>);

#[derive(Default)]
pub struct Survey {
    pub startups: Vec<Startup>,
    pub rollouts: Vec<Rollout>,
    pub answered: usize,
    /// By node: why its agent gave no answer.
    pub unanswered: BTreeMap<String, String>,
}

impl Respondents {
    pub fn at(addresses: Vec<Address>) -> Self {
        Self(addresses.into_iter().map(|address| (address.to_string(), Agent::At(address))).collect())
    }

    /// Every agent, and `podspan cluster` if it is there.
    pub async fn in_cluster(cluster: &Cluster) -> Result<Self> {
        let (agents, service) = futures::try_join!(cluster.agents(), cluster.cluster_service())?;
        let agents = agents.into_iter().map(|pod| (format!("node {}", pod.node), pod));
        let all = service.map(|pod| ("podspan cluster".to_owned(), pod)).into_iter().chain(agents);
        Ok(Self(all.map(|(name, pod)| (name, Agent::In(Box::new(pod)))).collect()))
    }

    /// `progress` is told how many of how many are done.
    pub async fn ask(self, filter: &ListStartupsRequest, mut progress: impl FnMut(usize, usize)) -> Survey {
        let ask = async |(name, agent): (String, Agent)| {
            let wants_rollouts = filter.stuck.is_some() && !name.starts_with("node ");
            let rollouts = async { if wants_rollouts { agent.list_of("rollouts", filter).await.ok() } else { None } };
            let answer = tokio::time::timeout(PATIENCE, futures::future::join(agent.list(filter), rollouts)).await;
            let late = |_| anyhow!("{}: no answer within {} s", agent.failure(), PATIENCE.as_secs());
            (name, answer.map_err(late).and_then(|(startups, rollouts)| Ok((startups?, rollouts.unwrap_or_default()))))
        };
        let (total, mut survey) = (self.0.len(), Survey::default());
        let mut answers = std::pin::pin!(stream::iter(self.0).map(ask).buffer_unordered(AGENTS_AT_ONCE));
        while let Some((name, answer)) = answers.next().await {
            match answer {
                Ok((startups, rollouts)) => {
                    survey.startups.extend(startups);
                    survey.rollouts.extend(rollouts);
                    survey.answered += 1;
                }
                Err(error) => _ = survey.unanswered.insert(name, format!("{error:#}")),
            }
            progress(survey.answered + survey.unanswered.len(), total);
        }
        survey.startups = super::join::one_for_each_trace(survey.startups);
        survey
    }
}

impl Survey {
    /// Keeps the workloads that have a pod with these labels now, so that their earlier pods count too.
    pub async fn select(&mut self, cluster: &Cluster, namespace: Option<&str>, labels: &str) -> Result<()> {
        let pods = cluster.selected(namespace, labels).await?.into_iter();
        let chosen: HashSet<_> = pods.map(|pod| (pod.namespace, pod.workload.map_or(pod.name, |it| it.name))).collect();
        let is_chosen = |namespace: &String, name: &String| chosen.contains(&(namespace.clone(), name.clone()));
        self.rollouts.retain(|rollout| is_chosen(&rollout.namespace, &rollout.workload));
        self.startups.retain(|startup| {
            startup.pod.as_ref().is_some_and(|it| {
                is_chosen(&it.namespace, if it.workload_name.is_empty() { &it.name } else { &it.workload_name })
            })
        });
        Ok(())
    }
}
