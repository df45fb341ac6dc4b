//! The engine's input: what the sources saw. These types are the recording format, so a change to
//! them must leave every released recording readable.
//!
//! Facts may be repeated, late or out of order. None holds a secret.

mod status;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::status::{Condition, ContainerStatus, Exit, Phase, PodStatus, Run, Waiting};
use super::object::Object;
use super::spec::{Mount, PodSpec, is_default};
use super::time::{Micros, Time};

/// Sources cut messages to this many bytes.
pub const MESSAGE_LIMIT: usize = 512;
/// Stands for what was cut out of one.
pub const MESSAGE_GAP: &str = " … ";
/// In [`What::Runtime`].
pub const CRI_O: &str = "cri-o";
/// The most steps that others may add to one startup.
pub const REPORTED_STEP_LIMIT: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    /// When it happened, by the source's best knowledge.
    pub at: Time,
    pub source: Source,
    /// The UID that the runtime and the kubelet's directories use; empty for a fact about the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: String,
    pub what: What,
}

/// Where a fact, or a step's times, came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Pods,
    Cri,
    Containerd,
    Files,
    Events,
    Ports,
    Cgroups,
    /// The cluster's Deployments, StatefulSets and DaemonSets, and their revisions.
    Workloads,
    /// Added through the API.
    Reported,
    /// Worked out by the engine from the steps around it.
    Inferred,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum What {
    /// The source began or ceased to work. It says so after each change, its first state included.
    SourceUp(bool),
    /// The runtime's name, as CRI gives it. It is repeated whenever polling begins. About the node.
    Runtime(String),
    /// An agent began, and no source is up yet. It reports the startups of pods that arrived after `horizon`.
    Began { horizon: Time },
    /// The source, or the whole agent if that is `Inferred`, heard nothing from `since` on, and now catches up.
    Stalled { since: Time },
    /// The node's clock was set. `at` is the last reading of the old one.
    ClockStepped { by: Micros },
    /// An earlier agent dealt with the pod's startups until `at`.
    Settled,
    /// An earlier agent reported the pod's startup as stuck, with the steps that have these ids.
    Announced(Vec<u64>),

    /// The watch delivered a pod that is new, or whose spec has changed. It precedes the status.
    Spec(Arc<PodSpec>),
    /// The watch delivered the pod with a status that differs from the last.
    Status(PodStatus),
    /// The pod is gone from the API, or was missing from a fresh list.
    PodGone,

    /// The kubelet made the pod's directory.
    PodDirectory,
    /// A stage in a volume's set-up. `directory` is the volume's name, or a claimed volume's PV.
    Volume { directory: String, stage: VolumeStage },
    /// The PersistentVolume that one of its claims is bound to.
    ClaimBound { claim: String, volume: String },
    /// The kubelet rewrote its DRA checkpoint, which now holds these claims. About the node.
    Claims(Vec<Claim>),
    /// The kubelet made the pod's log directory: its last act before the first `RunPodSandbox`.
    SandboxRequested,
    /// The kubelet made a container's log directory: just before its first `CreateContainer`.
    ContainerRequested { name: String },
    /// The runtime made a log file for a container of this name, early in `StartContainer`.
    ContainerLogMade { name: String },
    /// The kubelet linked a container's log, by its id, as soon as `StartContainer` returned. About the node.
    ContainerLogLinked { id: String },
    /// A network namespace, by its file name, was made. About the node.
    NamespaceMade { netns: String },
    /// It was removed. About the node.
    NamespaceRemoved { netns: String },
    /// One network of a sandbox is set up, the loopback one (`lo`) included.
    NetworkReady { sandbox: String, interface: String, network: String, netns: String },

    /// Multus is about to add these networks to a sandbox, one after another. About the node.
    Attachments { sandbox: String, attachments: Vec<Attachment> },
    /// CRI-O's directory for the sandbox or container with this id got this far. About the node.
    Bundle { id: String, stage: BundleStage },

    /// Something about a sandbox. Sandboxes are never reported as containers.
    Sandbox { id: String, stage: SandboxStage },
    /// Something about one instance of a container.
    Container { id: String, name: String, stage: ContainerStage },

    /// The runtime holds a lease like a pull's, made at this time. About the node.
    LeaseMade { id: String },
    /// A list of leases, made at this time, was the first to lack it. About the node.
    LeaseGone { id: String, last_listed: Time },
    /// A pull ended, once for each name of the image. `image` is as the runtime spells it. About the node.
    ImagePulled {
        image: String,
        #[serde(default, skip_serializing_if = "is_default")]
        bytes: Option<u64>,
        /// How much earlier it may have ended, when it was found by polling.
        #[serde(default, skip_serializing_if = "is_default")]
        slack: Micros,
    },
    /// The kubelet asks for an image, or has its answer for every pod that asked. `image` is the SHA-256 of the
    /// spec's spelling. About the node.
    PullIntent { image: String, ended: bool },
    /// CRI-O made, or removed, the temporary directory of a pull. It names no image. About the node.
    PullDirectory { name: String, removed: bool },
    /// A layer of some image got this far. About the node.
    Layer(LayerStage),
    /// The kubelet is about to stage a CSI volume in the directory of this name. About the node.
    StagingBegun { staging: String },

    /// Something listens on a probed port, at most `slack` since.
    PortOpened { port: u16, slack: Micros },
    /// The TCP listeners in the pod's network namespace have changed, and are now these, in order.
    Listeners(Vec<Listener>),
    /// One of the pod's Events of type Warning, or about a kill by a probe; `at` is its latest occurrence.
    Warning(Warning),
    /// A step that another program reported; `at` is its start.
    Reported(ReportedStep),

    /// How the node came up.
    NodeBoot(NodeBoot),
    /// What `podspan cluster` heard from the API server. `pod` is the object's UID, whatever its kind.
    Object(Box<Object>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub interface: String,
    /// The NetworkAttachmentDefinition as `namespace/name`, or the name of the cluster's own network.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BundleStage {
    /// Before a sandbox's networks, and before a container's volumes are relabelled.
    Made,
    /// Its `config.json` is written. A sandbox with no process of its own is then as good as done.
    Configured,
    /// Its `pidfile` is written: the OCI runtime has created it.
    Created,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeBoot {
    /// When the kernel started.
    pub booted: Time,
    /// When the kubelet made its first files after that, if they can be read.
    pub kubelet_started: Option<Time>,
    /// The seconds in which the Node was created, and last turned Ready.
    pub registered: Time,
    pub ready: Time,
}

/// What the API says of a pod that is being deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deletion {
    /// The second in which it was asked for.
    pub requested: Time,
    /// Zero for a forced deletion, and for the kubelet's own once the pod has stopped.
    pub grace: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayerStage {
    /// A blob is complete.
    Downloaded,
    /// Its unpacking began, which may be before its download has ended.
    Unpacking,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    /// The Event's name, which its repeats share.
    pub id: String,
    pub reason: String,
    /// The container that it is about, if any.
    #[serde(skip_serializing_if = "is_default")]
    pub container: String,
    /// Cut before any of the workload's own text: `Readiness probe failed`.
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub class: Option<ErrorClass>,
    pub count: u32,
}

/// The kind of a probe's or a start's error. It is kept even where the text is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorClass {
    Refused,
    TimedOut,
    /// An exec that the runtime ended at its timeout.
    CommandTimedOut,
    Status(u16),
    /// These two are about the command.
    NotFound,
    NotExecutable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listener {
    pub port: u16,
    pub loopback: bool,
}

/// The counters of a container's cgroup, since the runtime made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu: Micros,
    /// Summed over all cores.
    pub throttled: Micros,
    /// The periods of its CPU limit in which it ran, and those in which it reached the limit.
    pub periods: u32,
    pub throttled_periods: u32,
    /// Their length, once it has been throttled.
    pub period: Micros,
    /// How long all of its work was held up, if the kernel measures pressure.
    pub cpu_stall: Option<Micros>,
    pub io_stall: Option<Micros>,
    pub memory_stall: Option<Micros>,
    pub oom_kills: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReportedStep {
    pub kind: String,
    pub subject: String,
    pub end: Time,
    pub attributes: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VolumeStage {
    /// Its directory was made. `plugin` is as in the path, less `kubernetes.io~`: `csi`, `empty-dir`.
    Begun { plugin: String },
    /// What a CSI volume's `vol_data.json` says.
    Described { driver: String },
    /// That file was written again: the kubelet makes another attempt in the same directory.
    Retried,
    /// The kubelet's `ready` file was made, or the volume appeared in the mount table, or a block
    /// volume's device was linked. A new tmpfs counts once its driver has filled it.
    Mounted,
    /// The directory in which a CSI volume is staged, if its driver stages: the SHA-256 of its handle.
    StagedAs { staging: String },
    /// The ctime of its mount's root, read before any container ran. The fsGroup walk changes that last.
    RootChanged,
    /// Its directory is there as the pod begins to stop.
    Held,
    /// Its directory was removed: a failed attempt, or tear-down.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub name: String,
    pub pods: Vec<String>,
    pub drivers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxStage {
    /// `kubernetes.io/config.seen`: the kubelet received the pod.
    PodReceived,
    /// Its record was made. Runtimes differ on whether that is before or after its networks.
    Created,
    /// Its task started. From CRI: a poll first found it ready, at most `slack` late.
    Running {
        #[serde(default, skip_serializing_if = "is_default")]
        slack: Micros,
        /// The host's id of a process in it.
        #[serde(default, skip_serializing_if = "is_default")]
        pid: Option<u32>,
    },
    /// CRI first listed it, which it does as `RunPodSandbox` returns: at most `slack` earlier.
    Listed { slack: Micros },
    /// Its task exited or its record was deleted. From CRI: a poll first found it not ready.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContainerStage {
    /// Its root filesystem was prepared, early in `CreateContainer`.
    Prepared,
    Created,
    Started,
    Exited {
        code: i32,
        /// The runtime's word, such as `OOMKilled` or `StartError`.
        #[serde(default, skip_serializing_if = "is_default")]
        reason: String,
    },
    /// A process was added to it: an exec probe, an exec hook or a person.
    ExecBegun {
        exec: String,
    },
    ExecEnded {
        exec: String,
        code: i32,
        /// Only in the state, which cannot keep every exec: how many of the instance's had failed by then.
        #[serde(default, skip_serializing_if = "is_default")]
        failures: u32,
    },
    /// Its mounts and devices of PersistentVolumes; each `volume` is the PV's name.
    Mounts(Vec<Mount>),
    Usage(Usage),
    /// The host's id of its first process. Only from a runtime whose sandboxes have none.
    Process(u32),
}

impl ErrorClass {
    pub fn words(self) -> String {
        match self {
            Self::Refused => "connection refused".into(),
            Self::TimedOut | Self::CommandTimedOut => "timed out".into(),
            Self::Status(status) => format!("HTTP status {status}"),
            Self::NotFound => "command not found".into(),
            Self::NotExecutable => "command not executable".into(),
        }
    }
}

/// What the kubelet names a file that is about this volume handle or image.
pub fn hashed_name(name: &str) -> String {
    Sha256::digest(name).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What stands in for an error whose text may hold a secret.
pub fn withheld(what: &str, class: Option<ErrorClass>) -> String {
    let class = class.map(|class| format!(": {}", class.words())).unwrap_or_default();
    format!("{what}{class} (--keep-workload-output shows the text)")
}

impl Source {
    /// Those that watch a node.
    pub const OF_THE_NODE: [Self; 7] =
        [Self::Pods, Self::Cri, Self::Containerd, Self::Files, Self::Events, Self::Ports, Self::Cgroups];

    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Cri | Self::Containerd)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pods => "pods",
            Self::Cri => "cri",
            Self::Containerd => "containerd",
            Self::Files => "files",
            Self::Events => "events",
            Self::Ports => "ports",
            Self::Cgroups => "cgroups",
            Self::Workloads => "workloads",
            Self::Reported => "reported",
            Self::Inferred => "inferred",
        }
    }
}

impl Fact {
    /// A copy with each of its instants moved through `shift`.
    pub fn retimed(&self, shift: impl Fn(Time) -> Time) -> Self {
        let mut fact = self.clone();
        let mut times = vec![&mut fact.at];
        match &mut fact.what {
            What::Spec(spec) => {
                let spec = Arc::make_mut(spec);
                times.push(&mut spec.created);
                times.extend(spec.mirror.as_mut().and_then(|mirror| mirror.received.as_mut()));
            }
            What::Status(status) => times.extend(times_in(status)),
            What::LeaseGone { last_listed: time, .. }
            | What::Began { horizon: time }
            | What::Stalled { since: time } => {
                times.push(time);
            }
            What::Reported(step) => times.push(&mut step.end),
            What::NodeBoot(NodeBoot { booted, kubelet_started, registered, ready }) => {
                times.extend([booted, registered, ready].into_iter().chain(kubelet_started));
            }
            What::Object(object) => times.extend(object.times()),
            _ => {}
        }
        times.into_iter().for_each(|time| *time = shift(*time));
        fact
    }
}

fn times_in(status: &mut PodStatus) -> impl Iterator<Item = &mut Time> {
    let conditions = [&mut status.ready, &mut status.containers_ready, &mut status.sandbox_ready];
    let transitions = conditions.into_iter().flatten().flat_map(|condition| &mut condition.since);
    let runs = status.containers.iter_mut().flat_map(|shown| shown.current.iter_mut().chain(&mut shown.previous));
    let of_runs = runs.flat_map(|run| run.started.iter_mut().chain(run.exit.as_mut().map(|exit| &mut exit.at)));
    let deletion = status.deletion.as_mut().map(|deletion| &mut deletion.requested);
    status.acknowledged.iter_mut().chain(deletion).chain(transitions).chain(of_runs)
}
