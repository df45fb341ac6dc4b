//! The kinds of step whose names say little to someone who has not read the kubelet.

use crate::lifecycle::kind;

pub const TERMS: [(&str, &str); 18] = [
    (kind::ADMIT, "the kubelet accepts the pod and lists its volumes"),
    (kind::ADMIT_DEVICES, "a device plugin prepares a device, such as a GPU"),
    (kind::DRA, "a driver prepares the devices of a ResourceClaim"),
    (kind::SANDBOX, "the runtime makes the pod's namespaces and network"),
    (kind::SANDBOX_STOP, "the runtime removes the pod's namespaces and network"),
    (kind::VOLUME_OWNERSHIP, "the kubelet gives every file to the pod's fsGroup"),
    (kind::TEARDOWN, "containers are stopped before another attempt"),
    (kind::WAIT_ADMIT_QUEUE, "another pod is being given its devices"),
    (kind::WAIT_PULL_QUEUE, "another image is being pulled first"),
    (kind::WAIT_PROBE, "the container is up, and the next probe is not yet due"),
    (kind::WAIT_BACKOFF, "the kubelet pauses before it tries again"),
    (kind::WAIT_RELIST, "the kubelet checks on containers only once a second"),
    (kind::WAIT_VOLUME_POLL, "the kubelet checks on volumes only every 0.3 s"),
    (kind::WAIT_STATUS_UPDATE, "the kubelet has yet to tell the API server"),
    (kind::WAIT_PREDECESSOR, "the static pod's earlier version is stopping"),
    (kind::WAIT_MIN_READY, "a Ready pod counts only after minReadySeconds"),
    (kind::WAIT_CONTROLLER, "the workload's controller has yet to act"),
    (kind::WAIT_UNEXPLAINED, "nothing that podspan can see accounts for this time"),
];
