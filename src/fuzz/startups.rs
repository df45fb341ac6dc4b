//! Facts through the engine, and startups through everything that shows them.

use std::collections::HashSet;
use std::sync::LazyLock;

use clap::ValueEnum;
use unicode_width::UnicodeWidthStr;

use super::{Target, edits, files, flags, lines, texts};
use crate::compare::{self, Budgets, Comparison, Format, Statistic};
use crate::lifecycle::engine::{Output, Settings};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Micros;
use crate::recording::{Entry, Reader, Replay};
use crate::report::{Style, percentiles, waterfall};
use crate::{api, export, state};

pub const TARGETS: &[Target] = &[
    Target::new("engine", engine, || (0..edits::RECORDINGS.len() as u8).map(|number| vec![number, 0]).collect()),
    Target::new("recording", recording, || files("tests/recordings")),
    Target::new("state", state, || files("tests/state")),
    Target::new("document", document, || vec![DOCUMENT.clone()]),
    Target::new("budget", budget, || texts(&["pull/app=1.5s\n10%\n1m30s", "wait.probe=0s\n0.5\n250ms"])),
];

/// A short startup from a real recording.
pub static SAMPLE: LazyLock<api::Startup> = LazyLock::new(|| {
    let shortest = edits::RECORDINGS.iter().min_by_key(|entries| entries.len()).unwrap();
    Replay::new(shortest.iter().cloned().map(Ok), settings(0)).next().unwrap().unwrap().startup().as_ref().into()
});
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
    for output in Replay::new(entries, settings).flatten() {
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
    !startups.is_empty()
}

/// What the API promises of every startup.
fn check_promises(startup: &Startup) {
    let steps = &startup.steps;
    assert!(steps.is_sorted_by_key(|step| step.start), "the steps are out of order");
    assert_eq!(steps.iter().map(|step| step.id).collect::<HashSet<_>>().len(), steps.len(), "an id is repeated");
    assert_eq!(steps.iter().map(|step| step.critical).sum::<Micros>(), startup.duration(), "the shares do not add up");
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
