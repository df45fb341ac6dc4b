//! podspan explains why a Kubernetes pod took so long to start.
//!
//! Its interfaces are the command line, the startups API, the metrics and the spans. This library
//! exists for the binary and offers nothing but its entry point.

// Only Linux has the agent, so elsewhere the parts that it alone calls are left to the linker to drop.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod agent;
mod api;
mod cli;
mod client;
mod compare;
mod convert;
#[cfg(all(feature = "run", target_os = "linux"))]
mod drive;
mod export;
#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(test)]
mod fuzz;
mod lifecycle;
#[cfg(target_os = "linux")]
mod observe;
mod recording;
mod report;
mod serve;
mod state;
mod system;
#[cfg(target_os = "linux")]
mod wire;

// Without it the fuzzer's build leaves out all that no target reaches, which is most of the work.
#[cfg(not(fuzzing))]
pub use cli::main;
