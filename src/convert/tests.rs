use serde_json::{Value, json};

use super::*;
use crate::lifecycle::spec::{Handler, Mount, RestartPolicy, Role};

fn convert(manifest: Value) -> (String, PodSpec, PodStatus) {
    pod(&serde_json::from_value(manifest).unwrap())
}

#[test]
fn containers_keep_their_order_roles_and_probes() {
    let (_, spec, _) = convert(json!({"spec": {
        "initContainers": [
            {"name": "migrate", "image": "registry:5000/migrate", "restartPolicy": "Never"},
            {"name": "proxy", "image": "proxy:1", "restartPolicy": "Always"}],
        "containers": [{"name": "app", "image": "app@sha256:00", "ports": [{"name": "web", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"port": "web"}}, "startupProbe": {"tcpSocket": {"port": "absent"}}}]}}));
    let summary: Vec<_> = spec.containers.iter().map(|c| (c.role, c.restart_policy, c.always_pull)).collect();
    let init = (Role::Init, Some(RestartPolicy::Never), true);
    assert_eq!(summary, [init, (Role::Sidecar, None, false), (Role::Regular, None, false)]);
    let readiness = spec.containers[2].readiness_probe.unwrap();
    assert_eq!((readiness.handler, readiness.period_seconds), (Handler::Http { port: 8080 }, 10));
    assert_eq!(spec.containers[2].startup_probe.unwrap().handler, Handler::Tcp { port: 0 });
}

#[test]
fn only_used_volumes_and_named_claims_are_listed() {
    let (_, spec, _) = convert(json!({"metadata": {"name": "db"},
        "spec": {
            "resourceClaims": [{"name": "a", "resourceClaimTemplateName": "t"}, {"name": "b", "resourceClaimTemplateName": "t"}],
            "volumes": [{"name": "unused", "emptyDir": {}}, {"name": "conf", "configMap": {}}, {"name": "disk", "ephemeral": {}}],
            "containers": [{"name": "db", "volumeMounts": [{"name": "conf", "mountPath": "/c"}],
                "volumeDevices": [{"name": "disk", "devicePath": "/dev/x"}]}]},
        "status": {"resourceClaimStatuses": [{"name": "b", "resourceClaimName": "db-b-x1"}]}}));
    let volumes: Vec<_> = spec.volumes.iter().map(|volume| (volume.kind.as_str(), volume.claim.as_deref())).collect();
    assert_eq!(volumes, [("configMap", None), ("ephemeral", Some("db-disk"))]);
    assert_eq!(spec.containers[0].claimed_mounts, [Mount { volume: "disk".into(), path: "/dev/x".into() }]);
    assert_eq!(spec.claims, ["db-b-x1"]);
}

#[test]
fn the_workload_is_the_one_that_people_know() {
    let workload = |kind: &str, name: &str| {
        let (_, spec, _) = convert(json!({"metadata": {
            "creationTimestamp": "2026-12-25T12:00:00Z", "labels": {"pod-template-hash": "5d9c"},
            "ownerReferences": [{"apiVersion": "v1", "uid": "u", "controller": true, "kind": kind, "name": name}]}}));
        spec.workload.map(|workload| format!("{}/{}", workload.kind, workload.name))
    };
    assert_eq!(workload("ReplicaSet", "my-shop-5d9c").unwrap(), "Deployment/my-shop");
    assert_eq!(workload("ReplicaSet", "my-shop").unwrap(), "ReplicaSet/my-shop");
    assert_eq!(workload("Job", "backup-29970000").unwrap(), "CronJob/backup");
    assert_eq!(workload("Job", "backup-20261225").unwrap(), "Job/backup-20261225");
    assert_eq!(workload("Node", "node-1"), None);
}

#[test]
fn a_mirror_goes_by_the_static_uid() {
    let (uid, spec, _) = convert(json!({"metadata": {"uid": "api",
        "annotations": {MIRROR: "static", CONFIG_SEEN: "1970-01-01T01:00:01.000002999+01:00"}}}));
    let mirror = spec.mirror.unwrap();
    assert_eq!((uid.as_str(), mirror.uid.as_str(), mirror.received), ("static", "api", Some(Time(1_000_002))));
}

#[test]
fn only_a_valid_traceparent_is_kept() {
    let kept = |value: &str| convert(json!({"metadata": {"annotations": {"traceparent": value}}})).1.traceparent;
    let valid = format!("00-{}-{}-01", "a".repeat(32), "b".repeat(16));
    assert_eq!(kept(&valid), Some(valid.clone()));
    assert_eq!(kept(&valid.replace('a', "0")), None);
    assert_eq!(kept(&format!("{valid}-more")), None);
}

#[test]
fn the_workloads_own_text_is_dropped() {
    let status = |state: Value| json!({"name": "c", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let converted = convert(json!({
        "metadata": {"annotations": {"note": "SECRET"}},
        "spec": {"containers": [{"name": "c", "command": ["SECRET"], "env": [{"name": "A", "value": "SECRET"}],
            "lifecycle": {"postStart": {"exec": {"command": ["SECRET"]}}}}]},
        "status": {"containerStatuses": [
            status(json!({"waiting": {"reason": "RunContainerError", "message": "SECRET"}})),
            status(json!({"waiting": {"reason": "PostStartHookError", "message": "SECRET"}})),
            status(json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}})),
            status(json!({"terminated": {"exitCode": 128, "message": "SECRET", "containerID": "containerd://c1",
                "startedAt": "1970-01-01T00:00:00Z", "finishedAt": "2026-12-25T12:00:00Z"}})),
            status(json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}})),
            status(json!({"waiting": {"reason": "CreateContainerConfigError", "message": "error SubPath `/SECRET`"}}))]}}));
    assert!(!format!("{converted:?}").contains("SECRET"));
    let containers = converted.2.containers;
    assert_eq!(containers[2].waiting.as_ref().unwrap().message, "not found");
    let never_started = containers[3].current.as_ref().unwrap();
    assert_eq!((never_started.id.as_str(), never_started.started), ("c1", None));
    assert_eq!(containers[4].current, None);
}

#[test]
fn an_event_quotes_the_workload_only_on_request() {
    let message = |reason: &str, message: &str, keep| {
        let event = json!({"metadata": {"name": "e"}, "involvedObject": {}, "reason": reason,
            "message": format!("(combined from similar events): {message}"), "lastTimestamp": "2026-12-25T12:00:00Z"});
        warning(&serde_json::from_value(event).unwrap(), keep).unwrap().1.message
    };
    for (reason, text, kept) in [
        ("Unhealthy", "Startup probe failed: SECRET", "Startup probe failed (--keep-workload-output shows the text)"),
        (
            "Unhealthy",
            "Startup probe failed: HTTP probe failed with statuscode: 404",
            "Startup probe failed: HTTP status 404 (--keep-workload-output shows the text)",
        ),
        ("Unhealthy", "Startup probe errored: SECRET", "Startup probe errored (--keep-workload-output shows the text)"),
        (
            "FailedPostStartHook",
            "Exec lifecycle hook ([SECRET]) failed",
            "the hook failed (--keep-workload-output shows the text)",
        ),
        ("Failed", "Error: failed to create containerd task: exec: SECRET", ""),
        ("Failed", "Error: secret \"db\" not found", "Error: secret \"db\" not found"),
        ("FailedMount", "timed out", "timed out"),
    ] {
        assert_eq!([message(reason, text, false), message(reason, text, true)], [kept, text]);
    }
    assert_eq!(message("SomeOperatorsReason", "SECRET", true), "");
}

#[test]
fn a_container_that_no_manager_wrote_was_injected() {
    let injected = |metadata: Value| {
        let spec = json!({"initContainers": [{"name": "setup"}], "containers": [{"name": "app"}, {"name": "envoy"}]});
        let containers = convert(json!({"metadata": metadata, "spec": spec})).1.containers;
        Vec::from_iter(containers.into_iter().filter(|it| it.injected).map(|it| it.name))
    };
    let managed = |fields: Value| json!({"managedFields": [{"manager": "kubectl", "fieldsV1": fields}]});
    assert_eq!(injected(managed(json!({"f:spec": {"f:containers": {r#"k:{"name":"app"}"#: {}}}}))), ["setup", "envoy"]);
    assert_eq!(injected(managed(json!({"f:status": {}}))), [""; 0]);
    assert_eq!(injected(json!({"annotations": {"sidecar.istio.io/status": r#"{"containers":["envoy"]}"#}})), ["envoy"]);
}

#[test]
fn a_long_message_is_cut_between_characters() {
    assert_eq!(cut(&"€".repeat(200)), format!("{} … {}", "€".repeat(46), "€".repeat(122)));
}

#[test]
fn only_a_node_that_does_not_exist_yet_is_a_scale_up() {
    let is_scale_up = |message: &str| {
        let event = serde_json::json!({"metadata": {}, "involvedObject": {}, "reason": "Nominated",
            "message": message, "firstTimestamp": "2026-01-01T00:00:00Z"});
        super::object::event(&serde_json::from_value(event).unwrap()).is_some()
    };
    assert!(is_scale_up("Pod should schedule on: nodeclaim/a"));
    assert!(!is_scale_up("Pod should schedule on: nodeclaim/a, node/b"));
}

#[test]
fn a_schedulers_error_is_not_taken_for_a_lack_of_nodes() {
    let condition = serde_json::json!({"type": "PodScheduled", "status": "False", "reason": "SchedulerError",
        "message": "running PreBind plugin \"VolumeBinding\": binding volumes: context deadline exceeded"});
    let pod = serde_json::from_value(serde_json::json!({"metadata": {}, "status": {"conditions": [condition]}}));
    assert_eq!(super::object::pod(&pod.unwrap()).unschedulable.unwrap().reason, "scheduler_error");
}
