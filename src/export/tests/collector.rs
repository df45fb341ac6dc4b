//! An OTLP receiver on loopback that speaks both protocols on one port and answers from a script.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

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
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Code, Request, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::export::Exporter;

/// What to do with a request for traces, instead of accepting it.
#[derive(Clone, Copy)]
pub enum Answer {
    Unavailable,
    Throttle { seconds: u64 },
    Invalid,
    Reject { spans: i64 },
    Silence,
}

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
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let this = Self { url, log: Arc::new(Mutex::new(Log { script: script.to_vec().into(), ..Log::default() })) };
        let (traces, metrics) = (this.clone(), this.clone());
        let router = Routes::new(TraceServiceServer::new(this.clone()).accept_compressed(CompressionEncoding::Gzip))
            .add_service(MetricsServiceServer::new(this.clone()))
            .into_axum_router()
            .route("/v1/traces", post(move |headers, body| traces.post_traces(headers, body)))
            .route("/v1/metrics", post(move |body: Bytes| async move { metrics.keep(Message::decode(body).unwrap()) }))
            .route("/page", post(Html("<title>Traces</title>")));
        let mut server = Server::builder().accept_http1(true);
        if let Some(tls) = tls {
            server = server.tls_config(tls).unwrap();
        }
        tokio::spawn(server.add_routes(router.into()).serve_with_incoming(TcpListenerStream::new(listener)));
        this
    }

    pub fn exporter(&self, protocol: &str, flags: &str, variables: &[(&str, &str)]) -> Exporter {
        let here = [("OTEL_EXPORTER_OTLP_ENDPOINT", self.url.as_str()), ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)];
        super::start(flags, &[&here, variables].concat()).unwrap()
    }

    /// The numbers of the sample startups that arrived, in order.
    pub fn numbers(&self) -> Vec<u8> {
        self.log.lock().unwrap().traces.iter().map(|trace| trace.scope_spans[0].spans[0].trace_id[0]).collect()
    }

    fn keep(&self, request: ExportMetricsServiceRequest) {
        self.log.lock().unwrap().metrics.extend(request.resource_metrics);
    }

    fn answer(
        &self,
        headers: HeaderMap,
        request: ExportTraceServiceRequest,
    ) -> Result<ExportTraceServiceResponse, Answer> {
        let mut log = self.log.lock().unwrap();
        log.attempts.push((Instant::now(), headers));
        let partial_success = match log.script.pop_front() {
            None => None,
            Some(Answer::Reject { spans }) => {
                Some(ExportTracePartialSuccess { rejected_spans: spans, error_message: "too old".to_owned() })
            }
            Some(failure) => return Err(failure),
        };
        log.traces.extend(request.resource_spans);
        Ok(ExportTraceServiceResponse { partial_success })
    }

    async fn post_traces(self, headers: HeaderMap, body: Bytes) -> Response {
        let mut plain = body.to_vec();
        if headers.contains_key("content-encoding") {
            plain.clear();
            flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
        }
        match self.answer(headers, Message::decode(&plain[..]).unwrap()) {
            Ok(response) => ([("content-type", "application/x-protobuf")], response.encode_to_vec()).into_response(),
            Err(Answer::Unavailable) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Err(Answer::Throttle { seconds }) => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response()
            }
            Err(Answer::Silence) => std::future::pending().await,
            Err(_) => StatusCode::BAD_REQUEST.into_response(),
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
        match self.answer(metadata.into_headers(), request) {
            Ok(response) => Ok(response.into()),
            Err(Answer::Unavailable) => Err(Status::unavailable("starting")),
            Err(Answer::Throttle { seconds }) => {
                let details = ErrorDetails::with_retry_info(Some(Duration::from_secs(seconds)));
                Err(Status::with_error_details(Code::ResourceExhausted, "slow down", details))
            }
            Err(Answer::Silence) => std::future::pending().await,
            Err(_) => Err(Status::invalid_argument("malformed")),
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
