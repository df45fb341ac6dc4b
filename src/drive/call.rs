//! How `run` calls the runtime and the plugins: each call is a span, and passes its trace on.

use std::path::Path;

use anyhow::Context;
use opentelemetry::propagation::{Injector, TextMapPropagator};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tonic::metadata::{AsciiMetadataKey, MetadataMap};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};
use tracing::Instrument;
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Fails at once if nothing listens. The channel connects again by itself after a break.
pub async fn connect(socket: &Path) -> anyhow::Result<Channel> {
    let connecting = async { Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await };
    let channel = connecting.await.map_err(|error| anyhow::anyhow!("{}", anyhow::Error::from(error).root_cause()));
    channel.with_context(|| format!("cannot connect to {}", socket.display()))
}

/// Sends `message` within a client span under the current one. It sets no time limit.
///
/// The span gets a failure's code but not its message, which may quote the workload's command.
pub async fn traced<M, T, F>(method: &str, message: M, send: impl FnOnce(Request<M>) -> F) -> Result<T, Status>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let span = tracing::debug_span!(
        "call",
        otel.name = method,
        otel.kind = "client",
        otel.status_code = Empty,
        rpc.system.name = "grpc",
        rpc.method = method,
        "error.type" = Empty,
    );
    let mut request = Request::new(message);
    TraceContextPropagator::new().inject_context(&span.context(), &mut Metadata(request.metadata_mut()));
    let reply = send(request).instrument(span.clone()).await;
    if let Err(status) = &reply {
        span.record("otel.status_code", "error").record("error.type", format!("{:?}", status.code()));
    }
    reply.map(Response::into_inner)
}

struct Metadata<'a>(&'a mut MetadataMap);

impl Injector for Metadata<'_> {
    fn set(&mut self, key: &str, value: String) {
        if let (Ok(key), Ok(value), false) = (key.parse::<AsciiMetadataKey>(), value.parse(), value.is_empty()) {
            self.0.insert(key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::{TraceContextExt, TracerProvider};
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use tracing_subscriber::prelude::*;

    use super::*;

    #[tokio::test]
    async fn a_call_carries_its_own_span_within_the_current_trace() {
        let layer = tracing_opentelemetry::layer().with_tracer(SdkTracerProvider::builder().build().tracer("test"));
        let _subscribed = tracing_subscriber::registry().with(layer).set_default();
        let step = tracing::info_span!("step");
        let parent = step.context().span().span_context().clone();

        let mut client = Echo;
        let call = traced("Echo", (), |request| client.metadata(request));
        let metadata = call.instrument(step).await.unwrap();

        let header = metadata.get("traceparent").unwrap().to_str().unwrap();
        assert!(header.starts_with(&format!("00-{}-", parent.trace_id())), "{header}");
        assert!(!header.contains(&parent.span_id().to_string()), "{header}");
    }

    struct Echo;

    impl Echo {
        async fn metadata(&mut self, request: Request<()>) -> Result<Response<MetadataMap>, Status> {
            Ok(Response::new(request.metadata().clone()))
        }
    }
}
