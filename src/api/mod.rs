//! The startups API's messages, generated from `proto/podspan/v1`. Serde gives their proto3 JSON form.

mod convert;
mod patch;
#[cfg(test)]
pub mod sample;
pub mod status;
pub(crate) mod subject;
#[cfg(test)]
mod tests;
mod timestamp;
pub mod trouble;

include!(concat!(env!("OUT_DIR"), "/podspan.v1.rs"));

/// The encoded `FileDescriptorSet`, imports included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/podspan.v1.descriptors"));
