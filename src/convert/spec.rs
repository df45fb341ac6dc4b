//! A pod's metadata and spec.

use std::collections::{BTreeSet, HashSet};

use k8s_openapi::api::core::v1 as api;

use super::container::{container, mounts, restart_policy};
use super::{CONFIG_SEEN, MIRROR, annotation, each, injected, rfc3339, time};
use crate::lifecycle::spec::{FsGroupPolicy, Mirror, PodSpec, Role, Volume, Workload};
use crate::lifecycle::time::{Micros, Time};

/// A number in a Job's name that is further than this from the present is no schedule.
const SCHEDULE_REACH: Micros = Micros::seconds(90 * 24 * 3600);

pub fn spec(pod: &api::Pod) -> PodSpec {
    let empty = api::PodSpec::default();
    let spec = pod.spec.as_ref().unwrap_or(&empty);
    let name = pod.metadata.name.clone().unwrap_or_default();
    let created = time(&pod.metadata.creation_timestamp).unwrap_or_default();

    let init = each(&spec.init_containers).map(|init| match init.restart_policy.as_deref() {
        Some("Always") => (init, Role::Sidecar),
        _ => (init, Role::Init),
    });
    let containers = init.chain(spec.containers.iter().map(|regular| (regular, Role::Regular)));
    let used: HashSet<_> =
        containers.clone().flat_map(|(container, _)| mounts(container)).map(|it| it.volume).collect();
    let volumes: Vec<_> =
        each(&spec.volumes).filter(|volume| used.contains(&volume.name)).map(|used| volume(&name, used)).collect();

    let is_injected = injected::test(pod);
    PodSpec {
        namespace: pod.metadata.namespace.clone().unwrap_or_default(),
        name,
        node: spec.node_name.clone().unwrap_or_default(),
        workload: workload(pod, created),
        created,
        mirror: annotation(pod, MIRROR).map(|_| Mirror {
            uid: pod.metadata.uid.clone().unwrap_or_default(),
            received: annotation(pod, CONFIG_SEEN).and_then(rfc3339),
        }),
        restart_policy: restart_policy(&spec.restart_policy).unwrap_or_default(),
        host_network: spec.host_network.unwrap_or_default(),
        has_own_limits: spec.resources.as_ref().is_some_and(|resources| resources.limits.is_some()),
        runtime_class: spec.runtime_class_name.clone(),
        fs_group: spec.security_context.as_ref().and_then(fs_group),
        claims: claims(spec, pod.status.as_ref()),
        devices: devices(containers.clone().map(|(container, _)| container)),
        containers: containers.map(|(each, role)| container(each, role, &volumes, is_injected(&each.name))).collect(),
        volumes,
        readiness_gates: each(&spec.readiness_gates).map(|gate| gate.condition_type.clone()).collect(),
        traceparent: annotation(pod, "traceparent").filter(|value| is_traceparent(value)).map(str::to_owned),
    }
}

/// Goes by the names that controllers give to what they make, which costs no API request.
pub(super) fn workload(pod: &api::Pod, created: Time) -> Option<Workload> {
    let owner = each(&pod.metadata.owner_references).find(|owner| owner.controller == Some(true))?;
    let template_hash = pod.metadata.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
    let is_schedule = |minutes: i64| (Time(0) + Micros::seconds(60).times(minutes)).distance(created) < SCHEDULE_REACH;
    let (kind, name) = match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
        ("Node", _) => return None,
        ("ReplicaSet", Some((name, hash))) if template_hash.is_some_and(|label| label == hash) => ("Deployment", name),
        ("Job", Some((name, minutes))) if minutes.parse().is_ok_and(is_schedule) => ("CronJob", name),
        (kind, _) => (kind, owner.name.as_str()),
    };
    Some(Workload { kind: kind.to_owned(), name: name.to_owned() })
}

fn volume(pod_name: &str, volume: &api::Volume) -> Volume {
    // Whichever field is set beside the name selects the kind, and there are thirty of them.
    let fields = serde_json::to_value(volume).unwrap_or_default();
    let kind = fields.as_object().and_then(|fields| fields.keys().find(|field| *field != "name"));
    let generated_claim = volume.ephemeral.as_ref().map(|_| format!("{pod_name}-{}", volume.name));
    Volume {
        name: volume.name.clone(),
        kind: kind.map_or("emptyDir", String::as_str).to_owned(),
        driver: volume.csi.as_ref().map(|csi| csi.driver.clone()),
        claim: volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or(generated_claim),
        token: volume
            .projected
            .iter()
            .flat_map(|projected| each(&projected.sources))
            .any(|source| source.service_account_token.is_some()),
        image: volume.image.as_ref().and_then(|image| image.reference.clone()),
    }
}

fn fs_group(context: &api::PodSecurityContext) -> Option<FsGroupPolicy> {
    context.fs_group.map(|_| match context.fs_group_change_policy.as_deref() {
        Some("OnRootMismatch") => FsGroupPolicy::OnRootMismatch,
        _ => FsGroupPolicy::Always,
    })
}

fn claims(spec: &api::PodSpec, status: Option<&api::PodStatus>) -> Vec<String> {
    let generated = |name: &str| {
        each(&status?.resource_claim_statuses).find(|claim| claim.name == name)?.resource_claim_name.clone()
    };
    let for_extended_resources = status.and_then(|status| status.extended_resource_claim_status.as_ref());
    each(&spec.resource_claims)
        .filter_map(|claim| claim.resource_claim_name.clone().or_else(|| generated(&claim.name)))
        .chain(for_extended_resources.map(|claim| claim.resource_claim_name.clone()))
        .collect()
}

/// An extended resource has a domain that is not Kubernetes' own, and must be given as a limit.
fn devices<'a>(containers: impl Iterator<Item = &'a api::Container>) -> Vec<String> {
    let limits = containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref()).flatten();
    let extended =
        limits.filter(|(name, amount)| name.contains('/') && !name.contains("kubernetes.io/") && amount.0 != "0");
    extended.map(|(name, _)| name.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

fn is_traceparent(value: &str) -> bool {
    let is_hex = |part: &str, length| part.len() == length && part.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
    let is_id = |part: &str, length| is_hex(part, length) && part.chars().any(|digit| digit != '0');
    let parts: Vec<_> = value.splitn(4, '-').collect();
    matches!(parts[..], ["00", trace, span, flags] if is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2))
}
