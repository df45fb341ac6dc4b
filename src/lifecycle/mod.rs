//! The lifecycle engine: facts in; steps, what is due and the next deadline out.
//! It does no I/O and reads no clock.

pub mod fact;
pub mod kind;
pub mod spec;
pub mod startup;
pub mod time;
pub mod wants;
