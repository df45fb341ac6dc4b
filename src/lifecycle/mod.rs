//! The lifecycle engine: facts in; steps, what is due and the next deadline out. It does no I/O and reads no clock.
//!
//! The parts are listed so that each uses only those before it. A test holds them to that.

pub mod time;

pub mod code;
pub mod key;
pub mod kind;

pub mod image;
pub mod reason;
pub mod spec;
pub mod unschedulable;
pub mod wants;

pub mod object;

pub mod fact;

mod bounds;
pub mod trace;

pub mod rollout;
pub mod startup;
pub mod termination;

mod operation;

mod rules;

mod evidence;
mod layout;

pub mod analysis;
mod correlate;

pub mod cluster;
#[cfg(all(feature = "run", target_os = "linux"))]
pub mod driven;
pub mod engine;

#[cfg(test)]
pub mod tests;
