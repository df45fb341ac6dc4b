//! Short texts, and the API server's objects.

use k8s_openapi::api::core::v1::Pod;

use super::startups::replay;
use super::{Target, lines, texts};
use crate::convert;
use crate::lifecycle::fact::{Fact, MESSAGE_LIMIT, Source, What};
use crate::lifecycle::image;
use crate::lifecycle::time::Micros;
use crate::recording::Entry;

pub const TARGETS: &[Target] = &[
    Target::new("duration", duration, || texts(&["1m30s", "250ms", "PT1.5S"])),
    Target::new("image", image, || texts(&["localhost:5000/app:1@sha256:ab", "index.docker.io/nginx"])),
    Target::new("event", event, || {
        texts(&[
            "Unhealthy\nspec.containers{app}\n(combined from similar events): Readiness probe failed: refused",
            "Failed\nspec.initContainers{a}\nFailed to pull image \"a\": not found",
            "FailedMount\n\nMountVolume.SetUp failed for volume \"v\" : configmap \"c\" not found",
            "FailedPrepareDynamicResources\n\nFailed to prepare dynamic resources: claim \"default/c\"",
        ])
    }),
    Target::new("pod", pod, || texts(&[POD])),
];

const POD: &str = r#"{"metadata": {"name": "a-1", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z",
    "labels": {"pod-template-hash": "1"},
    "annotations": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"},
    "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "a-29453760", "uid": "o", "controller": true}]},
  "spec": {"containers": [{"name": "app", "image": "a", "ports": [{"name": "p", "containerPort": 80}],
    "readinessProbe": {"httpGet": {"port": "p"}, "periodSeconds": 10, "initialDelaySeconds": 1, "failureThreshold": 3}}]},
  "status": {"phase": "Pending", "containerStatuses": [{"name": "app", "restartCount": 1, "containerID": "cri://1",
    "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s"}},
    "lastState": {"terminated": {"exitCode": 1, "startedAt": "2026-01-01T00:00:01Z", "finishedAt": "2026-01-01T00:00:02Z"}}}]}}"#;

fn duration(input: &[u8]) -> bool {
    let [text] = lines(input);
    text.parse::<Micros>().inspect(|length| assert!(*length >= Micros::ZERO)).is_ok()
}

/// A pull is matched to a container by this spelling, which runtimes have already applied once.
fn image(input: &[u8]) -> bool {
    let Ok(reference) = str::from_utf8(input) else { return false };
    let canonical = image::canonical(reference);
    let has_two_tags = reference.split(['/', '@']).any(|part| part.matches(':').count() > 1);
    assert!(has_two_tags || image::canonical(&canonical) == canonical, "{canonical}");
    true
}

/// The engine reads the message too, for the volume that it names and the reason for the failure.
fn event(input: &[u8]) -> bool {
    let [reason, field_path, message] = lines(input);
    let event = serde_json::json!({
        "metadata": {"name": "e"}, "involvedObject": {"fieldPath": field_path}, "lastTimestamp": "2026-01-01T00:00:01Z",
        "reason": reason, "message": message,
    });
    let Some((_, warning)) = convert::warning(&serde_json::from_value(event).unwrap(), false) else { return false };
    assert!(warning.message.len() <= MESSAGE_LIMIT);
    let kept = !warning.message.is_empty();
    with_pod(&serde_json::from_str(POD).unwrap(), Some(What::Warning(warning))) && kept
}

fn pod(input: &[u8]) -> bool {
    serde_json::from_slice(input).is_ok_and(|pod| with_pod(&pod, None))
}

fn with_pod(pod: &Pod, more: Option<What>) -> bool {
    let (uid, spec, status) = convert::pod(pod);
    let mut at = spec.created;
    let facts = [What::Spec(spec.into()), What::Status(Default::default()), What::Status(status)];
    let entry = |what| {
        at = at + Micros::seconds(1);
        Ok(Entry { seen: at, fact: Fact { at, source: Source::Pods, pod: uid.clone(), what } })
    };
    replay(facts.into_iter().chain(more).map(entry), 0)
}
