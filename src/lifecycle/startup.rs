//! The engine's output: a startup and its steps.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::fact::Source;
use super::rules::Trigger;
use super::spec::PodSpec;
use super::time::{Micros, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Startup {
    /// Derived from the pod's identity, so the same on every replay.
    pub trace_id: TraceId,
    /// The id of the root span, which is the parent of the steps that have no other.
    pub root_id: StepId,
    pub uid: String,
    pub spec: Arc<PodSpec>,
    pub outcome: Outcome,
    pub start: Time,
    /// Unset while it is under way.
    pub end: Option<Time>,
    /// The moment that it describes: its end, once it has one.
    pub as_of: Time,
    /// Unless it is the pod's first startup: what caused it, and the trace of the first.
    pub restart: Option<(Trigger, TraceId)>,
    /// The sandbox's end, before any pull.
    pub ready_to_start_containers: Option<Time>,
    /// The official SLI, for a pod that is eligible and whose containers have all started.
    pub sli: Option<Micros>,
    /// How far, at the least, the API server's clock is ahead of the node's.
    pub clock_skew: Option<Micros>,
    /// The agent missed a part of it, which was rebuilt from what was left to see.
    pub reconstructed: bool,
    /// It has passed the deadline for a startup.
    pub stuck: bool,
    /// The steps that had finished when it was reported as stuck.
    pub announced: Vec<StepId>,
    /// The sources that told something about it.
    pub sources: Vec<Source>,
    /// Sorted by start; a parent precedes its children and encloses them.
    pub steps: Vec<Step>,
    /// Steps past the limit for one startup.
    pub omitted_steps: u32,
    /// The largest saving first.
    pub advice: Vec<Advice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Starting,
    Ready,
    /// It finished without having been Ready.
    Completed,
    Failed,
    Deleted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub id: StepId,
    pub parent: Option<StepId>,
    /// An open set. The engine's own are in [`super::kind`].
    pub kind: Cow<'static, str>,
    pub subject: String,
    /// Counts from 1 among the steps of this kind and subject.
    pub attempt: u32,
    /// The attempts that it stands for: more than 1 where they could not be seen, or kept, singly.
    pub count: u32,
    pub start: Time,
    /// Unset while it runs.
    pub end: Option<Time>,
    pub failure: Option<Failure>,
    /// Its own share of the critical path, its children's left out.
    pub critical: Micros,
    pub source: Source,
    /// How far off either end may be.
    pub uncertainty: Micros,
    /// Keys are OpenTelemetry's where it has one, and otherwise begin with `podspan.`.
    pub attributes: Vec<(Cow<'static, str>, Value)>,
}

/// One change, and what it would have taken off the startup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    /// One of a small fixed set.
    pub change: &'static str,
    pub subject: String,
    pub field: String,
    pub summary: String,
    pub saving: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// One of a small fixed set, so it is safe as a label.
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause<'a> {
    pub kind: &'a str,
    pub subject: &'a str,
    pub share: Micros,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(String),
    Integer(i64),
    Number(f64),
    Flag(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TraceId(pub [u8; 16]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub u64);

impl Startup {
    /// A pod's first startup, with no steps yet.
    pub fn new(trace_id: TraceId, uid: &str, spec: &Arc<PodSpec>, outcome: Outcome, start: Time, as_of: Time) -> Self {
        Self {
            trace_id,
            root_id: trace_id.root_id(),
            uid: uid.to_owned(),
            spec: Arc::clone(spec),
            outcome,
            start,
            end: (outcome != Outcome::Starting).then_some(as_of),
            as_of,
            restart: None,
            ready_to_start_containers: None,
            sli: None,
            clock_skew: None,
            reconstructed: false,
            stuck: false,
            announced: Vec::new(),
            sources: Vec::new(),
            steps: Vec::new(),
            omitted_steps: 0,
            advice: Vec::new(),
        }
    }

    /// How long it took, or has taken so far.
    pub fn duration(&self) -> Micros {
        self.as_of.since(self.start)
    }

    /// The workload's name, or a bare pod's own.
    pub fn workload_name(&self) -> &str {
        self.spec.workload.as_ref().map_or(&self.spec.name, |workload| &workload.name)
    }

    /// The kind and subject with the largest share of the critical path, over all their attempts.
    pub fn largest_cause(&self) -> Option<Cause<'_>> {
        let mut shares = BTreeMap::<_, Micros>::new();
        for step in self.steps.iter().filter(|step| step.critical > Micros::ZERO) {
            let share = shares.entry((&*step.kind, &*step.subject)).or_default();
            *share = *share + step.critical;
        }
        shares
            .into_iter()
            .map(|((kind, subject), share)| Cause { kind, subject, share })
            .max_by_key(|cause| cause.share)
    }

    /// What a startup under way is held up by: of its running steps, the last on the critical path.
    pub fn current_step(&self) -> Option<&Step> {
        let running = self.steps.iter().filter(|step| step.end.is_none());
        running.max_by_key(|step| step.critical > Micros::ZERO)
    }
}

impl TraceId {
    /// The id of its root span.
    pub fn root_id(self) -> StepId {
        super::assemble::step_id(self, "", "", 0)
    }
}

impl Outcome {
    pub const FINAL: [Self; 4] = [Self::Ready, Self::Completed, Self::Failed, Self::Deleted];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Deleted => "deleted",
        }
    }
}

impl Step {
    pub fn outcome(&self) -> &'static str {
        match (&self.failure, self.end) {
            (Some(_), _) => "error",
            (None, Some(_)) => "ok",
            (None, None) => "running",
        }
    }

    /// How long it took; for a running step, until `now`.
    pub fn length(&self, now: Time) -> Micros {
        self.end.unwrap_or(now).since(self.start)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(formatter),
            Self::Integer(integer) => integer.fmt(formatter),
            Self::Number(number) => number.fmt(formatter),
            Self::Flag(flag) => flag.fmt(formatter),
        }
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}
