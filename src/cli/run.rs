//! `podspan run`: pods on a CRI runtime, with no kubelet.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::value_parser;
use futures::{StreamExt, stream};

use super::output::{Format, Printer};
use crate::drive::{self, Interruptions, Machine, manifest, say};
use crate::export::{self, Exporter};
use crate::lifecycle::engine::Output;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::trace::Outcome;
use crate::report::{Style, percentiles};
use crate::{api, observe};

const FLUSH_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "run")]
#[command(after_help = super::help::RUN)]
pub struct Options {
    /// Pods or workloads with their ConfigMaps, Secrets and ResourceClaims, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "clear")]
    files: Vec<PathBuf>,

    /// What to print. Traces are exported too if OTEL_EXPORTER_OTLP_ENDPOINT is set
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Start the pods this many times, and print percentiles [default: as --parallel]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    repeat: Option<u16>,

    /// Run this many of the repeats at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=100))]
    parallel: u16,

    /// Write the histograms to this file, as Prometheus text
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,

    /// Remove what earlier runs kept or left behind, and start nothing
    #[arg(long, conflicts_with_all = ["files", "keep"])]
    clear: bool,

    #[command(flatten)]
    drive: drive::Options,
    #[command(flatten)]
    export: export::Options,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let exporter = Exporter::start(&options.export, &observe::hostname())?.with_calls();
    export::init_logging(&options.export.log, Some(&exporter))?;
    if options.clear {
        say(format_args!("runs cleared: {}", drive::clear(&options.drive).await?));
        return Ok(ExitCode::SUCCESS);
    }
    let mut warnings = Vec::new();
    let manifests = manifest::load(&options.files, &mut warnings)?;
    warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    let rounds = options.repeat.unwrap_or(options.parallel).into();
    let results = Results::new(exporter, options.output, rounds, options.metrics_file);
    results.write_metrics()?;

    let interruptions = Interruptions::catch()?;
    let machine = tokio::select! {
        machine = Machine::prepare(options.drive, manifests, interruptions.clone(), rounds > 1) => machine?,
        () = interruptions.reach(1) => bail!("interrupted before anything started"),
    };
    let work = async {
        let played = play(&machine, &results, options.parallel.into(), &interruptions).await;
        results.print().await;
        machine.leave().await.and(played)
    };
    let worked = tokio::select! {
        worked = work => worked,
        () = interruptions.reach(3) => bail!("interrupted while removing the pods: `podspan run --clear` finishes that"),
    };
    let succeeded = results.close().await;
    worked?;
    Ok(if succeeded? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// After an error or an interruption no round begins, but those under way end in good order.
async fn play(machine: &Machine, results: &Results, parallel: usize, interruptions: &Interruptions) -> Result<()> {
    let failure = RefCell::new(None);
    let round = async |_| {
        if interruptions.any() || failure.borrow().is_some() {
            return;
        }
        let traces = |namespace: &str, trace| results.exporter.borrow().will_keep(namespace, trace);
        if let Err(error) = machine.round(traces, async |startups| results.add(startups).await).await {
            failure.borrow_mut().get_or_insert(error);
        }
    };
    stream::iter(0..results.rounds).for_each_concurrent(parallel, &round).await;
    failure.take().map_or(Ok(()), Err)
}

struct Results {
    exporter: RefCell<Exporter>,
    format: Format,
    metrics_file: Option<PathBuf>,
    rounds: usize,
    /// Until they are printed: for each round, a startup of each manifest.
    startups: RefCell<Vec<Vec<api::Startup>>>,
    good_rounds: Cell<usize>,
    print_error: Cell<Option<io::Error>>,
}

impl Results {
    fn new(exporter: Exporter, format: Format, rounds: usize, metrics_file: Option<PathBuf>) -> Self {
        let (startups, good_rounds, print_error) = Default::default();
        Self { exporter: exporter.into(), format, metrics_file, rounds, startups, good_rounds, print_error }
    }

    async fn add(&self, startups: Vec<Startup>) {
        let good = startups.iter().all(|startup| matches!(startup.outcome, Outcome::Ready | Outcome::Completed));
        self.good_rounds.update(|rounds| rounds + usize::from(good));
        self.startups.borrow_mut().push(startups.iter().map(Into::into).collect());
        let done = self.startups.borrow().len();
        for startup in startups {
            let count = if self.rounds > 1 { format!("[{done}/{}] ", self.rounds) } else { String::new() };
            let (name, seconds) = (&startup.subject.spec.name, startup.duration().as_seconds());
            say(format_args!("{count}{name}: {} after {seconds:.3} s", startup.outcome.name()));
            self.exporter.borrow_mut().export(&Output::Finished(startup.into()));
        }
        if done == self.rounds {
            self.print().await;
        }
    }

    /// Off the runtime's thread, since a slow reader must not stop the event stream from being drained.
    async fn print(&self) {
        let (rounds, format) = (self.startups.take(), self.format);
        if !rounds.is_empty() {
            let summarise = self.rounds > 1 && format == Format::Text;
            let print = move || if summarise { print_percentiles(&rounds) } else { print_each(&rounds, format) };
            let printed = tokio::task::spawn_blocking(print).await.unwrap_or_else(|error| Err(error.into()));
            self.print_error.set(printed.err().filter(|error| error.kind() != ErrorKind::BrokenPipe));
        }
    }

    fn write_metrics(&self) -> Result<()> {
        let Some(path) = &self.metrics_file else { return Ok(()) };
        let (_, text) = self.exporter.borrow().metrics().render(None);
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Whether every pod of every round was ready or completed.
    async fn close(self) -> Result<bool> {
        let written = self.write_metrics();
        if !self.exporter.into_inner().shutdown(FLUSH_TIME).await {
            tracing::warn!("the collector did not accept all of the telemetry");
        }
        self.print_error.take().map_or(written, |error| Err(error).context("cannot print the result"))?;
        Ok(self.good_rounds.get() == self.rounds)
    }
}

fn print_each(rounds: &[Vec<api::Startup>], format: Format) -> io::Result<()> {
    let mut startups: Vec<_> = rounds.iter().flatten().collect();
    startups.sort_by_key(|startup| startup.start.map(|start| (start.seconds, start.nanos)));
    let mut printer = Printer::new(format);
    startups.into_iter().try_for_each(|startup| printer.print(startup))?;
    printer.finish().map(drop)
}

/// A table for each manifest.
fn print_percentiles(rounds: &[Vec<api::Startup>]) -> io::Result<()> {
    let table = |index: usize| {
        let startups: Vec<_> = rounds.iter().map(|round| round[index].clone()).collect();
        percentiles(&startups, &Style::for_stdout())
    };
    let tables: Vec<_> = (0..rounds.first().map_or(0, Vec::len)).map(table).collect();
    stdout().write_all(tables.join("\n").as_bytes())
}
