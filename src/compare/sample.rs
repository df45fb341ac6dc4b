//! What is kept of a startup, under names that are the same from one pod of a workload to the next.

use std::collections::BTreeMap;
use std::fmt;

use crate::api::subject::lasting_subject;
use crate::api::{Cause, Rollout, Startup};
use crate::lifecycle::time::{Micros, Time};

#[derive(serde::Deserialize)]
#[serde(try_from = "Startup")]
pub struct Sample {
    pub(super) workload: Workload,
    pub(super) outcome: String,
    pub(super) total: Micros,
    /// All attempts together.
    pub(super) steps: BTreeMap<StepName, Micros>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Workload {
    /// With its namespace.
    pub name: String,
    pub traces: Traces,
}

/// A restart skips much of a first startup, and a rollout holds several, so they are never mixed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Traces {
    Rollouts,
    FirstStartups,
    Restarts,
}

/// A rollout's steps are its critical path by kind, as its pods have other names each time.
#[derive(serde::Deserialize)]
#[serde(try_from = "Rollout")]
pub struct RolloutSample(pub Sample);

impl TryFrom<Rollout> for RolloutSample {
    type Error = &'static str;

    fn try_from(rollout: Rollout) -> Result<Self, Self::Error> {
        if rollout.workload.is_empty() || rollout.outcome.is_empty() {
            return Err("a rollout names no workload or has no outcome");
        }
        let step =
            |cause: Cause| (StepName { kind: cause.kind, subject: String::new() }, Micros::from_seconds(cause.seconds));
        Ok(Self(Sample {
            workload: Workload {
                name: format!("{}/{}", rollout.namespace, rollout.workload),
                traces: Traces::Rollouts,
            },
            outcome: rollout.outcome,
            total: Micros::from_seconds(rollout.duration_seconds.max(0.0)),
            steps: rollout.causes.into_iter().map(step).collect(),
        }))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StepName {
    pub kind: String,
    pub subject: String,
}

impl Sample {
    pub(super) fn succeeded(&self) -> bool {
        matches!(&*self.outcome, "ready" | "completed" | "complete")
    }
}

impl TryFrom<Startup> for Sample {
    type Error = &'static str;

    fn try_from(startup: Startup) -> Result<Self, Self::Error> {
        let pod = startup.pod.filter(|pod| !pod.name.is_empty()).ok_or("a startup names no pod")?;
        let start = Time::from(startup.start.ok_or("a startup has no start")?);
        let end = match (startup.end, &*startup.outcome) {
            (_, "") => return Err("a startup has no outcome"),
            (Some(end), _) => Time::from(end),
            (None, "starting") => start,
            (None, _) => return Err("a finished startup has no end"),
        };
        if end < start {
            return Err("a startup ends before it starts");
        }
        let mut steps = BTreeMap::<_, Micros>::new();
        for step in &startup.steps {
            let began = step.start.ok_or("a step has no start")?;
            let subject = lasting_subject(&step.kind, &step.subject, &pod.name).to_owned();
            let name = StepName { kind: step.kind.clone(), subject };
            let time = steps.entry(name).or_default();
            *time = *time + step.end.map_or(end, Time::from).since(began.into());
        }
        let name = pod.workload_or_name();
        let traces = if startup.trigger.is_empty() { Traces::FirstStartups } else { Traces::Restarts };
        let workload = Workload { name: format!("{}/{name}", pod.namespace), traces };
        Ok(Self { workload, outcome: startup.outcome, total: end.since(start), steps })
    }
}

/// As `--max-step` takes it.
impl fmt::Display for StepName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", self.kind, if self.subject.is_empty() { "" } else { "/" }, self.subject)
    }
}
