//! What a pod asks for, reduced to what shapes its startup. It holds no command, environment
//! value or header, and no annotation but `traceparent`. These types are part of the recording format.

use serde::{Deserialize, Serialize};

use super::time::{Micros, Time};

/// The most containers, volumes, claims or readiness gates. The engine's work grows with the square of each.
pub const LIST_LIMIT: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSpec {
    pub namespace: String,
    pub name: String,
    pub node: String,
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Option<Workload>,
    /// `creationTimestamp`: whole seconds on the API server's clock.
    pub created: Time,
    /// Set when the API object only mirrors a static pod.
    #[serde(skip_serializing_if = "is_default")]
    pub mirror: Option<Mirror>,
    pub restart_policy: RestartPolicy,

    #[serde(skip_serializing_if = "is_default")]
    pub host_network: bool,
    /// It has limits for the pod as a whole.
    #[serde(skip_serializing_if = "is_default")]
    pub has_own_limits: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub runtime_class: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub fs_group: Option<FsGroupPolicy>,
    /// Only those that a container uses: the kubelet sets up no others.
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    /// ResourceClaim names. One made from a template is listed once the pod's status names it.
    #[serde(skip_serializing_if = "is_default")]
    pub claims: Vec<String>,
    /// The extended resources that its containers ask for, such as `example.com/gpu`.
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Vec<String>,
    /// Init containers and sidecars in their order, then regular containers in theirs.
    pub containers: Vec<Container>,
    #[serde(skip_serializing_if = "is_default")]
    pub readiness_gates: Vec<String>,
    /// The `traceparent` annotation, if it is a valid W3C one.
    #[serde(skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
}

/// The controller that people know the pod by: the Deployment, not its ReplicaSet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workload {
    /// As Kubernetes spells it: `Deployment`, `StatefulSet`, `CronJob`.
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    /// The API object's own UID. Facts use the static pod's.
    pub uid: String,
    /// `kubernetes.io/config.seen`: when the kubelet read the manifest.
    pub received: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FsGroupPolicy {
    Always,
    OnRootMismatch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub name: String,
    /// The field that selects it in the pod's spec: `configMap`, `csi`, `persistentVolumeClaim`, `ephemeral`.
    pub kind: String,
    /// An inline CSI volume's driver.
    #[serde(skip_serializing_if = "is_default")]
    pub driver: Option<String>,
    /// The PersistentVolumeClaim, a generic ephemeral volume's included.
    #[serde(skip_serializing_if = "is_default")]
    pub claim: Option<String>,
    /// It holds a service account token, which has to be requested.
    #[serde(skip_serializing_if = "is_default")]
    pub token: bool,
    /// An image volume's reference.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub role: Role,
    pub image: String,
    #[serde(skip_serializing_if = "is_default")]
    pub always_pull: bool,
    /// Overrides the pod's. Unset for a sidecar, whose role says it.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_policy: Option<RestartPolicy>,
    #[serde(skip_serializing_if = "is_default")]
    pub restart_rules: Vec<RestartRule>,
    #[serde(skip_serializing_if = "is_default")]
    pub post_start: Option<Handler>,
    #[serde(skip_serializing_if = "is_default")]
    pub pre_stop: Option<Handler>,
    #[serde(skip_serializing_if = "is_default")]
    pub startup_probe: Option<Probe>,
    #[serde(skip_serializing_if = "is_default")]
    pub readiness_probe: Option<Probe>,
    #[serde(skip_serializing_if = "is_default")]
    pub liveness_probe: Option<Probe>,
    /// Mounts and devices of claimed volumes only, whose directories do not bear their names.
    #[serde(skip_serializing_if = "is_default")]
    pub claimed_mounts: Vec<Mount>,
    /// In thousandths of a core.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_request: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_limit: Option<u64>,
    /// In bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_request: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub memory_limit: Option<u64>,
    /// Those that it declares.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<u16>,
    /// A name that one of its probes uses, and none of those bears.
    #[serde(skip_serializing_if = "is_default")]
    pub undeclared_port: Option<String>,
    /// A webhook added it, so the user's manifest does not hold it.
    #[serde(skip_serializing_if = "is_default")]
    pub injected: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Init,
    /// An init container with `restartPolicy: Always`, and no other.
    Sidecar,
    #[default]
    Regular,
}

/// A volume at a path in a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub volume: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartRule {
    /// `RestartAllContainers` rather than `Restart`.
    pub all_containers: bool,
    /// The operator is `NotIn`.
    pub negated: bool,
    pub exit_codes: Vec<i32>,
}

/// How a probe or hook acts. Named ports are resolved; one that cannot be is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handler {
    Exec,
    Http { port: u16 },
    Tcp { port: u16 },
    Grpc { port: u16 },
    Sleep { seconds: u32 },
}

/// A probe's settings, with Kubernetes' defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub handler: Handler,
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub success_threshold: u32,
    pub failure_threshold: u32,
    /// It names a `host`, and does not go to the pod's address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub elsewhere: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Startup,
    Readiness,
    Liveness,
}

impl PodSpec {
    pub fn cut_to_limit(&mut self) {
        self.containers.truncate(LIST_LIMIT);
        self.volumes.truncate(LIST_LIMIT);
        self.devices.truncate(LIST_LIMIT);
        self.claims.truncate(LIST_LIMIT);
        self.readiness_gates.truncate(LIST_LIMIT);
    }
}

impl Volume {
    /// Whether it is filled from the kubelet's cache of ConfigMaps and Secrets, and from nothing else that is slow.
    pub fn is_from_the_cache(&self) -> bool {
        ["configMap", "secret", "projected"].contains(&&*self.kind) && !self.token
    }
}

impl Container {
    pub fn probe(&self, check: Check) -> Option<Probe> {
        [self.startup_probe, self.readiness_probe, self.liveness_probe][check as usize]
    }
}

impl Check {
    pub fn name(self) -> &'static str {
        ["startup", "readiness", "liveness"][self as usize]
    }
}

impl Probe {
    pub fn initial_delay(self) -> Micros {
        Micros::seconds(self.initial_delay_seconds.into())
    }

    pub fn timeout(self) -> Micros {
        Micros::seconds(self.timeout_seconds.into())
    }

    /// About how long a container that has just started may fail it.
    pub fn tolerance(self) -> Micros {
        self.initial_delay() + self.period().times(self.failure_threshold.into())
    }

    pub fn period(self) -> Micros {
        Micros::seconds(self.period_seconds.into())
    }
}

impl Handler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Exec => "exec",
            Self::Http { .. } => "httpGet",
            Self::Tcp { .. } => "tcpSocket",
            Self::Grpc { .. } => "grpc",
            Self::Sleep { .. } => "sleep",
        }
    }

    pub fn port(self) -> Option<u16> {
        match self {
            Self::Http { port } | Self::Tcp { port } | Self::Grpc { port } => Some(port),
            Self::Exec | Self::Sleep { .. } => None,
        }
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
