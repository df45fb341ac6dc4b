//! The two ports: metrics and health for the cluster, and the startups API, which names pods.

mod grpc;
mod health;
mod hosts;
mod json;
mod listener;
mod page;
mod query;
pub mod steps;
mod store;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

use anyhow::Context;
use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use futures::{Stream, TryStreamExt};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};
use tokio::net::{TcpListener, TcpStream};
use tokio_stream::wrappers::TcpListenerStream;

pub use health::Health;
use listener::Port;
pub use store::Store;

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

    /// How many startups the API keeps
    #[arg(long, env = "PODSPAN_KEEP_STARTUPS", value_name = "COUNT", default_value = "500")]
    pub keep_startups: std::num::NonZeroUsize,

    /// How many bytes those startups may take, encoded
    #[arg(long, env = "PODSPAN_KEEP_BYTES", value_name = "BYTES", default_value_t = 3 << 20)]
    pub keep_bytes: usize,
}

impl Options {
    /// An empty store with these limits.
    pub fn store(&self) -> Store {
        Store::new(self.keep_startups.get(), self.keep_bytes)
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
    store: Store,
    metrics: impl Fn(Option<&str>) -> (&'static str, String) + Clone + Send + Sync + 'static,
    health: Health,
) -> anyhow::Result<Addresses> {
    let metrics_socket = bind(options.metrics_listen, "--metrics-listen").await?;
    let api_socket = bind(options.api_listen, "--api-listen").await?;
    let addresses = Addresses { metrics: metrics_socket.local_addr()?, api: api_socket.local_addr()? };

    let scrape = move |headers: HeaderMap| async move {
        let (content_type, body) = metrics(headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()));
        ([(CONTENT_TYPE, content_type)], body)
    };
    let metrics_routes = Router::new().route("/metrics", get(scrape)).merge(health.routes());
    let api_routes = json::routes()
        .merge(grpc::routes()?)
        .with_state(store)
        .merge(page::routes(options.trace_url.as_deref()))
        .layer(from_fn_with_state(options.allowed_host.as_slice().into(), hosts::guard));

    tokio::spawn(listener::serve(connections(metrics_socket), Port::Metrics, metrics_routes));
    tokio::spawn(listener::serve(connections(api_socket), Port::Api, api_routes));
    Ok(addresses)
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (choose another with {flag})"))
}

fn connections(socket: TcpListener) -> impl Stream<Item = std::io::Result<TcpStream>> {
    TcpListenerStream::new(socket).inspect_ok(|stream| {
        // Without it a reply is only slower.
        stream.set_nodelay(true).ok();
    })
}
