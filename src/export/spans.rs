//! A startup as a trace: a root span, and one span for each step, with the engine's ids and times.

use opentelemetry::{SpanId, TraceId};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use opentelemetry_semantic_conventions::attribute as semconv;

use super::otlp::{attribute, scope};
use crate::lifecycle::startup::{Cause, Outcome, Startup, Step, StepId, Value};
use crate::lifecycle::time::Time;

/// The W3C trace flag.
const SAMPLED: u32 = 1;

pub fn trace(startup: &Startup, resource: Resource) -> ResourceSpans {
    let steps = startup.steps.iter().map(|step| step_span(startup, step));
    grouped(resource, std::iter::once(root_span(startup)).chain(steps).collect())
}

pub fn grouped(resource: Resource, spans: Vec<Span>) -> ResourceSpans {
    let scope_spans = vec![ScopeSpans { scope: Some(scope()), spans, ..ScopeSpans::default() }];
    ResourceSpans { resource: Some(resource), scope_spans, ..ResourceSpans::default() }
}

fn root_span(startup: &Startup) -> Span {
    let sources: Vec<_> = startup.sources.iter().map(|source| source.name()).collect();
    let mut span = span(startup, startup.root_id, "pod.startup", startup.start, startup.as_of);
    span.attributes = vec![
        // The resource has these two as well, but not every backend searches resources.
        attribute(semconv::K8S_NAMESPACE_NAME, startup.spec.namespace.clone()),
        attribute(semconv::K8S_POD_NAME, startup.spec.name.clone()),
        attribute("podspan.outcome", startup.outcome.name()),
        attribute("podspan.sources", sources.join(",")),
    ];
    span.attributes.extend(startup.sli.map(|sli| attribute("podspan.sli_seconds", sli.as_seconds())));
    if let Some((trigger, _)) = startup.restart {
        span.attributes.push(attribute("podspan.trigger", trigger.name()));
    }
    if let Some(Cause { kind, subject, share }) = startup.largest_cause() {
        span.attributes.extend((!subject.is_empty()).then(|| attribute("podspan.cause_subject", subject.to_owned())));
        span.attributes.push(attribute("podspan.cause", kind.to_owned()));
        span.attributes.push(attribute("podspan.cause_seconds", share.as_seconds()));
    }
    span.events.extend(startup.ready_to_start_containers.map(|at| Event {
        name: "ready_to_start_containers".to_owned(),
        time_unix_nano: at.unix_nanos(),
        ..Event::default()
    }));
    span.links.extend(startup.spec.traceparent.as_deref().and_then(link));
    if startup.outcome == Outcome::Failed {
        match startup.steps.iter().rev().find_map(|step| step.failure.as_ref()) {
            Some(last) => fail(&mut span, last.reason, &last.message),
            None => fail(&mut span, Outcome::Failed.name(), ""),
        }
    }
    span
}

fn step_span(startup: &Startup, step: &Step) -> Span {
    let mut span = span(startup, step.id, &step.kind, step.start, step.end.unwrap_or(startup.as_of));
    span.parent_span_id = step.parent.unwrap_or(startup.root_id).0.to_be_bytes().into();
    if !step.subject.is_empty() {
        span.attributes.push(attribute("podspan.subject", step.subject.clone()));
    }
    span.attributes.extend([
        attribute("podspan.attempt", i64::from(step.attempt)),
        attribute("podspan.source", step.source.name()),
        attribute("podspan.uncertainty_seconds", step.uncertainty.as_seconds()),
        attribute("podspan.critical_seconds", step.critical.as_seconds()),
    ]);
    if step.end.is_none() {
        span.attributes.push(attribute("podspan.unfinished", true));
    }
    span.attributes.extend(step.attributes.iter().map(|(key, value)| own_attribute(key, value)));
    if let Some(failure) = &step.failure {
        fail(&mut span, failure.reason, &failure.message);
    }
    span
}

fn span(startup: &Startup, id: StepId, name: &str, start: Time, end: Time) -> Span {
    Span {
        trace_id: startup.trace_id.0.into(),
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
        Value::Flag(flag) => attribute(key, *flag),
    }
}

/// To the span that created the pod.
fn link(traceparent: &str) -> Option<Link> {
    let mut ids = traceparent.split('-').skip(1);
    let trace_id = TraceId::from_hex(ids.next()?).ok()?.to_bytes().into();
    let span_id = SpanId::from_hex(ids.next()?).ok()?.to_bytes().into();
    Some(Link { trace_id, span_id, ..Link::default() })
}
