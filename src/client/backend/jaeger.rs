//! The JSON API that Jaeger's own UI uses.

use std::collections::HashMap;

use anyhow::{Context, Result};
use opentelemetry_semantic_conventions::attribute as semconv;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{NOT_ITS_API, Server};
use super::spans::{Attributes, Event, Span};
use super::{Matches, Search, TRACE_LIMIT, jaeger_v3};
use crate::lifecycle::key;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{StepId, TraceId};
use crate::system::clock;

/// Kubernetes shortens a workload's name in its pods' names, but never below this.
const KEPT_OF_A_NAME: usize = 47;

#[derive(Deserialize)]
struct Reply<T> {
    data: Option<Vec<T>>,
}

#[derive(Deserialize)]
pub(super) struct Trace {
    spans: Vec<JaegerSpan>,
    processes: HashMap<String, Process>,
}

#[derive(Deserialize)]
struct Process {
    tags: Option<Vec<Tag>>,
    #[serde(rename = "serviceName")]
    service: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JaegerSpan {
    #[serde(flatten)]
    ids: Ids,
    operation_name: String,
    references: Option<Vec<Reference>>,
    start_time: i64,
    duration: i64,
    tags: Option<Vec<Tag>>,
    logs: Option<Vec<Log>>,
    #[serde(rename = "processID")]
    process: String,
}

/// In hexadecimal, with or without leading zeros.
#[derive(Deserialize)]
struct Ids {
    #[serde(rename = "traceID")]
    trace: String,
    #[serde(rename = "spanID")]
    span: String,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(flatten)]
    ids: Ids,
    #[serde(rename = "refType")]
    kind: String,
}

#[derive(Deserialize)]
struct Log {
    timestamp: i64,
    fields: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
    value: Value,
}

pub async fn search(server: &Server, search: &Search<'_>, since: Time) -> Result<Matches> {
    let filter = search.target.filter(search.namespace);
    // Jaeger searches one service at a time, and a startup's service is its workload.
    let is_wanted = |service: &String| match &*filter.workload {
        "" => search.target.name.starts_with(service.get(..KEPT_OF_A_NAME).unwrap_or(service)),
        workload => service == workload,
    };
    let revision = search.revision.map(|it| it.to_string()).unwrap_or_default();
    let tags = [
        (semconv::K8S_NAMESPACE_NAME, &filter.namespace),
        (semconv::K8S_POD_NAME, &filter.pod),
        (key::REVISION, &revision),
    ];
    let tags = json!(HashMap::<_, _>::from_iter(tags.into_iter().filter(|(_, value)| !value.is_empty()))).to_string();
    // A node's clock may be ahead of this machine's.
    let until = clock::now() + Micros::seconds(3600);
    let Some(services) = server.json::<Reply<String>>("/api/services", &[]).await? else {
        return jaeger_v3::search(server, is_wanted, search.span, &tags, since..until).await.map(Matches::Ids);
    };
    let mut found = Vec::new();
    for service in services.data.into_iter().flatten().filter(is_wanted) {
        let query = [
            ("service", service),
            ("operation", search.span.to_owned()),
            ("tags", tags.clone()),
            ("start", since.0.to_string()),
            ("end", until.0.to_string()),
            ("limit", TRACE_LIMIT.to_string()),
        ];
        let reply: Reply<Trace> = server.json("/api/traces", &query).await?.context(NOT_ITS_API)?;
        found.extend(reply.data.into_iter().flatten().map(spans));
    }
    Ok(Matches::Traces(found))
}

pub async fn get(server: &Server, id: TraceId) -> Result<Vec<Span>> {
    let reply: Option<Reply<Trace>> = server.json(&format!("/api/traces/{id}"), &[]).await?;
    Ok(reply.and_then(|reply| reply.data?.pop()).map(spans).unwrap_or_default())
}

pub(super) fn spans(Trace { spans, processes }: Trace) -> Vec<Span> {
    let resource = |(id, Process { tags, service })| {
        let mut resource = attributes(tags);
        resource.insert(semconv::SERVICE_NAME.into(), service.into());
        (id, resource.into())
    };
    let resources: HashMap<String, std::rc::Rc<Attributes>> = processes.into_iter().map(resource).collect();
    let span = |span: JaegerSpan| {
        let (parents, links): (Vec<_>, Vec<_>) =
            span.references.into_iter().flatten().partition(|reference| reference.kind == "CHILD_OF");
        let event = |log: Log| {
            let mut attributes = attributes(log.fields);
            Some(Event { name: attributes.remove("event")?.as_str()?.to_owned(), at: Time(log.timestamp), attributes })
        };
        let mut attributes = attributes(span.tags);
        let message = attributes.remove("otel.status_description");
        attributes.retain(|key, _| !is_jaegers_own(key));
        Some(Span {
            trace: span.ids.trace()?,
            id: span.ids.span()?,
            parent: parents.first().and_then(|parent| parent.ids.span()),
            link: links.first().and_then(|link| link.ids.trace()),
            name: span.operation_name,
            start: Time(span.start_time),
            end: Time(span.start_time) + Micros(span.duration),
            message: message.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned(),
            events: span.logs.into_iter().flatten().filter_map(event).collect(),
            resource: resources.get(&span.process)?.clone(),
            attributes,
        })
    };
    spans.into_iter().filter_map(span).collect()
}

/// Tags in which Jaeger keeps the parts of a span that it has no field for.
fn is_jaegers_own(key: &str) -> bool {
    ["error", "span.kind", "internal.span.format", "w3c.tracestate"].contains(&key) || key.starts_with("otel.")
}

fn attributes(tags: Option<Vec<Tag>>) -> Attributes {
    tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect()
}

impl Ids {
    fn trace(&self) -> Option<TraceId> {
        format!("{:0>32}", self.trace).parse().ok()
    }

    fn span(&self) -> Option<StepId> {
        u64::from_str_radix(&self.span, 16).ok().map(StepId)
    }
}
