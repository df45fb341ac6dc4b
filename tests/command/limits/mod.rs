//! The stated limits, tried on the real binary.
#![cfg(target_os = "linux")]

mod clients;
mod input;
