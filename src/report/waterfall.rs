//! One startup as a waterfall: a heading, the findings, a row for each step, a legend, the largest causes and the advice.

use prost_types::Timestamp;
use unicode_width::UnicodeWidthStr;

use crate::api::{Cause, Startup, Step};
use crate::lifecycle::time::Time;

use super::chart::{Chart, overlay};
use super::style::{BAD, Brush, FAINT, GOOD, PLAIN, Page, STRONG, Style, WAIT, WORK};
use super::text::{DURATION_WIDTH, clip, duration, fit, wrap};
use super::tree::{self, Row};
use super::{TERMS, notes, repeats};

const CAUSE_LIMIT: usize = 5;
const MESSAGE_LINE_LIMIT: usize = 6;
/// The mark for the critical path, and the spaces between a row's columns.
const ROW_OVERHEAD: usize = 4 + DURATION_WIDTH;

pub fn waterfall(startup: &Startup, style: &Style) -> String {
    let mut page = Page::new(style);
    heading(&mut page, startup);
    findings(&mut page, startup);
    if !startup.steps.is_empty() {
        page.line(&[]);
        steps(&mut page, startup);
        page.line(&[]);
        legend(&mut page, &startup.steps);
        let shares = startup.steps.iter().map(|step| (&*step.kind, &*step.subject, step.critical_seconds));
        largest_causes(&mut page, &Cause::add_up(shares));
        advice(&mut page, startup);
    }
    page.finish()
}

pub(super) fn heading(page: &mut Page, startup: &Startup) {
    let pod = startup.pod.clone().unwrap_or_default();
    let (ink, link) = match &*startup.outcome {
        "ready" | "completed" | "scheduled" | "stopped" | "complete" => (GOOD, "in"),
        "starting" | "stopping" | "progressing" => (WAIT, "for"),
        _ => (BAD, "after"),
    };
    let width = page.width;
    let name = clip(&format!("{}/{}", pod.namespace, pod.name), width);
    let verdict = clip(&format!("{} {link} {}", startup.outcome, duration(startup.duration_seconds)), width);
    page.flow(&[(STRONG, &name), (ink.bold(), &verdict)]);

    let details = [(&*pod.workload_kind, &pod.workload_name), ("node", &pod.node), ("trace", &startup.trace_id)]
        .map(|(label, value)| if value.is_empty() { String::new() } else { clip(&format!("{label} {value}"), width) });
    page.flow(&details.each_ref().map(|detail| (FAINT, detail.as_str())));

    let notes: Vec<_> = notes::of_startup(startup).into_iter().map(|(ink, note)| (ink, clip(&note, width))).collect();
    if !notes.is_empty() {
        page.flow(&Vec::from_iter(notes.iter().map(|(ink, note)| (*ink, note.as_str()))));
    }
}

pub(super) fn findings(page: &mut Page, startup: &Startup) {
    for (place, finding) in startup.findings.iter().enumerate() {
        let ink = if place == 0 { BAD.bold() } else { PLAIN };
        page.line(&[]);
        for line in wrap(&format!("{} [{}]", finding.summary, finding.code), page.width, MESSAGE_LINE_LIMIT) {
            page.line(&[(ink, &line)]);
        }
    }
}

pub(super) fn steps(page: &mut Page, startup: &Startup) {
    let folded = repeats::fold(&startup.steps);
    let rows = tree::rows(&folded.steps);
    let room = page.width - ROW_OVERHEAD;
    let widest = rows.iter().map(|row| row.branch.width() + clip(&name(row.step), room).width()).max();
    let name_width = widest.unwrap_or(0).min((room * 3 / 5).min(44));
    let chart = Chart { columns: room - name_width, seconds: startup.duration_seconds };
    let origin = startup.start.map(Time::from).unwrap_or_default();
    let offset = |time: Option<Timestamp>| time.map(|time| Time::from(time).since(origin).as_seconds());

    page.line(&[(PLAIN, &" ".repeat(name_width + ROW_OVERHEAD)), (FAINT, &chart.axis())]);
    for Row { step, branch, critical } in &rows {
        let members = folded.members.get(&step.id).map_or(std::slice::from_ref(*step), Vec::as_slice);
        let times = members
            .iter()
            .map(|it| (offset(it.start).unwrap_or(0.0), offset(it.end).unwrap_or(startup.duration_seconds)));
        let brush = Brush::for_kind(&step.kind);
        let bars = times.clone().map(|(start, end)| chart.bar(start, end, brush, step.end.is_none()));
        let failed = step.outcome == "error";
        let (text_ink, bar_ink) = match (failed, critical) {
            (true, _) => (BAD, BAD),
            (false, true) => (PLAIN, brush.ink),
            (false, false) => (FAINT, FAINT),
        };
        page.line(&[
            (bar_ink, if *critical { "● " } else { "  " }),
            (FAINT, branch),
            (text_ink, &fit(&name(step), name_width.saturating_sub(branch.width()))),
            (text_ink, &format!(" {:>DURATION_WIDTH$} ", duration(times.map(|(start, end)| end - start).sum()))),
            (bar_ink, &bars.reduce(overlay).unwrap_or_default()),
        ]);
        let indent = 2 + branch.width();
        if let Some(note) = notes::of_step(step) {
            page.line(&[(PLAIN, &" ".repeat(indent + 2)), (FAINT, &clip(&note, page.width - indent - 2))]);
        }
        if failed {
            failure(page, step, indent);
        }
    }
}

fn name(step: &Step) -> String {
    let name = title(&step.kind, &step.subject);
    let name = if step.attempt > 1 { format!("{name} #{}", step.attempt) } else { name };
    if step.count > 1 { format!("{name} x{}", step.count) } else { name }
}

fn title(kind: &str, subject: &str) -> String {
    if subject.is_empty() { kind.to_owned() } else { format!("{kind} {subject}") }
}

fn failure(page: &mut Page, step: &Step, indent: usize) {
    let text = if step.message.is_empty() { step.reason.clone() } else { format!("{}: {}", step.reason, step.message) };
    for (index, line) in wrap(&text, page.width - indent - 2, MESSAGE_LINE_LIMIT).iter().enumerate() {
        page.line(&[(PLAIN, &" ".repeat(indent)), (BAD, if index == 0 { "✗ " } else { "  " }), (BAD, line)]);
    }
}

pub(super) fn legend(page: &mut Page, steps: &[Step]) {
    let mut entries = vec![(PLAIN, "● critical path"), (WORK, "█ work"), (WAIT, "░ waiting")];
    if steps.iter().any(|step| step.outcome == "error") {
        entries.push((BAD, "✗ failed"));
    }
    if steps.iter().any(|step| step.end.is_none()) {
        entries.push((PLAIN, "▶ still running"));
    }
    page.flow(&entries);
    for (kind, meaning) in TERMS.iter().filter(|(kind, _)| steps.iter().any(|step| step.kind == *kind)) {
        for line in wrap(&format!("{kind}: {meaning}"), page.width, MESSAGE_LINE_LIMIT) {
            page.line(&[(FAINT, &line)]);
        }
    }
}

pub(super) fn advice(page: &mut Page, startup: &Startup) {
    if startup.advice.is_empty() {
        return;
    }
    page.line(&[]);
    page.line(&[(STRONG, "Advice")]);
    for advice in &startup.advice {
        let caution = if advice.caution.is_empty() { String::new() } else { format!("Caution: {}", advice.caution) };
        let texts = [(PLAIN, &advice.summary), (GOOD, &advice.promise()), (WAIT, &caution), (FAINT, &advice.field)];
        let mut mark = "  • ";
        for (ink, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
            for line in wrap(text, page.width - 4, MESSAGE_LINE_LIMIT) {
                page.line(&[(PLAIN, std::mem::replace(&mut mark, "    ")), (ink, &line)]);
            }
        }
    }
}

pub(super) fn largest_causes(page: &mut Page, causes: &[Cause]) {
    if causes.is_empty() {
        return;
    }
    page.line(&[]);
    page.line(&[(STRONG, "Largest causes")]);
    let total: f64 = causes.iter().map(|cause| cause.seconds).sum();
    let mut row = |cause: &Cause, indent: &str| {
        let brush = Brush::for_kind(&cause.kind);
        let figures =
            format!("  {:>DURATION_WIDTH$} {:>3.0}% {indent}", duration(cause.seconds), cause.seconds / total * 100.0);
        let name = clip(&title(&cause.kind, &cause.subject), page.width - figures.len() - 2);
        page.line(&[(PLAIN, &figures), (brush.ink, brush.cell), (PLAIN, " "), (PLAIN, &name)]);
    };
    for cause in causes.iter().take(CAUSE_LIMIT) {
        row(cause, "");
        cause
            .parts
            .iter()
            .take(CAUSE_LIMIT)
            .filter(|part| part.seconds >= total / 100.0)
            .for_each(|part| row(part, "  "));
    }
}
