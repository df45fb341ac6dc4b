//! Startups for people at a terminal. It works from the API's messages, wherever they came from.

mod chart;
mod notes;
mod percentiles;
mod repeats;
mod rollout;
mod status;
mod style;
mod terms;
#[cfg(test)]
mod tests;
mod text;
pub mod top;
mod tree;
mod waterfall;

pub use percentiles::percentiles;
pub use rollout::{paragraph, rollout};
pub use status::status;
pub use style::Style;
pub use terms::TERMS;
pub use text::{duration, printable, warn};
pub use waterfall::waterfall;
