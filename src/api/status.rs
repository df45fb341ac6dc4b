//! What an agent says of its own health, at `/api/v1/status`.

use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

/// How long an agent gives any one check.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// Makes some checks when it is called.
pub type Checker = Box<dyn Fn() -> BoxFuture<'static, Vec<Check>> + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// A source, `traces` or `metrics`.
    pub name: String,
    pub state: State,
    /// Unless it is ok: what is wrong, and which flag or right mends it.
    #[serde(default)]
    pub message: String,
    /// The error or the observation behind that.
    #[serde(default)]
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// It was not asked for, or this node has no such thing.
    Off,
    #[serde(other)]
    Failing,
}

impl Check {
    pub fn ok(name: &str) -> Self {
        Self { state: State::Ok, ..Self::off(name, "") }
    }

    pub fn off(name: &str, why: impl Into<String>) -> Self {
        Self { state: State::Off, ..Self::failing(name, why, "") }
    }

    pub fn failing(name: &str, message: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { name: name.into(), state: State::Failing, message: message.into(), cause: cause.into() }
    }
}
