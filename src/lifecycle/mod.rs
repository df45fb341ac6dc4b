//! The lifecycle engine: facts in; steps, what is due and the next deadline out.
//! It does no I/O and reads no clock.

mod analysis;
mod assemble;
#[cfg(all(feature = "run", target_os = "linux"))]
pub mod driven;
pub mod engine;
mod evidence;
pub mod fact;
pub mod image;
pub mod kind;
mod moment;
mod pod;
pub mod reason;
mod roster;
pub mod rules;
pub mod spec;
pub mod startup;
#[cfg(test)]
pub mod tests;
pub mod time;
mod timeline;
mod timescale;
pub mod wants;
