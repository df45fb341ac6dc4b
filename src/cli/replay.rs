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
use crate::recording::{OldestFirst, Reader, Replay};

/// How long a collector may accept nothing before the replay gives up on it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "replay")]
pub struct Options {
    /// A file written by `podspan watch --record`, or - for standard input
    file: PathBuf,

    /// What to print. Traces are exported too if OTEL_EXPORTER_OTLP_ENDPOINT is set
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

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

pub async fn run(options: Options) -> Result<ExitCode> {
    let reader = Reader::new(open(&options.file)?, options.file.display())?;
    let mut exporter = Exporter::start(&options.export, &reader.header().node)?;
    export::init_logging(&options.export.log, Some(&exporter))?;

    let (mut printer, mut order) = (Printer::new(options.output), OldestFirst::default());
    let matches = |filter: &Option<String>, name: &str| filter.as_ref().is_none_or(|filter| filter == name);
    let mut damage = None;
    for output in Replay::new(reader, options.engine.settings(false)) {
        let output = match output {
            Ok(output) => output,
            Err(error) => {
                damage = Some(error);
                continue;
            }
        };
        let room = timeout(PATIENCE, exporter.room()).await;
        room.context("the collector has stopped accepting spans, so the replay is incomplete")?;
        exporter.export(&output);
        let spec = &output.startup().subject.spec;
        if options.output != Format::None
            && matches(&options.namespace, &spec.namespace)
            && matches(&options.pod, &spec.name)
        {
            order.add(output).map(|oldest| printer.print(&(&*oldest).into())).transpose()?;
        }
    }
    order.rest().try_for_each(|startup| printer.print(&(&*startup).into()))?;
    if printer.finish()? == 0 && options.output == Format::Text && damage.is_none() {
        eprintln!("podspan: no startup in the recording matches");
    }
    ensure!(exporter.shutdown(PATIENCE).await, "the collector did not accept every span");
    damage.map_or(Ok(ExitCode::SUCCESS), Err)
}

pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(stdin().lock()));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(Box::new(BufReader::with_capacity(1 << 16, file)))
}
