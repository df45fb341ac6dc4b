//! The other end of the startups API: finds the agents that saw a pod or a workload start, and asks them.

mod agent;
pub mod backend;
mod cluster;
mod cures;
mod events;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod join;
mod proxy;
mod search;
mod service;
pub mod status;
pub mod survey;
mod target;
mod tunnel;

pub use crate::report::warn;
pub use agent::{Address, Agent};
pub use cluster::{Access, Cluster};
pub use search::{Finder, Followed, in_one_namespace};
pub use service::Service;
pub use target::Target;
pub use tunnel::Tunnel;

/// How long an agent or the API server has for one reply.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

async fn in_time<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    let late = |_| anyhow::anyhow!("no answer within {} s", PATIENCE.as_secs());
    tokio::time::timeout(PATIENCE, work).await.map_err(late)
}
