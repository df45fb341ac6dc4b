//! What the kubelet does, each rule written once. `watch`, `run` and the advice all follow these.
//!
//! Paths in backticks are files of Kubernetes 1.34 under `pkg/kubelet/`, unless they begin with `pkg/`.

pub mod controllers;
pub mod delays;
pub mod exits;
mod plan;
pub mod probes;
pub mod stopping;
mod transitions;
mod waits;

pub use plan::{Milestone, Need, Plan, Unit};
pub use transitions::{Phase, Progress};
pub use waits::{Due, Wait};
