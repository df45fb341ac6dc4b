//! What is kept of a startup, under names that are the same from one pod of a workload to the next.

use std::collections::BTreeMap;
use std::fmt;

use crate::api::{Startup, Step};
use crate::lifecycle::kind;
use crate::lifecycle::time::{Micros, Time};

const TOKEN_VOLUME: &str = "kube-api-access";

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
    /// A restart skips much of a first startup, so the two are never mixed.
    pub restarts: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StepName {
    pub kind: String,
    pub subject: String,
}

impl Sample {
    pub(super) fn succeeded(&self) -> bool {
        matches!(&*self.outcome, "ready" | "completed")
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
            let name = StepName { kind: step.kind.clone(), subject: lasting_subject(step, &pod.name).to_owned() };
            let time = steps.entry(name).or_default();
            *time = *time + step.end.map_or(end, Time::from).since(began.into());
        }
        let name = if pod.workload_name.is_empty() { &pod.name } else { &pod.workload_name };
        let workload = Workload { name: format!("{}/{name}", pod.namespace), restarts: !startup.trigger.is_empty() };
        Ok(Self { workload, outcome: startup.outcome, total: end.since(start), steps })
    }
}

/// The token's volume is `kube-api-access-xxxxx`, and a claim made from a template is `POD-CLAIM-xxxxx`.
fn lasting_subject<'a>(step: &'a Step, pod: &str) -> &'a str {
    let Some((stem, _)) = step.subject.rsplit_once('-').filter(|(_, suffix)| is_generated(suffix)) else {
        return &step.subject;
    };
    match stem.strip_prefix(pod).and_then(|rest| rest.strip_prefix('-')) {
        _ if stem == TOKEN_VOLUME => stem,
        Some(claim) if step.kind == kind::DRA || step.kind == kind::WAIT_BACKOFF => claim,
        _ => &step.subject,
    }
}

/// Kubernetes draws five characters from an alphabet that cannot spell words.
fn is_generated(suffix: &str) -> bool {
    suffix.len() == 5 && suffix.chars().all(|character| "bcdfghjklmnpqrstvwxz2456789".contains(character))
}

/// As `--max-step` takes it.
impl fmt::Display for StepName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", self.kind, if self.subject.is_empty() { "" } else { "/" }, self.subject)
    }
}
