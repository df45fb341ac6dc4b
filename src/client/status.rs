//! Checks a whole install, for `podspan status`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};
use http::StatusCode;
use serde::Serialize;

use super::agent::Refused;
use super::cluster::{AgentPod, Forbidden};
use super::survey::AGENTS_AT_ONCE;
use super::{Address, Agent, Cluster, cures, warn};
use crate::api::status::{Check, PATIENCE, State, Status};

/// An agent's checks and the way to it.
const ANSWER_TIME: Duration = PATIENCE.saturating_add(Duration::from_secs(7));
/// Nodes that can run no agent: Windows, EKS's Fargate and virtual kubelets.
const WITHOUT_AGENTS: [(&str, &str); 3] =
    [("kubernetes.io/os", "windows"), ("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet")];

#[derive(Default, Serialize)]
pub struct Report {
    /// How many nodes or addresses were checked, and replicas of `podspan cluster`.
    pub agents: usize,
    pub replicas: usize,
    pub versions: BTreeSet<String>,
    /// By check: on how many it passed, and on how many it is off.
    pub passed: BTreeMap<String, usize>,
    pub off: BTreeMap<String, usize>,
    pub skipped: Vec<String>,
    pub faults: Vec<Fault>,
}

/// One thing that is wrong, wherever it is.
#[derive(Serialize)]
pub struct Fault {
    pub check: String,
    pub places: Vec<String>,
    pub message: String,
    /// As seen in the first place.
    pub cause: String,
    pub cure: &'static str,
}

impl Report {
    pub async fn of_agents(addresses: Vec<Address>, progress: impl FnMut(usize, usize)) -> Self {
        let mut report = Self { agents: addresses.len(), ..Self::default() };
        report.ask(addresses.into_iter().map(|it| (it.to_string(), Agent::At(it))).collect(), progress).await;
        report
    }

    /// Of the nodes that have these labels.
    pub async fn of_cluster(cluster: &Cluster, labels: &str, progress: impl FnMut(usize, usize)) -> Result<Self> {
        let [mut agents, replicas] = cluster.installed().await?;
        // Of two pods on a node, as in a rollout, the newer one that runs counts.
        agents.sort_by_key(|agent| agent.running_since);
        let mut agents: BTreeMap<_, _> = agents.into_iter().map(|agent| (agent.node.clone(), agent)).collect();
        let nodes = match cluster.nodes(labels).await {
            Err(error) if error.is::<Forbidden>() && labels.is_empty() && !agents.is_empty() => {
                warn("you may not list nodes, so a node that has no agent goes unnoticed");
                agents.keys().filter(|node| !node.is_empty()).map(|node| (node.clone(), BTreeMap::new())).collect()
            }
            nodes => nodes?,
        };
        let (mut report, mut running) = (Self { replicas: replicas.len(), ..Self::default() }, Vec::new());
        for (node, labels) in nodes {
            let has = |(key, value): &(&str, &str)| labels.get(*key).is_some_and(|found| found == value);
            match agents.remove(&node) {
                None if WITHOUT_AGENTS.iter().any(has) => {
                    report.skipped.push(node);
                    continue;
                }
                None => report.fault(&node, Check::failing("agent", "the node has no agent", ""), cures::NO_AGENT),
                Some(pod) => running.extend(report.if_running(node, pod)),
            }
            report.agents += 1;
        }
        anyhow::ensure!(
            report.agents > 0,
            "no node can run an agent{}",
            if labels.is_empty() { "" } else { ": check -l" }
        );
        running.extend(replicas.into_iter().filter_map(|pod| report.if_running(pod.to_string(), pod)));
        report.ask(running, progress).await;
        Ok(report)
    }

    fn if_running(&mut self, place: String, pod: AgentPod) -> Option<(String, Agent)> {
        if pod.running_since.is_none() {
            let check = Check::failing("agent", format!("its pod is not running: {}", pod.waiting), pod.to_string());
            self.fault(&place, check, cures::for_waiting(&pod.waiting));
            return None;
        }
        Some((place, Agent::In(Box::new(pod))))
    }

    async fn ask(&mut self, agents: Vec<(String, Agent)>, mut progress: impl FnMut(usize, usize)) {
        let ask = async |(place, agent): (String, Agent)| {
            let late = |_| anyhow!("no answer within {} s", ANSWER_TIME.as_secs());
            (place, tokio::time::timeout(ANSWER_TIME, agent.status()).await.map_err(late).flatten())
        };
        let (total, mut answers) = (agents.len(), BTreeMap::new());
        let mut asking = std::pin::pin!(stream::iter(agents).map(ask).buffer_unordered(AGENTS_AT_ONCE).enumerate());
        while let Some((index, (place, answer))) = asking.next().await {
            answers.insert(place, answer);
            progress(index + 1, total);
        }
        self.judge(answers);
    }

    fn judge(&mut self, answers: BTreeMap<String, Result<Status>>) {
        let mut counts = BTreeMap::<String, usize>::new();
        answers.values().flatten().for_each(|status| *counts.entry(status.version.clone()).or_default() += 1);
        let usual = counts.iter().max_by_key(|(_, count)| **count).map_or("", |(version, _)| version);
        for (place, answer) in answers {
            let Status { version, checks } = match answer {
                Ok(status) => status,
                Err(error) if error.downcast_ref().is_some_and(|it: &Refused| it.status == StatusCode::NOT_FOUND) => {
                    let check = Check::failing("version", "the agent is from before `podspan status`", "");
                    self.fault(&place, check, cures::VERSIONS);
                    continue;
                }
                Err(error) => {
                    self.fault(&place, Check::failing("agent", "the agent does not answer", format!("{error:#}")), "");
                    continue;
                }
            };
            if version != usual {
                let check = Check::failing("version", format!("it runs {version}, and most run {usual}"), "");
                self.fault(&place, check, cures::VERSIONS);
            }
            for check in checks {
                match check.state {
                    State::Ok => *self.passed.entry(check.name).or_default() += 1,
                    State::Off => *self.off.entry(check.name).or_default() += 1,
                    State::Failing => self.fault(&place, check.clone(), cures::for_message(&check.message)),
                }
            }
        }
        self.versions = counts.into_keys().collect();
    }

    fn fault(&mut self, place: &str, Check { name, message, cause, .. }: Check, cure: &'static str) {
        match self.faults.iter_mut().find(|fault| fault.message == message) {
            // The two sources that share a socket share its fault.
            Some(known) if known.places.last().is_some_and(|last| last == place) => {}
            Some(known) => known.places.push(place.to_owned()),
            None => self.faults.push(Fault { check: name, places: vec![place.to_owned()], message, cause, cure }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_told_once_with_its_nodes_and_the_odd_version_is_named() {
        let blind = |source| Check::failing(source, "no pods: set --runtime-socket", "");
        let status = |version: &str, checks: &[Check]| Ok(Status { version: version.into(), checks: checks.into() });
        let mut report = Report::default();
        report.judge(BTreeMap::from([
            ("a".into(), status("2", &[blind("cri"), blind("containerd"), Check::off("ports", "")])),
            ("b".into(), status("2", &[blind("cri"), Check::ok("files")])),
            ("c".into(), status("1", &[Check::ok("cri"), Check::ok("files")])),
            ("d".into(), Err(anyhow!("connection reset"))),
        ]));
        let faults: Vec<_> = report.faults.iter().map(|it| (&*it.check, it.places.join(" "), it.cure)).collect();
        let socket = "Set host.preset, or host.paths.runtimeSocket";
        assert_eq!(
            faults,
            [("cri", "a b".into(), socket), ("version", "c".into(), cures::VERSIONS), ("agent", "d".into(), "")]
        );
        assert_eq!((report.passed["files"], report.off["ports"]), (2, 1));
    }
}
