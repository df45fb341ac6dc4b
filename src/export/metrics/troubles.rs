//! The pods and rollouts that someone should be told about, with the labels that route an alert.
//!
//! They are gauges whose series go with the trouble. So the first trouble of a kind shows at once, which a counter's
//! would not, and only a node that has trouble has series.

use std::collections::{BTreeMap, HashMap};

use metrics::Label;

use super::catalog;
use super::recorder::{Point, Points};
use crate::api::trouble::current_failure;
use crate::lifecycle::analysis::owner::{self, Owner};
use crate::lifecycle::cluster::{ClusterOutput, UNSCHEDULABLE_REASON};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Outcome, Subject, Trace, TraceId};
use crate::lifecycle::{code, kind};

/// How long a startup that ended badly is still shown.
const LINGERING: Micros = Micros::seconds(15 * 60);
const TRACE_LIMIT: usize = 10_000;
/// Past this many series, the namespace is `other` and the workload is left out.
const SERIES_LIMIT: usize = 500;

#[derive(Default)]
pub struct Troubles(HashMap<TraceId, Trouble>);

pub struct Trouble {
    metric: &'static str,
    namespace: String,
    workload: Option<String>,
    finding: String,
    owner: Owner,
    stuck: bool,
    ended: bool,
    noted: Time,
}

impl Trouble {
    fn new(metric: &'static str, trace: &Trace<impl Subject>, finding: String, owner: Owner) -> Self {
        let (namespace, workload) =
            (trace.subject.namespace().into(), trace.subject.workload().map(|it| it.name.clone()));
        let ended = trace.end.is_some();
        Self { metric, namespace, workload, finding, owner, stuck: trace.stuck && !ended, ended, noted: Time::MIN }
    }

    pub fn of_startup(startup: &Startup, objective: Micros) -> Option<Self> {
        let mut codes =
            startup.findings.iter().map(|it| it.code).filter(|it| ![code::SOURCE_DOWN, code::NODE_BOOT].contains(it));
        let (under_way, first) = (startup.end.is_none(), codes.clone().next());
        let late = startup.duration() - owner::before_the_node(startup) > objective;
        let failing = current_failure(startup).is_some_and(|failure| Some(failure.reason) == first);
        let owner = match first.map(Owner::of_code) {
            _ if owner::platform_time(startup) > objective => Owner::Platform,
            Some(owner) if startup.outcome == Outcome::Failed => owner,
            Some(Owner::Team) if under_way && (late || failing) => Owner::Team,
            _ if under_way && startup.stuck && late => Owner::Team,
            _ => return None,
        };
        let finding =
            codes.find(|it| Owner::of_code(it) == owner).map_or_else(|| slowest_step(startup, owner), Into::into);
        Some(Self::new(catalog::TROUBLED_PODS, startup, finding, owner))
    }

    /// Its trace, and its trouble if it is stuck.
    pub fn in_the_cluster(output: &ClusterOutput) -> (TraceId, Option<Self>) {
        fn if_stuck(metric: &'static str, trace: &Trace<impl Subject>, owner: Owner) -> (TraceId, Option<Trouble>) {
            let finding = || trace.findings.first().map_or("stuck", |finding| finding.code).to_owned();
            (
                trace.trace_id,
                (trace.stuck && trace.end.is_none()).then(|| Trouble::new(metric, trace, finding(), owner)),
            )
        }
        match output {
            ClusterOutput::Rollout(report) => if_stuck(catalog::TROUBLED_ROLLOUTS, report.trace(), Owner::Team),
            ClusterOutput::Scheduling(report) => {
                let (startup, running) = (report.trace(), report.trace().steps.iter().filter(|it| it.end.is_none()));
                let reason =
                    running.clone().flat_map(|step| &step.attributes).find(|(key, _)| key == UNSCHEDULABLE_REASON);
                let owner = reason.map_or(Owner::Platform, |(_, reason)| Owner::of_unschedulable(&reason.to_string()));
                let gated = running.clone().any(|step| step.kind == kind::SCHEDULE_GATED);
                // A gate is there to hold a pod, as a batch queue does for hours.
                let (id, trouble) = if_stuck(catalog::TROUBLED_PODS, startup, owner);
                (id, trouble.filter(|_| !gated))
            }
        }
    }

    fn labels(&self, named: bool) -> Vec<Label> {
        let namespace = Label::new("namespace", if named { self.namespace.clone() } else { "other".into() });
        let workload = self.workload.clone().filter(|_| named).map(|name| Label::new("workload", name));
        let rest =
            [("finding", self.finding.clone()), ("owner", self.owner.name().into()), ("stuck", self.stuck.to_string())];
        [namespace].into_iter().chain(workload).chain(rest.map(|(key, value)| Label::new(key, value))).collect()
    }
}

/// In place of a finding, such as `slow_network`.
fn slowest_step(startup: &Startup, of: Owner) -> String {
    let mut totals = BTreeMap::<_, Micros>::new();
    for (step, _) in owner::shares(startup).filter(|(step, owner)| *owner == of && kind::ALL.contains(&&*step.kind)) {
        let total = totals.entry(&*step.kind).or_default();
        *total = *total + step.critical;
    }
    let slowest = totals.into_iter().max_by_key(|(_, total)| *total).map_or("startup", |(kind, _)| kind);
    format!("slow_{}", slowest.replace('.', "_"))
}

impl Troubles {
    pub fn set(&mut self, trace: TraceId, trouble: Option<Trouble>, now: Time) {
        self.0.remove(&trace);
        if self.0.len() >= TRACE_LIMIT && trouble.is_some() {
            self.forget_old(now);
        }
        self.0.extend(trouble.filter(|_| self.0.len() < TRACE_LIMIT).map(|it| (trace, Trouble { noted: now, ..it })));
    }

    pub fn read(&mut self, now: Time) -> Vec<(String, Points)> {
        self.forget_old(now);
        let mut counts = BTreeMap::<_, BTreeMap<_, f64>>::new();
        // In a fixed order, so that the same ones keep their names from one scrape to the next.
        for trouble in BTreeMap::from_iter(&self.0).into_values() {
            let series = counts.entry(trouble.metric).or_default();
            let named = series.len() < SERIES_LIMIT || series.contains_key(&trouble.labels(true));
            *series.entry(trouble.labels(named)).or_default() += 1.0;
        }
        let point = |(labels, value)| Point { labels, since: now, value };
        counts.into_iter().map(|(name, it)| (name.into(), Points::Gauge(it.into_iter().map(point).collect()))).collect()
    }

    fn forget_old(&mut self, now: Time) {
        self.0.retain(|_, trouble| !trouble.ended || now.since(trouble.noted) < LINGERING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::sample::{ready, starting};
    use crate::lifecycle::tests::{recordings, story};
    use crate::lifecycle::trace::Finding;

    fn told(startup: &Startup, objective: i64) -> Option<String> {
        Trouble::of_startup(startup, Micros::millis(objective)).map(|it| format!("{} {}", it.owner.name(), it.finding))
    }

    fn recorded(recording: &str, pod: &str) -> Startup {
        let startups = story::last_accounts(story::outputs(recordings::named(recording)));
        (**startups.iter().find(|it| it.subject.spec.name == pod).unwrap()).clone()
    }

    #[test]
    fn the_platform_answers_only_for_its_own_share() {
        // Of its 12 s, the probe took 4.44.
        assert_eq!(told(&ready(1), 7600), None);
        assert_eq!(told(&ready(1), 7500).as_deref(), Some("platform slow_wait_backoff"));
        assert_eq!(told(&recorded("probe-period", "never-failed"), 3000), None);
        assert_eq!(
            told(&recorded("shared-pulls", "first-asker"), 3000).as_deref(),
            Some("platform slow_pull_download")
        );
    }

    #[test]
    fn a_crash_loop_is_the_teams_however_long_the_platform_took_to_restart_it() {
        let findings = vec![Finding::new(code::CRASH_LOOP, "app", Micros::SECOND, String::new())];
        let looping = Startup { findings, ..starting(1) };
        assert_eq!(told(&looping, 1000).as_deref(), Some("team crash_loop"));
        assert_eq!(owner::platform_time(&looping), Micros::ZERO);
        assert_eq!(told(&Startup { outcome: Outcome::Deleted, end: Some(looping.as_of), ..looping }, 1000), None);
    }

    #[test]
    fn one_that_has_ended_lingers_and_one_under_way_stays() {
        let mut troubles = Troubles::default();
        for startup in [ready(1), starting(2)] {
            troubles.set(startup.trace_id, Trouble::of_startup(&startup, Micros::SECOND), Time(0));
        }
        let mut count = |now| match &troubles.read(now)[0].1 {
            Points::Gauge(points) => points.iter().map(|point| point.value).sum::<f64>(),
            _ => unreachable!(),
        };
        assert_eq!((count(Time(1)), count(Time(0) + LINGERING)), (2.0, 1.0));
    }
}
