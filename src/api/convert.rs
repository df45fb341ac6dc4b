//! The engine's startups as the API's messages.

use crate::lifecycle::startup as engine;
use crate::lifecycle::time::Micros;

use super::{Pod, Startup, Step};

impl From<&engine::Startup> for Startup {
    fn from(startup: &engine::Startup) -> Self {
        let spec = &startup.spec;
        let (workload_kind, workload_name) =
            spec.workload.clone().map(|workload| (workload.kind, workload.name)).unwrap_or_default();
        Self {
            pod: Some(Pod {
                namespace: spec.namespace.clone(),
                name: spec.name.clone(),
                uid: startup.uid.clone(),
                node: spec.node.clone(),
                workload_kind,
                workload_name,
            }),
            outcome: startup.outcome.name().to_owned(),
            start: Some(startup.start.into()),
            end: startup.end.map(Into::into),
            trace_id: startup.trace_id.to_string(),
            duration_seconds: startup.duration().as_seconds(),
            sli_seconds: startup.sli.map(Micros::as_seconds),
            ready_to_start_containers: startup.ready_to_start_containers.map(Into::into),
            sources: startup.sources.iter().map(|source| source.name().to_owned()).collect(),
            current_step: startup.current_step().map(Into::into),
            steps: startup.steps.iter().map(Into::into).collect(),
            advice: Vec::new(),
        }
    }
}

impl From<&engine::Step> for Step {
    fn from(step: &engine::Step) -> Self {
        let (reason, message) =
            step.failure.clone().map(|failure| (failure.reason.to_owned(), failure.message)).unwrap_or_default();
        Self {
            id: step.id.to_string(),
            parent_id: step.parent.map(|parent| parent.to_string()).unwrap_or_default(),
            kind: step.kind.to_string(),
            subject: step.subject.clone(),
            attempt: step.attempt,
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
