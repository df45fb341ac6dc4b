//! What the engine would like the sources to look at now. An idle node wants nothing.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    /// The UIDs of the pods that are starting.
    pub starting: BTreeSet<String>,
    /// The images, as the specs spell them, whose pull is due or under way, less those known to be cached.
    /// Where pulls are found by polling, also those that will be due.
    pub images: BTreeSet<String>,
    /// By pod UID: ports whose probe has yet to pass.
    pub ports: BTreeMap<String, Ports>,
    /// By pod UID: pods that have stalled or failed, whose Events are worth reading.
    pub troubled: BTreeMap<String, Troubled>,
    /// The UIDs of starting pods that have an fsGroup, whose mounts are walked.
    pub owned: BTreeSet<String>,
    /// By the runtime's id: containers whose own work is being waited for.
    pub running: BTreeMap<String, Running>,
    /// The UIDs of the pods that are being stopped.
    pub stopping: BTreeSet<String>,
    /// A pod waited to be scheduled, and it is not yet known when this node came up.
    pub node_boot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    pub pod: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ports {
    /// A process in the pod's network namespace.
    pub pid: u32,
    pub ports: BTreeSet<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Troubled {
    pub namespace: String,
    /// Failed attempts so far. When it grows there is more to read.
    pub failures: u32,
    /// The PersistentVolumeClaims that cannot be matched with their volumes on the node.
    pub claims: Vec<String>,
}
