//! A pod that podspan starts itself: the rules say what is due, and a driver does it.

pub mod order;
