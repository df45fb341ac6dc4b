//! A pod's status, as a fact holds it.

use serde::{Deserialize, Serialize};

use super::{Deletion, ErrorClass};
use crate::lifecycle::spec::is_default;
use crate::lifecycle::time::Time;

/// A pod's status in the API. Its times are whole seconds on the kubelet's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodStatus {
    pub phase: Phase,
    /// Why the kubelet rejected or ended the pod: `OutOfcpu`, `Evicted`.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// `status.startTime`.
    #[serde(skip_serializing_if = "is_default")]
    pub acknowledged: Option<Time>,
    /// `metadata.deletionTimestamp` is set.
    #[serde(skip_serializing_if = "is_default")]
    pub deleting: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub deletion: Option<Deletion>,
    #[serde(skip_serializing_if = "is_default")]
    pub ready: Option<Condition>,
    #[serde(skip_serializing_if = "is_default")]
    pub containers_ready: Option<Condition>,
    /// `PodReadyToStartContainers`.
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox_ready: Option<Condition>,
    /// `AllContainersRestarting` is true, or a container waits with the reason `RestartingAllContainers`.
    #[serde(skip_serializing_if = "is_default")]
    pub restarting_all: bool,
    /// The readiness gates whose conditions are true.
    #[serde(skip_serializing_if = "is_default")]
    pub open_gates: Vec<String>,
    /// Init and regular containers; never ephemeral ones.
    #[serde(skip_serializing_if = "is_default")]
    pub containers: Vec<ContainerStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub holds: bool,
    /// `lastTransitionTime`.
    pub since: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub name: String,
    /// Its startup probe has passed, or it runs and has none.
    #[serde(skip_serializing_if = "is_default")]
    pub started: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: Option<Waiting>,
    /// The running or terminated state.
    #[serde(skip_serializing_if = "is_default")]
    pub current: Option<Run>,
    /// `lastState.terminated`, unless the kubelet made it up for a container that it cannot find.
    #[serde(skip_serializing_if = "is_default")]
    pub previous: Option<Run>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    /// Empty where it could hold the workload's own text: a command, or a hook's output.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Why it could not be created.
    #[serde(skip_serializing_if = "is_default")]
    pub class: Option<ErrorClass>,
}

/// One instance of a container, as the API shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The runtime's id, without `containerd://`.
    pub id: String,
    /// Unset when it never started, which the API shows as 1970.
    #[serde(skip_serializing_if = "is_default")]
    pub started: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Time,
    pub code: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// Why it could not be started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: Option<ErrorClass>,
}
