//! The engine, tested through its facts and outputs alone.

mod advice;
mod documented;
mod failures;
mod faults;
mod findings;
mod gaps;
mod honest;
mod ordinary;
mod properties;
mod pulls;
pub mod recordings;
mod restarts;
mod stopping;
pub mod story;
