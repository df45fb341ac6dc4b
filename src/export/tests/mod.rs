//! The exporter from outside: startups in, and what a collector or a scrape gets.

mod collector;
mod delivery;
mod metrics;
mod outages;
mod replies;
mod sample;
mod series;
mod settings;
mod traces;
mod trouble;

use std::io::{Read, Seek};
use std::time::Duration;

use clap::Parser;

use self::collector::Collector;
use super::{Exporter, Metrics, Options};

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

impl Collector {
    fn exporter(&self, protocol: &str, flags: &str, variables: &[(&str, &str)]) -> Exporter {
        let here = [("OTEL_EXPORTER_OTLP_ENDPOINT", self.url.as_str()), ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)];
        start(flags, &[&here, variables].concat()).unwrap()
    }
}

/// The value of one series in a scrape.
fn scraped(metrics: &Metrics, series: &str) -> Option<f64> {
    metrics.render(None).1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn dropped(metrics: &Metrics, reason: &str) -> usize {
    scraped(metrics, &format!("podspan_dropped_spans_total{{reason=\"{reason}\"}}")).unwrap() as usize
}

fn exported(metrics: &Metrics) -> usize {
    scraped(metrics, "podspan_exported_spans_total").unwrap() as usize
}

/// What podspan logs on this thread while `work` runs.
async fn logged(work: impl Future<Output = ()>) -> Vec<String> {
    // With a single subscriber, tracing lets another test's thread decide that a call site is off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let mut file = tempfile::tempfile().unwrap();
    let log = tracing_subscriber::fmt().with_env_filter("podspan=info").with_writer(file.try_clone().unwrap());
    let _guard = tracing::subscriber::set_default(log.with_ansi(false).finish());
    work.await;
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    text.lines().map(str::to_owned).collect()
}

async fn until(holds: impl Fn() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap();
}

/// For a paused clock, which leaps to the next timer even while a packet is on its way. This keeps the leaps short.
fn tick() {
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
}
