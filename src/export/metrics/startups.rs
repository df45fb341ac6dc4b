//! What startups add to the metrics, with a limit on every label.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use metrics::{Label, counter, gauge, histogram};

use super::failures::{self, FailureCounts};
use super::recorder::observe;
use super::troubles::Trouble;
use super::under_way::UnderWay;
use super::{Metrics, catalog};
use crate::export::options::{MetricLabel, Options};
use crate::lifecycle::analysis::owner;
use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::startup::Trigger;
use crate::lifecycle::termination::Termination;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::{Outcome, StepId, Subject, Trace, TraceId};

const OTHER: &str = "other";
const MET: &str = "met";
const MISSED: &str = "missed";
/// How many kinds of step, beyond the engine's own, get series.
const FOREIGN_KINDS: usize = 16;

pub struct StartupMetrics {
    metrics: Metrics,
    optional_labels: BTreeSet<MetricLabel>,
    label_sets: FirstFew<Vec<Label>>,
    foreign_kinds: FirstFew<String>,
    objective: Micros,
    /// Namespaces whose startups the SLO leaves out.
    excluded: Vec<String>,
    under_way: UnderWay,
    failures: HashMap<TraceId, FailureCounts>,
    namespaces: FirstFew<String>,
    /// The codes that were counted when a startup was stuck.
    counted: HashMap<TraceId, BTreeSet<&'static str>>,
}

/// Admits the first few distinct values, for good.
struct FirstFew<T> {
    admitted: HashSet<T>,
    limit: usize,
}

impl StartupMetrics {
    pub fn new(metrics: Metrics, options: &Options) -> Self {
        Self {
            metrics,
            optional_labels: options.metric_labels.iter().copied().collect(),
            label_sets: FirstFew::new(options.max_label_values.into()),
            foreign_kinds: FirstFew::new(FOREIGN_KINDS),
            objective: options.slo_objective,
            excluded: options.slo_exclude_namespace.clone(),
            under_way: UnderWay::default(),
            failures: HashMap::new(),
            namespaces: FirstFew::new(options.max_label_values.into()),
            counted: HashMap::new(),
        }
    }

    /// With native histograms, only those that alerts and most panels read.
    pub fn create_series(&self) {
        let lean = self.metrics.store.native;
        self.metrics.record(|| {
            let _registered = histogram!(catalog::TERMINATION_DURATION);
            create_at_zero(&self.labels(OTHER, OTHER), lean);
            for step in kind::ALL.iter().filter(|_| !lean) {
                counter!(catalog::CRITICAL_PATH, "step" => *step).increment(0);
                self.under_way.publish(&Label::new("step", *step));
            }
            create_fixed_series_at_zero(lean);
            gauge!(catalog::SLO_OBJECTIVE).set(self.objective.as_seconds());
        });
    }

    pub fn progress(&mut self, startup: &Startup) {
        self.note_trouble(startup);
        self.metrics.clone().record(|| {
            if startup.subject.restart.is_none() && !self.failures.contains_key(&startup.trace_id) {
                // Made early, so that a scrape can see them at zero first.
                create_at_zero(&self.pod_labels(&startup.subject.spec), self.metrics.store.native);
            }
            let step = self.step_label(startup.current_step().map_or(kind::WAIT_UNEXPLAINED, |step| &step.kind));
            self.under_way.put(startup, step);
            let counts = self.count_failures(startup);
            self.failures.insert(startup.trace_id, counts);
        });
    }

    pub fn take_over(&mut self, startup: &Startup) {
        self.failures.insert(startup.trace_id, FailureCounts::of_counted(startup));
        if startup.stuck {
            self.counted.insert(startup.trace_id, startup.findings.iter().map(|finding| finding.code).collect());
        }
        self.progress(startup);
    }

    pub fn amended(&mut self, startup: &Startup) {
        self.count_findings(
            startup,
            startup.findings.iter().filter(|it| !it.after_the_end).map(|it| it.code).collect(),
        );
    }

    pub fn stuck(&mut self, startup: &Startup) {
        self.progress(startup);
        let counted = self.count_findings(startup, BTreeSet::new());
        self.counted.insert(startup.trace_id, counted);
        if startup.subject.restart.is_none() {
            self.metrics.record(|| {
                counter!(catalog::STUCK_STARTUPS).increment(1);
                counter!(catalog::SLO_STARTUPS, "result" => MISSED).increment(self.misses(startup).into());
            });
        }
    }

    /// `traced` says that its trace is on its way, so that exemplars may name it.
    pub fn finished(&mut self, startup: &Startup, traced: bool) {
        self.note_trouble(startup);
        let span = |id| traced.then_some((startup.trace_id, id));
        let counted = self.counted.remove(&startup.trace_id).unwrap_or_default();
        self.count_findings(startup, counted);
        self.metrics.clone().record(|| {
            self.under_way.remove(startup);
            self.count_failures(startup);
            match startup.subject.restart {
                None => self.count_first(startup, span(startup.root_id)),
                Some((trigger, _)) => count_restart(startup, trigger, span(startup.root_id)),
            }
            for step in &startup.steps {
                let label = self.step_label(&step.kind);
                counter!(catalog::CRITICAL_PATH, vec![label.clone()])
                    .increment(step.critical.0.try_into().unwrap_or(0));
                if let (None, Some(end)) = (&step.failure, step.end) {
                    let seconds = end.since(step.start).as_seconds();
                    observe(&histogram!(catalog::STEP_DURATION, vec![label]), seconds, span(step.id));
                }
            }
        });
    }

    /// One that was rebuilt has no end that could be trusted.
    pub fn terminated(&mut self, termination: &Termination, traced: bool) {
        self.count_findings(termination, BTreeSet::new());
        if !termination.reconstructed {
            let root = traced.then_some((termination.trace_id, termination.root_id));
            self.metrics.record(|| {
                observe(&histogram!(catalog::TERMINATION_DURATION), termination.duration().as_seconds(), root)
            });
        }
    }

    pub fn source_up(&self, source: Source, up: bool) {
        self.metrics.record(|| gauge!(catalog::SOURCE_UP, "source" => source.name()).set(u8::from(up)));
    }

    fn count_first(&mut self, startup: &Startup, root: Option<(TraceId, StepId)>) {
        let labels = self.pod_labels(&startup.subject.spec);
        counter!(catalog::STARTUPS, with_outcome(&labels, startup.outcome)).increment(1);
        if startup.outcome == Outcome::Ready {
            observe(&histogram!(catalog::STARTUP_DURATION, labels.clone()), startup.duration().as_seconds(), root);
            if let Some(sli) = startup.subject.sli {
                observe(&histogram!(catalog::SLI_DURATION, labels), sli.as_seconds(), root);
            }
        }
        if let Some(result) = self.verdict(startup) {
            counter!(catalog::SLO_STARTUPS, "result" => result).increment(1);
        }
        counter!(catalog::CLOCK_SKEWS).increment(startup.subject.clock_skew.is_some().into());
        gauge!(catalog::CLOCK_SKEW).set(startup.subject.clock_skew.unwrap_or_default().as_seconds());
    }

    fn verdict(&self, startup: &Startup) -> Option<&'static str> {
        match (startup.outcome, self.misses(startup)) {
            // One that was stuck was judged at the deadline.
            _ if startup.stuck || self.is_excluded(startup) => None,
            (Outcome::Ready, false) => Some(MET),
            (Outcome::Ready | Outcome::Failed | Outcome::Deleted, true) => Some(MISSED),
            _ => None,
        }
    }

    fn misses(&self, startup: &Startup) -> bool {
        !self.is_excluded(startup) && owner::platform_time(startup) > self.objective
    }

    fn is_excluded(&self, startup: &Startup) -> bool {
        self.excluded.contains(&startup.subject.spec.namespace)
    }

    fn note_trouble(&self, startup: &Startup) {
        let trouble = Trouble::of_startup(startup, self.objective).filter(|_| !self.is_excluded(startup));
        self.metrics.set_trouble(startup.trace_id, trouble);
    }

    /// Counts each code that is not yet `counted`, and returns them all.
    pub fn count_findings(
        &mut self,
        startup: &Trace<impl Subject>,
        mut counted: BTreeSet<&'static str>,
    ) -> BTreeSet<&'static str> {
        for finding in startup.findings.iter().filter(|finding| counted.insert(finding.code)) {
            let namespace =
                self.namespaces.admit(startup.subject.namespace().to_owned()).unwrap_or_else(|| OTHER.into());
            self.metrics
                .record(|| counter!(catalog::FINDINGS, "code" => finding.code, "namespace" => namespace).increment(1));
        }
        counted
    }

    /// Takes out the startup's counts, and returns them up to date.
    fn count_failures(&mut self, startup: &Startup) -> FailureCounts {
        let mut counts = self.failures.remove(&startup.trace_id).unwrap_or_default();
        counts.settle(startup, |step, reason, attempts| {
            counter!(catalog::STEP_FAILURES, vec![self.step_label(step), Label::new("reason", reason)])
                .increment(attempts);
        });
        counts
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

fn count_restart(startup: &Startup, trigger: Trigger, root: Option<(TraceId, StepId)>) {
    let labels = vec![Label::new("trigger", trigger.name())];
    counter!(catalog::RESTARTS, with_outcome(&labels, startup.outcome)).increment(1);
    if startup.outcome == Outcome::Ready {
        observe(&histogram!(catalog::RESTART_DURATION, labels), startup.duration().as_seconds(), root);
    }
}

/// `rate` misses the first rise of a series that it has not seen at zero.
fn create_at_zero(labels: &[Label], lean: bool) {
    for outcome in expected_outcomes(lean) {
        counter!(catalog::STARTUPS, with_outcome(labels, outcome)).increment(0);
    }
    for name in [catalog::STARTUP_DURATION, catalog::SLI_DURATION] {
        let _registered = histogram!(name, labels.to_vec());
    }
}

fn expected_outcomes(lean: bool) -> impl Iterator<Item = Outcome> {
    Outcome::FINAL.into_iter().filter(move |outcome| !lean || *outcome == Outcome::Ready)
}

fn create_fixed_series_at_zero(lean: bool) {
    for trigger in [Trigger::SandboxLost, Trigger::RestartAllContainers] {
        let labels = vec![Label::new("trigger", trigger.name())];
        for outcome in expected_outcomes(lean) {
            counter!(catalog::RESTARTS, with_outcome(&labels, outcome)).increment(0);
        }
        let _registered = (!lean).then(|| histogram!(catalog::RESTART_DURATION, labels));
    }
    for (step, reasons) in failures::EXPECTED.iter().filter(|_| !lean) {
        for reason in *reasons {
            counter!(catalog::STEP_FAILURES, "step" => *step, "reason" => *reason).increment(0);
        }
    }
    for result in [MET, MISSED] {
        counter!(catalog::SLO_STARTUPS, "result" => result).increment(0);
    }
    counter!(catalog::STUCK_STARTUPS).increment(0);
    counter!(catalog::CLOCK_SKEWS).increment(0);
    gauge!(catalog::CLOCK_SKEW).set(0);
    gauge!(catalog::SANDBOX_FAILING_PODS).set(0);
}

fn with_outcome(labels: &[Label], outcome: Outcome) -> Vec<Label> {
    labels.iter().cloned().chain([Label::new("outcome", outcome.name())]).collect()
}
