//! `podspan run`: does on a CRI runtime what the engine says is due.

pub mod call;

pub mod cri_wire;

pub mod manifest;

pub mod node;
