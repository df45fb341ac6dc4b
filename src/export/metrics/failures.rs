//! Counts each failed attempt once, while its startup is still under way.
//!
//! A step's id can change as more is learnt, so attempts are known by their place among the failures
//! of one kind and subject.

use std::collections::{BTreeMap, HashMap};

use crate::api::trouble::fault;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// How long a reason must stand: the Event that refines it comes a moment after the failure.
const SETTLING: Micros = Micros::seconds(3);

/// The reasons for which each kind of step is known to fail.
pub const EXPECTED: &[(&str, &[&str])] = {
    use reason::*;
    &[
        (kind::ADMIT, &[REJECTED]),
        (kind::VOLUME, &[SOURCE_MISSING, ATTACH_FAILED, MOUNT_FAILED, DRIVER_MISSING, TIMEOUT]),
        (kind::DRA, &[DRIVER_MISSING, PREPARE_FAILED, TIMEOUT]),
        (kind::SANDBOX, &[NO_ADDRESSES, NETWORK_FAILED, RUNTIME_FAILED, TIMEOUT]),
        (kind::PULL, &[IMAGE_MISSING, IMAGE_DENIED, IMAGE_RATE_LIMITED, IMAGE_INVALID]),
        (kind::PULL, &[REGISTRY_UNREACHABLE, PULL_FAILED, TIMEOUT]),
        (kind::CREATE, &[CONFIG_INVALID, RUNTIME_FAILED, TIMEOUT]),
        (kind::START, &[RUNTIME_FAILED]),
        (kind::POST_START, &[HOOK_FAILED]),
        (kind::INIT, &[EXITED, OUT_OF_MEMORY]),
        (kind::RUN, &[EXITED, OUT_OF_MEMORY]),
        (kind::STARTUP_PROBE, &[PROBE_FAILED]),
        (kind::PROBE_ATTEMPT, &[PROBE_FAILED]),
    ]
};

/// One startup's, by kind and subject.
#[derive(Default)]
pub struct FailureCounts(HashMap<(String, String), StepCount>);

#[derive(Default)]
struct StepCount {
    counted: u64,
    /// The attempts up to this one have waited to be counted since this time.
    waiting: Option<(Run, Time)>,
}

/// Failed attempts with one reason, which end with the `last` of their kind and subject.
#[derive(Clone, Copy)]
struct Run {
    last: u64,
    reason: &'static str,
}

impl FailureCounts {
    /// One in which all of the startup's failures so far have been counted.
    pub fn of_counted(startup: &Startup) -> Self {
        let step_count = |runs: Vec<Run>| StepCount { counted: runs.last().map_or(0, |run| run.last), waiting: None };
        Self(
            runs(startup)
                .into_iter()
                .map(|((kind, subject), runs)| ((kind.into(), subject.into()), step_count(runs)))
                .collect(),
        )
    }

    /// Calls `count` with the kind, reason and number of the attempts that have become due.
    pub fn settle(&mut self, startup: &Startup, mut count: impl FnMut(&str, &'static str, u64)) {
        for ((kind, subject), runs) in runs(startup) {
            let step_count = self.0.entry((kind.to_owned(), subject.to_owned())).or_default();
            let standing = step_count.waiting.filter(|(waiting, _)| {
                runs.iter().find(|run| run.last >= waiting.last).is_some_and(|run| run.reason == waiting.reason)
            });
            let due = match standing {
                _ if startup.end.is_some() => u64::MAX,
                Some((waiting, since)) if startup.as_of.since(since) >= SETTLING => waiting.last,
                _ => 0,
            };
            for run in &runs {
                let attempts = run.last.min(due).saturating_sub(step_count.counted);
                if attempts > 0 {
                    count(kind, run.reason, attempts);
                    step_count.counted += attempts;
                }
            }
            let mut candidates = standing.into_iter().chain(runs.last().map(|run| (*run, startup.as_of)));
            step_count.waiting = candidates.find(|(run, _)| run.last > step_count.counted);
        }
    }
}

fn runs(startup: &Startup) -> BTreeMap<(&str, &str), Vec<Run>> {
    let mut all = BTreeMap::<_, Vec<Run>>::new();
    for (step, failure) in startup.steps.iter().filter_map(|step| Some((step, fault(step)?))) {
        let runs = all.entry((&*step.kind, &*step.subject)).or_default();
        let earlier = runs.last().map_or(0, |run| run.last);
        runs.push(Run { last: earlier + u64::from(step.count), reason: failure.reason });
    }
    all
}
