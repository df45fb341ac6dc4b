//! What only the API server knows: where a pod is, and which agent is beside it.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use tokio::io::DuplexStream;

use super::{Target, in_time};
use crate::convert;
use crate::report::printable;

const AGENT_LABEL: &str = "app.kubernetes.io/name=podspan";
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
    pub(super) namespace: String,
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
}

pub struct AgentPod {
    pods: Api<Pod>,
    namespace: String,
    name: String,
    port: u16,
    pub(super) running_since: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
#[error("permission missing: {what} {place}. Ask for the roles in docs/explain.md. The API server said: {said}")]
struct Forbidden {
    what: &'static str,
    place: String,
    said: String,
}

impl Cluster {
    pub async fn connect(access: Access, namespace: Option<String>) -> Result<Self> {
        let options = KubeConfigOptions { context: access.context, ..KubeConfigOptions::default() };
        let config = async {
            Ok::<_, Error>(match (access.kubeconfig, &options.context) {
                (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
                (None, Some(_)) => Config::from_kubeconfig(&options).await?,
                (None, None) => Config::infer().await?,
            })
        };
        let advice = "no cluster to ask: set --kubeconfig and --context as for kubectl, or name an agent with --agent";
        let config = config.await.map_err(|error| anyhow!("{advice}: {error}"))?;
        let server = config.cluster_url.to_string();
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let client = Client::try_from(config).with_context(|| format!("the credentials for {server} are unusable"))?;
        Ok(Self { client, server, namespace, agent_namespace: access.agent_namespace })
    }

    pub(super) async fn pod(&self, name: &str) -> Result<Subject> {
        let namespace = &self.namespace;
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let pod = self.call("get pods", Some(namespace), pods.get_opt(name)).await?;
        pod.as_ref().map(Subject::from).with_context(|| {
            format!("no pod {name} in namespace {namespace}: check the name and -n. For a deleted pod, use --agent")
        })
    }

    /// Listing pods takes one permission, where reading selectors would take one for each kind.
    pub(super) async fn pods_of(&self, workload: &Target) -> Result<Vec<Subject>> {
        let namespace = &self.namespace;
        let (mut subjects, mut page) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
        for _ in 0..PAGE_LIMIT {
            let list = self.list(Some(namespace), &page).await?;
            subjects.extend(list.iter().filter(|pod| workload.controls(pod)).map(Subject::from));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                ensure!(!subjects.is_empty(), "no pod of {workload} in namespace {namespace}: check the name and -n");
                return Ok(subjects);
            }
        }
        bail!("namespace {namespace} has more than {} pods: name one of them", PAGE_SIZE * PAGE_LIMIT)
    }

    pub(super) async fn agent_on(&self, node: &str) -> Result<AgentPod> {
        let on_node = ListParams::default().labels(AGENT_LABEL).fields(&format!("spec.nodeName={node}"));
        let on_node = on_node.limit(PAGE_SIZE);
        let first = self.agent_namespace.as_deref().unwrap_or(USUAL_NAMESPACE);
        let mut searched = format!("namespace {first}");
        let mut found = self.list(Some(first), &on_node).await.map(|list| list.items);
        if self.agent_namespace.is_none() && found.as_ref().map_or_else(Error::is::<Forbidden>, Vec::is_empty) {
            match self.list(None, &on_node).await {
                Err(error) if error.is::<Forbidden>() => searched += " (you may not list pods cluster-wide)",
                everywhere => (found, searched) = (Ok(everywhere?.items), "any namespace".to_owned()),
            }
        }
        let agents = found?.into_iter().map(|pod| AgentPod::new(&self.client, &pod));
        let agent = agents.max_by_key(|agent| agent.running_since).with_context(|| {
            format!(
                "no agent on node {node} in {searched}: install podspan, let its DaemonSet tolerate and select \
                 that node, or set --agent-namespace"
            )
        })?;
        ensure!(agent.running_since.is_some(), "the agent {agent} on node {node} is not running: describe that pod");
        Ok(agent)
    }

    async fn list(&self, namespace: Option<&str>, which: &ListParams) -> Result<kube::core::ObjectList<Pod>> {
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
            created: pod.creation_timestamp().map(|time| time.0),
            node: node.ok_or_else(|| format!("pod {} is not scheduled yet: {}", pod.name_any(), scheduler_says(pod))),
        }
    }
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
        let starts = statuses.filter_map(|status| status.state.as_ref()?.running.as_ref()?.started_at.as_ref());
        Self {
            pods: Api::namespaced(client.clone(), &namespace),
            namespace,
            name: pod.name_any(),
            port: port.and_then(|port| port.container_port.try_into().ok()).unwrap_or(USUAL_PORT),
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
