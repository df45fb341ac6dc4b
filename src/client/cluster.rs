//! What only the API server knows: where a pod is, and which agent is beside it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{ObjectList, PartialObjectMeta};
use kube::{Api, Client, Config, ResourceExt};
use tokio::io::DuplexStream;

use super::{Target, in_time, proxy};
use crate::api::Startup;
use crate::convert;
use crate::lifecycle::cluster::ClusterEngine;
use crate::lifecycle::spec::PodSpec;
use crate::report::printable;
use crate::system::clock;

const AGENT_LABEL: &str = "app.kubernetes.io/name=podspan";
const CLUSTER_LABEL: &str = "app.kubernetes.io/name=podspan-cluster";
const USUAL_NAMESPACE: &str = "podspan";
const USUAL_PORT: u16 = 9465;
const PAGE_SIZE: u32 = 500;
const PAGE_LIMIT: u32 = 100;

#[derive(clap::Args)]
pub struct Access {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, value_name = "FILE", conflicts_with = "agent")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", conflicts_with = "agent")]
    context: Option<String>,
    /// Where the agents run [default: podspan, then any namespace]
    #[arg(long, env = "PODSPAN_AGENT_NAMESPACE", value_name = "NAMESPACE")]
    agent_namespace: Option<String>,
}

pub struct Cluster {
    client: Client,
    server: String,
    pub namespace: String,
    agent_namespace: Option<String>,
}

/// A pod that was asked about.
pub(super) struct Subject {
    pub name: String,
    /// The one that its node knows it by.
    pub uid: String,
    pub created: Option<Timestamp>,
    /// Its node, or why it has none.
    pub node: Result<String, String>,
    /// Its wait so far, if it has no node.
    pub waiting: Option<Startup>,
}

pub struct AgentPod {
    pods: Api<Pod>,
    namespace: String,
    name: String,
    pub(super) node: String,
    port: u16,
    pub(super) running_since: Option<Timestamp>,
    /// Why its container is not running, as its status says.
    pub(super) waiting: String,
}

#[derive(Debug, thiserror::Error)]
#[error("permission missing: {what} {place}. Ask for the roles in docs/security.md. The API server said: {said}")]
pub(super) struct Forbidden {
    what: &'static str,
    place: String,
    said: String,
}

/// The API server has no such pod, or no pod of such a workload.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Absent(String);

impl Cluster {
    pub async fn connect(access: Access, namespace: Option<String>) -> Result<Self> {
        let options = KubeConfigOptions { context: access.context, ..KubeConfigOptions::default() };
        let config = async {
            Ok::<_, Error>(match (&access.kubeconfig, &options.context) {
                (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
                (None, Some(_)) => Config::from_kubeconfig(&options).await?,
                (None, None) => Config::infer().await?,
            })
        };
        let advice = "no cluster to ask: set --kubeconfig and --context as for kubectl, or name an agent with --agent";
        let mut config = config.await.map_err(|error| anyhow!("{advice}: {error}"))?;
        // In a pod there is no file.
        let file = access.kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from).unwrap_or_default();
        let named = proxy::named_in(file, options.context.as_deref());
        config.proxy_url = proxy::choose(&config.cluster_url, named, config.proxy_url.take())?;
        let server = config.cluster_url.to_string();
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let client = Client::try_from(config).with_context(|| format!("the credentials for {server} are unusable"))?;
        Ok(Self { client, server, namespace, agent_namespace: access.agent_namespace })
    }

    pub(super) async fn pod(&self, name: &str) -> Result<Subject> {
        let namespace = &self.namespace;
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let pod = self.call("get pods", Some(namespace), pods.get_opt(name)).await?;
        let absent = || Absent(format!("no pod {name} in namespace {namespace}: check the name and -n")).into();
        pod.as_ref().map(Subject::from).ok_or_else(absent)
    }

    /// Listing pods takes one permission, where reading selectors would take one for each kind.
    pub(super) async fn pods_of(&self, workload: &Target) -> Result<Vec<Subject>> {
        let namespace = &self.namespace;
        let of_it = |pod: &Pod| workload.controls(pod).then(|| Subject::from(pod));
        let subjects = self.pages(Some(namespace), ListParams::default(), of_it).await?;
        if subjects.is_empty() {
            let none = format!("no pod of {workload} in namespace {namespace}");
            return Err(match self.refusal_of(workload).await {
                Some(why) => anyhow!("{none}: the API server refuses them: {}", printable(&why)),
                None => Absent(format!("{none}: check the name and -n")).into(),
            });
        }
        Ok(subjects)
    }

    /// What a Deployment's status says, if the user may read it.
    async fn refusal_of(&self, workload: &Target) -> Option<String> {
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), &self.namespace);
        let deployment = in_time(deployments.get(&workload.name)).await.ok()?.ok()?;
        let object = Some(convert::object::deployment(deployment))
            .filter(|it| workload.is(&it.workload.kind, &it.workload.name))?;
        Some(object.refused?.1.message)
    }

    /// The pods with these labels, in the namespace or else everywhere.
    pub(super) async fn selected(&self, namespace: Option<&str>, labels: &str) -> Result<Vec<PodSpec>> {
        self.pages(namespace, ListParams::default().labels(labels), |pod| Some(convert::pod(pod).1)).await
    }

    async fn pages<T>(
        &self,
        namespace: Option<&str>,
        which: ListParams,
        keep: impl Fn(&Pod) -> Option<T>,
    ) -> Result<Vec<T>> {
        pages(which, async |page| self.list(namespace, page).await, keep).await
    }

    /// The name and labels of each node that has these labels.
    pub(super) async fn nodes(&self, labels: &str) -> Result<Vec<(String, BTreeMap<String, String>)>> {
        let nodes = Api::<PartialObjectMeta<Node>>::all(self.client.clone());
        let list = async |page: &ListParams| self.call("list nodes", None, nodes.list(page)).await;
        pages(ListParams::default().labels(labels), list, |node| Some((node.name_any(), node.labels().clone()))).await
    }

    /// podspan's own pods, and where they were looked for.
    async fn own_pods(&self, which: ListParams) -> Result<(Vec<AgentPod>, String)> {
        let own = |pod: &Pod| Some(AgentPod::new(&self.client, pod));
        let first = self.agent_namespace.as_deref().unwrap_or(USUAL_NAMESPACE);
        let mut searched = format!("namespace {first}");
        let mut found = self.pages(Some(first), which.clone(), own).await;
        if self.agent_namespace.is_none() && found.as_ref().map_or_else(Error::is::<Forbidden>, Vec::is_empty) {
            match self.pages(None, which, own).await {
                Err(error) if error.is::<Forbidden>() => searched += " (you may not list pods cluster-wide)",
                everywhere => (found, searched) = (Ok(everywhere?), "any namespace".to_owned()),
            }
        }
        Ok((found?, searched))
    }

    /// The agents and the replicas of `podspan cluster`, running or not.
    pub(super) async fn installed(&self) -> Result<[Vec<AgentPod>; 2]> {
        let with = |label| self.own_pods(ListParams::default().labels(label));
        let ((agents, _), (replicas, _)) = futures::try_join!(with(AGENT_LABEL), with(CLUSTER_LABEL))?;
        Ok([agents, replicas])
    }

    pub(super) async fn agents(&self) -> Result<Vec<AgentPod>> {
        let (agents, searched) = self.own_pods(ListParams::default().labels(AGENT_LABEL)).await?;
        ensure!(!agents.is_empty(), "no agent in {searched}: install podspan, or set --agent-namespace");
        Ok(agents)
    }

    /// The replica of `podspan cluster` that has run for longest, and so has seen most.
    pub(super) async fn cluster_service(&self) -> Result<Option<AgentPod>> {
        let (replicas, _) = self.own_pods(ListParams::default().labels(CLUSTER_LABEL)).await?;
        Ok(replicas.into_iter().filter(|it| it.running_since.is_some()).min_by_key(|it| it.running_since))
    }

    pub(super) async fn agent_on(&self, node: &str) -> Result<AgentPod> {
        let on_node = ListParams::default().labels(AGENT_LABEL).fields(&format!("spec.nodeName={node}"));
        let (agents, searched) = self.own_pods(on_node).await?;
        let agent = agents.into_iter().max_by_key(|agent| agent.running_since).with_context(|| {
            format!(
                "no agent on node {node} in {searched}: install podspan, let its DaemonSet tolerate and select \
                 that node, or set --agent-namespace"
            )
        })?;
        ensure!(agent.running_since.is_some(), "the agent {agent} on node {node} is not running: describe that pod");
        Ok(agent)
    }

    async fn list(&self, namespace: Option<&str>, which: &ListParams) -> Result<ObjectList<Pod>> {
        let pods = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        self.call("list pods", namespace, pods.list(which)).await
    }

    async fn call<T>(
        &self,
        what: &'static str,
        namespace: Option<&str>,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let answer = in_time(call).await.with_context(|| format!("cannot reach {}", self.server))?;
        answer.map_err(|error| explained(error, what, namespace))
    }
}

async fn pages<K: Clone, T>(
    which: ListParams,
    list: impl AsyncFn(&ListParams) -> Result<ObjectList<K>>,
    keep: impl Fn(&K) -> Option<T>,
) -> Result<Vec<T>> {
    let (mut kept, mut page) = (Vec::new(), which.limit(PAGE_SIZE));
    for _ in 0..PAGE_LIMIT {
        let list = list(&page).await?;
        kept.extend(list.iter().filter_map(&keep));
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(kept);
        }
    }
    bail!("there are more than {} objects to look through: name one of them, or fewer", PAGE_SIZE * PAGE_LIMIT)
}

fn explained(error: kube::Error, what: &'static str, namespace: Option<&str>) -> Error {
    let place = namespace.map_or("cluster-wide".to_owned(), |namespace| format!("in namespace {namespace}"));
    match error {
        kube::Error::Api(status) => {
            let said = printable(&status.message).into_owned();
            match status.code {
                401 => anyhow!("the API server does not accept your credentials: log in again, or check --context"),
                403 => Forbidden { what, place, said }.into(),
                _ => anyhow!("cannot {what} {place}: {said}"),
            }
        }
        other => Error::from(other).context(format!("cannot {what} {place}: check that kubectl reaches the cluster")),
    }
}

impl From<&Pod> for Subject {
    fn from(pod: &Pod) -> Self {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).filter(|node| !node.is_empty());
        Self {
            name: pod.name_any(),
            uid: convert::pod(pod).0,
            waiting: unscheduled(pod),
            created: pod.creation_timestamp().map(|time| time.0),
            node: node.ok_or_else(|| format!("pod {} is not scheduled yet: {}", pod.name_any(), scheduler_says(pod))),
        }
    }
}

fn unscheduled(pod: &Pod) -> Option<Startup> {
    let object = Some(convert::object::pod(pod)).filter(|object| object.node.is_empty())?;
    let startup = ClusterEngine::describe_unscheduled(&pod.uid()?, &object, clock::now())?;
    Some(Startup { reconstructed: false, ..(&startup).into() })
}

fn scheduler_says(pod: &Pod) -> String {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let Some(condition) = conditions.find(|condition| condition.type_ == "PodScheduled") else {
        return "no scheduler has tried it; if that lasts, check its schedulerName".to_owned();
    };
    let words: Vec<_> = [&condition.reason, &condition.message].into_iter().flatten().map(|it| printable(it)).collect();
    words.join(": ")
}

impl AgentPod {
    fn new(client: &Client, pod: &Pod) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
        let port = ports.find(|port| port.name.as_deref() == Some("api"));
        let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let waiting = statuses.clone().find_map(|status| status.state.as_ref()?.waiting.as_ref()?.reason.clone());
        let starts = statuses.filter_map(|status| status.state.as_ref()?.running.as_ref()?.started_at.as_ref());
        Self {
            pods: Api::namespaced(client.clone(), &namespace),
            namespace,
            name: pod.name_any(),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default(),
            port: port.and_then(|port| port.container_port.try_into().ok()).unwrap_or(USUAL_PORT),
            waiting: waiting.or_else(|| pod.status.as_ref()?.phase.clone()).unwrap_or_default(),
            running_since: starts.map(|time| time.0).max(),
        }
    }

    /// A connection to its API port. The forwarding ends when the stream is dropped.
    pub(super) async fn forward(&self) -> Result<DuplexStream> {
        let forwarder = self.pods.portforward(&self.name, &[self.port]).await;
        let refused = |error| explained(error, "get and create pods/portforward", Some(&self.namespace));
        forwarder.map_err(refused)?.take_stream(self.port).context("the port-forward has no stream")
    }
}

impl fmt::Display for AgentPod {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}
