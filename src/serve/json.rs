//! The startups API as JSON, with server-sent events for the stream.

use std::convert::Infallible;
use std::iter::once;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{BoxError, Extension, Json, Router};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use serde_json::json;

use crate::api::{ListStartupsRequest, Rollout, Startup, WatchStartupsRequest};
use crate::lifecycle::trace::Outcome;

use super::connections::Lasting;
use super::query::{self, Filter, Listed, Refusal};
use super::store::{Store, Stores};

type Filters<T> = Result<Query<T>, QueryRejection>;

pub fn routes(Stores { startups, terminations, rollouts }: Stores) -> Router {
    Router::new()
        .route("/api/v1/startups/{trace_id}", get(one))
        .route("/api/v1/watch", get(watch))
        .with_state(startups.clone())
        .merge(list::<Startup>("startups", startups, &Outcome::OF_STARTUPS))
        .merge(list::<Startup>("terminations", terminations, &Outcome::OF_TERMINATIONS))
        .merge(list::<Rollout>("rollouts", rollouts, &Outcome::OF_ROLLOUTS))
}

async fn one(State(store): State<Store>, Path(trace_id): Path<String>) -> Result<Response, Refusal> {
    Ok(reply(once(to_json::<Startup>(store.get(query::trace_id(&trace_id)?).await?, false))))
}

/// Writes the document one trace at a time, as fast as the client reads.
fn list<M: Listed>(name: &'static str, store: Store, outcomes: &'static [Outcome]) -> Router {
    let answer = move |filters: Filters<ListStartupsRequest>| async move {
        let request = understood(filters)?;
        let brief = request.brief;
        let traces = store.list(Filter::new(request, outcomes)?).await?.enumerate().map(move |(index, encoded)| {
            let separator = if index == 0 { "" } else { "," };
            Ok(format!("{separator}{}", to_json::<M>(encoded, brief)?))
        });
        Ok::<_, Refusal>(reply(once(Ok(format!(r#"{{"{name}":["#))).chain(traces).chain(once(Ok("]}\n".to_owned())))))
    };
    Router::new().route(&format!("/api/v1/{name}"), get(answer))
}

fn understood<T>(filters: Filters<T>) -> Result<T, Refusal> {
    filters.map(|Query(request)| request).map_err(|rejection| Refusal::MalformedQuery(rejection.body_text()))
}

async fn watch(State(store): State<Store>, filters: Filters<WatchStartupsRequest>) -> Result<Response, Refusal> {
    let request = understood(filters)?;
    let events = taking_turns(store.watch(request.try_into()?)?).map(|item| {
        Ok::<_, Infallible>(match item.map_err(BoxError::from).and_then(|encoded| to_json::<Startup>(encoded, false)) {
            Ok(startup) => Event::default().data(startup),
            Err(error) => Event::default().event("aborted").data(json!({"error": error.to_string()}).to_string()),
        })
    });
    // Keep-alive comments are also how a client that has vanished gives up its place.
    Ok((Extension(Lasting), Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

pub(super) fn to_json<M: Listed>(encoded: Bytes, brief: bool) -> Result<String, BoxError> {
    Ok(serde_json::to_string(&M::shaped(encoded, brief)?)?)
}

fn reply(parts: impl Iterator<Item = Result<String, BoxError>> + Send + 'static) -> Response {
    ([(CONTENT_TYPE, "application/json")], Body::from_stream(taking_turns(stream::iter(parts)))).into_response()
}

/// The engine shares this thread, and gets a turn between startups.
pub(super) fn taking_turns<T>(items: impl Stream<Item = T>) -> impl Stream<Item = T> {
    items.then(|item| async {
        tokio::task::yield_now().await;
        item
    })
}

pub fn error(status: StatusCode, message: &str) -> Response {
    let retry = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(RETRY_AFTER, "1")]);
    (status, retry, Json(json!({"error": message}))).into_response()
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::UnknownOutcome(_) | Self::MalformedQuery(_) | Self::MalformedTraceId => StatusCode::BAD_REQUEST,
            Self::NotKept => StatusCode::NOT_FOUND,
            Self::Busy(_) | Self::TooFast(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Lagged => StatusCode::GONE,
        };
        error(status, &self.to_string())
    }
}
