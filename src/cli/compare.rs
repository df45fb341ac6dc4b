//! `podspan compare`: what changed between two sets of startups, and a gate for CI.

use std::io::{ErrorKind, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};

use super::replay::open;
use crate::api::Startup;
use crate::client::backend::{self, Backend};
use crate::client::{Target, in_one_namespace};
use crate::compare::{self, Budgets, Comparison, Format, Statistic};
use crate::export;
use crate::report::warn;

const OVER_BUDGET: u8 = 1;
const BAD_INPUT: u8 = 2;

#[derive(clap::Args)]
#[group(id = "compare")]
#[command(
    after_help = super::help::COMPARE
)]
pub struct Options {
    /// A recording, or saved JSON of one startup or many, or - for standard input. With --jaeger or
    /// --tempo, a revision such as deploy/web@3, or a ReplicaSet such as rs/web-7b84cdc54b
    before: PathBuf,

    /// The same, after the change
    after: PathBuf,

    /// The figure that stands for a workload's startups
    #[arg(long, default_value = "p50")]
    statistic: Statistic,

    /// What to print
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    budgets: Budgets,

    /// The workload's namespace, with --jaeger or --tempo [default: any]
    #[arg(short, long, value_parser = super::explain::namespace, requires = "backend")]
    namespace: Option<String>,

    #[command(flatten)]
    backend: backend::Options,
}

/// Reports its own errors, because the usual status for one means "over budget" here.
pub async fn run(options: Options) -> ExitCode {
    judge(options).await.unwrap_or_else(|error| {
        warn(&format!("{error:#}"));
        ExitCode::from(BAD_INPUT)
    })
}

async fn judge(options: Options) -> Result<ExitCode> {
    // For the warning that a recording is cut off.
    export::init_logging(&Default::default(), None)?;
    let is_stdin = |path: &Path| path == Path::new("-");
    ensure!(
        !(is_stdin(&options.before) && is_stdin(&options.after)),
        "only one input can be standard input: name a file for the other"
    );
    let read = |path: &Path| {
        compare::read(open(path)?, &if is_stdin(path) { "standard input".into() } else { path.to_string_lossy() })
    };
    let (before, after) = match options.backend.backend()? {
        Some(backend) => {
            let fetch = async |name: &Path| {
                let startups = fetch(&backend, &name.to_string_lossy(), options.namespace.as_deref()).await?;
                startups.into_iter().map(|it| it.try_into().map_err(anyhow::Error::msg)).collect::<Result<_>>()
            };
            (fetch(&options.before).await?, fetch(&options.after).await?)
        }
        None => (read(&options.before)?, read(&options.after)?),
    };
    let comparison = Comparison::new(before, after, options.statistic);
    let breaches = options.budgets.judge(&comparison)?;

    match stdout().write_all(compare::render(&comparison, breaches.as_deref(), options.output).as_bytes()) {
        // The verdict stands even if nobody reads to the end.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        written => written.context("cannot print the comparison")?,
    }
    Ok(if breaches.is_none_or(|breaches| breaches.is_empty()) { ExitCode::SUCCESS } else { OVER_BUDGET.into() })
}

/// `name` is KIND/NAME, with or without @REVISION.
async fn fetch(backend: &Backend, name: &str, namespace: Option<&str>) -> Result<Vec<Startup>> {
    let (target, revision) = name.split_once('@').map_or((name, None), |(target, revision)| (target, Some(revision)));
    let target: Target = target.parse().map_err(|why| anyhow!("{name}: {why}"))?;
    let namespace = namespace.unwrap_or_default();
    let startups =
        match revision.map(str::parse).transpose().with_context(|| format!("{name}: a revision is a number"))? {
            Some(revision) => backend.of_revision(&target, namespace, revision).await?,
            None => backend.startups(&target, namespace).await?,
        };
    in_one_namespace(startups, &target)
}
