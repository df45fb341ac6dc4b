//! A Warning Event, or one about a kill by a probe. Its message is kept only where it is known not to be the workload's.

use k8s_openapi::api::core::v1::Event;

use super::{cut, cut_error, error_class, time};
use crate::lifecycle::fact::{ErrorClass, Warning, withheld};
use crate::lifecycle::kind;
use crate::lifecycle::time::Time;

const COMBINED: &str = "(combined from similar events): ";

/// The reasons whose messages are written by the kubelet, the runtime or a plugin.
const SAFE_REASONS: [&str; 13] = [
    "BackOff",
    "ErrImageNeverPull",
    "FailedAttachVolume",
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "FailedMapVolume",
    "FailedMount",
    "FailedPrepareDynamicResources",
    "FailedToRetrieveImagePullSecret",
    "FileSystemResizeFailed",
    "InspectFailed",
    "NetworkNotReady",
    "VolumePermissionChangeInProgress",
];

/// `Failed` is also the reason of a start error, which quotes the command. These are pull and configuration errors.
const SAFE_FAILURES: [&str; 11] = [
    "Failed to pull image ",
    "Error: ErrImage",
    "Error: ImageInspectError",
    "Error: ImagePullBackOff",
    "Error: InvalidImageName",
    "Error: configmap ",
    "Error: container has runAsNonRoot ",
    "Error: container's runAsUser ",
    "Error: couldn't find key ",
    "Error: failed to sync ",
    "Error: secret ",
];

const PROBE_VERDICTS: [&str; 6] = [
    "Liveness probe errored",
    "Liveness probe failed",
    "Readiness probe errored",
    "Readiness probe failed",
    "Startup probe errored",
    "Startup probe failed",
];

/// The Event and its latest occurrence; nothing if it is undated, or from before the pod had a node.
pub fn warning(event: &Event, keep_workload_output: bool) -> Option<(Time, Warning)> {
    let reason = event.reason.as_deref().filter(|reason| *reason != "FailedScheduling")?;
    let series = event.series.as_ref();
    let precise = series.and_then(|series| series.last_observed_time.as_ref()).or(event.event_time.as_ref());
    let at = time(&event.last_timestamp).or(precise.map(|time| time.0.into()))?;
    let message = event.message.as_deref().unwrap_or_default();
    let message = message.strip_prefix(COMBINED).unwrap_or(message);
    let is_a_kill =
        reason == "Killing" && ["failed liveness probe", "failed startup probe"].iter().any(|it| message.contains(it));
    if event.type_.as_deref() == Some("Normal") && !is_a_kill {
        return None;
    }
    let verdict = PROBE_VERDICTS.into_iter().find(|verdict| reason == "Unhealthy" && message.starts_with(verdict));
    let class = verdict.and_then(|verdict| class_of(verdict, message));
    let message = match (reason, verdict) {
        _ if is_a_kill || is_quotable(reason, message, keep_workload_output) => cut_error(step_of(reason), message),
        (_, Some(verdict)) => withheld(verdict, class),
        ("FailedPostStartHook", _) => withheld("the hook failed", None),
        _ => String::new(),
    };
    let warning = Warning {
        id: cut(event.metadata.name.as_deref()?),
        reason: cut(reason),
        container: cut(event.involved_object.field_path.as_deref().and_then(container).unwrap_or_default()),
        message,
        class,
        count: event.count.or(series.and_then(|series| series.count)).unwrap_or(1).max(1).cast_unsigned(),
    };
    Some((at, warning))
}

/// The kind of step whose error an Event of this reason holds.
fn step_of(reason: &str) -> &'static str {
    match reason {
        "FailedAttachVolume" | "FailedMapVolume" | "FailedMount" => kind::VOLUME,
        "FailedPrepareDynamicResources" => kind::DRA,
        "FailedCreatePodSandBox" => kind::SANDBOX,
        _ => kind::PULL,
    }
}

/// The name in `spec.containers{name}`.
fn container(field_path: &str) -> Option<&str> {
    field_path.split_once('{')?.1.strip_suffix('}')
}

fn class_of(verdict: &str, message: &str) -> Option<ErrorClass> {
    let (_, error) = message.split_once(": ")?;
    if verdict.ends_with("errored") { error_class::of_start(error) } else { error_class::of_probe(error) }
}

fn is_quotable(reason: &str, message: &str, keep_workload_output: bool) -> bool {
    match reason {
        "Failed" | "FailedPostStartHook" | "Unhealthy" if keep_workload_output => true,
        "Failed" => SAFE_FAILURES.iter().any(|start| message.starts_with(start)),
        _ => SAFE_REASONS.contains(&reason),
    }
}
