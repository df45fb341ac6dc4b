//! What startups add to the metrics, with a limit on every label.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use metrics::{Gauge, Label, counter, gauge, histogram};

use super::recorder::observe;
use super::{Metrics, catalog};
use crate::export::options::{MetricLabel, Options};
use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::startup::{Outcome, Startup, TraceId};

const OTHER: &str = "other";
/// How many kinds of step, beyond the engine's own, get series.
const FOREIGN_KINDS: usize = 16;

pub struct StartupMetrics {
    metrics: Metrics,
    optional_labels: BTreeSet<MetricLabel>,
    label_sets: FirstFew<Vec<Label>>,
    foreign_kinds: FirstFew<String>,
    /// The series that counts each startup under way.
    starting: HashMap<TraceId, Gauge>,
}

/// Admits the first few distinct values, for good.
struct FirstFew<T> {
    admitted: HashSet<T>,
    limit: usize,
}

impl StartupMetrics {
    pub fn new(metrics: Metrics, options: &Options) -> Self {
        let this = Self {
            metrics,
            optional_labels: options.metric_labels.iter().copied().collect(),
            label_sets: FirstFew::new(options.max_label_values.into()),
            foreign_kinds: FirstFew::new(FOREIGN_KINDS),
            starting: HashMap::new(),
        };
        this.metrics.record(|| {
            create_at_zero(&this.labels(OTHER, OTHER));
            for step in kind::ALL {
                counter!(catalog::CRITICAL_PATH, "step" => *step).increment(0);
                gauge!(catalog::STARTING_PODS, "step" => *step).set(0);
            }
        });
        this
    }

    pub fn progress(&mut self, startup: &Startup) {
        self.metrics.clone().record(|| {
            if !self.leave(startup) {
                // Made early, so that a scrape can see them at zero first.
                create_at_zero(&self.pod_labels(&startup.spec));
            }
            let step = startup.current_step().map_or(kind::WAIT_UNEXPLAINED, |step| &step.kind);
            let series = gauge!(catalog::STARTING_PODS, vec![self.step_label(step)]);
            series.increment(1);
            self.starting.insert(startup.trace_id, series);
        });
    }

    /// `traced` says that its trace is on its way, so that exemplars may name it.
    pub fn finished(&mut self, startup: &Startup, traced: bool) {
        let span = |id| traced.then_some((startup.trace_id, id));
        self.leave(startup);
        self.metrics.clone().record(|| {
            let labels = self.pod_labels(&startup.spec);
            counter!(catalog::STARTUPS, with_outcome(&labels, startup.outcome)).increment(1);
            if startup.outcome == Outcome::Ready {
                for (name, length) in
                    [(catalog::STARTUP_DURATION, Some(startup.duration())), (catalog::SLI_DURATION, startup.sli)]
                {
                    if let Some(length) = length {
                        observe(&histogram!(name, labels.clone()), length.as_seconds(), span(startup.root_id));
                    }
                }
            }
            for step in &startup.steps {
                let label = self.step_label(&step.kind);
                counter!(catalog::CRITICAL_PATH, vec![label.clone()])
                    .increment(step.critical.0.try_into().unwrap_or(0));
                if let Some(failure) = &step.failure {
                    counter!(catalog::STEP_FAILURES, vec![label, Label::new("reason", failure.reason)]).increment(1);
                } else if let Some(end) = step.end {
                    let seconds = end.since(step.start).as_seconds();
                    observe(&histogram!(catalog::STEP_DURATION, vec![label]), seconds, span(step.id));
                }
            }
        });
    }

    pub fn source_up(&self, source: Source, up: bool) {
        self.metrics.record(|| gauge!(catalog::SOURCE_UP, "source" => source.name()).set(u8::from(up)));
    }

    /// Stops counting it as starting, and says whether it was.
    fn leave(&mut self, startup: &Startup) -> bool {
        self.starting.remove(&startup.trace_id).map(|series| series.decrement(1)).is_some()
    }

    fn step_label(&mut self, step: &str) -> Label {
        match kind::ALL.iter().find(|known| **known == step) {
            Some(known) => Label::new("step", *known),
            None => Label::new("step", self.foreign_kinds.admit(step.to_owned()).unwrap_or_else(|| OTHER.to_owned())),
        }
    }

    fn pod_labels(&mut self, spec: &PodSpec) -> Vec<Label> {
        // Not a bare pod's own name: no label holds a pod.
        let workload = spec.workload.as_ref().map_or("none", |workload| &workload.name);
        let labels = self.labels(&spec.namespace, workload);
        self.label_sets.admit(labels).unwrap_or_else(|| self.labels(OTHER, OTHER))
    }

    fn labels(&self, namespace: &str, workload: &str) -> Vec<Label> {
        let label = |label: &MetricLabel| match label {
            MetricLabel::Namespace => Label::new("namespace", namespace.to_owned()),
            MetricLabel::Workload => Label::new("workload", workload.to_owned()),
        };
        self.optional_labels.iter().map(label).collect()
    }
}

impl<T: Clone + Eq + Hash> FirstFew<T> {
    fn new(limit: usize) -> Self {
        Self { admitted: HashSet::new(), limit }
    }

    fn admit(&mut self, value: T) -> Option<T> {
        if self.admitted.len() < self.limit {
            self.admitted.insert(value.clone());
        }
        self.admitted.contains(&value).then_some(value)
    }
}

/// `rate` misses the first rise of a series that it has not seen at zero.
fn create_at_zero(labels: &[Label]) {
    for outcome in Outcome::FINAL {
        counter!(catalog::STARTUPS, with_outcome(labels, outcome)).increment(0);
    }
    for name in [catalog::STARTUP_DURATION, catalog::SLI_DURATION] {
        let _registered = histogram!(name, labels.to_vec());
    }
}

fn with_outcome(labels: &[Label], outcome: Outcome) -> Vec<Label> {
    labels.iter().cloned().chain([Label::new("outcome", outcome.name())]).collect()
}
