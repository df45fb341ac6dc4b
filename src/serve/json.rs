//! The startups API as JSON, with server-sent events for the stream.

use std::convert::Infallible;
use std::iter::once;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{BoxError, Extension, Json, Router};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use prost::Message;
use serde_json::json;

use crate::api::{ListStartupsRequest, Startup, WatchStartupsRequest};

use super::connections::Lasting;
use super::query::{self, Refusal};
use super::store::Store;

pub fn routes() -> Router<Store> {
    Router::new()
        .route("/api/v1/startups", get(list))
        .route("/api/v1/startups/{trace_id}", get(one))
        .route("/api/v1/watch", get(watch))
}

async fn one(State(store): State<Store>, Path(trace_id): Path<String>) -> Result<Response, Refusal> {
    Ok(reply(once(to_json(store.get(query::trace_id(&trace_id)?)?))))
}

/// Writes a `ListStartupsResponse` one startup at a time, as fast as the client reads.
async fn list(State(store): State<Store>, Query(request): Query<ListStartupsRequest>) -> Result<Response, Refusal> {
    let startups = store.list(request.try_into()?).enumerate().map(|(index, encoded)| {
        let separator = if index == 0 { "" } else { "," };
        Ok(format!("{separator}{}", to_json(encoded)?))
    });
    Ok(reply(once(Ok(r#"{"startups":["#.to_owned())).chain(startups).chain(once(Ok("]}\n".to_owned())))))
}

async fn watch(State(store): State<Store>, Query(request): Query<WatchStartupsRequest>) -> Result<Response, Refusal> {
    let events = taking_turns(store.watch(request.try_into()?)?).map(|item| {
        Ok::<_, Infallible>(match item.map_err(BoxError::from).and_then(to_json) {
            Ok(startup) => Event::default().data(startup),
            Err(error) => Event::default().event("aborted").data(json!({"error": error.to_string()}).to_string()),
        })
    });
    // Keep-alive comments are also how a client that has vanished gives up its place.
    Ok((Extension(Lasting), Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

fn to_json(encoded: Bytes) -> Result<String, BoxError> {
    Ok(serde_json::to_string(&Startup::decode(encoded)?)?)
}

fn reply(parts: impl Iterator<Item = Result<String, BoxError>> + Send + 'static) -> Response {
    ([(CONTENT_TYPE, "application/json")], Body::from_stream(taking_turns(stream::iter(parts)))).into_response()
}

/// The engine shares this thread, and gets a turn between startups.
fn taking_turns<T>(items: impl Stream<Item = T>) -> impl Stream<Item = T> {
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
            Self::UnknownOutcome | Self::MalformedTraceId => StatusCode::BAD_REQUEST,
            Self::NotKept => StatusCode::NOT_FOUND,
            Self::Busy(_) | Self::TooFast(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Lagged => StatusCode::GONE,
        };
        error(status, &self.to_string())
    }
}
