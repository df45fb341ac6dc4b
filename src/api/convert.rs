//! The engine's startups as the API's messages.

use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Micros;
use crate::lifecycle::{startup, trace as engine};

use super::{Advice, Finding, Pod, Startup, Step, patch, trouble};

impl From<&startup::Startup> for Startup {
    fn from(startup: &startup::Startup) -> Self {
        let spec = &startup.subject.spec;
        let (workload_kind, workload_name) =
            spec.workload.clone().map(|workload| (workload.kind, workload.name)).unwrap_or_default();
        let (reason, message) = words(trouble::current_failure(startup));
        Self {
            pod: Some(Pod {
                namespace: spec.namespace.clone(),
                name: spec.name.clone(),
                uid: startup.subject.uid.clone(),
                node: spec.node.clone(),
                workload_kind,
                workload_name,
            }),
            outcome: startup.outcome.name().to_owned(),
            start: Some(startup.start.into()),
            end: startup.end.map(Into::into),
            trace_id: startup.trace_id.to_string(),
            duration_seconds: startup.duration().as_seconds(),
            sli_seconds: startup.subject.sli.map(Micros::as_seconds),
            ready_to_start_containers: startup.subject.ready_to_start_containers.map(Into::into),
            sources: startup.sources.iter().map(|source| source.name().to_owned()).collect(),
            current_step: startup.current_step().map(Into::into),
            steps: startup.steps.iter().map(Into::into).collect(),
            findings: startup.findings.iter().map(Into::into).collect(),
            advice: startup.advice.iter().map(|advice| Advice::of(spec, advice)).collect(),
            trigger: startup.subject.restart.map(|(trigger, _)| trigger.name().to_owned()).unwrap_or_default(),
            first_trace_id: startup.subject.restart.map(|(_, first)| first.to_string()).unwrap_or_default(),
            stuck: startup.stuck,
            reconstructed: startup.reconstructed,
            clock_skew_seconds: startup.subject.clock_skew.map(Micros::as_seconds),
            omitted_steps: startup.omitted_steps,
            sandbox_failures: trouble::sandbox_failures(startup),
            reason,
            message,
        }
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
    pub fn of(spec: &PodSpec, advice: &engine::Advice) -> Self {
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
            (0.0, high) => format!("saves up to {high:.1} s"),
            (low, high) => format!("saves {low:.1} to {high:.1} s"),
        }
    }
}
