//! Two sets of startups side by side, by workload and step, and whether the second keeps to a budget.

mod budget;
mod input;
mod render;
mod sample;
mod statistic;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub use budget::Budgets;
pub use input::read;
pub use render::{Format, render};
use sample::{Sample, StepName, Workload};
pub use statistic::Statistic;

use crate::lifecycle::time::Micros;

pub struct Comparison {
    statistic: Statistic,
    workloads: BTreeMap<Workload, Pair>,
}

#[derive(Default)]
struct Pair {
    before: Side,
    after: Side,
}

/// One workload's startups in one input.
#[derive(Default)]
struct Side {
    /// Those that became Ready or ran to completion. Only these have a time.
    succeeded: Vec<Sample>,
    /// How many had each other outcome.
    others: BTreeMap<String, usize>,
}

/// A time is absent where there was nothing to measure.
#[derive(Clone, Copy)]
struct Change {
    before: Option<Micros>,
    after: Option<Micros>,
}

impl Comparison {
    pub fn new(before: Vec<Sample>, after: Vec<Sample>, statistic: Statistic) -> Self {
        let mut workloads = BTreeMap::<_, Pair>::new();
        for sample in before {
            workloads.entry(sample.workload.clone()).or_default().before.add(sample);
        }
        for sample in after {
            workloads.entry(sample.workload.clone()).or_default().after.add(sample);
        }
        Self { statistic, workloads }
    }
}

impl Pair {
    fn total(&self, statistic: Statistic) -> Change {
        Change { before: self.before.total(statistic), after: self.after.total(statistic) }
    }

    /// The largest change comes first.
    fn steps(&self, statistic: Statistic) -> Vec<(&StepName, Change)> {
        let (before, after) = (self.before.steps(statistic), self.after.steps(statistic));
        let names: BTreeSet<_> = before.keys().chain(after.keys()).copied().collect();
        let change = |name| (name, Change { before: before.get(name).copied(), after: after.get(name).copied() });
        let mut changes: Vec<_> = names.into_iter().map(change).collect();
        changes.sort_by_key(|(_, change)| Reverse(change.size()));
        changes
    }
}

impl Side {
    fn add(&mut self, sample: Sample) {
        if sample.succeeded() {
            self.succeeded.push(sample);
        } else {
            *self.others.entry(sample.outcome).or_default() += 1;
        }
    }

    fn count(&self) -> usize {
        self.succeeded.len() + self.others.values().sum::<usize>()
    }

    fn measure(&self, statistic: Statistic, time: impl Fn(&Sample) -> Micros) -> Option<Micros> {
        let count = self.succeeded.len();
        (count > 0).then(|| statistic.of(self.succeeded.iter().map(time).collect(), count))
    }

    fn total(&self, statistic: Statistic) -> Option<Micros> {
        self.measure(statistic, |sample| sample.total)
    }

    fn steps(&self, statistic: Statistic) -> BTreeMap<&StepName, Micros> {
        let mut times = BTreeMap::<_, Vec<_>>::new();
        for (name, time) in self.succeeded.iter().flat_map(|sample| &sample.steps) {
            times.entry(name).or_default().push(*time);
        }
        times.into_iter().map(|(name, times)| (name, statistic.of(times, self.succeeded.len()))).collect()
    }
}

impl Change {
    fn increase(self) -> Micros {
        self.after.unwrap_or_default() - self.before.unwrap_or_default()
    }

    fn size(self) -> Micros {
        self.increase().max(self.before.unwrap_or_default() - self.after.unwrap_or_default())
    }
}
