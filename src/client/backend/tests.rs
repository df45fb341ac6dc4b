//! What is exported must read back as the API gives it. `tests/deploy/test_jaeger.py` does the same through Jaeger.

use std::sync::{Arc, Mutex};

use axum::extract::{Path, Query};
use axum::routing::get;
use axum::{Json, Router};
use clap::Parser;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, TracesData};
use prost::Message;

use super::*;
use crate::api::sample::{ready, starting};
use crate::export::{resource_of, spans as export};
use crate::lifecycle::engine::Output;
use crate::lifecycle::tests::{recordings, story};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: Options,
}

async fn serve(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

/// A backend returns spans in any order, and may hold them twice.
fn stored(mut sent: ResourceSpans) -> TracesData {
    sent.scope_spans[0].spans.reverse();
    TracesData { resource_spans: vec![sent.clone(), sent] }
}

#[test]
fn every_recorded_startup_reads_back_equal() {
    let mut count = 0;
    for (name, entries) in recordings::all() {
        for output in story::outputs(entries) {
            let Output::Finished(startup) = output else { continue };
            let mut sent = export::trace(&*startup, resource_of(&*startup));
            if count % 2 == 0 {
                export::name_subjects(&mut sent, &startup);
            }
            assert_eq!(spans::startup_accounts(&tempo::spans(stored(sent))), [Startup::from(&*startup)], "{name}");
            count += 1;
        }
    }
    assert!(count > 100, "{count}");
}

#[test]
fn a_stuck_startup_is_read_before_its_root_has_arrived() {
    let mut startup = starting(1);
    startup.announced = startup.steps.iter().filter(|step| step.end.is_some()).map(|step| step.id).collect();
    let read = spans::startup_accounts(&tempo::spans(stored(export::stuck(&startup, resource_of(&startup)))));
    assert_eq!((&*read[0].outcome, read[0].stuck, read[0].end), ("starting", true, None));
    let over = Vec::from_iter(Startup::from(&startup).steps.into_iter().filter(|step| step.end.is_some()));
    assert_eq!(read[0].steps, over);
}

#[test]
fn steps_that_went_out_while_it_was_stuck_are_read_as_they_ended_up() {
    let (mut early, mut ended) = (starting(1), ready(1));
    early.announced = early.steps[..3].iter().map(|step| step.id).collect();
    ended.steps.remove(2);
    (ended.steps[1].critical, ended.announced, ended.stuck) = (Micros(7), early.announced.clone(), true);
    let resource_spans = vec![export::stuck(&early, resource_of(&early)), export::trace(&ended, resource_of(&ended))];
    let read = spans::startup_accounts(&tempo::spans(TracesData { resource_spans }));
    assert_eq!(read[0].steps, Startup::from(&ended).steps);
}

#[tokio::test]
async fn tempo_is_searched_in_trace_ql_with_the_given_header() {
    let (startup, queries) = (ready(1), Arc::new(Mutex::new(Vec::new())));
    let (id, body) = (startup.trace_id.to_string(), stored(export::trace(&startup, resource_of(&startup))));
    let (asked, short_id) = (queries.clone(), id.trim_start_matches('0').to_owned());
    let search = async move |headers: ::http::HeaderMap,
                             Query(query): Query<std::collections::HashMap<String, String>>| {
        assert_eq!(headers["x-scope-orgid"], "team");
        let seconds = |key: &str| query[key].parse::<i64>().unwrap();
        assert!((3600..3700).contains(&(seconds("end") - seconds("start"))), "{query:?}");
        asked.lock().unwrap().push(query["q"].clone());
        Json(serde_json::json!({"traces": [{"traceID": short_id}]}))
    };
    let trace = async move |headers: ::http::HeaderMap, Path(wanted): Path<String>| {
        assert_eq!((headers["accept"].to_str().unwrap(), wanted), ("application/protobuf", id));
        body.encode_to_vec()
    };
    let routes = Router::new().route("/tempo/api/search", get(search)).route("/tempo/api/traces/{id}", get(trace));
    let url = serve(routes).await + "/tempo/";

    let backend = |url: &str| {
        let arguments = ["podspan", "--tempo", url, "--since=1h", "--backend-header=X-Scope-OrgID=team"];
        Command::parse_from(arguments).options.backend().unwrap().unwrap()
    };
    let found = backend(&url).startups(&"shop-1".parse().unwrap(), "default").await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.steps)), [&Startup::from(&startup).steps]);
    assert_eq!(
        queries.lock().unwrap()[0],
        r#"{ name = "pod.startup" && resource.k8s.namespace.name = "default" && resource.k8s.pod.name = "shop-1" }"#
    );
    let astray = backend(&format!("{url}other")).startups(&"shop-1".parse().unwrap(), "").await.unwrap_err();
    assert!(format!("{astray:#}").contains("check the URL"), "{astray:#}");
}

#[tokio::test]
async fn tempo_is_asked_for_the_newest_of_too_many_and_may_refuse() {
    for knows_the_hint in [true, false] {
        let search = async move |Query(query): Query<std::collections::HashMap<String, String>>| {
            let ids = match (query["q"].ends_with(" with (most_recent=true)"), knows_the_hint) {
                (false, _) => 1..=TRACE_LIMIT,
                (true, true) => 1001..=1000 + TRACE_LIMIT,
                (true, false) => return Err(::http::StatusCode::BAD_REQUEST),
            };
            let traces = Vec::from_iter(ids.map(|id| serde_json::json!({"traceID": format!("{id:x}")})));
            Ok(Json(serde_json::json!({"traces": traces})))
        };
        let fetched = Arc::new(Mutex::new(Vec::new()));
        let asked = fetched.clone();
        let trace =
            async move |Path(id): Path<String>| asked.lock().unwrap().push(usize::from_str_radix(&id, 16).unwrap());
        let url = serve(Router::new().route("/api/search", get(search)).route("/api/traces/{id}", get(trace))).await;
        let backend = Command::parse_from(["podspan", "--tempo", &url]).options.backend().unwrap().unwrap();
        // Each of these traces is empty.
        backend.startups(&"shop-1".parse().unwrap(), "default").await.unwrap_err();
        assert_eq!(fetched.lock().unwrap().iter().min(), Some(if knows_the_hint { &1001 } else { &1 }));
    }
}

#[tokio::test]
async fn a_jaeger_without_its_old_search_is_searched_with_version_3() {
    let search = async |Query(query): Query<std::collections::HashMap<String, String>>| {
        assert_eq!(query["query.attributes"], r#"{"k8s.pod.name":"shop-1"}"#);
        assert!(query["query.startTimeMin"].parse::<jiff::Timestamp>().is_ok());
        let spans = serde_json::json!([{"spans": [{"traceId": "0af7651916cd43dd8448eb211c80319c"}]}]);
        let found = serde_json::json!({"result": {"resourceSpans": [{"scopeSpans": spans}]}});
        (query["query.operationName"] == "pod.startup")
            .then(|| format!("{found}\n{found}"))
            .ok_or(::http::StatusCode::NOT_FOUND)
    };
    let routes = Router::new()
        .route("/api/v3/services", get(async || r#"{"services": ["shop", "other"]}"#))
        .route("/api/v3/traces", get(search))
        .route(
            "/api/traces/0af7651916cd43dd8448eb211c80319c",
            get(async || format!(r#"{{"data": [{}]}}"#, fuzz::JAEGER)),
        );
    let backend =
        Command::parse_from(["podspan", "--jaeger", &serve(routes).await]).options.backend().unwrap().unwrap();
    let found = backend.startups(&"shop-1".parse().unwrap(), "").await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| (&*it.outcome, it.steps.len()))), [("ready", 1)]);
}
