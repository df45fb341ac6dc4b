//! The tables of `podspan top`.

use std::collections::BTreeMap;

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::style::{BAD, FAINT, PLAIN, Page, Style};
use super::text::{DURATION_WIDTH, duration, fit, wrap};
use crate::api::{Finding, Rollout, Startup};
use crate::lifecycle::time::Time;

/// A workload's startups across all nodes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    namespace: String,
    workload_kind: String,
    /// A bare pod's own name.
    workload: String,
    startups: usize,
    median_seconds: f64,
    slowest_seconds: f64,
    slowest_pod: String,
    slowest_trace_id: String,
    /// Those of its slowest startup that has any.
    findings: Vec<Finding>,
    /// What the figures and the finding alone would give a wrong idea of.
    #[serde(skip)]
    note: String,
}

struct Row<'a> {
    name: String,
    figures: String,
    finding: Option<&'a Finding>,
    note: String,
}

/// By their slowest startup, one under way included.
pub fn slowest_first(startups: &[Startup]) -> Vec<Workload> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (pod, startup) in startups.iter().filter_map(|startup| Some((startup.pod.as_ref()?, startup))) {
        let name = pod.workload_or_name();
        groups.entry((&pod.namespace, &pod.workload_kind, name)).or_default().push((pod, startup));
    }
    let mut workloads = Vec::from_iter(groups.into_iter().map(|((namespace, kind, name), mut group)| {
        group.sort_by(|(_, one), (_, other)| other.duration_seconds.total_cmp(&one.duration_seconds));
        let (pod, slowest) = group[0];
        let findings = group.iter().map(|(_, it)| &it.findings).find(|it| !it.is_empty()).cloned().unwrap_or_default();
        let latest = group.iter().map(|(_, it)| *it).max_by_key(|it| it.start.map(Time::from)).unwrap_or(slowest);
        Workload {
            namespace: namespace.clone(),
            workload_kind: kind.clone(),
            workload: name.to_owned(),
            startups: group.len(),
            median_seconds: group[group.len() / 2].1.duration_seconds,
            slowest_seconds: slowest.duration_seconds,
            slowest_pod: pod.name.clone(),
            slowest_trace_id: slowest.trace_id.clone(),
            note: note(slowest, latest, findings.first()),
            findings,
        }
    }));
    workloads.sort_by(|one, other| other.slowest_seconds.total_cmp(&one.slowest_seconds));
    workloads
}

fn note(slowest: &Startup, latest: &Startup, finding: Option<&Finding>) -> String {
    let unfinished = match &*slowest.outcome {
        "ready" | "completed" => None,
        _ if slowest.end.is_none() => Some("The slowest is still starting.".to_owned()),
        outcome => Some(format!("The slowest was never Ready: {outcome}.")),
    };
    let mended =
        finding.filter(|finding| latest.outcome == "ready" && latest.findings.iter().all(|it| it.code != finding.code));
    let mended = mended
        .map(|_| format!("The latest did not have this, and was Ready in {}.", duration(latest.duration_seconds)));
    Vec::from_iter(mended.into_iter().chain(unfinished)).join(" ")
}

pub fn workloads(workloads: &[Workload], style: &Style) -> String {
    let figures = |count: &str, median: &str, slowest: &str| {
        format!("{count:>8} {median:>DURATION_WIDTH$} {slowest:>DURATION_WIDTH$}")
    };
    let rows = workloads.iter().map(|it| Row {
        name: name(&it.namespace, &it.workload_kind, &it.workload),
        figures: figures(&it.startups.to_string(), &duration(it.median_seconds), &duration(it.slowest_seconds)),
        finding: it.findings.first(),
        note: it.note.clone(),
    });
    table(("workload", &figures("startups", "median", "slowest")), rows.collect(), style)
}

pub fn stuck(rollouts: &[Rollout], startups: &[Startup], style: &Style) -> String {
    let age = |seconds| format!("{:>DURATION_WIDTH$}", duration(seconds));
    let of_rollouts = rollouts.iter().map(|it| Row {
        name: name(&it.namespace, &it.workload_kind, &it.workload),
        figures: age(it.duration_seconds),
        finding: it.findings.first(),
        note: if it.findings.is_empty() { it.message.clone() } else { String::new() },
    });
    let of_pods = startups.iter().map(|it| Row {
        name: it.pod.as_ref().map(|pod| name(&pod.namespace, "", &pod.name)).unwrap_or_default(),
        figures: age(it.duration_seconds),
        finding: it.findings.first(),
        note: it
            .current_step
            .as_ref()
            .filter(|_| it.findings.is_empty())
            .map(|step| format!("In {} {}", step.kind, step.subject))
            .unwrap_or_default(),
    });
    table(("stuck", &format!("{:>DURATION_WIDTH$}", "for")), of_rollouts.chain(of_pods).collect(), style)
}

/// With its kind as `explain` takes it.
fn name(namespace: &str, kind: &str, name: &str) -> String {
    format!("{namespace} {}/{name}", if kind.is_empty() { "pod".into() } else { kind.to_ascii_lowercase() })
}

fn table((title, titles): (&str, &str), rows: Vec<Row<'_>>, style: &Style) -> String {
    let mut page = Page::new(style);
    let widest = rows.iter().map(|row| row.name.width()).fold(title.len(), usize::max);
    let name_width = widest.min(page.width - titles.len() - 1);
    page.line(&[(FAINT, &fit(title, name_width + 1)), (FAINT, titles)]);
    for Row { name, figures, finding, note } in rows {
        // A name is what the reader gives to `explain`, so a long one gets lines of its own and is not cut.
        let fits = name.width() <= name_width;
        if !fits {
            wrap(&name, page.width, 5).iter().for_each(|line| page.line(&[(PLAIN, line)]));
        }
        page.line(&[(PLAIN, &fit(if fits { &name } else { "" }, name_width + 1)), (PLAIN, &figures)]);

        let finding = finding.map(|it| (BAD, format!("{} [{}]", it.summary, it.code)));
        for (ink, text) in finding.into_iter().chain([(FAINT, note)]) {
            for line in wrap(&text, page.width - 2, 3).iter().filter(|line| !line.is_empty()) {
                page.line(&[(PLAIN, "  "), (ink, line)]);
            }
        }
    }
    page.finish()
}
