//! The binary as a user runs it. These are one test program, so that those that wait overlap those that compute.

mod cli;
mod collector;
mod compare;
mod explain;
mod limits;
