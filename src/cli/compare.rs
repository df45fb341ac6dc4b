//! `podspan compare`: what changed between two sets of startups, and a gate for CI.

use std::io::{ErrorKind, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::replay::open;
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
    /// A recording, or saved JSON of one startup or many, or - for standard input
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
}

/// Reports its own errors, because the usual status for one means "over budget" here.
pub fn run(options: &Options) -> ExitCode {
    judge(options).unwrap_or_else(|error| {
        warn(&format!("{error:#}"));
        ExitCode::from(BAD_INPUT)
    })
}

fn judge(options: &Options) -> Result<ExitCode> {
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
    let comparison = Comparison::new(read(&options.before)?, read(&options.after)?, options.statistic);
    let breaches = options.budgets.judge(&comparison)?;

    match stdout().write_all(compare::render(&comparison, breaches.as_deref(), options.output).as_bytes()) {
        // The verdict stands even if nobody reads to the end.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        written => written.context("cannot print the comparison")?,
    }
    Ok(if breaches.is_none_or(|breaches| breaches.is_empty()) { ExitCode::SUCCESS } else { OVER_BUDGET.into() })
}
