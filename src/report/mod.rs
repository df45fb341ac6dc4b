//! Startups for people at a terminal. It works from the API's messages, wherever they came from.

mod causes;
mod chart;
mod notes;
mod percentiles;
mod repeats;
mod style;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod waterfall;

pub use percentiles::percentiles;
pub use style::Style;
pub use text::printable;
pub use waterfall::waterfall;
