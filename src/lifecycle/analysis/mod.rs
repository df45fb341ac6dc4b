//! What a timeline adds up to.

pub mod critical_path;
pub mod sli;
