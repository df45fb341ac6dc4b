//! Facts through the engine, and startups through everything that shows them.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use clap::ValueEnum;
use unicode_width::UnicodeWidthStr;

use super::{Target, edits, files, flags, lines, texts};
use crate::compare::{self, Budgets, Comparison, Format, Statistic};
use crate::lifecycle::cluster::ClusterOutput;
use crate::lifecycle::engine::{Output, Settings};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::Trace;
use crate::recording::{Entry, Reader, Replay, Replayed};
use crate::report::{Style, percentiles, rollout, waterfall};
use crate::{api, export, state};

pub const TARGETS: &[Target] = &[
    Target::new("engine", engine, || (0..edits::RECORDINGS.len() as u8).map(|number| vec![number, 0]).collect()),
    Target::new("recording", recording, || files("tests/recordings")),
    Target::new("state", state, || files("tests/state")),
    Target::new("document", document, || vec![DOCUMENT.clone()]),
    Target::new("budget", budget, || texts(&["pull/app=1.5s\n10%\n1m30s", "wait.probe=0s\n0.5\n250ms"])),
];

/// A short startup from a real recording.
pub static FINISHED: LazyLock<Arc<Startup>> = LazyLock::new(|| {
    let shortest = edits::RECORDINGS.iter().min_by_key(|entries| entries.len()).unwrap();
    Replay::new(shortest.iter().cloned().map(Ok), settings(0)).next().unwrap().unwrap().startup().clone()
});
pub static SAMPLE: LazyLock<api::Startup> = LazyLock::new(|| FINISHED.as_ref().into());
pub static EXPORT_OPTIONS: LazyLock<export::Options> = LazyLock::new(|| flags(&[]).unwrap());
static DOCUMENT: LazyLock<Vec<u8>> =
    LazyLock::new(|| serde_json::to_vec(&api::ListStartupsResponse { startups: vec![SAMPLE.clone()] }).unwrap());

/// Describing startups under way costs many times the rest, so few inputs ask for it.
fn settings(choice: u8) -> Settings {
    Settings { stuck_after: Micros::seconds(300 >> (choice % 8)), progress: choice >= 240 }
}

fn engine(input: &[u8]) -> bool {
    let [recording, choice, rest @ ..] = input else { return false };
    let Some(original) = edits::RECORDINGS.get(usize::from(*recording)) else { return false };
    let entries = edits::apply(original, rest.as_chunks().0);
    if std::env::var_os("FUZZ_SHOW").is_some() {
        entries.iter().for_each(|entry| println!("{}", serde_json::json!(entry)));
    }
    replay(entries.into_iter().map(Ok), *choice)
}

fn recording(input: &[u8]) -> bool {
    Reader::new(input, "input").is_ok_and(|reader| replay(reader, 0))
}

fn state(input: &[u8]) -> bool {
    state::fuzz::entries(input).is_some_and(|entries| replay(entries.into_iter().map(Ok), 0))
}

pub fn replay(entries: impl Iterator<Item = anyhow::Result<Entry>>, choice: u8) -> bool {
    let settings = settings(choice);
    let mut startups = Vec::new();
    let (mut replay, mut others) = (Replay::new(entries, settings), 0);
    for replayed in std::iter::from_fn(|| replay.next_of_any_kind()).flatten() {
        let Replayed::Startup(output) = replayed else {
            check_other_trace(&replayed);
            others += 1;
            continue;
        };
        if settings.progress && matches!(output, Output::Progress(_)) {
            continue;
        }
        check_promises(output.startup());
        export::fuzz::export(&output, &EXPORT_OPTIONS);
        let startup = api::Startup::from(output.startup().as_ref());
        serde_json::to_vec(&startup).unwrap();
        check_drawing(&startup);
        startups.push(startup);
    }
    check_lines(&percentiles(&startups, &Style { width: 80, colour: false }), 80);
    startups.len() + others > 0
}

fn check_other_trace(replayed: &Replayed) {
    match replayed {
        Replayed::Startup(_) => {}
        Replayed::Termination(termination) => {
            check_promises(termination);
            check_drawing(&termination.into());
        }
        Replayed::Cluster(ClusterOutput::Scheduling(report)) => {
            check_promises(report.trace());
            check_drawing(&report.trace().into());
        }
        Replayed::Cluster(ClusterOutput::Rollout(report)) => {
            check_promises(report.trace());
            check_lines(&rollout(&report.trace().into(), &Style { width: 80, colour: false }), 80);
        }
    }
}

/// What the API promises of every trace.
fn check_promises<S>(trace: &Trace<S>) {
    let steps = &trace.steps;
    assert!(steps.is_sorted_by_key(|step| step.start), "the steps are out of order");
    assert_eq!(steps.iter().map(|step| step.id).collect::<HashSet<_>>().len(), steps.len(), "an id is repeated");
    assert_eq!(steps.iter().map(|step| step.critical).sum::<Micros>(), trace.duration(), "the shares do not add up");
}

pub fn check_drawing(startup: &api::Startup) {
    let width = [40, 80, 160][startup.steps.len() % 3];
    check_lines(&waterfall(startup, &Style { width, colour: false }), width);
}

fn check_lines(text: &str, width: usize) {
    for line in text.lines() {
        assert!(!line.contains(char::is_control), "this could steer a terminal: {line:?}");
        assert!(line.width() <= width, "this is wider than {width} columns: {line:?}");
    }
}

fn document(input: &[u8]) -> bool {
    judge(input, &["--max-total=1s", "--max-regression=0"])
}

fn budget(input: &[u8]) -> bool {
    let [step, regression, total] = lines(input);
    judge(&DOCUMENT, &["--max-step", &step, "--max-regression", &regression, "--max-total", &total])
}

fn judge(after: &[u8], budgets: &[&str]) -> bool {
    let (Some(budgets), Ok(after)) = (flags::<Budgets>(budgets), compare::read(after, "input")) else { return false };
    let statistic = Statistic::value_variants()[0];
    let comparison = Comparison::new(vec![SAMPLE.clone().try_into().unwrap()], after, statistic);
    let breaches = budgets.judge(&comparison).unwrap_or_default();
    for format in [Format::Text, Format::Markdown] {
        check_lines(&compare::render(&comparison, breaches.as_deref(), format), usize::MAX);
    }
    true
}
