//! The engine, tested through its facts and outputs alone.

mod ordinary;
mod recordings;
pub mod story;
