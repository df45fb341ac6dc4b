//! `podspan run`: does on a CRI runtime what the engine says is due.

mod announce;
mod call;
mod cri_wire;
mod execute;
mod feed;
mod handler;
mod interruptions;
mod kubelet;
mod machine;
pub mod manifest;
mod node;
mod options;
mod pod;
mod runtime;
mod workspace;

pub use self::announce::say;
pub use self::interruptions::Interruptions;
pub use self::machine::{Machine, clear};
pub use self::options::Options;
