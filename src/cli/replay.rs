//! `podspan replay`: a recording through the engine again.

use std::fs::File;
use std::io::{BufRead, BufReader, stdin};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use super::EngineOptions;
use super::output::{Format, Printer};
use crate::export::{self, Exporter};
use crate::lifecycle::cluster::{ClusterOutput, Report};
use crate::lifecycle::trace::{Subject, Trace};
use crate::recording::{OldestFirst, Reader, Replay, Replayed};
use crate::report;

/// How long a collector may accept nothing before the replay gives up on it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "replay")]
#[command(after_help = super::help::REPLAY)]
pub struct Options {
    /// A file written by `podspan watch --record`, or - for standard input
    file: PathBuf,

    /// What to print. Traces are exported too if OTEL_EXPORTER_OTLP_ENDPOINT is set
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Which traces to print and export. Rollouts are in a recording of `podspan cluster`
    #[arg(long, default_value = "startups")]
    traces: Traces,

    /// Print only the startups in this namespace
    #[arg(long, short)]
    namespace: Option<String>,

    /// Print only the startups of pods with this name
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,

    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    export: export::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Traces {
    Startups,
    Terminations,
    Rollouts,
}

impl Options {
    fn selects(&self, subject: &impl Subject) -> bool {
        let matches = |filter: &Option<String>, name: &str| filter.as_ref().is_none_or(|filter| filter == name);
        self.output != Format::None
            && matches(&self.namespace, subject.namespace())
            && matches(&self.pod, subject.pod().map_or("", |(_, spec)| &spec.name))
    }

    /// One that is stuck is printed only when it ends, or when the recording does.
    fn to_print<'a, S: Subject>(&self, report: &'a Report<Trace<S>>) -> Option<&'a Trace<S>> {
        Some(report.trace()).filter(|trace| !matches!(report, Report::Stuck(_)) && self.selects(&trace.subject))
    }
}

async fn room_in(exporter: &Exporter) -> Result<()> {
    let room = timeout(PATIENCE, exporter.room()).await;
    room.context("the collector has stopped accepting spans, so the replay is incomplete")
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let reader = Reader::new(open(&options.file)?, options.file.display())?;
    let mut exporter = Exporter::start(&options.export, &reader.header().node)?;
    export::init_logging(&options.export.log, Some(&exporter))?;

    let list = ["startups", "terminations", "rollouts"][options.traces as usize];
    let (mut printer, mut order) = (Printer::of(list, options.output), OldestFirst::default());
    let (mut replay, mut damage) = (Replay::new(reader.lines(), options.engine.settings(false)), None);
    while let Some(replayed) = replay.next_of_any_kind() {
        room_in(&exporter).await?;
        match (replayed, options.traces) {
            (Err(error), _) => damage = Some(error),
            (Ok(Replayed::Startup(output)), Traces::Startups) => {
                exporter.export(&output);
                if options.selects(&output.startup().subject) {
                    order.add(output).map(|oldest| printer.print(&(&*oldest).into())).transpose()?;
                }
            }
            (Ok(Replayed::Termination(termination)), Traces::Terminations) => {
                exporter.export_termination(&termination);
                options.selects(&termination.subject).then(|| printer.print(&(&termination).into())).transpose()?;
            }
            (Ok(Replayed::Cluster(ref output @ ClusterOutput::Scheduling(ref report))), Traces::Startups) => {
                exporter.export_cluster(output);
                options.to_print(report).map(|startup| printer.print(&startup.into())).transpose()?;
            }
            (Ok(Replayed::Cluster(ref output @ ClusterOutput::Rollout(ref report))), Traces::Rollouts) => {
                exporter.export_cluster(output);
                options.to_print(report).map(|it| printer.print_with(&it.into(), report::rollout)).transpose()?;
            }
            _ => {}
        }
    }
    order.rest().try_for_each(|startup| printer.print(&(&*startup).into()))?;
    let is_empty = printer.finish()? == 0 && options.output != Format::None;
    ensure!(exporter.shutdown(PATIENCE).await, "the collector did not accept every span");
    damage.map_or(Ok(()), Err)?;
    let is_filtered = options.pod.is_some() || options.namespace.is_some();
    ensure!(!(is_empty && is_filtered), "none of the recording's {list} matches: check --pod and --namespace");
    if is_empty && options.output == Format::Text {
        report::warn(&format!("the recording holds no {list}"));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(stdin().lock()));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(Box::new(BufReader::with_capacity(1 << 16, file)))
}
