//! A trace as spans: a root span, and one span for each step, with the engine's ids and times.

use std::collections::{HashMap, HashSet};

use opentelemetry::{SpanId, TraceId};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use opentelemetry_semantic_conventions::attribute as semconv;
use serde_json::json;

use super::otlp::{attribute, scope};
use crate::api::subject::lasting_subject;
use crate::api::{self, trouble};
use crate::lifecycle::fact::Source;
use crate::lifecycle::rollout::WorkloadRollout;
use crate::lifecycle::startup::{PodStartup, Startup};
use crate::lifecycle::termination::PodTermination;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{self, Cause, Outcome, Step, StepId, Subject, Trace, Value};
use crate::lifecycle::{code, key, kind};

/// The W3C trace flag.
const SAMPLED: u32 = 1;

pub const STUCK: &str = "stuck";
/// The names of events.
pub const FINDING: &str = "podspan.finding";
pub const ADVICE: &str = "podspan.advice";
pub const STEP: &str = "podspan.step";
pub const READY_TO_START: &str = "ready_to_start_containers";

/// The root, and the steps that did not go out when it was stuck.
pub fn trace(startup: &Trace<impl Described>, resource: Resource) -> ResourceSpans {
    let steps = step_spans(startup, |id| !startup.announced.contains(id));
    let mut root = root_span(startup);
    // A span cannot be corrected, and the critical path is known only now. So the root says how those steps ended up.
    for (position, step) in (0_i64..).zip(&startup.steps).filter(|(_, step)| startup.announced.contains(&step.id)) {
        let attributes =
            vec![attribute("json", json!(api::Step::from(step)).to_string()), attribute(key::POSITION, position)];
        root.events.push(Event {
            name: STEP.into(),
            time_unix_nano: root.end_time_unix_nano,
            attributes,
            ..Event::default()
        });
    }
    grouped(resource, std::iter::once(root).chain(steps).collect())
}

/// A span that stands in for the root, which has yet to end, and the steps that are over.
pub fn stuck(startup: &Startup, resource: Resource) -> ResourceSpans {
    let steps = step_spans(startup, |id| startup.announced.contains(id)).map(|mut span| {
        span.attributes.push(attribute(key::PROVISIONAL, true));
        span
    });
    grouped(resource, std::iter::once(stuck_span(startup)).chain(steps).collect())
}

/// The same from `podspan cluster`. It has an id of its own, as the pod's agent may send one too.
pub fn stuck_in_the_cluster(trace: &Trace<impl Subject>, resource: Resource) -> ResourceSpans {
    let span_id = trace.trace_id.step_id(STUCK, "", 0).0.to_be_bytes().into();
    grouped(resource, vec![Span { span_id, ..stuck_span(trace) }])
}

/// The parts of `schedule` alone. The pod's agent sends that span itself, and the root.
pub fn scheduling(startup: &Startup, resource: Resource) -> ResourceSpans {
    let schedule = startup.trace_id.step_id(kind::SCHEDULE, "", 1);
    let mut spans: Vec<_> = step_spans(startup, |id| *id != schedule).collect();
    spans.iter_mut().take(1).for_each(|first| add_analysis(first, startup));
    grouped(resource, spans)
}

/// A span for a crash soon after Ready, when the root has already gone out.
pub fn amendment(startup: &Startup, resource: Resource) -> ResourceSpans {
    let late = startup.findings.iter().find(|finding| finding.after_the_end);
    let spans = late.map(|finding| {
        let id = startup.trace_id.step_id(code::CRASHED_AFTER_READY, "", 0);
        let mut span = span(startup, id, code::CRASHED_AFTER_READY, startup.as_of, startup.as_of + finding.time);
        span.parent_span_id = startup.root_id.0.to_be_bytes().into();
        add_analysis(&mut span, startup);
        fail(&mut span, finding.code, &finding.summary);
        span
    });
    grouped(resource, Vec::from_iter(spans))
}

/// The first finding as attributes to search by, and all findings and advice as events, for `explain` to read back.
fn add_analysis(span: &mut Span, trace: &Trace<impl Subject>) {
    span.attributes.extend(of_findings(trace));
    let spec = trace.subject.pod().map(|(_, spec)| spec);
    let findings = trace.findings.iter().map(|it| (FINDING, json!(api::Finding::from(it))));
    let advice = trace.advice.iter().map(|it| (ADVICE, json!(api::Advice::of(spec, it))));
    for (position, (name, message)) in (0_i64..).zip(findings.chain(advice)) {
        let fields = message.as_object().into_iter().flatten().filter_map(|(key, value)| match value {
            serde_json::Value::String(text) if !text.is_empty() => Some(attribute(key, text.clone())),
            serde_json::Value::Bool(true) => Some(attribute(key, true)),
            other => other.as_f64().map(|number| attribute(key, number)),
        });
        let attributes = fields.chain([attribute(key::POSITION, position)]).collect();
        let time_unix_nano = span.end_time_unix_nano;
        span.events.push(Event { name: name.to_owned(), time_unix_nano, attributes, ..Event::default() });
    }
}

fn of_findings(trace: &Trace<impl Subject>) -> Vec<KeyValue> {
    let Some(first) = trace.findings.first() else { return Vec::new() };
    let lines: Vec<_> = trace.findings.iter().map(|finding| &*finding.summary).collect();
    vec![
        attribute(FINDING, first.code),
        attribute(key::FINDING_SUMMARY, first.summary.clone()),
        attribute(key::FINDING_SECONDS, first.time.as_seconds()),
        attribute("podspan.findings", lines.join("\n")),
    ]
}

pub fn grouped(resource: Resource, spans: Vec<Span>) -> ResourceSpans {
    let scope_spans = vec![ScopeSpans { scope: Some(scope()), spans, ..ScopeSpans::default() }];
    ResourceSpans { resource: Some(resource), scope_spans, ..ResourceSpans::default() }
}

/// The root span's attributes and links that only one kind of subject has.
pub trait Described: Subject {
    fn describe(&self, root: &mut Span);
}

impl Described for PodStartup {
    fn describe(&self, root: &mut Span) {
        root.attributes.extend(self.sli.map(|sli| attribute(key::SLI_SECONDS, sli.as_seconds())));
        if let Some((trigger, first)) = self.restart {
            root.attributes.push(attribute(key::TRIGGER, trigger.name()));
            root.links.push(link_to(first));
        }
        root.attributes.extend(self.clock_skew.map(|skew| attribute(key::CLOCK_SKEW_SECONDS, skew.as_seconds())));
        root.events.extend(self.ready_to_start_containers.map(|at| Event {
            name: READY_TO_START.to_owned(),
            time_unix_nano: at.unix_nanos(),
            ..Event::default()
        }));
        root.links.extend(self.spec.traceparent.as_deref().and_then(link));
    }
}

impl Described for PodTermination {
    fn describe(&self, root: &mut Span) {
        root.links.push(link_to(self.startup));
    }
}

impl Described for WorkloadRollout {
    fn describe(&self, root: &mut Span) {
        root.attributes.extend([
            attribute(key::REVISION, self.revision),
            attribute(key::TRIGGER, self.trigger.name()),
            attribute("podspan.waves", i64::from(self.waves)),
        ]);
        root.attributes.extend((!self.message.is_empty()).then(|| attribute("podspan.message", self.message.clone())));
    }
}

/// The resource has these as well, but not every backend searches resources.
fn names(subject: &impl Subject) -> Vec<KeyValue> {
    let pod = subject.pod().map(|(_, spec)| attribute(semconv::K8S_POD_NAME, spec.name.clone()));
    [attribute(semconv::K8S_NAMESPACE_NAME, subject.namespace().to_owned())].into_iter().chain(pod).collect()
}

fn root_span<S: Described>(trace: &Trace<S>) -> Span {
    let sources: Vec<_> = trace.sources.iter().map(|source| source.name()).collect();
    let mut span = span(trace, trace.root_id, S::SPAN, trace.start, trace.as_of);
    span.attributes = names(&trace.subject);
    span.attributes.push(attribute(key::OUTCOME, trace.outcome.name()));
    span.attributes.push(attribute(key::SOURCES, sources.join(",")));
    trace.subject.describe(&mut span);
    let caveats = [
        trace.stuck.then(|| attribute(key::STUCK, true)),
        trace.reconstructed.then(|| attribute(key::RECONSTRUCTED, true)),
        (trace.omitted_steps > 0).then(|| attribute(key::OMITTED_STEPS, i64::from(trace.omitted_steps))),
    ];
    span.attributes.extend(caveats.into_iter().flatten());
    add_analysis(&mut span, trace);
    if let Some(Cause { kind, subject, share }) = trace.largest_cause() {
        span.attributes.extend((!subject.is_empty()).then(|| attribute("podspan.cause_subject", subject.to_owned())));
        span.attributes.push(attribute("podspan.cause", kind.to_owned()));
        span.attributes.push(attribute("podspan.cause_seconds", share.as_seconds()));
    }
    if let Some(best) = trace.advice.first() {
        let lines = trace.advice.iter().map(|it| format!("{} ({})", it.summary, api::Advice::of(None, it).promise()));
        span.attributes.push(attribute("podspan.advice", lines.collect::<Vec<_>>().join("\n")));
        span.attributes.push(attribute("podspan.advice.change", best.change));
        span.attributes
            .extend(best.saving.map(|it| attribute("podspan.advice.saving_seconds", it.estimate.as_seconds())));
    }
    match (trace.outcome, trouble::latest_failure(trace)) {
        (Outcome::Failed | Outcome::Deleted, Some(last)) => fail(&mut span, last.reason, &last.message),
        (Outcome::Failed, None) => fail(&mut span, Outcome::Failed.name(), ""),
        _ => {}
    }
    span
}

fn stuck_span(trace: &Trace<impl Subject>) -> Span {
    // Like the root's, its id follows from the trace's.
    let id = StepId((!trace.root_id.0).max(1));
    let mut span = span(trace, id, STUCK, trace.start, trace.as_of);
    span.parent_span_id = trace.root_id.0.to_be_bytes().into();
    span.attributes = names(&trace.subject);
    add_analysis(&mut span, trace);
    if let Some(step) = trace.current_step() {
        span.attributes.push(attribute("podspan.step", step.kind.to_string()));
        span.attributes.extend((!step.subject.is_empty()).then(|| attribute(key::SUBJECT, step.subject.clone())));
    }
    match trouble::current_failure(trace).or_else(|| trouble::latest_failure(trace)) {
        Some(last) => fail(&mut span, last.reason, &last.message),
        None if trace.subject.pod().is_none() => fail(&mut span, STUCK, "the rollout has passed its deadline"),
        None => fail(&mut span, STUCK, "the startup has passed its deadline"),
    }
    span
}

fn step_spans(trace: &Trace<impl Subject>, due: impl Fn(&StepId) -> bool) -> impl Iterator<Item = Span> {
    // Backwards, a child comes before its parent.
    let mut critical = HashSet::new();
    for step in trace.steps.iter().rev() {
        if step.critical > Micros::ZERO || critical.contains(&step.id) {
            critical.extend(step.parent.into_iter().chain([step.id]));
        }
    }
    let steps = (0..).zip(&trace.steps).filter(move |(_, step)| due(&step.id));
    steps.map(move |(position, step)| step_span(trace, step, position, critical.contains(&step.id)))
}

fn step_span(trace: &Trace<impl Subject>, step: &Step, position: i64, critical: bool) -> Span {
    let mut span = span(trace, step.id, &step.kind, step.start, step.end.unwrap_or(trace.as_of));
    span.parent_span_id = step.parent.unwrap_or(trace.root_id).0.to_be_bytes().into();
    if !step.subject.is_empty() {
        span.attributes.push(attribute(key::SUBJECT, step.subject.clone()));
    }
    span.attributes.extend([
        attribute(key::POSITION, position),
        attribute(key::ATTEMPT, i64::from(step.attempt)),
        attribute(key::SOURCE, step.source.name()),
        attribute(key::UNCERTAINTY_SECONDS, step.uncertainty.as_seconds()),
        attribute(key::CRITICAL_SECONDS, step.critical.as_seconds()),
    ]);
    span.attributes.extend(critical.then(|| attribute(key::CRITICAL_PATH, true)));
    if step.end.is_none() {
        span.attributes.push(attribute(key::UNFINISHED, true));
    }
    span.attributes.extend(step.attributes.iter().map(|(key, value)| own_attribute(key, value)));
    let linked = step.attributes.iter().filter(|(key, _)| key == key::LINKED_TRACE && step.source != Source::Reported);
    span.links.extend(linked.filter_map(|(_, id)| id.to_string().parse().ok()).map(link_to));
    if let Some(failure) = &step.failure {
        fail(&mut span, failure.reason, &failure.message);
    }
    span
}

fn span(trace: &Trace<impl Subject>, id: StepId, name: &str, start: Time, end: Time) -> Span {
    Span {
        trace_id: trace.trace_id.0.into(),
        span_id: id.0.to_be_bytes().into(),
        flags: SAMPLED,
        name: name.to_owned(),
        kind: SpanKind::Internal.into(),
        start_time_unix_nano: start.unix_nanos(),
        end_time_unix_nano: end.max(start).unix_nanos(),
        ..Span::default()
    }
}

fn fail(span: &mut Span, reason: &'static str, message: &str) {
    span.attributes.push(attribute(semconv::ERROR_TYPE, reason));
    span.status = Some(Status { code: StatusCode::Error.into(), message: message.to_owned() });
}

fn own_attribute(key: &str, value: &Value) -> KeyValue {
    match value {
        Value::Text(text) => attribute(key, text.clone()),
        Value::Integer(integer) => attribute(key, *integer),
        Value::Number(number) => attribute(key, *number),
        Value::Flag(flag) => attribute(key, *flag),
    }
}

fn link_to(other: trace::TraceId) -> Link {
    Link { trace_id: other.0.into(), span_id: other.root_id().0.to_be_bytes().into(), ..Link::default() }
}

/// To the span that created the pod.
fn link(traceparent: &str) -> Option<Link> {
    let mut ids = traceparent.split('-').skip(1);
    let trace_id = TraceId::from_hex(ids.next()?).ok()?.to_bytes().into();
    let span_id = SpanId::from_hex(ids.next()?).ok()?.to_bytes().into();
    Some(Link { trace_id, span_id, ..Link::default() })
}

/// Adds each step's subject to its span's name, less the part that is generated for each pod.
pub fn name_subjects(trace: &mut ResourceSpans, startup: &Startup) {
    let named = startup.steps.iter().filter(|step| !step.subject.is_empty() && step.source != Source::Reported);
    let steps: HashMap<_, _> = named.map(|step| (step.id.0.to_be_bytes(), step)).collect();
    for span in trace.scope_spans.iter_mut().flat_map(|scope| &mut scope.spans) {
        let Some(step) = steps.get(&span.span_id[..]) else { continue };
        let subject = lasting_subject(&step.kind, &step.subject, &startup.subject.spec.name);
        span.name = format!("{} {subject}", span.name);
    }
}
