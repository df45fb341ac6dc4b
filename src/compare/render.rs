//! A comparison as plain text or as Markdown.

use super::budget::{Breach, Fault};
use super::sample::Workload;
use super::{Change, Comparison, Pair, Side, Statistic};
use crate::lifecycle::time::Micros;
use crate::report::printable;

/// A step that changed by less than this is only counted.
const NOISE: Micros = Micros::millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a terminal or a log
    Text,
    /// For a pull request or a job's summary
    Markdown,
}

/// `breaches` is `None` where no budget was set.
pub fn render(comparison: &Comparison, breaches: Option<&[Breach]>, format: Format) -> String {
    let statistic = comparison.statistic;
    let mut blocks: Vec<_> =
        comparison.workloads.iter().map(|(workload, pair)| format.workload(workload, pair, statistic)).collect();
    if blocks.is_empty() {
        blocks.push("Neither input has a startup.".into());
    }
    blocks.extend(breaches.map(|breaches| format.verdict(breaches, statistic)));
    blocks.join("\n\n") + "\n"
}

impl Format {
    fn workload(self, workload: &Workload, pair: &Pair, statistic: Statistic) -> String {
        let counts = match (pair.before.count(), pair.after.count()) {
            (0, after) => format!("new, {after} after"),
            (before, 0) => format!("gone, {before} before"),
            (before, after) => format!("{before} before, {after} after"),
        };
        let mut parts = vec![self.heading(&format!("{}: {counts}", self.title(workload)))];
        parts.extend(self.not_ready("before", &pair.before));
        parts.extend(self.not_ready("after", &pair.after));

        let total = pair.total(statistic);
        let mut rows = vec![(format!("total ({})", statistic.name()), total)];
        let mut steps = if total.before.and(total.after).is_some() { pair.steps(statistic) } else { Vec::new() };
        let noise = steps.split_off(steps.partition_point(|(_, change)| change.size() >= NOISE)).len();
        rows.extend(steps.into_iter().map(|(name, change)| {
            let note = match (change.before, change.after) {
                (None, _) => " (new)",
                (_, None) => " (gone)",
                _ => "",
            };
            (self.quote(&name.to_string()) + note, change.or_zero())
        }));
        parts.extend(total.before.or(total.after).map(|_| self.table(&rows)));
        parts.extend((noise > 0).then(|| format!("Steps that changed by less than {}: {noise}", seconds(NOISE))));
        self.paragraphs(&parts)
    }

    fn not_ready(self, when: &str, side: &Side) -> Option<String> {
        let counts: Vec<_> =
            side.others.iter().map(|(outcome, count)| format!("{count} {}", self.quote(outcome))).collect();
        (!counts.is_empty()).then(|| format!("Not ready {when}: {}", counts.join(", ")))
    }

    fn table(self, rows: &[(String, Change)]) -> String {
        let line = |name: &str, before: &str, after: &str, change: &str| match self {
            Self::Text => format!("{before:>10} {after:>10} {change:>10}  {name}"),
            Self::Markdown => format!("| {name} | {before} | {after} | {change} |"),
        };
        let mut lines = vec![line("step", "before", "after", "change")];
        lines.extend((self == Self::Markdown).then(|| line("---", "---:", "---:", "---:")));
        for (name, change) in rows {
            let cell = |time: Option<Micros>| time.map_or("-".into(), seconds);
            let sign = if change.after < change.before { '-' } else { '+' };
            let difference = change.before.and(change.after).map(|_| format!("{sign}{}", seconds(change.size())));
            lines.push(line(name, &cell(change.before), &cell(change.after), difference.as_deref().unwrap_or("-")));
        }
        lines.join("\n")
    }

    fn verdict(self, breaches: &[Breach], statistic: Statistic) -> String {
        if breaches.is_empty() {
            return self.heading("Within budget");
        }
        let statistic = statistic.name();
        let over = |time: &Micros, limit: &Micros| format!("is {} s, over {} s", time.as_seconds(), limit.as_seconds());
        let lines = breaches.iter().map(|Breach { workload, fault }| {
            let words = match fault {
                Fault::NotReady(count) => format!("{count} did not become ready"),
                Fault::NotComplete(count) => format!("{count} did not complete"),
                Fault::Total { time, limit } => format!("the {statistic} total {}", over(time, limit)),
                Fault::Step { steps, time, limit } => {
                    format!("the {statistic} of {} {}", self.quote(steps), over(time, limit))
                }
                Fault::Regression { change, limit } => {
                    let before = seconds(change.before.unwrap_or_default());
                    format!("the {statistic} total rose by {} from {before}, over {limit}%", seconds(change.increase()))
                }
            };
            format!("- {}: {words}", self.title(workload))
        });
        self.paragraphs(&[self.heading("Over budget"), lines.collect::<Vec<_>>().join("\n")])
    }

    fn title(self, workload: &Workload) -> String {
        self.quote(&workload.name) + [" (rollouts)", "", " (restarts)"][workload.traces as usize]
    }

    fn heading(self, text: &str) -> String {
        if self == Self::Markdown { format!("### {text}") } else { text.to_owned() }
    }

    fn paragraphs(self, parts: &[String]) -> String {
        parts.join(if self == Self::Markdown { "\n\n" } else { "\n" })
    }

    /// Users' text. A code span shows markup, links and mentions as text, and only a backtick or a table's bar ends it.
    fn quote(self, text: &str) -> String {
        match self {
            Self::Text => printable(text).into_owned(),
            Self::Markdown => format!("`{}`", printable(text).replace(['`', '|'], "\u{fffd}")),
        }
    }
}

impl Change {
    /// A step that is absent took no time.
    fn or_zero(self) -> Self {
        Self { before: self.before.or(Some(Micros::ZERO)), after: self.after.or(Some(Micros::ZERO)) }
    }
}

fn seconds(time: Micros) -> String {
    format!("{:.2} s", time.as_seconds())
}
