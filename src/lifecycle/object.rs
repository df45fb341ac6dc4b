//! The cluster's objects, reduced to what shapes scheduling and rollouts. These types are part of the recording format.
//!
//! Times in them are whole seconds.

use serde::{Deserialize, Serialize};

use super::spec::{Workload, is_default};
use super::time::{Micros, Time};

pub const DEPLOYMENT: &str = "Deployment";
pub const STATEFUL_SET: &str = "StatefulSet";
pub const DAEMON_SET: &str = "DaemonSet";
pub const POD: &str = "Pod";
/// The exit code of a process that was killed.
pub const SIGKILL_EXIT: i32 = 137;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    /// A list of this kind has begun. Until it ends, objects of the kind are as they stand, and not news.
    Listing(String),
    /// It has ended, and what it lacked is gone.
    Listed(String),
    Pod(PodObject),
    Workload(WorkloadObject),
    Revision(Revision),
    /// An autoscaler's Event on a pod: it has asked for a node.
    ScaleUp {
        autoscaler: String,
        target: String,
    },
    /// An Event on a workload: its controller could not create a pod, from `first` until the fact's time.
    CreateRefused {
        first: Time,
        refusal: Refusal,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodObject {
    pub namespace: String,
    pub name: String,
    pub created: Time,
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Option<Workload>,
    /// The hash of the revision that it was made from.
    #[serde(skip_serializing_if = "is_default")]
    pub hash: String,
    #[serde(skip_serializing_if = "is_default")]
    pub node: String,
    #[serde(skip_serializing_if = "is_default")]
    pub gates: Vec<String>,
    /// When `PodScheduled` last changed.
    #[serde(skip_serializing_if = "is_default")]
    pub scheduled: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub unschedulable: Option<Refusal>,
    #[serde(skip_serializing_if = "is_default")]
    pub nominated_node: String,
    /// Set while it is Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: Option<Time>,
    /// A container that cannot start: its name, and the kubelet's reason and message.
    #[serde(skip_serializing_if = "is_default")]
    pub failing: Option<(String, Refusal)>,
    /// Set once it is being deleted: when that was asked for, and its grace period.
    #[serde(skip_serializing_if = "is_default")]
    pub deletion: Option<(Time, Micros)>,
    /// The scheduler evicted it for another pod.
    #[serde(skip_serializing_if = "is_default")]
    pub preempted: bool,
    /// Its phase is final.
    #[serde(skip_serializing_if = "is_default")]
    pub finished: bool,
    /// Its containers that ended by SIGKILL, memory kills left out.
    #[serde(skip_serializing_if = "is_default")]
    pub kills: Vec<Kill>,
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kill {
    pub container: String,
    pub at: Time,
    /// How long its preStop hook takes: zero if it has none, and unset if the spec does not say.
    pub hook: Option<Micros>,
    /// The last exit before it, of the pod's other containers.
    pub others_exited: Option<Time>,
}

/// Why something was not done: a word from a fixed set, and the sentence of whoever refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadObject {
    pub namespace: String,
    pub workload: Workload,
    pub generation: i64,
    pub observed_generation: i64,
    pub strategy: Strategy,
    pub min_ready: Micros,
    pub desired: u32,
    /// Its pods, as its status counts them: all, those of the latest revision, and those that serve.
    pub total: u32,
    pub updated: u32,
    pub available: u32,
    /// A StatefulSet leaves this many pods as they are.
    #[serde(skip_serializing_if = "is_default")]
    pub partition: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Whether its controller takes its latest revision for rolled out, if it says.
    pub rolled_out: Option<bool>,
    /// Since when it has been past its `progressDeadlineSeconds`.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline_passed: Option<Time>,
    /// Since when a Deployment's pods have been refused, and why.
    #[serde(skip_serializing_if = "is_default")]
    pub refused: Option<(Time, Refusal)>,
    /// Its pods hold something that a surge pod could not share: a claim or a host port.
    #[serde(skip_serializing_if = "is_default")]
    pub exclusive: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// With percentages worked out as numbers of pods.
    Rolling {
        surge: u32,
        unavailable: u32,
    },
    Recreate,
    #[default]
    OnDelete,
}

/// A ReplicaSet or a ControllerRevision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub namespace: String,
    pub workload: Workload,
    pub workload_uid: String,
    /// It is given the next number again when the workload goes back to it.
    pub number: i64,
    pub hash: String,
    pub created: Time,
}

impl Object {
    pub(super) fn times(&mut self) -> Vec<&mut Time> {
        match self {
            Self::Pod(PodObject { created, scheduled, ready, deletion, kills, .. }) => {
                let kills = kills.iter_mut().flat_map(|kill| kill.others_exited.iter_mut().chain([&mut kill.at]));
                let ends = deletion.iter_mut().map(|(at, _)| at).chain(kills);
                [created].into_iter().chain(scheduled).chain(ready).chain(ends).collect()
            }
            Self::Workload(WorkloadObject { deadline_passed, refused, .. }) => {
                deadline_passed.iter_mut().chain(refused.as_mut().map(|(since, _)| since)).collect()
            }
            Self::Revision(Revision { created: time, .. }) | Self::CreateRefused { first: time, .. } => vec![time],
            Self::Listing(_) | Self::Listed(_) | Self::ScaleUp { .. } => Vec::new(),
        }
    }
}
