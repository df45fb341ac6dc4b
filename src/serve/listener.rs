//! Accepts connections, and bounds what they can cost.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures::{Stream, StreamExt};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{AbortHandle, JoinSet};

pub const CONNECTION_LIMIT: usize = 32;
const STREAMS_PER_CONNECTION: u32 = 8;
/// For a request's headers, and for each direction's buffer.
const BUFFER_LIMIT: u32 = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    /// At the limit the oldest connection is closed, so that no client can starve the liveness probe.
    Metrics,
    /// At the limit new connections wait, so that no client can cut another's stream.
    Api,
}

pub async fn serve<S>(mut incoming: impl Stream<Item = std::io::Result<S>> + Unpin, port: Port, routes: Router)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut connections = JoinSet::new();
    let mut by_age: VecDeque<AbortHandle> = VecDeque::new();
    while let Some(accepted) = incoming.next().await {
        let stream = match accepted {
            Ok(stream) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection| !connection.is_finished());
        if connections.len() >= CONNECTION_LIMIT {
            if let (Port::Metrics, Some(oldest)) = (port, by_age.front()) {
                oldest.abort();
            }
            connections.join_next().await;
        }
        by_age.push_back(connections.spawn(converse(stream, port, routes.clone())));
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, port: Port, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let asked = AtomicBool::new(false);
    let service = service_fn(|request| {
        asked.store(true, Ordering::Relaxed);
        routes.call(request)
    });
    // hyper's own timeout begins only once the first bytes have told HTTP/1 from HTTP/2.
    let silent = async {
        tokio::time::sleep(HEADER_TIMEOUT).await;
        if asked.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    let protocols = protocols(port);
    tokio::select! {
        result = protocols.serve_connection(TokioIo::new(stream), service) => {
            if let Err(error) = result {
                tracing::debug!(%error, "a connection failed");
            }
        }
        () = silent => {}
    }
}

fn protocols(port: Port) -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_LIMIT as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_header_list_size(BUFFER_LIMIT)
        .max_send_buf_size(BUFFER_LIMIT as usize)
        .initial_stream_window_size(BUFFER_LIMIT)
        .initial_connection_window_size(4 * BUFFER_LIMIT);
    if port == Port::Metrics { builder.http1_only() } else { builder }
}
