//! The exporter from outside: startups in, and what a collector or a scrape gets.

mod collector;
mod delivery;
mod metrics;
mod sample;
mod settings;
mod traces;
mod trouble;

use std::time::Duration;

use clap::Parser;

use super::{Exporter, Options};

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: Options,
}

fn options(flags: &str) -> Result<Options, clap::Error> {
    Ok(Command::try_parse_from(["podspan"].into_iter().chain(flags.split_whitespace()))?.options)
}

fn start(flags: &str, variables: &[(&str, &str)]) -> anyhow::Result<Exporter> {
    Exporter::start_in(&variables.iter().copied().collect(), &options(flags)?, "node-1")
}

/// The value of one series in a scrape.
fn scraped(metrics: &super::Metrics, series: &str) -> Option<f64> {
    metrics.render(None).1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
