//! The search of Jaeger after 2.20, which has only version 3 of its API for that.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::TRACE_LIMIT;
use super::http::{NOT_ITS_API, Server};
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::TraceId;

#[derive(Deserialize)]
struct Services {
    #[serde(default)]
    services: Vec<String>,
}

/// `tags` is a JSON object.
pub async fn search(
    server: &Server,
    is_wanted: impl Fn(&String) -> bool,
    span: &str,
    tags: &str,
    times: Range<Time>,
) -> Result<BTreeSet<TraceId>> {
    let Services { services } = server.json("/api/v3/services", &[]).await?.context(NOT_ITS_API)?;
    let mut found = BTreeSet::new();
    for service in services.into_iter().filter(is_wanted) {
        let query = [
            ("query.serviceName", service),
            ("query.operationName", span.to_owned()),
            ("query.attributes", tags.to_owned()),
            ("query.startTimeMin", times.start.timestamp().to_string()),
            ("query.startTimeMax", times.end.timestamp().to_string()),
            ("query.searchDepth", TRACE_LIMIT.to_string()),
        ];
        // With no match the status is 404. A reply is one or more documents of OTLP.
        let body = server.get("/api/v3/traces", &query, "application/json").await?.unwrap_or_default();
        for document in serde_json::Deserializer::from_slice(&body).into_iter::<Value>() {
            found.extend(trace_ids(&document.context(NOT_ITS_API)?["result"]));
        }
    }
    Ok(found)
}

fn trace_ids(traces: &Value) -> impl Iterator<Item = TraceId> {
    fn items<'a>(key: &'static str) -> impl Fn(&'a Value) -> &'a [Value] {
        move |parent| parent[key].as_array().map_or(&[], Vec::as_slice)
    }
    let spans = items("resourceSpans")(traces).iter().flat_map(items("scopeSpans")).flat_map(items("spans"));
    spans.filter_map(|span| span["traceId"].as_str()?.parse().ok())
}
