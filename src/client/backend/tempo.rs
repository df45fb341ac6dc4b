//! Tempo's HTTP API: a search in TraceQL, and then each trace as OTLP.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{self as otlp, TracesData};
use prost::Message;
use serde::Deserialize;

use super::http::{NOT_ITS_API, Server};
use super::spans::{Attributes, Event, Span};
use super::{Search, TRACE_LIMIT};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{StepId, TraceId};
use crate::system::clock;

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    traces: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    /// In hexadecimal, without leading zeros.
    #[serde(rename = "traceID")]
    id: String,
}

pub async fn search(server: &Server, search: &Search<'_>, since: Time) -> Result<BTreeSet<TraceId>> {
    let seconds = |time: Time| (time.0 / Micros::SECOND.0).to_string();
    let (start, end) = (seconds(since), seconds(clock::now() + Micros::SECOND));
    let ask = async |trace_ql| {
        let query =
            [("q", trace_ql), ("start", start.clone()), ("end", end.clone()), ("limit", TRACE_LIMIT.to_string())];
        server.json::<Reply>("/api/search", &query).await?.context(NOT_ITS_API)
    };
    let mut reply = ask(trace_ql(search)).await?;
    // Tempo gives the first that it finds. The hint for the newest makes it search everything, and an old one refuses it.
    if reply.traces.len() >= TRACE_LIMIT {
        reply = ask(trace_ql(search) + " with (most_recent=true)").await.unwrap_or(reply);
    }
    Ok(reply.traces.iter().filter_map(|found| format!("{:0>32}", found.id).parse().ok()).collect())
}

/// Names need no escaping, as the arguments allow only those that Kubernetes does.
fn trace_ql(search: &Search<'_>) -> String {
    let filter = search.target.filter(search.namespace);
    let of_its_maker = filter.pod.is_empty() && filter.workload.is_empty();
    let conditions = [
        ("name =", search.span.to_owned()),
        ("resource.k8s.namespace.name =", filter.namespace),
        ("resource.k8s.pod.name =", filter.pod),
        ("resource.service.name =", filter.workload),
        ("resource.k8s.pod.name =~", if of_its_maker { format!("{}-.*", search.target.name) } else { String::new() }),
    ];
    let texts = conditions.iter().filter(|(_, value)| !value.is_empty()).map(|(test, it)| format!("{test} \"{it}\""));
    let revision = search.revision.map(|revision| format!("span.podspan.revision = {revision}"));
    format!("{{ {} }}", Vec::from_iter(texts.chain(revision)).join(" && "))
}

pub async fn get(server: &Server, id: TraceId) -> Result<Vec<Span>> {
    let body = server.get(&format!("/api/traces/{id}"), &[], "application/protobuf").await?.unwrap_or_default();
    Ok(spans(TracesData::decode(body).with_context(|| format!("trace {id} is not OTLP"))?))
}

pub fn spans(trace: TracesData) -> Vec<Span> {
    let of_resource = |group: otlp::ResourceSpans| {
        let resource = Rc::new(attributes(group.resource.unwrap_or_default().attributes));
        group.scope_spans.into_iter().flat_map(|scope| scope.spans).filter_map(move |it| span(it, resource.clone()))
    };
    trace.resource_spans.into_iter().flat_map(of_resource).collect()
}

fn span(span: otlp::Span, resource: Rc<Attributes>) -> Option<Span> {
    let time = |nanos: u64| Time::from_unix_nanos(nanos.try_into().unwrap_or(i64::MAX));
    let id = |bytes: &[u8]| Some(StepId(u64::from_be_bytes(bytes.try_into().ok()?)));
    let trace = |bytes: &[u8]| bytes.try_into().ok().map(TraceId);
    let event = |it: otlp::span::Event| Event {
        name: it.name,
        at: time(it.time_unix_nano),
        attributes: attributes(it.attributes),
    };
    Some(Span {
        trace: trace(&span.trace_id)?,
        id: id(&span.span_id)?,
        parent: id(&span.parent_span_id),
        link: span.links.first().and_then(|link| trace(&link.trace_id)),
        name: span.name,
        start: time(span.start_time_unix_nano),
        end: time(span.end_time_unix_nano),
        message: span.status.unwrap_or_default().message,
        events: span.events.into_iter().map(event).collect(),
        attributes: attributes(span.attributes),
        resource,
    })
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes {
    let pair = |pair: KeyValue| {
        let value = match pair.value?.value? {
            any_value::Value::StringValue(text) => text.into(),
            any_value::Value::BoolValue(flag) => flag.into(),
            any_value::Value::IntValue(integer) => integer.into(),
            any_value::Value::DoubleValue(number) => number.into(),
            _ => return None,
        };
        Some((pair.key, value))
    };
    pairs.into_iter().filter_map(pair).collect()
}
