//! Many startups of one thing in a table: how long each step takes, and how much it matters.

use std::collections::BTreeMap;

use prost_types::Timestamp;

use super::style::{Brush, FAINT, Ink, PLAIN, Page, STRONG, Style};
use super::text::{DURATION_WIDTH, clip, duration, fit};
use crate::api::subject::lasting_subject;
use crate::api::{Startup, Step};
use crate::lifecycle::time::Time;

const COUNT_WIDTH: usize = 5;
const SHARE_WIDTH: usize = 8;
const NAME_WIDTHS: std::ops::RangeInclusive<usize> = 8..=48;
/// In the order in which a narrow terminal keeps them.
const RANKS: [(&str, usize); 4] = [("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];

#[derive(Default)]
struct Row {
    /// One for each startup that has the step: all of its attempts together.
    seconds: Vec<f64>,
    critical_seconds: f64,
    /// Summed over those startups: how far into each it first began.
    offsets: f64,
    /// Its place among the last one's steps, where a parent precedes a child that begins with it.
    place: usize,
}

/// A row for the whole and one for each kind and subject, in the order in which they usually begin.
/// Percentiles are by nearest rank, so each is a time that was measured. Startups under way are only counted.
pub fn percentiles(startups: &[Startup], style: &Style) -> String {
    let mut page = Page::new(style);
    page.line(&[(STRONG, &clip(&heading(startups), page.width))]);
    let finished: Vec<_> = startups.iter().filter(|startup| startup.end.is_some()).collect();
    if finished.is_empty() {
        return page.finish();
    }
    let seconds: Vec<_> = finished.iter().map(|startup| startup.duration_seconds).collect();
    let total: f64 = seconds.iter().sum();
    let whole = (STRONG, "startup".to_owned(), Row { seconds, critical_seconds: total, ..Row::default() });
    let rows: Vec<_> = std::iter::once(whole).chain(step_rows(&finished)).collect();

    let ranks = &RANKS[..if page.width < 72 { 2 } else { RANKS.len() }];
    let room = page.width - (COUNT_WIDTH + 1) - ranks.len() * (DURATION_WIDTH + 1) - (SHARE_WIDTH + 1);
    let longest = rows.iter().map(|(_, name, _)| name.len()).max().unwrap_or(0);
    let name_width = longest.clamp(*NAME_WIDTHS.start(), *NAME_WIDTHS.end()).min(room);
    let figures = |count: &str, times: Vec<String>, share: &str| {
        let times: String = times.iter().map(|time| format!(" {time:>DURATION_WIDTH$}")).collect();
        format!(" {count:>COUNT_WIDTH$}{times} {share:>SHARE_WIDTH$}")
    };
    let titles = figures("count", ranks.iter().map(|(title, _)| (*title).to_owned()).collect(), "critical");
    page.line(&[(FAINT, &fit("step", name_width)), (FAINT, &titles)]);
    for (ink, name, mut row) in rows {
        row.seconds.sort_by(f64::total_cmp);
        let count = row.seconds.len();
        let times = ranks.iter().map(|(_, rank)| duration(row.seconds[(count * rank).div_ceil(100) - 1])).collect();
        let share = format!("{:.1}%", 100.0 * row.critical_seconds / total.max(f64::MIN_POSITIVE));
        page.line(&[(ink, &fit(&name, name_width)), (PLAIN, &figures(&count.to_string(), times, &share))]);
    }
    page.finish()
}

fn heading(startups: &[Startup]) -> String {
    let Some(pod) = startups.first().and_then(|startup| startup.pod.as_ref()) else { return "no startups".to_owned() };
    let mut outcomes = BTreeMap::<_, usize>::new();
    startups.iter().for_each(|startup| *outcomes.entry(&startup.outcome).or_default() += 1);
    let outcomes: Vec<_> = outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    let name = pod.workload_or_name();
    format!("{}/{name}: {}", pod.namespace, outcomes.join(", "))
}

fn step_rows(startups: &[&Startup]) -> impl Iterator<Item = (Ink, String, Row)> {
    let mut rows = BTreeMap::<_, Row>::new();
    for startup in startups {
        let mut attempts = BTreeMap::<_, (usize, Vec<&Step>)>::new();
        let pod = startup.pod.as_ref().map_or("", |pod| &pod.name);
        for (place, step) in startup.steps.iter().enumerate() {
            attempts
                .entry((&step.kind, lasting_subject(&step.kind, &step.subject, pod)))
                .or_insert((place, Vec::new()))
                .1
                .push(step);
        }
        for (key, (place, steps)) in attempts {
            let row = rows.entry(key).or_default();
            row.seconds.push(steps.iter().map(|step| between(step.start, step.end.or(startup.end))).sum());
            row.critical_seconds += steps.iter().map(|step| step.critical_seconds).sum::<f64>();
            row.place = place;
            row.offsets += between(startup.start, steps[0].start);
        }
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    let usual_offset = |row: &Row| row.offsets / row.seconds.len() as f64;
    rows.sort_by(|(_, first), (_, second)| {
        usual_offset(first).total_cmp(&usual_offset(second)).then(first.place.cmp(&second.place))
    });
    rows.into_iter().map(|((kind, subject), row)| (Brush::for_kind(kind).ink, format!("{kind} {subject}"), row))
}

fn between(start: Option<Timestamp>, end: Option<Timestamp>) -> f64 {
    start.zip(end).map_or(0.0, |(start, end)| Time::from(end).since(start.into()).as_seconds())
}

#[cfg(test)]
mod tests {
    use unicode_width::UnicodeWidthStr;

    use super::*;
    use crate::api::Pod;

    /// A second of sandbox, then a pull in two attempts that take `pull` seconds each.
    fn startup(pull: i64) -> Startup {
        let at = |seconds| Some(Timestamp { seconds, nanos: 0 });
        let step = |kind: &str, subject: &str, start, end| Step {
            kind: kind.into(),
            subject: subject.into(),
            start: at(start),
            end: at(end),
            critical_seconds: (end - start) as f64,
            ..Step::default()
        };
        let end = 1 + 2 * pull;
        Startup {
            pod: Some(Pod { namespace: "web".into(), name: "shop".into(), ..Pod::default() }),
            outcome: "ready".into(),
            start: at(0),
            end: at(end),
            duration_seconds: end as f64,
            steps: vec![
                step("sandbox", "", 0, 1),
                step("pull", "app", 1, 1 + pull),
                step("pull", "app", 1 + pull, end),
            ],
            ..Startup::default()
        }
    }

    #[test]
    fn attempts_are_summed_and_ranked_and_a_startup_under_way_is_only_counted() {
        let mut startups: Vec<_> = (1..=10).rev().map(startup).collect();
        startups.push(Startup { end: None, outcome: "starting".into(), ..startup(500) });
        insta::assert_snapshot!(percentiles(&startups, &Style { width: 100, colour: false }), @r"
        web/shop: 10 ready, 1 starting
        step     count     p50     p90     p99     max critical
        startup     10 11.00 s 19.00 s 21.00 s 21.00 s   100.0%
        sandbox     10  1.00 s  1.00 s  1.00 s  1.00 s     8.3%
        pull app    10 10.00 s 18.00 s 20.00 s 20.00 s    91.7%
        ");
    }

    #[test]
    fn any_name_stays_text_within_any_width() {
        let mut startup = startup(1);
        startup.steps[0].subject = "\x1b[2J長".repeat(40);
        for width in 40..120 {
            let table = percentiles(std::slice::from_ref(&startup), &Style { width, colour: false });
            assert!(table.lines().all(|line| line.width() <= width && !line.contains('\x1b')), "{table}");
        }
        assert_eq!(percentiles(&[], &Style { width: 80, colour: false }), "no startups\n");
    }
}
