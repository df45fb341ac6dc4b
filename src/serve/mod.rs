//! The two ports: metrics and health for the cluster, and the startups API, which names pods.

mod connections;
mod feed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grpc;
mod health;
mod history;
mod hosts;
mod json;
mod listener;
mod page;
mod query;
mod rate;
mod record;
mod status;
pub mod steps;
mod store;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use axum::Router;
use axum::body::Body;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_stream::wrappers::TcpListenerStream;

pub use health::Health;
pub use history::History;
use listener::{BUFFER_LIMIT, Rules};
pub use status::Checks;
pub use store::{Store, Stores};

/// The kernel would let a slow reader's buffer grow to megabytes, and charges them to the agent's cgroup.
const SEND_BUFFER: u32 = 128 << 10;
const BACKLOG: u32 = 128;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "serve")]
#[command(next_help_heading = "Servers")]
pub struct Options {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "PODSPAN_METRICS_LISTEN", value_name = "IP:PORT", default_value = "0.0.0.0:9464")]
    pub metrics_listen: SocketAddr,

    /// Where to serve the page and the startups API, which name pods and ask for no credentials
    #[arg(long, env = "PODSPAN_API_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:9465")]
    pub api_listen: SocketAddr,

    /// A host name that the page and the API answer to, besides localhost and IP addresses
    #[arg(long, env = "PODSPAN_ALLOWED_HOST", value_name = "NAME", value_delimiter = ',', value_parser = hosts::name)]
    pub allowed_host: Vec<String>,

    /// Where the page links to a startup's trace, such as `http://localhost:16686/trace/{traceId}`
    #[arg(long, env = "PODSPAN_TRACE_URL", value_name = "TEMPLATE", value_parser = page::trace_url)]
    pub trace_url: Option<String>,

    /// How many startups the API keeps, and as many terminations or rollouts
    #[arg(long, env = "PODSPAN_KEEP_STARTUPS", value_name = "COUNT", default_value = "500")]
    pub keep_startups: std::num::NonZeroUsize,

    /// How many bytes those startups may take, encoded
    #[arg(long, env = "PODSPAN_KEEP_BYTES", value_name = "BYTES", default_value_t = 3 << 20)]
    pub keep_bytes: usize,
}

impl Options {
    /// Empty stores with these limits. A termination has a third as many steps as a startup.
    pub fn stores(&self) -> Stores {
        let store = |bytes| Store::new(self.keep_startups.get(), bytes);
        Stores {
            startups: store(self.keep_bytes),
            terminations: store(self.keep_bytes / 3),
            rollouts: store(self.keep_bytes),
        }
    }
}

/// Where the servers listen, with a port of 0 resolved.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub metrics: SocketAddr,
    pub api: SocketAddr,
}

/// Binds both ports and serves them for as long as the runtime lives.
/// `metrics` turns an `Accept` header into a content type and a body.
pub async fn start(
    options: &Options,
    stores: Stores,
    metrics: impl Fn(Option<&str>) -> (&'static str, Bytes) + Clone + Send + Sync + 'static,
    health: Health,
    checks: Checks,
) -> anyhow::Result<Addresses> {
    let metrics_socket = bind(options.metrics_listen, "--metrics-listen")?;
    let api_socket = bind(options.api_listen, "--api-listen")?;
    let addresses = Addresses { metrics: metrics_socket.local_addr()?, api: api_socket.local_addr()? };

    let scrape = move |headers: HeaderMap| async move {
        let (content_type, body) = metrics(headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()));
        in_pieces(content_type, body)
    };
    let metrics_routes = Router::new().route("/metrics", get(scrape)).merge(health.routes());
    let api_routes = api_routes(options, stores, checks)?;

    tokio::spawn(listener::serve(connections(metrics_socket), Rules::METRICS, metrics_routes));
    tokio::spawn(listener::serve(connections(api_socket), Rules::API, api_routes));
    Ok(addresses)
}

fn api_routes(options: &Options, stores: Stores, checks: Checks) -> anyhow::Result<Router> {
    Ok(json::routes(stores.clone())
        .merge(feed::routes(stores.clone()))
        .merge(grpc::routes(stores)?)
        .merge(checks.routes())
        .merge(page::routes(options.trace_url.as_deref()))
        .layer(from_fn_with_state(options.allowed_host.as_slice().into(), hosts::guard)))
}

/// In one piece, hyper would take the whole text at once, and a scrape that nobody reads would count as sent.
fn in_pieces(content_type: &'static str, text: Bytes) -> Response {
    let (length, piece) = (text.len(), BUFFER_LIMIT as usize);
    let pieces = (0..length).step_by(piece).map(move |from| text[from..length.min(from + piece)].to_vec());
    let body = Body::from_stream(stream::iter(pieces.map(std::io::Result::Ok)));
    ([(CONTENT_TYPE, content_type)], [(CONTENT_LENGTH, length)], body).into_response()
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows it would let two programs share the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.set_send_buffer_size(SEND_BUFFER)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address} (choose another with {flag})"))
}

fn connections(socket: TcpListener) -> impl Stream<Item = std::io::Result<(TcpStream, Option<IpAddr>)>> {
    TcpListenerStream::new(socket).map_ok(|stream| {
        // Without it a reply is only slower.
        stream.set_nodelay(true).ok();
        let client = stream.peer_addr().ok().map(|peer| peer.ip());
        (stream, client)
    })
}
