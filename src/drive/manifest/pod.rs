//! One Pod or workload to a manifest: the same one whether a person or the API server wrote it.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::documents::Document;
use super::objects::Objects;
use super::{Manifest, Refusals, allowed, environment, references, stand_ins, validate};
use crate::convert;
use crate::lifecycle::spec::Workload;

const CONTAINER_LIMIT: usize = 128;
const VOLUME_LIMIT: usize = 256;
/// The starts of annotations that kubectl and the kubelet keep for themselves.
const BOOKKEEPING: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", "kubernetes.io/config."];

/// What comes before `metadata` and `spec` in the paths of its pod's fields; nothing if it has no pod.
pub fn template_path(document: &Document) -> Option<&'static str> {
    match (document.group(), document.kind.as_str()) {
        ("", "Pod") => Some(""),
        ("", "PodTemplate") => Some("template."),
        ("", "ReplicationController")
        | ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("batch", "Job") => Some("spec.template."),
        ("batch", "CronJob") => Some("spec.jobTemplate.spec.template."),
        _ => None,
    }
}

/// The manifest is fit to run only if nothing was added to `refusals`.
pub fn manifest(document: &Document, name: String, objects: &Objects, refusals: &mut Refusals) -> Option<Manifest> {
    let prefix = template_path(document)?;
    let template = prefix.split_terminator('.').fold(&document.body, |parent, field| &parent[field]);
    let path = format!("{prefix}spec");
    for field in template.as_object().into_iter().flat_map(|fields| fields.keys()) {
        let is_known = ["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str());
        refusals.require(is_known, format_args!("{prefix}{}", field.escape_debug()), "misspelt, or wrongly indented");
    }

    let metadata = ObjectMeta { name: Some(name), ..metadata(document, template, prefix, refusals) };
    let mut spec = if template["spec"].is_null() { json!({}) } else { template["spec"].clone() };
    let tokens = blank_token_volumes(&mut spec);
    stand_ins::claim_templates(&document.body, &mut spec, refusals);
    stand_ins::put_into(&mut spec, &path, refusals);
    allowed::sift(&mut spec, &path, refusals);
    let mut spec: api::PodSpec = decode(&spec, &path, refusals)?;
    if containers(&mut spec).count() > CONTAINER_LIMIT || spec.volumes.iter().flatten().count() > VOLUME_LIMIT {
        refusals.add(path, format_args!("the limits are {CONTAINER_LIMIT} containers and {VOLUME_LIMIT} volumes"));
        return None;
    }
    let mut manifest = Manifest {
        pod: with_defaults(api::Pod { metadata, spec: Some(spec), status: None }),
        workload: (!prefix.is_empty()).then(|| Workload { kind: document.kind.clone(), name: document.name().into() }),
        ..Manifest::default()
    };
    validate::pod(&manifest, &path, refusals);
    references::resolve(&mut manifest, objects, &path, refusals);
    let shared = Arc::new(manifest);
    environment::rehearse(&shared, &path, refusals);
    let mut manifest = Arc::into_inner(shared)?;
    remove_volumes(manifest.pod.spec.as_mut()?, &tokens);
    Some(manifest)
}

fn decode<T: DeserializeOwned>(value: &Value, path: &str, refusals: &mut Refusals) -> Option<T> {
    let refuse = |error: serde_path_to_error::Error<_>| {
        let field = format!("{path}.{}", error.path());
        refusals.add(field.trim_end_matches('.').escape_debug(), error.inner());
    };
    serde_path_to_error::deserialize(value).map_err(refuse).ok()
}

fn metadata(document: &Document, template: &Value, prefix: &str, refusals: &mut Refusals) -> ObjectMeta {
    let mut map = |field: &str| {
        let path = format!("{prefix}metadata.{field}");
        let map: BTreeMap<String, Option<String>> =
            decode::<Option<_>>(&template["metadata"][field], &path, refusals)??;
        let mut map: BTreeMap<_, _> = map.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect();
        map.retain(|key, _| !BOOKKEEPING.iter().any(|start| key.starts_with(start)));
        (!map.is_empty()).then_some(map)
    };
    ObjectMeta {
        namespace: Some(document.namespace().to_owned()),
        labels: map("labels"),
        annotations: map("annotations"),
        ..ObjectMeta::default()
    }
}

/// Finds the token volumes that admission added. They stay, empty, until the checks are over, so that the indexes
/// in field paths are those of the file.
fn blank_token_volumes(spec: &mut Value) -> Vec<String> {
    let volumes = spec.get_mut("volumes").and_then(Value::as_array_mut).into_iter().flatten();
    let blank = |volume: &mut Value| {
        let name = volume["name"].as_str().filter(|name| name.starts_with("kube-api-access-"))?.to_owned();
        volume.as_object_mut()?.remove("projected").map(|_| name)
    };
    volumes.filter_map(blank).collect()
}

fn remove_volumes(spec: &mut api::PodSpec, names: &[String]) {
    fn retain<T>(list: &mut Option<Vec<T>>, keep: impl Fn(&T) -> bool) {
        *list =
            Some(list.take().into_iter().flatten().filter(keep).collect::<Vec<_>>()).filter(|kept| !kept.is_empty());
    }
    retain(&mut spec.volumes, |volume| !names.contains(&volume.name));
    for container in containers(spec) {
        retain(&mut container.volume_mounts, |mount| !names.contains(&mount.name));
    }
}

/// The defaults that depend on other fields.
fn with_defaults(mut pod: api::Pod) -> api::Pod {
    let (_, converted, _) = convert::pod(&pod);
    let spec = pod.spec.get_or_insert_default();
    for volume in spec.volumes.iter_mut().flatten() {
        if *volume == (api::Volume { name: volume.name.clone(), ..api::Volume::default() }) {
            volume.empty_dir = Some(api::EmptyDirVolumeSource::default());
        }
    }
    for (container, seen) in containers(spec).zip(&converted.containers) {
        let pull_policy = if seen.always_pull { "Always" } else { "IfNotPresent" };
        container.image_pull_policy.get_or_insert_with(|| pull_policy.to_owned());
        let resources = container.resources.get_or_insert_default();
        for (resource, limit) in resources.limits.iter().flatten() {
            resources.requests.get_or_insert_default().entry(resource.clone()).or_insert_with(|| limit.clone());
        }
        for port in container.ports.iter_mut().flatten().filter(|_| converted.host_network) {
            port.host_port.get_or_insert(port.container_port);
        }
    }
    pod
}

fn containers(spec: &mut api::PodSpec) -> impl Iterator<Item = &mut api::Container> {
    spec.init_containers.iter_mut().flatten().chain(&mut spec.containers)
}
