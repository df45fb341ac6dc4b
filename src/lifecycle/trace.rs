//! The engine's output: something that took time, and its steps.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use sha2::{Digest, Sha256};

use super::fact::Source;
use super::spec::{PodSpec, Workload};
use super::time::{Micros, Time};

/// What it is a trace of, and all that is particular to that kind of thing, is its subject.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace<S> {
    pub subject: S,
    /// Derived from the subject's identity, so the same on every replay.
    pub trace_id: TraceId,
    /// The id of the root span, which is the parent of the steps that have no other.
    pub root_id: StepId,
    pub outcome: Outcome,
    pub start: Time,
    /// Unset while it is under way.
    pub end: Option<Time>,
    /// The moment that it describes: its end, once it has one.
    pub as_of: Time,
    /// The agent missed a part of it, which was rebuilt from what was left to see.
    pub reconstructed: bool,
    /// It has passed its deadline.
    pub stuck: bool,
    /// The steps that had finished when it was reported as stuck.
    pub announced: Vec<StepId>,
    /// The sources that told something about it.
    pub sources: Vec<Source>,
    /// Sorted by start; a parent precedes its children and encloses them.
    pub steps: Vec<Step>,
    /// Steps past the limit for one trace.
    pub omitted_steps: u32,
    /// The most important first.
    pub findings: Vec<Finding>,
    /// What lets it start at all, and then the largest saving first.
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
    /// A pod that waited for a node has got one. The rest of its startup is that node's to tell.
    Scheduled,
    Stopping,
    Stopped,
    /// These three are a rollout's, which can also fail or be deleted.
    Progressing,
    Complete,
    Superseded,
}

/// What every kind of trace is filed under.
pub trait Subject {
    /// The name of the root span.
    const SPAN: &str;

    /// Its UID and spec, if it is about one pod.
    fn pod(&self) -> Option<(&str, &PodSpec)>;

    fn namespace(&self) -> &str {
        self.pod().map_or("", |(_, spec)| &spec.namespace)
    }

    fn workload(&self) -> Option<&Workload> {
        self.pod()?.1.workload.as_ref()
    }

    /// The workload's name, or a bare pod's own.
    fn workload_name(&self) -> &str {
        self.workload().map(|workload| &*workload.name).or(self.pod().map(|(_, spec)| &*spec.name)).unwrap_or_default()
    }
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

/// One change, and what it would have saved.
#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    /// One of a small fixed set.
    pub change: &'static str,
    pub subject: String,
    pub field: String,
    pub summary: String,
    /// Unset for a change that lets it start at all.
    pub saving: Option<Saving>,
    /// What else the change does.
    pub caution: String,
    pub edit: Option<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Saving {
    pub estimate: Micros,
    pub low: Micros,
    pub high: Micros,
}

/// A change to a pod's spec. Paths are keys joined by dots.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Pod {
        path: &'static str,
        value: Value,
    },
    Container {
        index: usize,
        settings: Vec<(String, Value)>,
    },
    /// The names of the regular containers, in their new order.
    Order(Vec<String>),
    /// A change to the workload itself, outside its pod template.
    Workload {
        path: &'static str,
        value: Value,
    },
}

/// One cause of slowness or failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// From [`super::code`] or [`super::reason`].
    pub code: &'static str,
    pub subject: String,
    /// The time that it cost.
    pub time: Micros,
    pub summary: String,
    /// It was added after the trace had been reported.
    pub after_the_end: bool,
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

impl<S> Trace<S> {
    /// One with no steps yet.
    pub fn new(subject: S, trace_id: TraceId, outcome: Outcome, start: Time, as_of: Time) -> Self {
        let (announced, sources, steps, findings, advice) = Default::default();
        let (root_id, end) = (trace_id.root_id(), (!outcome.is_under_way()).then_some(as_of));
        let (reconstructed, stuck, omitted_steps) = (false, false, 0);
        Self {
            subject,
            trace_id,
            root_id,
            outcome,
            start,
            end,
            as_of,
            reconstructed,
            stuck,
            announced,
            sources,
            steps,
            omitted_steps,
            findings,
            advice,
        }
    }

    /// Marks the steps that went out when it was reported as stuck, at `at`. Old attempts are dropped and waits
    /// renumbered, so such an id can come to stand for a later step. That one gets another, or it would never go out.
    pub fn mark_announced(&mut self, at: Time, announced: &[StepId]) {
        let outgrown = |step: &&Step| announced.contains(&step.id) && step.end.is_none_or(|end| end > at);
        let outgrown: Vec<StepId> = self.steps.iter().filter(outgrown).map(|step| step.id).collect();
        let ids = self.steps.iter_mut().flat_map(|step| step.parent.iter_mut().chain([&mut step.id]));
        for id in ids.filter(|id| outgrown.contains(id)) {
            *id = self.trace_id.step_id("", &id.to_string(), 1);
        }
        (self.stuck, self.announced) = (true, announced.to_vec());
    }

    /// How long it took, or has taken so far.
    pub fn duration(&self) -> Micros {
        self.as_of.since(self.start)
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

    /// What a trace under way is held up by: of its running steps, the last on the critical path.
    pub fn current_step(&self) -> Option<&Step> {
        let running = self.steps.iter().filter(|step| step.end.is_none());
        running.max_by_key(|step| step.critical > Micros::ZERO)
    }
}

impl Finding {
    pub fn new(code: &'static str, subject: &str, time: Micros, summary: String) -> Self {
        Self { code, subject: subject.to_owned(), time, summary, after_the_end: false }
    }
}

impl Advice {
    pub fn new(change: &'static str, subject: &str, field: String, summary: String) -> Self {
        Self { change, subject: subject.to_owned(), field, summary, saving: None, caution: String::new(), edit: None }
    }

    pub fn with_caution(self, caution: &str) -> Self {
        Self { caution: caution.to_owned(), ..self }
    }
}

impl Saving {
    /// The next start falls differently among the kubelet's relists and probes, by half a second or a tenth.
    pub fn around(estimate: Micros) -> Self {
        let margin = Micros(estimate.0 / 10).max(Micros::millis(500));
        Self { estimate, low: estimate - margin, high: estimate + margin }
    }

    /// For evidence that gives only the `most`.
    pub fn up_to(estimate: Micros, most: Micros) -> Self {
        Self { estimate, low: Micros::ZERO, high: Self::around(most.max(estimate)).high }
    }
}

impl TraceId {
    /// A static pod's UID is the same each time it starts, so the time is part of its identity.
    pub fn of(uid: &str, born: Time) -> Self {
        let digest = Sha256::new().chain_update(uid).chain_update(born.0.to_be_bytes()).finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }

    /// The trace of the same pod's termination.
    pub fn of_termination(self) -> Self {
        Self::of(&format!("termination of {self}"), Time(0))
    }

    /// FNV-1a: ids must be the same in every release, which the standard hasher does not promise.
    pub fn step_id(self, kind: &str, subject: &str, attempt: u32) -> StepId {
        let parts: [&[u8]; 5] = [&self.0, kind.as_bytes(), &[0], subject.as_bytes(), &attempt.to_be_bytes()];
        let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
        let hash = parts.into_iter().flatten().fold(0xcbf2_9ce4_8422_2325, mix);
        // Attempts differ in the last byte alone; spread that over the digits that people compare.
        StepId((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).max(1))
    }

    /// The id of its root span.
    pub fn root_id(self) -> StepId {
        self.step_id("", "", 0)
    }
}

impl Outcome {
    pub const FINAL: [Self; 4] = [Self::Ready, Self::Completed, Self::Failed, Self::Deleted];
    pub const OF_STARTUPS: [Self; 6] =
        [Self::Starting, Self::Ready, Self::Completed, Self::Failed, Self::Deleted, Self::Scheduled];
    pub const OF_TERMINATIONS: [Self; 2] = [Self::Stopping, Self::Stopped];
    pub const OF_ROLLOUTS: [Self; 5] =
        [Self::Progressing, Self::Complete, Self::Superseded, Self::Failed, Self::Deleted];

    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Starting | Self::Stopping | Self::Progressing)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Deleted => "deleted",
            Self::Scheduled => "scheduled",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Progressing => "progressing",
            Self::Complete => "complete",
            Self::Superseded => "superseded",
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

impl std::str::FromStr for TraceId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32 && !text.starts_with('+'));
        number.map(|number| Self(number.to_be_bytes())).ok_or(())
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}
