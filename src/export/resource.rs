//! Whom telemetry is about: a startup's spans belong to its workload, and the rest to the agent.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_semantic_conventions::attribute as semconv;

use super::environment::Environment;
use super::otlp::attribute;
use crate::lifecycle::key;
use crate::lifecycle::trace::{Subject, Trace};

/// The kinds of workload that the semantic conventions name.
const WORKLOADS: [&str; 7] =
    ["deployment", "replicaset", "statefulset", "daemonset", "job", "cronjob", "replicationcontroller"];

type Attributes = BTreeMap<String, String>;

pub struct Resources {
    agent: Attributes,
    /// What is as true of any pod on the node as of the agent: its cluster, zone and the like.
    surroundings: Attributes,
}

impl Resources {
    pub fn new(environment: &Environment, node: &str) -> Self {
        let mut agent = Attributes::new();
        set(&mut agent, semconv::SERVICE_NAME, env!("CARGO_PKG_NAME"));
        set(&mut agent, semconv::SERVICE_VERSION, env!("CARGO_PKG_VERSION"));
        set(&mut agent, semconv::SERVICE_INSTANCE_ID, node);
        set(&mut agent, semconv::K8S_NODE_NAME, node);
        agent.extend(
            environment.pairs("OTEL_RESOURCE_ATTRIBUTES").map_err(|why| environment.ignore(why)).unwrap_or_default(),
        );
        set(&mut agent, semconv::SERVICE_NAME, environment.get("OTEL_SERVICE_NAME").unwrap_or_default());
        let mut surroundings = agent.clone();
        surroundings.retain(|key, _| !identifies_the_agent(key));
        Self { agent, surroundings }
    }

    pub fn agent(&self) -> Resource {
        resource(self.agent.clone())
    }

    /// Those of one replica of `podspan cluster`, which belongs to no node.
    pub fn of_the_cluster(environment: &Environment, replica: &str) -> Self {
        let mut resources = Self::new(environment, "");
        resources.agent.entry(semconv::SERVICE_INSTANCE_ID.into()).or_insert_with(|| replica.to_owned());
        let name = resources.agent.get_mut(semconv::SERVICE_NAME).filter(|name| *name == env!("CARGO_PKG_NAME"));
        name.into_iter().for_each(|name| name.push_str("-cluster"));
        resources
    }

    pub fn of(&self, Trace { subject, .. }: &Trace<impl Subject>) -> Resource {
        let mut attributes = self.surroundings.clone();
        set(&mut attributes, semconv::SERVICE_NAME, subject.workload_name());
        set(&mut attributes, semconv::SERVICE_NAMESPACE, subject.namespace());
        set(&mut attributes, semconv::K8S_NAMESPACE_NAME, subject.namespace());
        if let Some((uid, spec)) = subject.pod() {
            set(&mut attributes, semconv::K8S_POD_NAME, &spec.name);
            set(&mut attributes, semconv::K8S_POD_UID, uid);
            set(&mut attributes, semconv::K8S_NODE_NAME, &spec.node);
        }
        if let Some(workload) = subject.workload() {
            set(&mut attributes, key::WORKLOAD_KIND, &workload.kind);
            if let Some(kind) = WORKLOADS.iter().find(|kind| kind.eq_ignore_ascii_case(&workload.kind)) {
                set(&mut attributes, &format!("k8s.{kind}.name"), &workload.name);
            }
        }
        resource(attributes)
    }
}

fn identifies_the_agent(key: &str) -> bool {
    let mut parts = key.split('.');
    match (parts.next(), parts.next()) {
        (Some("service" | "container" | "process"), _) => true,
        (Some("k8s"), Some(entity)) => {
            ["namespace", "pod", "container"].contains(&entity) || WORKLOADS.contains(&entity)
        }
        _ => false,
    }
}

/// An empty value is an unknown one, and changes nothing.
fn set(attributes: &mut Attributes, key: &str, value: &str) {
    if !value.is_empty() {
        attributes.insert(key.to_owned(), value.to_owned());
    }
}

fn resource(attributes: Attributes) -> Resource {
    let attributes = attributes.into_iter().map(|(key, value)| attribute(key, value)).collect();
    Resource { attributes, ..Resource::default() }
}
