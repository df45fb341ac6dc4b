//! What the whole process shares: its clock, its wake-ups and its locks.

pub mod batching;
pub mod clock;
pub mod clock_check;
pub mod sync;
