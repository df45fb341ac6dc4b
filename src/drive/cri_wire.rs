//! The CRI clients generated from `proto/drive/cri`. Unlike the agent's, they can change things.

#![expect(clippy::enum_variant_names, reason = "the names are CRI's")]

include!(concat!(env!("OUT_DIR"), "/drive/runtime.v1.rs"));
