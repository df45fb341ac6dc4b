//! What the engine asks of a driver, and what the driver tells it. Numbers index the spec's lists.

use crate::lifecycle::spec::Check;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::{StepId, Value};

/// Something that is due. The driver begins it at once, beside any others, and answers with [`Event::Done`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub id: u64,
    pub action: Action,
    /// The runtime's id of the sandbox, once there is one.
    pub sandbox: String,
    /// The runtime's id of the container's instance, once there is one.
    pub container: String,
    /// Earlier attempts at the sandbox, or earlier instances of the container: CRI's `attempt`.
    pub attempt: u32,
    /// The span of the step that it is part of, or else the root.
    pub span: StepId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    SetUpVolume(usize),
    PrepareClaim(usize),
    /// Answered with its id and networks.
    RunSandbox,
    /// Stops and removes a sandbox that was lost. Logs and volumes stay.
    RemoveSandbox,
    /// Answered with whether the container's image is present.
    FindImage(usize),
    Pull(usize),
    /// Answered with the new instance's id.
    Create(usize),
    Start(usize),
    PostStart(usize),
    /// One attempt, within the probe's timeout. An error is a failed attempt.
    Probe(usize, Check),
    Stop(usize, Grace),
    /// Removes an instance that has exited. Its log stays.
    Remove(usize),
}

/// How a container is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grace {
    /// Its preStop hook, then the rest of the pod's grace period.
    Pod,
    /// The same, with the failed probe's own grace period if it has one.
    Probe(Check),
    /// No hook, and 2 s.
    Minimal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// An error's message must hold none of the workload's own text.
    Done { order: u64, result: Result<Answer, String> },
    /// The runtime shows a container as exited, since `at`. Repeats and unknown ids do no harm.
    Exited { container: String, at: Time, code: i32, reason: String },
    /// The runtime shows a sandbox as not ready, or no longer has it. Repeats and unknown ids do no harm.
    SandboxStopped { sandbox: String },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// Of a new sandbox or container.
    pub id: String,
    pub image_present: bool,
    /// A new sandbox's networks, loopback left out.
    pub networks: Vec<Network>,
    /// More to show on the step, such as `podspan.image.size_bytes` or `podspan.dra.driver`.
    pub attributes: Vec<(&'static str, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub interface: String,
    pub name: String,
    pub ready: Time,
}

impl Action {
    /// Whether dropping it halfway leaves nothing to remove.
    pub fn makes_nothing(self) -> bool {
        matches!(self, Self::FindImage(_) | Self::Pull(_) | Self::PostStart(_) | Self::Probe(..))
    }
}
