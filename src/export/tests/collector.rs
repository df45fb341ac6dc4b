//! An OTLP receiver on loopback that speaks both protocols on one port and answers from a script.
//! `tests/command/collector.rs` includes this file too, so it names nothing of the crate.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::{Html, IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsServiceRequest, ExportMetricsServiceResponse};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::metrics::v1::ResourceMetrics;
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use prost::Message;
use tokio::net::TcpSocket;
use tokio::time::Instant;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Code, Request, Status};
use tonic_types::{ErrorDetails, StatusExt};

/// What to do with a request for traces, instead of simply accepting it.
#[derive(Clone, Debug)]
pub enum Answer {
    /// A gRPC code and an HTTP status, of which each protocol sends its own.
    Fail(Code, u16),
    /// The same with `RetryInfo` or `Retry-After`.
    Throttle(Code, u16, Duration),
    /// HTTP only: 503 with this `Retry-After`.
    ComeBack(String),
    /// A partial success: this many spans rejected, with this message.
    Partial(i64, String),
    /// HTTP only: 200 with this content type and body.
    Page(&'static str, String),
    Slow(Duration),
    Silence,
}

pub const UNAVAILABLE: Answer = Answer::Fail(Code::Unavailable, 503);
pub const INVALID: Answer = Answer::Fail(Code::InvalidArgument, 400);

#[derive(Default)]
pub struct Log {
    script: VecDeque<Answer>,
    pub attempts: Vec<(Instant, HeaderMap)>,
    pub traces: Vec<ResourceSpans>,
    pub metrics: Vec<ResourceMetrics>,
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    pub log: Arc<Mutex<Log>>,
}

impl Collector {
    pub async fn start(script: &[Answer], tls: Option<ServerTlsConfig>) -> Self {
        let (mut this, port) = Self::away();
        if tls.is_some() {
            this.url = this.url.replace("http:", "https:");
        }
        this.follow(script);
        this.serve(port, tls);
        this
    }

    /// Its port refuses connections until it is given to [`Self::serve`].
    pub fn away() -> (Self, TcpSocket) {
        let port = TcpSocket::new_v4().unwrap();
        port.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // Connections inherit it. A delayed packet would be minutes on a paused clock.
        port.set_nodelay(true).unwrap();
        (Self { url: format!("http://{}", port.local_addr().unwrap()), log: Arc::default() }, port)
    }

    /// Replaces what is left of the script.
    pub fn follow(&self, script: &[Answer]) {
        self.log.lock().unwrap().script = script.to_vec().into();
    }

    pub fn serve(&self, port: TcpSocket, tls: Option<ServerTlsConfig>) {
        let (traces, metrics) = (self.clone(), self.clone());
        let router = Routes::new(TraceServiceServer::new(self.clone()).accept_compressed(CompressionEncoding::Gzip))
            .add_service(MetricsServiceServer::new(self.clone()))
            .into_axum_router()
            .route("/v1/traces", post(move |headers, body| traces.post_traces(headers, body)))
            .route("/v1/metrics", post(move |body: Bytes| async move { metrics.keep(Message::decode(body).unwrap()) }))
            .route("/page", post(Html("<title>Traces</title>")));
        let mut server = Server::builder().accept_http1(true);
        if let Some(tls) = tls {
            server = server.tls_config(tls).unwrap();
        }
        let connections = TcpListenerStream::new(port.listen(16).unwrap());
        tokio::spawn(server.add_routes(router.into()).serve_with_incoming(connections));
    }

    /// When each request for traces came.
    pub fn attempts(&self) -> Vec<Instant> {
        self.log.lock().unwrap().attempts.iter().map(|(at, _)| *at).collect()
    }

    /// The numbers of the sample startups that arrived, in order.
    pub fn numbers(&self) -> Vec<u8> {
        self.log.lock().unwrap().traces.iter().map(|trace| trace.scope_spans[0].spans[0].trace_id[0]).collect()
    }

    fn keep(&self, request: ExportMetricsServiceRequest) {
        self.log.lock().unwrap().metrics.extend(request.resource_metrics);
    }

    async fn answer(
        &self,
        headers: HeaderMap,
        request: ExportTraceServiceRequest,
    ) -> Result<ExportTraceServiceResponse, Answer> {
        self.log.lock().unwrap().attempts.push((Instant::now(), headers));
        let answer = self.log.lock().unwrap().script.pop_front();
        let mut response = ExportTraceServiceResponse::default();
        match answer {
            None => {}
            Some(Answer::Partial(rejected_spans, error_message)) => {
                response.partial_success = Some(ExportTracePartialSuccess { rejected_spans, error_message });
            }
            Some(Answer::Slow(delay)) => tokio::time::sleep(delay).await,
            Some(Answer::Silence) => std::future::pending().await,
            Some(failure) => return Err(failure),
        }
        self.log.lock().unwrap().traces.extend(request.resource_spans);
        Ok(response)
    }

    async fn post_traces(self, headers: HeaderMap, body: Bytes) -> Response {
        let mut plain = body.to_vec();
        if headers.contains_key("content-encoding") {
            plain.clear();
            flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
        }
        let status = |code| StatusCode::from_u16(code).unwrap();
        match self.answer(headers, Message::decode(&plain[..]).unwrap()).await {
            Ok(response) => ([("content-type", "application/x-protobuf")], response.encode_to_vec()).into_response(),
            Err(Answer::Fail(_, code)) => status(code).into_response(),
            Err(Answer::Throttle(_, code, delay)) => (status(code), [("retry-after", delay.as_secs())]).into_response(),
            Err(Answer::ComeBack(when)) => (status(503), [("retry-after", when)]).into_response(),
            Err(Answer::Page(kind, body)) => ([("content-type", kind)], body).into_response(),
            Err(other) => unreachable!("{other:?}"),
        }
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        let (metadata, _, request) = request.into_parts();
        match self.answer(metadata.into_headers(), request).await {
            Ok(response) => Ok(response.into()),
            Err(Answer::Fail(code, _)) => Err(Status::new(code, "as scripted")),
            Err(Answer::Throttle(code, _, delay)) => {
                Err(Status::with_error_details(code, "slow down", ErrorDetails::with_retry_info(Some(delay))))
            }
            Err(other) => unreachable!("{other:?}"),
        }
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportMetricsServiceResponse>> {
        self.keep(request.into_inner());
        Ok(ExportMetricsServiceResponse::default().into())
    }
}
