//! Accepts connections, and bounds what they can cost.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use futures::future::{BoxFuture, pending};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::connections::{Connection, Connections};
use super::query::Refusal;
use super::rate::Rate;
use super::{grpc, health};
use crate::system::sync::lock;

pub const CONNECTION_LIMIT: usize = 32;
const STREAMS_PER_CONNECTION: u32 = 8;
/// For a request's headers, and for each direction's buffer.
pub const BUFFER_LIMIT: u32 = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);
const ROOM_RETRY: Duration = Duration::from_millis(100);
/// Slows a client that ignores `Retry-After`, so that refusing it takes little CPU.
const REFUSAL_DELAY: Duration = Duration::from_millis(50);

/// What differs from port to port.
#[derive(Clone, Copy)]
pub struct Rules {
    pub requests_at_once: usize,
    pub requests_per_second: u32,
    /// How long a connection may be quiet while another needs its room.
    pub patience: Duration,
    /// The paths that are never refused.
    pub exempt: &'static [&'static str],
    pub http2: bool,
}

impl Rules {
    /// More requests than streams can shield, and than HTTP/1 connections can make.
    pub const API: Self = Self {
        requests_at_once: 40,
        requests_per_second: 1000,
        patience: Duration::from_secs(1),
        exempt: &[],
        http2: true,
    };
    /// A scrape holds its whole text, and the liveness probe cannot wait for room.
    pub const METRICS: Self =
        Self { requests_at_once: 8, patience: Duration::ZERO, exempt: &health::PATHS, http2: false, ..Self::API };
    #[cfg(unix)]
    pub const STEPS: Self = Self { requests_per_second: 100, ..Self::API };
}

struct Port {
    rules: Rules,
    routes: Router,
    connections: Mutex<Connections>,
    rate: Mutex<Rate>,
}

/// `incoming` gives each connection with its client's address, if it has one.
pub async fn serve<S>(
    mut incoming: impl Stream<Item = std::io::Result<(S, Option<IpAddr>)>> + Unpin,
    rules: Rules,
    routes: Router,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let rate = Rate::new(rules.requests_per_second).into();
    let port = Arc::new(Port { rules, routes, connections: Mutex::default(), rate });
    let mut conversations = JoinSet::new();
    while let Some(accepted) = incoming.next().await {
        let (stream, client) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        while conversations.try_join_next().is_some() {}
        while conversations.len() >= CONNECTION_LIMIT {
            lock(&port.connections).dismiss_one(rules.patience, |_| true);
            timeout(ROOM_RETRY, conversations.join_next()).await.ok();
        }
        conversations.spawn(port.clone().converse(stream, client));
    }
}

impl Port {
    async fn converse(
        self: Arc<Self>,
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client: Option<IpAddr>,
    ) {
        let connection = lock(&self.connections).join();
        let service = service_fn(|request| self.answer(request, &connection, client));
        // hyper's own timeout begins only once the first bytes have told HTTP/1 from HTTP/2.
        let silent = async {
            sleep(HEADER_TIMEOUT).await;
            if connection.has_asked() {
                pending::<()>().await;
            }
        };
        let protocols = self.protocols();
        tokio::select! {
            result = protocols.serve_connection(TokioIo::new(io), service) => {
                if let Err(error) = result {
                    tracing::debug!(%error, "a connection failed");
                }
            }
            () = silent => {}
            () = connection.stalled(STALL_TIMEOUT) => {}
            () = connection.dismissed() => {}
        }
        lock(&self.connections).leave(&connection);
    }

    fn answer(
        &self,
        request: Request<Incoming>,
        connection: &Arc<Connection>,
        client: Option<IpAddr>,
    ) -> BoxFuture<'static, Result<Response, Infallible>> {
        let admission = if self.rules.exempt.contains(&request.uri().path()) { Ok(()) } else { self.admit(client) };
        let guard = connection.begin_request();
        match admission {
            Ok(()) => self.routes.clone().oneshot(request).map_ok(|reply| guard.follow(reply)).boxed(),
            Err(refusal) => {
                let reply = if grpc::is_spoken_in(request.headers()) {
                    grpc::Failure::from(refusal).into_response()
                } else {
                    refusal.into_response()
                };
                sleep(REFUSAL_DELAY).map(|()| Ok(reply)).boxed()
            }
        }
    }

    fn admit(&self, client: Option<IpAddr>) -> Result<(), Refusal> {
        let Rules { requests_at_once, requests_per_second, patience, .. } = self.rules;
        if !lock(&self.rate).allows(client) {
            return Err(Refusal::TooFast(requests_per_second));
        }
        let mut connections = lock(&self.connections);
        let has_room = connections.requests() < requests_at_once
            || connections.dismiss_one(patience, |other| other.requests() > 0);
        has_room.then_some(()).ok_or(Refusal::Busy(requests_at_once))
    }

    fn protocols(&self) -> Builder<TokioExecutor> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(BUFFER_LIMIT as usize);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .max_header_list_size(BUFFER_LIMIT)
            .max_send_buf_size(BUFFER_LIMIT as usize)
            .initial_stream_window_size(BUFFER_LIMIT)
            .initial_connection_window_size(4 * BUFFER_LIMIT);
        if self.rules.http2 { builder } else { builder.http1_only() }
    }
}
