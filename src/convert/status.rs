//! A pod's status.

use k8s_openapi::api::core::v1 as api;

use super::{cut, cut_error, each, error_class, time};
use crate::lifecycle::fact::{Condition, ContainerStatus, Deletion, Exit, Phase, PodStatus, Run, Waiting};
use crate::lifecycle::kind;
use crate::lifecycle::time::Micros;

/// The waiting reasons whose messages cannot quote a command or a hook's output.
const SAFE_TO_QUOTE: [&str; 9] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImageInspectError",
    "ImagePullBackOff",
    "InvalidImageName",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];

pub fn status(pod: &api::Pod, keep_workload_output: bool) -> PodStatus {
    let (deleting, deletion) = (pod.metadata.deletion_timestamp.is_some(), deletion(pod));
    let Some(status) = &pod.status else { return PodStatus { deleting, deletion, ..PodStatus::default() } };
    let condition = |kind: &str| {
        let found = each(&status.conditions).find(|condition| condition.type_ == kind)?;
        Some(Condition { holds: found.status == "True", since: time(&found.last_transition_time) })
    };
    let holds = |kind: &str| condition(kind).is_some_and(|condition| condition.holds);
    let gates = pod.spec.iter().flat_map(|spec| each(&spec.readiness_gates)).map(|gate| &gate.condition_type);
    let containers: Vec<_> = each(&status.init_container_statuses)
        .chain(each(&status.container_statuses))
        .map(|status| container(status, keep_workload_output))
        .collect();
    let mut waits = containers.iter().filter_map(|container| container.waiting.as_ref());
    PodStatus {
        phase: match status.phase.as_deref() {
            Some("Running") => Phase::Running,
            Some("Succeeded") => Phase::Succeeded,
            Some("Failed") => Phase::Failed,
            _ => Phase::Pending,
        },
        reason: text(&status.reason),
        message: text(&status.message),
        acknowledged: time(&status.start_time),
        deleting,
        deletion,
        ready: condition("Ready"),
        containers_ready: condition("ContainersReady"),
        sandbox_ready: condition("PodReadyToStartContainers"),
        restarting_all: holds("AllContainersRestarting") || waits.any(|wait| wait.reason == "RestartingAllContainers"),
        open_gates: gates.filter(|gate| holds(gate)).cloned().collect(),
        containers,
    }
}

/// `deletionTimestamp` is the end of the grace period.
fn deletion(pod: &api::Pod) -> Option<Deletion> {
    let grace = Micros::seconds(pod.metadata.deletion_grace_period_seconds.unwrap_or(0).max(0));
    Some(Deletion { requested: time(&pod.metadata.deletion_timestamp)? - grace, grace })
}

fn container(status: &api::ContainerStatus, keep_workload_output: bool) -> ContainerStatus {
    let state = status.state.as_ref();
    let running = state.and_then(|state| state.running.as_ref()).map(|running| Run {
        id: runtime_id(&status.container_id),
        started: time(&running.started_at),
        exit: None,
    });
    ContainerStatus {
        name: status.name.clone(),
        started: status.started.unwrap_or_default(),
        ready: status.ready,
        restarts: status.restart_count.try_into().unwrap_or(0),
        waiting: state.and_then(|state| state.waiting.as_ref()).map(|state| waiting(state, keep_workload_output)),
        current: running.or_else(|| state.and_then(ended)),
        previous: status.last_state.as_ref().and_then(ended),
    }
}

fn waiting(waiting: &api::ContainerStateWaiting, keep_workload_output: bool) -> Waiting {
    let reason = text(&waiting.reason);
    // A `subPathExpr` that is refused is quoted with the environment's values filled in.
    let expanded = waiting.message.as_ref().is_some_and(|message| message.contains("SubPath"));
    let quotable = keep_workload_output || (SAFE_TO_QUOTE.contains(&reason.as_str()) && !expanded);
    let message = waiting.message.as_deref().unwrap_or_default();
    // CRI-O looks for the command as it creates the container, and containerd as it starts it.
    let class = error_class::of_start(message).filter(|_| reason == "CreateContainerError");
    Waiting { reason, class, message: if quotable { cut_error(kind::PULL, message) } else { String::new() } }
}

/// A state that the kubelet made up, for a container that it cannot find, has no finishing time.
fn ended(state: &api::ContainerState) -> Option<Run> {
    let ended = state.terminated.as_ref()?;
    // Any other message is the workload's own last words.
    let reason = text(&ended.reason);
    let class = ended.message.as_deref().filter(|_| reason == "StartError").and_then(error_class::of_start);
    Some(Run {
        id: runtime_id(&ended.container_id),
        started: time(&ended.started_at),
        exit: Some(Exit { at: time(&ended.finished_at)?, code: ended.exit_code, reason, class }),
    })
}

fn runtime_id(url: &Option<String>) -> String {
    url.as_deref().and_then(|url| url.rsplit("://").next()).unwrap_or_default().to_owned()
}

fn text(text: &Option<String>) -> String {
    cut(text.as_deref().unwrap_or_default())
}
