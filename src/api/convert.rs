//! The engine's traces as the API's messages.

use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::termination::Termination;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::{Subject, Trace};
use crate::lifecycle::{rollout, startup, trace as engine};

use super::{Advice, Cause, Finding, Pod, Rollout, Startup, Step, patch, trouble};

impl Startup {
    /// What all traces of a pod have.
    fn of(trace: &Trace<impl Subject>) -> Self {
        let workload = trace.subject.workload().cloned().unwrap_or_default();
        let (reason, message) = words(trouble::current_failure(trace));
        Self {
            pod: trace.subject.pod().map(|(uid, spec)| Pod {
                namespace: spec.namespace.clone(),
                name: spec.name.clone(),
                uid: uid.to_owned(),
                node: spec.node.clone(),
                workload_kind: workload.kind,
                workload_name: workload.name,
            }),
            outcome: trace.outcome.name().to_owned(),
            start: Some(trace.start.into()),
            end: trace.end.map(Into::into),
            trace_id: trace.trace_id.to_string(),
            duration_seconds: trace.duration().as_seconds(),
            sources: trace.sources.iter().map(|source| source.name().to_owned()).collect(),
            current_step: trace.current_step().map(Into::into),
            steps: trace.steps.iter().map(Into::into).collect(),
            findings: trace.findings.iter().map(Into::into).collect(),
            advice: trace.advice.iter().map(|it| Advice::of(trace.subject.pod().map(|(_, spec)| spec), it)).collect(),
            stuck: trace.stuck,
            reconstructed: trace.reconstructed,
            omitted_steps: trace.omitted_steps,
            reason,
            message,
            ..Self::default()
        }
    }
}

impl From<&startup::Startup> for Startup {
    fn from(startup: &startup::Startup) -> Self {
        let subject = &startup.subject;
        Self {
            sli_seconds: subject.sli.map(Micros::as_seconds),
            ready_to_start_containers: subject.ready_to_start_containers.map(Into::into),
            trigger: subject.restart.map(|(trigger, _)| trigger.name().to_owned()).unwrap_or_default(),
            first_trace_id: subject.restart.map(|(_, first)| first.to_string()).unwrap_or_default(),
            clock_skew_seconds: subject.clock_skew.map(Micros::as_seconds),
            sandbox_failures: trouble::sandbox_failures(startup),
            ..Self::of(startup)
        }
    }
}

impl From<&Termination> for Startup {
    fn from(termination: &Termination) -> Self {
        Self { first_trace_id: termination.subject.startup.to_string(), ..Self::of(termination) }
    }
}

impl From<&rollout::Rollout> for Rollout {
    fn from(rollout: &rollout::Rollout) -> Self {
        let (subject, shared) = (rollout.subject.clone(), Startup::of(rollout));
        Self {
            namespace: subject.namespace,
            workload_kind: subject.workload.kind,
            workload: subject.workload.name,
            revision: subject.revision.to_string(),
            trigger: subject.trigger.name().to_owned(),
            message: subject.message,
            desired_pods: subject.desired,
            available_pods: subject.available,
            waves: subject.waves,
            causes: Cause::add_up(shared.steps.iter().map(|step| (&*step.kind, "", step.critical_seconds))),
            outcome: shared.outcome,
            start: shared.start,
            end: shared.end,
            trace_id: shared.trace_id,
            duration_seconds: shared.duration_seconds,
            stuck: shared.stuck,
            reconstructed: shared.reconstructed,
            steps: shared.steps,
            omitted_steps: shared.omitted_steps,
            findings: shared.findings,
            advice: shared.advice,
        }
    }
}

impl Cause {
    /// Adds up seconds by kind and subject, the largest first.
    pub fn add_up<'a>(shares: impl Iterator<Item = (&'a str, &'a str, f64)>) -> Vec<Self> {
        let mut totals = std::collections::BTreeMap::<_, f64>::new();
        for (kind, subject, seconds) in shares.filter(|(.., seconds)| *seconds > 0.0) {
            *totals.entry((kind, subject)).or_default() += seconds;
        }
        let cause = |((kind, subject), seconds): ((&str, &str), _)| Self {
            kind: kind.into(),
            subject: subject.into(),
            seconds,
            parts: Vec::new(),
        };
        let mut causes: Vec<_> = totals.into_iter().map(cause).collect();
        causes.sort_by(|first, second| second.seconds.total_cmp(&first.seconds));
        causes
    }
}

impl From<&engine::Step> for Step {
    fn from(step: &engine::Step) -> Self {
        let (reason, message) = words(step.failure.as_ref());
        Self {
            id: step.id.to_string(),
            parent_id: step.parent.map(|parent| parent.to_string()).unwrap_or_default(),
            kind: step.kind.to_string(),
            subject: step.subject.clone(),
            attempt: step.attempt,
            count: step.count,
            outcome: step.outcome().to_owned(),
            reason,
            message,
            start: Some(step.start.into()),
            end: step.end.map(Into::into),
            critical_seconds: step.critical.as_seconds(),
            source: step.source.name().to_owned(),
            uncertainty_seconds: step.uncertainty.as_seconds(),
            attributes: step.attributes.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        }
    }
}

fn words(failure: Option<&engine::Failure>) -> (String, String) {
    failure.map(|failure| (failure.reason.to_owned(), failure.message.clone())).unwrap_or_default()
}

impl From<&engine::Finding> for Finding {
    fn from(finding: &engine::Finding) -> Self {
        let engine::Finding { code, subject, time, summary, .. } = finding.clone();
        Self { code: code.to_owned(), subject, seconds: time.as_seconds(), summary }
    }
}

impl Advice {
    pub fn of(spec: Option<&PodSpec>, advice: &engine::Advice) -> Self {
        let seconds = |part: fn(engine::Saving) -> Micros| advice.saving.map(part).unwrap_or_default().as_seconds();
        Self {
            summary: advice.summary.clone(),
            saving_seconds: seconds(|saving| saving.estimate),
            saving_low_seconds: seconds(|saving| saving.low),
            saving_high_seconds: seconds(|saving| saving.high),
            unblocks: advice.saving.is_none(),
            change: advice.change.to_owned(),
            field: advice.field.clone(),
            subject: advice.subject.clone(),
            caution: advice.caution.clone(),
            patch: advice.edit.as_ref().and_then(|edit| patch::of(spec, edit)).unwrap_or_default(),
        }
    }

    /// What following it gives, in words.
    pub fn promise(&self) -> String {
        match (self.saving_low_seconds, self.saving_high_seconds) {
            _ if self.unblocks => "lets it start at all".into(),
            // An older agent gives no range.
            (_, 0.0) => format!("saves about {:.1} s", self.saving_seconds),
            // Alone, a high end that takes a lucky probe would promise several times the step's own length.
            (0.0, high) if self.saving_seconds < high / 2.0 => {
                format!("saves about {:.1} s (0 to {high:.1} s)", self.saving_seconds)
            }
            (0.0, high) => format!("saves up to {high:.1} s"),
            (low, high) => format!("saves {low:.1} to {high:.1} s"),
        }
    }
}
