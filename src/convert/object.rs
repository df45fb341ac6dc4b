//! The objects that `podspan cluster` reads: pods, workloads, their revisions, and a few Events.

use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{Event, Pod, PodCondition, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::PartialObjectMeta;

use super::refusal::refusal;
use super::{container, cut, each, spec, status, time};
use crate::lifecycle::fact::{ContainerStatus, Phase};
use crate::lifecycle::object::{
    DAEMON_SET, DEPLOYMENT, Kill, Object, PodObject, Refusal, Revision, SIGKILL_EXIT, STATEFUL_SET, Strategy,
    WorkloadObject,
};
use crate::lifecycle::spec::{Handler, Workload};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::unschedulable;

/// The most gates and killed containers that are kept of a pod.
const LIST_LIMIT: usize = 8;

pub fn pod(pod: &Pod) -> PodObject {
    let (spec, shown) = (pod.spec.as_ref(), status::status(pod, false));
    let condition = |kind: &str| each(&pod.status.as_ref()?.conditions).find(|condition| condition.type_ == kind);
    let scheduled = condition("PodScheduled");
    let refused = scheduled.filter(|it| it.status == "False" && it.reason.as_deref() != Some("SchedulingGated"));
    let preemption = condition("DisruptionTarget").filter(|it| it.reason.as_deref() == Some("PreemptionByScheduler"));
    let created = time(&pod.metadata.creation_timestamp).unwrap_or_default();
    let label = |key: &str| pod.metadata.labels.as_ref()?.get(key);
    let gates = spec.iter().flat_map(|spec| each(&spec.scheduling_gates));
    PodObject {
        namespace: pod.metadata.namespace.clone().unwrap_or_default(),
        name: pod.metadata.name.clone().unwrap_or_default(),
        created,
        workload: spec::workload(pod, created),
        hash: label("pod-template-hash").or(label("controller-revision-hash")).map(|it| hash(it)).unwrap_or_default(),
        node: spec.and_then(|spec| spec.node_name.clone()).unwrap_or_default(),
        gates: gates.take(LIST_LIMIT).map(|gate| gate.name.clone()).collect(),
        scheduled: scheduled.and_then(|condition| time(&condition.last_transition_time)),
        unschedulable: refused.map(scheduler_refusal),
        nominated_node: pod.status.as_ref().and_then(|it| it.nominated_node_name.clone()).unwrap_or_default(),
        ready: shown.ready.filter(|ready| ready.holds).map(|ready| ready.since.unwrap_or(created)),
        failing: shown.containers.iter().find_map(failing),
        deletion: shown.deletion.map(|deletion| (deletion.requested, deletion.grace)),
        preempted: preemption.is_some_and(|condition| condition.status == "True"),
        finished: matches!(shown.phase, Phase::Succeeded | Phase::Failed),
        kills: if shown.deleting { kills(pod, &shown.containers) } else { Vec::new() },
        gone: false,
    }
}

fn scheduler_refusal(condition: &PodCondition) -> Refusal {
    let message = condition.message.as_deref().unwrap_or_default();
    let failed = condition.reason.as_deref() == Some("SchedulerError");
    let reason = if failed { unschedulable::SCHEDULER_ERROR } else { unschedulable::classify(message) };
    Refusal { reason: reason.to_owned(), message: cut(verdict(message)) }
}

/// The scheduler's sentence, without what it adds about preemption and claims to nearly every one.
fn verdict(message: &str) -> &str {
    let end = [" no new claims to deallocate", " preemption:"].iter().filter_map(|tail| message.find(tail)).min();
    message[..end.unwrap_or(message.len())].trim_end_matches(['.', ',', ' '])
}

fn failing(container: &ContainerStatus) -> Option<(String, Refusal)> {
    let waiting =
        container.waiting.clone().filter(|it| !["ContainerCreating", "PodInitializing"].contains(&&*it.reason))?;
    Some((container.name.clone(), Refusal { reason: waiting.reason, message: waiting.message }))
}

fn kills(pod: &Pod, shown: &[ContainerStatus]) -> Vec<Kill> {
    let exits = || shown.iter().filter_map(|it| Some((&it.name, it.current.as_ref()?.exit.as_ref()?)));
    let (killed, others): (Vec<_>, Vec<_>) =
        exits().partition(|(_, it)| it.code == SIGKILL_EXIT && it.reason != "OOMKilled");
    let hook = |name: &str| {
        let mut all = pod.spec.iter().flat_map(|spec| each(&spec.init_containers).chain(&spec.containers));
        match all.find(|container| container.name == name).and_then(container::pre_stop) {
            None => Some(Micros::ZERO),
            Some(Handler::Sleep { seconds }) => Some(Micros::seconds(seconds.into())),
            Some(_) => None,
        }
    };
    let before = |at: Time| others.iter().map(|(_, exit)| exit.at).filter(|&other| other < at).max();
    let killed = killed.iter().take(LIST_LIMIT);
    killed
        .map(|(name, exit)| Kill {
            container: (*name).clone(),
            at: exit.at,
            hook: hook(name),
            others_exited: before(exit.at),
        })
        .collect()
}

/// A revision's name, and a StatefulSet pod's label, end in the hash.
fn hash(name: &str) -> String {
    name.rsplit('-').next().unwrap_or_default().to_owned()
}

fn count(number: Option<i32>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// A number of pods, or a share of `desired`. `pkg/util/intstr`, `GetScaledValueFromIntOrPercent`.
fn scaled(value: Option<&IntOrString>, desired: u32, round_up: bool) -> u32 {
    match value {
        Some(IntOrString::Int(number)) => count(Some(*number)),
        Some(IntOrString::String(share)) => {
            let hundredths = u64::from(desired) * u64::from(share.trim_end_matches('%').parse::<u32>().unwrap_or(0));
            (if round_up { hundredths.div_ceil(100) } else { hundredths / 100 }).try_into().unwrap_or(u32::MAX)
        }
        None => 0,
    }
}

fn workload(kind: &str, metadata: &ObjectMeta, template: &PodTemplateSpec, min_ready: Option<i32>) -> WorkloadObject {
    let pod = template.spec.iter();
    let has_claim = pod.clone().flat_map(|spec| each(&spec.volumes)).any(|it| it.persistent_volume_claim.is_some());
    let mut ports = pod.flat_map(|spec| &spec.containers).flat_map(|container| each(&container.ports));
    WorkloadObject {
        namespace: metadata.namespace.clone().unwrap_or_default(),
        workload: Workload { kind: kind.to_owned(), name: metadata.name.clone().unwrap_or_default() },
        generation: metadata.generation.unwrap_or(0),
        min_ready: Micros::seconds(count(min_ready).into()),
        exclusive: has_claim || ports.any(|port| port.host_port.is_some()),
        ..WorkloadObject::default()
    }
}

pub fn deployment(Deployment { metadata, spec, status }: Deployment) -> WorkloadObject {
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let (desired, strategy) = (count(spec.replicas), spec.strategy.unwrap_or_default());
    let condition = |kind: &str| each(&status.conditions).find(|condition| condition.type_ == kind);
    let progress = |reason: &str| condition("Progressing").filter(|it| it.reason.as_deref() == Some(reason));
    let refused =
        condition("ReplicaFailure").filter(|it| it.status == "True" && it.reason.as_deref() == Some("FailedCreate"));
    WorkloadObject {
        observed_generation: status.observed_generation.unwrap_or(0),
        strategy: strategy.rolling_update.map_or(Strategy::Recreate, |rolling| Strategy::Rolling {
            surge: scaled(rolling.max_surge.as_ref(), desired, true),
            unavailable: scaled(rolling.max_unavailable.as_ref(), desired, false),
        }),
        desired,
        total: count(status.replicas),
        updated: count(status.updated_replicas),
        available: count(status.available_replicas),
        paused: spec.paused.unwrap_or_default(),
        rolled_out: condition("Progressing").and_then(|it| match it.reason.as_deref()? {
            "DeploymentPaused" | "DeploymentResumed" => None,
            reason => Some(reason == "NewReplicaSetAvailable"),
        }),
        deadline_passed: progress("ProgressDeadlineExceeded").and_then(|it| time(&it.last_update_time)),
        refused: refused.and_then(|it| Some((time(&it.last_transition_time)?, refusal(it.message.as_deref()?)))),
        ..workload(DEPLOYMENT, &metadata, &spec.template, spec.min_ready_seconds)
    }
}

pub fn stateful_set(StatefulSet { metadata, spec, status }: StatefulSet) -> WorkloadObject {
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let (desired, strategy) = (count(spec.replicas), spec.update_strategy.unwrap_or_default());
    let rolling = strategy.rolling_update.unwrap_or_default();
    let unavailable = scaled(rolling.max_unavailable.as_ref(), desired, false).max(1);
    WorkloadObject {
        observed_generation: status.observed_generation.unwrap_or(0),
        strategy: rolling_unless_on_delete(strategy.type_, 0, unavailable),
        desired,
        total: count(Some(status.replicas)),
        updated: count(status.updated_replicas),
        // kubectl does not wait out the last pod's minReadySeconds.
        available: count(status.ready_replicas),
        partition: count(rolling.partition),
        ..workload(STATEFUL_SET, &metadata, &spec.template, spec.min_ready_seconds)
    }
}

pub fn daemon_set(DaemonSet { metadata, spec, status }: DaemonSet) -> WorkloadObject {
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let (desired, strategy) = (count(Some(status.desired_number_scheduled)), spec.update_strategy.unwrap_or_default());
    let rolling = strategy.rolling_update.unwrap_or_default();
    let [surge, unavailable] =
        [rolling.max_surge, rolling.max_unavailable].map(|it| scaled(it.as_ref(), desired, true));
    WorkloadObject {
        observed_generation: status.observed_generation.unwrap_or(0),
        strategy: rolling_unless_on_delete(strategy.type_, surge, unavailable),
        desired,
        total: count(Some(status.current_number_scheduled)),
        updated: count(status.updated_number_scheduled),
        available: count(status.number_available),
        ..workload(DAEMON_SET, &metadata, &spec.template, spec.min_ready_seconds)
    }
}

fn rolling_unless_on_delete(kind: Option<String>, surge: u32, unavailable: u32) -> Strategy {
    if kind.as_deref() == Some("OnDelete") { Strategy::OnDelete } else { Strategy::Rolling { surge, unavailable } }
}

pub fn replica_set(PartialObjectMeta { metadata, .. }: PartialObjectMeta<ReplicaSet>) -> Option<Revision> {
    revision(&metadata, metadata.annotations.as_ref()?.get("deployment.kubernetes.io/revision")?.parse().ok()?)
}

pub fn controller_revision(object: ControllerRevision) -> Option<Revision> {
    revision(&object.metadata, object.revision)
}

fn revision(metadata: &ObjectMeta, number: i64) -> Option<Revision> {
    let owner = each(&metadata.owner_references).find(|owner| owner.controller == Some(true))?;
    [DEPLOYMENT, STATEFUL_SET, DAEMON_SET].contains(&&*owner.kind).then_some(Revision {
        namespace: metadata.namespace.clone()?,
        workload: Workload { kind: owner.kind.clone(), name: owner.name.clone() },
        workload_uid: owner.uid.clone(),
        number,
        hash: hash(metadata.name.as_deref()?),
        created: time(&metadata.creation_timestamp)?,
    })
}

/// An autoscaler's announcement, at its first occurrence, or a controller's refusal, at its latest.
pub fn event(event: &Event) -> Option<(Time, Object)> {
    let first = time(&event.first_timestamp).or(event.event_time.as_ref().map(|time| time.0.into()))?;
    let message = event.message.as_deref()?;
    let scale_up = |autoscaler: &str, target: &str| {
        (first, Object::ScaleUp { autoscaler: autoscaler.into(), target: cut(target) })
    };
    match event.reason.as_deref()? {
        // `pod triggered scale-up: [{GROUP 1->2 (max: 3)}]`
        "TriggeredScaleUp" => Some(scale_up("Cluster Autoscaler", message.split_once("[{")?.1.split(' ').next()?)),
        // `Pod should schedule on: nodeclaim/NAME`. A node is named too if there is one already, however old.
        "Nominated" if !message.contains(", node/") => Some(scale_up("Karpenter", message.split_once("nodeclaim/")?.1)),
        "FailedCreate" => Some((
            time(&event.last_timestamp).unwrap_or(first),
            Object::CreateRefused { first, refusal: refusal(message) },
        )),
        _ => None,
    }
}
