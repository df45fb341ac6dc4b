//! What a timeline adds up to.

pub mod advice;
pub mod critical_path;
pub mod sli;
mod what_if;
