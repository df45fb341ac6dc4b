//! The engine, tested through its facts and outputs alone.

mod advice;
mod documented;
mod failures;
mod ordinary;
mod properties;
mod recordings;
mod restarts;
pub mod story;
