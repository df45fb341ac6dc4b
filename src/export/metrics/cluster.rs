//! The metrics of `podspan cluster`: pods with no node, and rollouts. Every label has a fixed set of values.

use metrics::{counter, gauge, histogram};

use super::recorder::observe;
use super::troubles::Trouble;
use super::{Metrics, catalog};
use crate::lifecycle::cluster::{Census, ClusterOutput};
use crate::lifecycle::object::{DAEMON_SET, DEPLOYMENT, STATEFUL_SET};
use crate::lifecycle::rollout::Rollout;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::trace::Outcome;
use crate::lifecycle::{kind, unschedulable};

const KINDS: [&str; 3] = [DEPLOYMENT, STATEFUL_SET, DAEMON_SET];

pub struct ClusterMetrics(Metrics);

impl ClusterMetrics {
    pub fn new(metrics: Metrics) -> Self {
        Self(metrics)
    }

    /// `rate` misses the first rise of a series that it has not seen at zero.
    pub fn create_series(&self) {
        self.0.record(|| {
            for kind in KINDS {
                let _registered = histogram!(catalog::ROLLOUT_DURATION, "kind" => kind);
                for outcome in Outcome::OF_ROLLOUTS.into_iter().filter(|outcome| !outcome.is_under_way()) {
                    counter!(catalog::ROLLOUTS, "kind" => kind, "outcome" => outcome.name()).increment(0);
                }
            }
            for step in kind::OF_ROLLOUTS.iter().chain(kind::OF_SCHEDULING).chain([&kind::WAIT_UNEXPLAINED]) {
                counter!(catalog::ROLLOUT_CRITICAL_PATH, "step" => *step).increment(0);
            }
            counter!(catalog::NEVER_SCHEDULED).increment(0);
            let _registered = histogram!(catalog::SCHEDULING_WAIT);
        });
        self.census(&Census::default(), false);
    }

    /// `traced` says that its spans are on their way, so that an exemplar may name them.
    pub fn scheduled(&self, startup: &Startup, traced: bool) {
        self.0.record(|| match startup.outcome {
            Outcome::Scheduled => {
                let root = traced.then_some((startup.trace_id, startup.root_id));
                observe(&histogram!(catalog::SCHEDULING_WAIT), startup.duration().as_seconds(), root);
            }
            _ => counter!(catalog::NEVER_SCHEDULED).increment(1),
        });
    }

    pub fn rolled_out(&self, rollout: &Rollout, traced: bool) {
        let Some(kind) = KINDS.into_iter().find(|kind| *kind == rollout.subject.workload.kind) else { return };
        self.0.record(|| {
            counter!(catalog::ROLLOUTS, "kind" => kind, "outcome" => rollout.outcome.name()).increment(1);
            if rollout.outcome == Outcome::Complete {
                let root = traced.then_some((rollout.trace_id, rollout.root_id));
                observe(&histogram!(catalog::ROLLOUT_DURATION, "kind" => kind), rollout.duration().as_seconds(), root);
            }
            for step in &rollout.steps {
                counter!(catalog::ROLLOUT_CRITICAL_PATH, "step" => step.kind.clone())
                    .increment(step.critical.0.cast_unsigned());
            }
        });
    }

    pub fn note_trouble(&self, output: &ClusterOutput) {
        let (trace, trouble) = Trouble::in_the_cluster(output);
        self.0.set_trouble(trace, trouble);
    }

    pub fn census(&self, census: &Census, leads: bool) {
        self.0.record(|| {
            for reason in unschedulable::all() {
                let (count, oldest) = census.unscheduled.get(reason).filter(|_| leads).copied().unwrap_or_default();
                gauge!(catalog::UNSCHEDULED_PODS, "reason" => reason).set(count);
                gauge!(catalog::OLDEST_UNSCHEDULED, "reason" => reason).set(oldest.as_seconds());
            }
            for kind in KINDS {
                let (count, stuck) = census.rollouts.get(kind).filter(|_| leads).copied().unwrap_or_default();
                gauge!(catalog::PROGRESSING_ROLLOUTS, "kind" => kind).set(count);
                gauge!(catalog::STUCK_ROLLOUTS, "kind" => kind).set(stuck);
            }
            gauge!(catalog::CLUSTER_LEADER).set(u8::from(leads));
            gauge!(catalog::CLUSTER_PODS).set(census.pods as f64);
            counter!(catalog::CLUSTER_OVERFLOW).absolute(census.overflow);
        });
    }
}
