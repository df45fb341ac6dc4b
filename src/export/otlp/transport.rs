//! One attempt to send a request, over gRPC or HTTP, and what the OTLP specification makes of its failure.

use std::error::Error;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use opentelemetry_otlp::Compression;
use prost::Message;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;
use tonic_types::StatusExt;

use super::destination::{Destination, Protocol, Signal};
use crate::system::clock;

const REPLY_LIMIT: usize = 64 << 10;
/// How tonic's message begins when it says `OUT_OF_RANGE`, which is retryable, where gRPC prescribes
/// `RESOURCE_EXHAUSTED`, which is not.
const TONIC_TOO_LARGE: &str = "Error, decoded message length too large";
const PROTOBUF: &str = "application/x-protobuf";
const AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>;

/// On the wire, the export request of either signal. Its parts are encoded once, when they are queued.
#[derive(Clone, Message)]
pub struct Request {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub resources: Vec<Bytes>,
}

/// On the wire, the export response of either signal.
#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<Receipt>,
}

/// Empty when everything was accepted.
#[derive(Message)]
pub struct Receipt {
    #[prost(int64, tag = "1")]
    pub rejected: i64,
    #[prost(string, tag = "2")]
    pub message: String,
}

pub struct Failure {
    pub cause: Cause,
    pub detail: String,
    /// The least time to wait before another attempt; unset if there must be none.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Unreachable,
    Unauthorised,
    NotOtlp,
    TooLarge,
    Other,
}

pub struct Transport {
    pub destination: Destination,
    client: Client,
}

impl Transport {
    pub fn new(mut destination: Destination) -> Self {
        destination.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        Self { client: client(&destination), destination }
    }

    pub async fn send(&mut self, request: &Request) -> Result<Receipt, Failure> {
        let timeout = self.destination.timeout;
        let attempt = async {
            match self.destination.protocol {
                Protocol::Grpc => self.call(request).await.map_err(Failure::from),
                Protocol::Http => self.post(request).await,
            }
        };
        let Ok(response) = tokio::time::timeout(timeout, attempt).await else {
            // A connection whose peer vanished would otherwise be used again.
            self.client = client(&self.destination);
            return Err(Failure::unreachable(format!("no answer in {timeout:?}")));
        };
        Ok(response?.partial_success.unwrap_or_default())
    }

    async fn call(&self, request: &Request) -> Result<Response, Status> {
        let method = PathAndQuery::from_static(match self.destination.signal {
            Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        });
        let mut grpc = tonic::client::Grpc::with_origin(self.client.clone(), self.destination.endpoint.clone())
            .max_decoding_message_size(REPLY_LIMIT)
            .accept_compressed(CompressionEncoding::Gzip);
        if self.destination.compression == Some(Compression::Gzip) {
            grpc = grpc.send_compressed(CompressionEncoding::Gzip);
        }
        let mut request = tonic::Request::new(request.clone());
        *request.metadata_mut() = MetadataMap::from_headers(self.destination.headers.clone());
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc.unary(request, method, ProstCodec::default()).await?.into_inner())
    }

    async fn post(&self, request: &Request) -> Result<Response, Failure> {
        let mut headers = self.destination.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
        let mut body = request.encode_to_vec();
        if self.destination.compression == Some(Compression::Gzip) {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            body = gzip(&body).expect("writing to memory cannot fail");
        }
        // hyper leaves this out of an empty request, such as a check's, and some servers and proxies then refuse it.
        headers.insert(CONTENT_LENGTH, body.len().into());
        let mut request = http::Request::new(Body::new(Full::new(Bytes::from(body))));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.destination.endpoint.clone();
        *request.headers_mut() = headers;

        let response = self.client.request(request).await.map_err(|error| Failure::unreachable(root_cause(&error)))?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, REPLY_LIMIT).collect().await;
        let too_long = body.as_ref().is_err_and(|error| error.is::<LengthLimitError>());
        // The status is the verdict, even if the body then breaks off.
        let body = body.map(|body| body.to_bytes()).unwrap_or_default();
        let is =
            |kind: &str| head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(kind.as_bytes()));
        let not_otlp = |detail| Failure { cause: Cause::NotOtlp, detail, retry_after: None };

        if !head.status.is_success() {
            let code = head.status.as_u16();
            let message = tonic_types::Status::decode(body).map(|status| status.message).unwrap_or_default();
            Err(Failure {
                cause: match code {
                    401 | 403 => Cause::Unauthorised,
                    300..=399 | 404 | 405 | 415 => Cause::NotOtlp,
                    413 => Cause::TooLarge,
                    _ => Cause::Other,
                },
                detail: format!("HTTP {} {message}", head.status),
                retry_after: matches!(code, 429 | 502..=504).then(|| retry_after(&head.headers).unwrap_or_default()),
            })
        } else if too_long {
            Err(not_otlp(format!("its reply is longer than {REPLY_LIMIT} bytes")))
        } else if is(PROTOBUF) {
            Response::decode(body).map_err(|error| not_otlp(error.to_string()))
        } else if is("text/html") && !body.is_empty() {
            // A tracing backend's own web page answers 200 on every path.
            Err(not_otlp("it answered with a web page".to_owned()))
        } else {
            Ok(Response::default())
        }
    }
}

impl Failure {
    fn unreachable(detail: String) -> Self {
        Self { cause: Cause::Unreachable, detail, retry_after: Some(Duration::ZERO) }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        // Only a status made on this side, from a broken connection, has a source.
        if let Some(source) = status.source() {
            return Self::unreachable(root_cause(source));
        }
        let too_large = status.code() == Code::OutOfRange && status.message().starts_with(TONIC_TOO_LARGE);
        let code = if too_large { Code::ResourceExhausted } else { status.code() };
        let asked = status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
        Self {
            cause: match code {
                Code::Unauthenticated | Code::PermissionDenied => Cause::Unauthorised,
                Code::Unimplemented => Cause::NotOtlp,
                Code::ResourceExhausted if asked.is_none() => Cause::TooLarge,
                _ => Cause::Other,
            },
            detail: format!("gRPC {code:?} {}", status.message()),
            retry_after: match code {
                Code::Cancelled
                | Code::DeadlineExceeded
                | Code::Aborted
                | Code::OutOfRange
                | Code::Unavailable
                | Code::DataLoss => Some(asked.unwrap_or_default()),
                Code::ResourceExhausted => asked,
                _ => None,
            },
        }
    }
}

fn client(destination: &Destination) -> Client {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // It is shared among the name's addresses, so one that is silent leaves time for the others.
    tcp.set_connect_timeout(Some(destination.timeout));
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http2_only(destination.protocol == Protocol::Grpc)
        .build(HttpsConnector::from((tcp, destination.tls.clone())))
}

fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let now = UNIX_EPOCH + Duration::from_nanos(clock::now().unix_nanos());
        httpdate::parse_http_date(text).ok()?.duration_since(now).ok()
    })
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error).last().unwrap_or(error).to_string()
}
