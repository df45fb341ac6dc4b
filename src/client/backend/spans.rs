//! The spans of one trace as the API's messages again: the inverse of `export::spans`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use opentelemetry_semantic_conventions::attribute as semconv;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::{Finding, Pod, Startup, Step};
pub use crate::export::spans::STUCK;
use crate::export::spans::{ADVICE, FINDING, READY_TO_START, STEP};
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::{Outcome, StepId, TraceId};
use crate::lifecycle::{code, key, kind, reason};

/// The attributes that stand for a step's fields. The rest are its own.
const FIELDS: [&str; 10] = [
    key::SUBJECT,
    key::ATTEMPT,
    key::SOURCE,
    key::UNCERTAINTY_SECONDS,
    key::CRITICAL_SECONDS,
    key::CRITICAL_PATH,
    key::UNFINISHED,
    key::POSITION,
    key::PROVISIONAL,
    semconv::ERROR_TYPE,
];

pub type Attributes = serde_json::Map<String, Value>;

/// What every backend keeps of a span.
pub struct Span {
    pub trace: TraceId,
    pub id: StepId,
    pub parent: Option<StepId>,
    /// The trace of its first link.
    pub link: Option<TraceId>,
    pub name: String,
    pub start: Time,
    pub end: Time,
    /// Its status's.
    pub message: String,
    pub attributes: Attributes,
    pub events: Vec<Event>,
    pub resource: Rc<Attributes>,
}

pub struct Event {
    pub name: String,
    pub at: Time,
    pub attributes: Attributes,
}

/// The agent's account of a startup, and that of `podspan cluster` if the pod waited for its node.
pub fn startup_accounts(spans: &[Span]) -> Vec<Startup> {
    let stuck = || spans.iter().filter(|span| span.name == STUCK).max_by_key(|span| span.end);
    let head = root(spans).or_else(stuck).filter(|head| [kind::POD_STARTUP, STUCK].contains(&&*head.name));
    let Some((head, mut startup)) = head.and_then(|head| Some((head, account(head)?))) else { return Vec::new() };
    let has_node = startup.pod.as_ref().is_some_and(|pod| !pod.node.is_empty());
    let is_of_the_wait = |span: &Span| has_node && kind::OF_SCHEDULING.contains(&&*span.name);
    startup.steps = steps(head, spans.iter().filter(|span| !is_of_the_wait(span)), corrections(head));
    let failed = startup.steps.iter().filter(|it| it.kind == kind::SANDBOX && !it.reason.is_empty());
    startup.sandbox_failures =
        failed.filter(|it| it.reason != reason::INTERRUPTED).map(|it| it.count).fold(0, u32::saturating_add);
    if let Some(later) = spans.iter().find(|span| span.name == code::CRASHED_AFTER_READY) {
        (startup.findings, startup.advice) = (later.findings(), later.listed(ADVICE));
    }
    let of_the_wait = || spans.iter().filter(|span| is_of_the_wait(span));
    let wait = of_the_wait().next().map(|_| Startup {
        outcome: Outcome::Scheduled.name().into(),
        trace_id: startup.trace_id.clone(),
        steps: steps(head, of_the_wait(), Vec::new()),
        findings: of_the_wait().map(Span::findings).find(|it| !it.is_empty()).unwrap_or_default(),
        ..Startup::default()
    });
    std::iter::once(startup).chain(wait).collect()
}

pub fn termination(spans: &[Span]) -> Option<Startup> {
    let root = root(spans).filter(|root| root.name == kind::POD_TERMINATION)?;
    let first_trace_id = root.link.map(|id| id.to_string()).unwrap_or_default();
    Some(Startup { steps: steps(root, spans.iter(), Vec::new()), first_trace_id, ..account(root)? })
}

fn root(spans: &[Span]) -> Option<&Span> {
    spans.iter().find(|span| span.attributes.contains_key(key::OUTCOME))
}

/// All but the steps, from the root or from the span that stands in for it while the pod is stuck.
fn account(head: &Span) -> Option<Startup> {
    let of_resource = |key: &str| head.resource.get(key).map(text).unwrap_or_default();
    let workload_kind = of_resource(key::WORKLOAD_KIND);
    let pod = Pod {
        namespace: of_resource(semconv::K8S_NAMESPACE_NAME),
        name: Some(of_resource(semconv::K8S_POD_NAME)).filter(|name| !name.is_empty())?,
        uid: of_resource(semconv::K8S_POD_UID),
        node: of_resource(semconv::K8S_NODE_NAME),
        workload_name: if workload_kind.is_empty() { String::new() } else { of_resource(semconv::SERVICE_NAME) },
        workload_kind,
    };
    let (under_way, trigger) = (head.name == STUCK, head.text(key::TRIGGER));
    Some(Startup {
        pod: Some(pod),
        outcome: if under_way { Outcome::Starting.name().into() } else { head.text(key::OUTCOME) },
        start: Some(head.start.into()),
        end: (!under_way).then(|| head.end.into()),
        trace_id: head.trace.to_string(),
        duration_seconds: head.end.since(head.start).as_seconds(),
        sli_seconds: head.number(key::SLI_SECONDS),
        ready_to_start_containers: head.events.iter().find(|it| it.name == READY_TO_START).map(|it| it.at.into()),
        sources: head.text(key::SOURCES).split_terminator(',').map(Into::into).collect(),
        first_trace_id: head.link.filter(|_| !trigger.is_empty()).map(|id| id.to_string()).unwrap_or_default(),
        trigger,
        stuck: under_way || head.flag(key::STUCK),
        reconstructed: head.flag(key::RECONSTRUCTED),
        clock_skew_seconds: head.number(key::CLOCK_SKEW_SECONDS),
        omitted_steps: head.number(key::OMITTED_STEPS).unwrap_or_default() as u32,
        findings: head.findings(),
        advice: head.listed(ADVICE),
        ..Startup::default()
    })
}

fn steps<'a>(head: &Span, spans: impl Iterator<Item = &'a Span>, corrections: Vec<(Option<u64>, Step)>) -> Vec<Step> {
    let is_superseded = |span: &Span| span.flag(key::PROVISIONAL) && head.name != STUCK;
    let own = spans.filter(|span| span.attributes.contains_key(key::SOURCE) && !is_superseded(span));
    // A span that was sent again may be stored twice.
    let own = BTreeMap::from_iter(own.map(|span| (span.id, span))).into_values();
    let own = own.map(|span| (position(&span.attributes), step(span, head.parent.unwrap_or(head.id))));
    let mut steps = Vec::from_iter(own.chain(corrections));
    // An earlier release sent no position. There the longer of two that begin together is the parent.
    steps.sort_by_key(|(position, it)| (it.start.map(Time::from), *position, Reverse(it.end.map(Time::from))));
    steps.into_iter().map(|(_, step)| step).collect()
}

/// The steps that went out while it was stuck, as they ended up.
fn corrections(root: &Span) -> Vec<(Option<u64>, Step)> {
    let read =
        |fields: &Attributes| Some((position(fields), serde_json::from_str(fields.get("json")?.as_str()?).ok()?));
    root.events.iter().filter(|event| event.name == STEP).filter_map(|event| read(&event.attributes)).collect()
}

fn position(attributes: &Attributes) -> Option<u64> {
    attributes.get(key::POSITION)?.as_u64()
}

fn step(span: &Span, root: StepId) -> Step {
    let (reason, unfinished) = (span.text(semconv::ERROR_TYPE), span.flag(key::UNFINISHED));
    let is_own = |key: &str| !FIELDS.contains(&key) && !key.starts_with(FINDING);
    Step {
        id: span.id.to_string(),
        parent_id: span.parent.filter(|parent| *parent != root).map(|it| it.to_string()).unwrap_or_default(),
        // With `--span-subjects` the subject follows.
        kind: span.name.split(' ').next().unwrap_or_default().to_owned(),
        subject: span.text(key::SUBJECT),
        attempt: span.number(key::ATTEMPT).unwrap_or(1.0) as u32,
        count: span.number(key::ATTEMPTS).unwrap_or(1.0) as u32,
        outcome: match (&*reason, unfinished) {
            ("", true) => "running",
            ("", false) => "ok",
            _ => "error",
        }
        .into(),
        reason,
        message: span.message.clone(),
        start: Some(span.start.into()),
        end: (!unfinished).then(|| span.end.into()),
        critical_seconds: span.number(key::CRITICAL_SECONDS).unwrap_or_default(),
        source: span.text(key::SOURCE),
        uncertainty_seconds: span.number(key::UNCERTAINTY_SECONDS).unwrap_or_default(),
        attributes: span
            .attributes
            .iter()
            .filter(|(key, _)| is_own(key))
            .map(|(key, it)| (key.clone(), text(it)))
            .collect(),
    }
}

impl Span {
    pub fn text(&self, key: &str) -> String {
        self.attributes.get(key).map(text).unwrap_or_default()
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.attributes.get(key)?.as_f64()
    }

    fn flag(&self, key: &str) -> bool {
        self.attributes.get(key) == Some(&Value::Bool(true))
    }

    fn listed<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let mut events = Vec::from_iter(self.events.iter().filter(|event| event.name == name).map(|it| &it.attributes));
        events.sort_by_key(|fields| position(fields));
        events.into_iter().filter_map(|fields| serde_json::from_value(fields.clone().into()).ok()).collect()
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings = self.listed(FINDING);
        // An earlier release sent only the first, as attributes.
        if findings.is_empty() && self.attributes.contains_key(FINDING) {
            findings.push(Finding {
                code: self.text(FINDING),
                summary: self.text(key::FINDING_SUMMARY),
                seconds: self.number(key::FINDING_SECONDS).unwrap_or_default(),
                ..Finding::default()
            });
        }
        findings
    }
}

/// As the API prints an attribute.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}
