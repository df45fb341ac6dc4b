//! The startups API as gRPC, with reflection.
//!
//! The store holds encoded messages, so replies are framed here and sent as they are. A generated
//! server would decode a whole list only to encode it again, at several times the store's size.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use bytes::{BufMut, Bytes};
use futures::{Stream, StreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body_util::{Limited, StreamBody};
use hyper::body::Frame;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tonic::codec::Codec;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::api::{self, GetStartupRequest, ListStartupsRequest, WatchStartupsRequest};
use crate::lifecycle::trace::Outcome;

use super::connections::Lasting;
use super::query::{self, Filter, Listed, Refusal};
use super::store::{Snapshot, Store, Stores};

const REQUEST_LIMIT: usize = 4096;
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The number of the one field that each list's response has.
const STARTUPS_FIELD: u32 = 1;

pub fn routes(Stores { startups, terminations, rollouts }: Stores) -> anyhow::Result<Router> {
    let (listed, path) = (startups.clone(), |method| format!("/podspan.v1.Startups/{method}"));
    Ok(reflection("podspan.v1.Startups")?
        .route(&path("GetStartup"), post(get))
        .route(&path("WatchStartups"), post(watch))
        .route(&path("ListStartups"), post(move |it| list::<api::Startup>(listed, &Outcome::OF_STARTUPS, it)))
        .route(
            &path("ListTerminations"),
            post(move |it| list::<api::Startup>(terminations, &Outcome::OF_TERMINATIONS, it)),
        )
        .route(&path("ListRollouts"), post(move |it| list::<api::Rollout>(rollouts, &Outcome::OF_ROLLOUTS, it)))
        .with_state(startups))
}

pub fn is_spoken_in(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Reflection that lists only this service.
pub fn reflection<S: Clone + Send + Sync + 'static>(service: &str) -> anyhow::Result<Router<S>> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(api::DESCRIPTORS)
            .with_service_name(service)
    };
    let v1 = reflection().build_v1()?.max_decoding_message_size(REQUEST_LIMIT);
    let v1alpha = reflection().build_v1alpha()?.max_decoding_message_size(REQUEST_LIMIT);
    Ok(Router::new()
        .route_service("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", v1)
        .route_service("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", v1alpha))
}

async fn get(State(store): State<Store>, request: Request) -> Result<Response, Failure> {
    let request: GetStartupRequest = read(request, REQUEST_LIMIT).await?;
    let startup = store.get(query::trace_id(&request.trace_id)?).await?;
    Ok(reply(stream::iter(message(startup).map(Ok))))
}

async fn list<M: Listed>(store: Store, outcomes: &[Outcome], request: Request) -> Result<Response, Failure> {
    let request: ListStartupsRequest = read(request, REQUEST_LIMIT).await?;
    let brief = request.brief;
    let Snapshot { mut startups, permit } = store.snapshot(&Filter::new(request, outcomes)?).await?;
    for encoded in startups.iter_mut().filter(|_| brief) {
        *encoded = M::shaped(encoded.clone(), brief)
            .map_err(|error| Status::internal(error.to_string()))?
            .encode_to_vec()
            .into();
    }
    let mut parts: Vec<Bytes> = startups.into_iter().flat_map(|startup| [field_prefix(&startup), startup]).collect();
    parts.insert(0, message_prefix(parts.iter().map(Bytes::len).sum()));
    Ok(reply(stream::iter(parts).map(move |part| {
        let _held_until_sent = &permit;
        Ok(part)
    })))
}

async fn watch(State(store): State<Store>, request: Request) -> Result<Response, Failure> {
    let request: WatchStartupsRequest = read(request, REQUEST_LIMIT).await?;
    let parts = store.watch(request.try_into()?)?.flat_map(|item| match item {
        Ok(startup) => stream::iter(Vec::from(message(startup).map(Ok))),
        Err(refusal) => stream::iter(vec![Err(refusal)]),
    });
    Ok((Extension(Lasting), reply(parts)).into_response())
}

pub async fn read<T: Message + Default + 'static>(request: Request, limit: usize) -> Result<T, Status> {
    let body = Limited::new(request.into_body(), 2 * limit);
    let decoder = ProstCodec::<(), T>::default().decoder();
    let mut messages = Streaming::new_request(decoder, body, None, Some(limit));
    let first = tokio::time::timeout(REQUEST_TIMEOUT, messages.message()).await.unwrap_or(Ok(None))?;
    first.ok_or_else(|| Status::invalid_argument("the request holds no message"))
}

/// Sends the parts, then the first error or else OK as the trailers.
pub fn reply(parts: impl Stream<Item = Result<Bytes, Refusal>> + Send + 'static) -> Response {
    let frames = stream::unfold(Some(Box::pin(parts)), |parts| async {
        let mut parts = parts?;
        Some(match parts.next().await {
            Some(Ok(part)) => (Frame::data(part), Some(parts)),
            Some(Err(refusal)) => (trailers(&Failure::from(refusal).0), None),
            None => (trailers(&Status::ok("")), None),
        })
    });
    ([(CONTENT_TYPE, "application/grpc")], Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>)))).into_response()
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut headers = HeaderMap::new();
    // It fails only on details or metadata, and these statuses have neither.
    status.add_header(&mut headers).ok();
    Frame::trailers(headers)
}

pub fn message(encoded: Bytes) -> [Bytes; 2] {
    [message_prefix(encoded.len()), encoded]
}

fn message_prefix(length: usize) -> Bytes {
    let uncompressed = 0;
    let mut prefix = vec![uncompressed];
    prefix.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
    prefix.into()
}

fn field_prefix(startup: &Bytes) -> Bytes {
    let mut prefix = Vec::new();
    encode_key(STARTUPS_FIELD, WireType::LengthDelimited, &mut prefix);
    encode_varint(startup.len() as u64, &mut prefix);
    prefix.into()
}

/// A status that axum can send.
pub struct Failure(Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::UnknownOutcome(_) | Refusal::MalformedQuery(_) | Refusal::MalformedTraceId => {
                Code::InvalidArgument
            }
            Refusal::NotKept => Code::NotFound,
            Refusal::Busy(_) | Refusal::TooFast(_) => Code::ResourceExhausted,
            Refusal::Lagged => Code::Aborted,
        };
        Self(Status::new(code, refusal.to_string()))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.into_http()
    }
}
