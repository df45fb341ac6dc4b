//! From a name to startups, and to the reason when there are none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use futures::{StreamExt, stream};

use super::backend::Backend;
use super::cluster::{Absent, Subject};
use super::events::Events;
use super::survey::Respondents;
use super::{Address, Agent, Cluster, Target, warn};
use crate::api::{Pod, Startup};
use crate::lifecycle::time::Time;
use crate::report::printable;

const AGENTS_AT_ONCE: usize = 32;
const SCHEDULING_POLL: Duration = Duration::from_secs(1);
/// How long an agent may take to hear of a pod that was bound a moment ago.
const FIRST_SIGHT: Duration = Duration::from_secs(5);

pub enum Finder {
    /// Goes by names. An empty namespace is any.
    OneAgent { agent: Agent, address: Address, namespace: String },
    /// Goes by UIDs, so an earlier pod of the same name is never shown in a pod's place.
    Cluster(Cluster),
    /// Goes by names, like one agent.
    Backend { backend: Box<Backend>, namespace: String },
}

/// One startup as it changes.
pub struct Followed {
    pub startup: Startup,
    events: Events,
}

impl Finder {
    /// A pod's latest startup, or all that are kept of a workload's, oldest first. Never none.
    pub async fn find(&self, target: &Target) -> Result<Vec<Startup>> {
        let mut startups = match self {
            Self::OneAgent { agent, namespace, .. } => by_name(agent, namespace, target).await?,
            Self::Backend { backend, namespace } => {
                in_one_namespace(backend.startups(target, namespace).await?, target)?
            }
            Self::Cluster(cluster) => {
                let subjects = match target.is_pod() {
                    true => cluster.pod(&target.name).await.map(|pod| vec![pod]),
                    false => cluster.pods_of(target).await,
                };
                match subjects {
                    Err(absence) if absence.is::<Absent>() => of_deleted_pods(cluster, target, absence).await?,
                    subjects => across_nodes(cluster, target, subjects?).await?,
                }
            }
        };
        startups.sort_by_key(began);
        Ok(if target.is_pod() { Vec::from_iter(startups.pop()) } else { startups })
    }

    /// A pod's latest startup, once it has one.
    pub async fn follow(&self, target: &Target) -> Result<Followed> {
        match self {
            Self::Backend { .. } => bail!("a backend gets a trace only when it has ended: leave out --follow"),
            Self::OneAgent { agent, namespace, .. } => {
                let following = latest(agent, namespace, target, |pod| target.names(pod));
                tokio::pin!(following);
                if let Ok(followed) = tokio::time::timeout(FIRST_SIGHT, &mut following).await {
                    return followed;
                }
                warn(&format!("waiting for {target} to start"));
                following.await
            }
            Self::Cluster(cluster) => {
                let (subject, node) = once_scheduled(cluster, &target.name).await?;
                let agent = cluster.agent_on(&node).await?;
                let absence = not_kept(&subject, agent.running_since);
                let agent = Agent::In(Box::new(agent));
                let following = latest(&agent, &cluster.namespace, target, |pod| pod.uid == subject.uid);
                tokio::pin!(following);
                if let Ok(followed) = tokio::time::timeout(FIRST_SIGHT, &mut following).await {
                    return followed;
                }
                // Either the agent is slow to reach, or it will never have the startup.
                let kept = agent.list(&target.filter(&cluster.namespace)).await?;
                if kept.iter().any(|startup| is_of(startup, |pod| pod.uid == subject.uid)) {
                    following.await
                } else {
                    Err(absence)
                }
            }
        }
    }
}

impl Finder {
    pub(super) fn namespace(&self) -> &str {
        match self {
            Self::OneAgent { namespace, .. } | Self::Backend { namespace, .. } => namespace,
            Self::Cluster(cluster) => &cluster.namespace,
        }
    }

    /// What the agents of these nodes keep. One that fails has been complained of already, or is too old to have any.
    pub async fn terminations(&self, target: &Target, nodes: BTreeSet<&str>) -> Vec<Startup> {
        let filter = &target.filter(self.namespace());
        let mut found: Vec<Startup> = match self {
            Self::OneAgent { agent, .. } => agent.list_of("terminations", filter).await.unwrap_or_default(),
            Self::Backend { backend, namespace } => backend.terminations(target, namespace).await.unwrap_or_default(),
            Self::Cluster(cluster) => {
                let ask = async |node| {
                    Agent::In(Box::new(cluster.agent_on(node).await?)).list_of("terminations", filter).await
                };
                let answers = stream::iter(nodes.into_iter().filter(|node| !node.is_empty())).map(ask);
                answers.buffer_unordered(AGENTS_AT_ONCE).map(Result::unwrap_or_default).concat().await
            }
        };
        found.retain(|termination| is_of(termination, |pod| target.names(pod)));
        found.sort_by_key(began);
        found
    }
}

impl Followed {
    /// Waits until the startup has changed. Nothing is lost if the call is cancelled.
    pub async fn change(&mut self) -> Result<()> {
        loop {
            let startup = self.events.next().await?;
            if startup.trace_id == self.startup.trace_id {
                self.startup = startup;
                return Ok(());
            }
        }
    }
}

async fn by_name(agent: &Agent, namespace: &str, target: &Target) -> Result<Vec<Startup>> {
    let mut startups = agent.list(&target.filter(namespace)).await?;
    startups.retain(|startup| is_of(startup, |pod| target.names(pod)));
    ensure!(
        !startups.is_empty(),
        "this agent has no startup of {target}: check the name, -n and the node. It may also be from before the \
         agent, or older than its --history-bytes and --keep-startups allow"
    );
    in_one_namespace(startups, target)
}

/// Nothing says any more which node a deleted pod was on, so every agent is asked.
async fn of_deleted_pods(cluster: &Cluster, target: &Target, absence: Error) -> Result<Vec<Startup>> {
    let asked = async {
        let survey = Respondents::in_cluster(cluster).await?.ask(&target.filter(&cluster.namespace), |_, _| {}).await;
        report(&Vec::from_iter(survey.unanswered.iter().map(|(name, why)| anyhow!("{name}: {why}"))));
        let found = Vec::from_iter(survey.startups.into_iter().filter(|it| is_of(it, |pod| target.names(pod))));
        ensure!(!found.is_empty(), "no agent remembers it: if its node is gone, use --jaeger or --tempo");
        Ok(found)
    };
    let found = asked.await.map_err(|error| anyhow!("{absence}. If it was deleted, {error:#}"))?;
    warn(&format!("{target} has no pod now, so this is what the agents remember"));
    Ok(found)
}

pub fn in_one_namespace(startups: Vec<Startup>, target: &Target) -> Result<Vec<Startup>> {
    let namespaces: BTreeSet<_> = startups.iter().flat_map(|it| &it.pod).map(|pod| printable(&pod.namespace)).collect();
    match namespaces.len() {
        2.. if !target.is_pod() => {
            bail!("{target} is in the namespaces {}: choose one with -n", Vec::from_iter(namespaces).join(", "))
        }
        _ => Ok(startups),
    }
}

/// What goes wrong for some of the pods is a warning, as long as another has a startup to show.
async fn across_nodes(cluster: &Cluster, target: &Target, subjects: Vec<Subject>) -> Result<Vec<Startup>> {
    let (mut nodes, mut gaps, mut startups) = (BTreeMap::<_, Vec<_>>::new(), Vec::new(), Vec::new());
    for subject in &subjects {
        match &subject.node {
            Ok(node) => nodes.entry(node).or_default().push(subject),
            Err(_) if subject.waiting.is_some() => startups.extend(subject.waiting.clone()),
            Err(unscheduled) => gaps.push(anyhow!("{unscheduled}")),
        }
    }
    let asked = stream::iter(&nodes).map(|(node, subjects)| on_node(cluster, target, node, subjects));
    let mut answers = asked.buffer_unordered(AGENTS_AT_ONCE);
    while let Some(answer) = answers.next().await {
        match answer {
            Ok((found, missing)) => {
                startups.extend(found);
                gaps.extend(missing);
            }
            Err(error) => gaps.push(error),
        }
    }
    let failure = if startups.is_empty() { gaps.pop() } else { None };
    report(&gaps);
    failure.map_or(Ok(startups), Err)
}

/// The startups of these pods, and why each of the others has none.
async fn on_node(
    cluster: &Cluster,
    target: &Target,
    node: &str,
    subjects: &[&Subject],
) -> Result<(Vec<Startup>, Vec<Error>)> {
    let agent = cluster.agent_on(node).await?;
    let agent_began = agent.running_since;
    let mut startups = Agent::In(Box::new(agent)).list(&target.filter(&cluster.namespace)).await?;
    startups.retain(|startup| is_of(startup, |pod| subjects.iter().any(|subject| subject.uid == pod.uid)));
    let seen: BTreeSet<_> = startups.iter().flat_map(|startup| &startup.pod).map(|pod| &pod.uid).collect();
    let missing = subjects.iter().filter(|subject| !seen.contains(&subject.uid));
    let missing = missing.map(|subject| not_kept(subject, agent_began)).collect();
    Ok((startups, missing))
}

fn report(gaps: &[Error]) {
    const SHOWN: usize = 5;
    gaps.iter().take(SHOWN).for_each(|gap| warn(&format!("left out: {gap:#}")));
    if gaps.len() > SHOWN {
        warn(&format!("left out: {} more pods or nodes", gaps.len() - SHOWN));
    }
}

fn not_kept(subject: &Subject, agent_began: Option<jiff::Timestamp>) -> Error {
    let name = &subject.name;
    if subject.created < agent_began {
        anyhow!("pod {name} is from before its node's agent began, which has no record of it: start the pod again")
    } else {
        anyhow!(
            "the startup of pod {name} is too old to be kept: start the pod again, use --jaeger or --tempo, or raise \
             the agent's --history-bytes. If the pod is new, try again and check the agent's log"
        )
    }
}

async fn once_scheduled(cluster: &Cluster, name: &str) -> Result<(Subject, String)> {
    let mut told = String::new();
    loop {
        let subject = cluster.pod(name).await?;
        match subject.node.clone() {
            Ok(node) => return Ok((subject, node)),
            Err(reason) if reason != told => {
                warn(&reason);
                told = reason;
            }
            Err(_) => {}
        }
        tokio::time::sleep(SCHEDULING_POLL).await;
    }
}

async fn latest(agent: &Agent, namespace: &str, target: &Target, wanted: impl Fn(&Pod) -> bool) -> Result<Followed> {
    // The stream does not say where the kept startups end, so only a list can tell which is the latest.
    let filter = target.filter(namespace);
    let kept = agent.list(&filter).await?.into_iter().filter(|startup| is_of(startup, &wanted)).max_by_key(began);
    let mut events = agent.watch(&filter).await?;
    if let Some(startup) = kept {
        return Ok(Followed { startup, events });
    }
    loop {
        let startup = events.next().await.with_context(|| format!("while waiting for {target}"))?;
        if is_of(&startup, &wanted) {
            return Ok(Followed { startup, events });
        }
    }
}

fn is_of(startup: &Startup, wanted: impl Fn(&Pod) -> bool) -> bool {
    startup.pod.as_ref().is_some_and(wanted)
}

fn began(startup: &Startup) -> Option<Time> {
    startup.start.map(Time::from)
}
