//! The result of `podspan status`.

use std::collections::BTreeMap;

use super::style::{BAD, FAINT, Ink, PLAIN, Page, Style};
use super::text::wrap;
use crate::client::status::{Fault, Report};

/// More places than this are only counted.
const NAMED: usize = 5;
const MOST_LINES: usize = 8;

pub fn status(report: &Report, style: &Style) -> String {
    let mut page = Page::new(style);
    let mut say = |ink: Ink, indent: &str, text: &str| {
        let lines = wrap(text, page.width - indent.len(), MOST_LINES);
        lines.iter().filter(|_| !text.is_empty()).for_each(|line| page.line(&[(PLAIN, indent), (ink, line)]));
    };
    let mut checked = counted(report.agents, "node");
    if report.replicas > 0 {
        checked += &format!(" and {} of podspan cluster", counted(report.replicas, "replica"));
    }
    match report.faults.len() {
        0 => say(PLAIN, "", &format!("podspan works on {checked}.")),
        faults => say(BAD, "", &format!("podspan has {}. Checked {checked}.", counted(faults, "fault"))),
    }
    for Fault { check, places, message, cause, cure } in &report.faults {
        say(PLAIN, "", " ");
        say(BAD, "", &format!("{check} fails on {}", some_of(places)));
        say(PLAIN, "  ", message);
        say(FAINT, "  ", &labelled("Seen", cause));
        say(PLAIN, "  ", &labelled("In the chart", cure));
    }
    say(PLAIN, "", " ");
    say(FAINT, "", &labelled("Checks that pass, and in how many pods", &tally(&report.passed)));
    say(FAINT, "", &labelled("Turned off", &tally(&report.off)));
    say(FAINT, "", &labelled("Version", &Vec::from_iter(report.versions.iter().map(String::as_str)).join(", ")));
    say(FAINT, "", &labelled("Skipped, as they can run no agent", &some_of(&report.skipped)));
    page.finish()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn labelled(label: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{label}: {text}") }
}

fn tally(checks: &BTreeMap<String, usize>) -> String {
    Vec::from_iter(checks.iter().map(|(name, count)| format!("{name} ({count})"))).join(", ")
}

fn some_of(places: &[String]) -> String {
    match places.split_at(places.len().min(NAMED)) {
        (named, []) => named.join(", "),
        (named, rest) => format!("{} and {} more", named.join(", "), rest.len()),
    }
}
