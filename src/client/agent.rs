//! One agent's API, over TCP or a port-forward.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::header::HOST;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::cluster::AgentPod;
use super::events::Events;
use super::in_time;
use crate::api::status::Status;
use crate::api::{ListStartupsRequest, Startup};
use crate::report::printable;

const REPLY_LIMIT: usize = 64 << 20;
const REFUSAL_LIMIT: usize = 4 << 10;

/// The URL of an agent's API port.
#[derive(Clone)]
pub struct Address {
    host: String,
    port: u16,
    /// What a proxy puts before `/api`.
    prefix: String,
}

pub enum Agent {
    At(Address),
    In(Box<AgentPod>),
}

#[derive(serde::Deserialize)]
struct Refusal {
    error: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{status}: {why}")]
pub(super) struct Refused {
    pub status: StatusCode,
    why: String,
}

impl Agent {
    pub(super) async fn list(&self, filter: &ListStartupsRequest) -> Result<Vec<Startup>> {
        self.list_of("startups", filter).await
    }

    /// The document must have the key `resource`, so that some other server's JSON is not taken for an empty list.
    pub(super) async fn list_of<M: DeserializeOwned>(
        &self,
        resource: &str,
        filter: &ListStartupsRequest,
    ) -> Result<Vec<M>> {
        let read = async {
            let body = whole(self.get(resource, filter).await?).await?;
            let strange = || format!("its reply is not a list of {resource}: check that this is podspan's API port");
            let document: HashMap<String, &RawValue> = serde_json::from_slice(&body).with_context(strange)?;
            serde_json::from_str(document.get(resource).with_context(strange)?.get()).with_context(strange)
        };
        in_time(read).await.flatten().with_context(|| self.failure())
    }

    pub(super) async fn status(&self) -> Result<Status> {
        let body = whole(self.request("/api/v1/status").await?).await?;
        serde_json::from_slice(&body).context("its reply is not a status: check that this is podspan's API port")
    }

    pub(super) async fn watch(&self, filter: &ListStartupsRequest) -> Result<Events> {
        in_time(self.get("watch", filter)).await.flatten().map(Events::new).with_context(|| self.failure())
    }

    pub(super) fn failure(&self) -> String {
        match self {
            Self::At(Address { host, port, .. }) => format!("cannot ask the agent at {host}:{port}"),
            Self::In(pod) => format!("cannot ask the agent {pod}"),
        }
    }

    async fn get(&self, resource: &str, filter: &ListStartupsRequest) -> Result<Incoming> {
        let [namespace, pod, workload] = [&filter.namespace, &filter.pod, &filter.workload]
            .map(|value| utf8_percent_encode(value, NON_ALPHANUMERIC));
        let stuck = filter.stuck.map(|stuck| format!("&stuck={stuck}")).unwrap_or_default();
        let brief = if filter.brief { "&brief=true" } else { "" };
        let path = format!("/api/v1/{resource}?namespace={namespace}&pod={pod}&workload={workload}{stuck}{brief}");
        self.request(&path).await
    }

    async fn request(&self, path: &str) -> Result<Incoming> {
        match self {
            Self::At(Address { host, port, prefix }) => {
                let authority = format!("{host}:{port}");
                let stream = TcpStream::connect(&authority).await.context("start it, or correct --agent")?;
                request(stream, &authority, &format!("{prefix}{path}")).await
            }
            Self::In(pod) => request(pod.forward().await?, "localhost", path).await,
        }
    }
}

pub(super) async fn whole(body: Incoming) -> Result<Bytes> {
    let body = Limited::new(body, REPLY_LIMIT).collect().await;
    Ok(body.map_err(|error| anyhow!("its reply broke off or passed {} MiB: {error}", REPLY_LIMIT >> 20))?.to_bytes())
}

async fn request(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    path: &str,
) -> Result<Incoming> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // Its errors also reach the response or the body.
    tokio::spawn(connection);
    let request = Request::get(path).header(HOST, host).body(Empty::<Bytes>::new())?;
    let response = sender.send_request(request).await.context("no HTTP reply: check its log and --api-listen")?;
    let status = response.status();
    if status.is_success() {
        return Ok(response.into_body());
    }
    let body = Limited::new(response.into_body(), REFUSAL_LIMIT).collect().await.unwrap_or_default();
    let why = match serde_json::from_slice(&body.to_bytes()) {
        Ok(Refusal { error }) => printable(&error).into_owned(),
        Err(_) => "check that this is podspan's API port, under a name that it answers to".to_owned(),
    };
    Err(Refused { status, why }.into())
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as http://127.0.0.1:9465; the API has no TLS and takes no credentials";
        let url: Uri = text.parse().map_err(|_| FORM)?;
        let authority = url.authority().filter(|_| url.scheme_str() == Some("http") && url.query().is_none());
        let authority = authority.filter(|authority| !authority.as_str().contains('@')).ok_or(FORM)?;
        let host = authority.host();
        let port = if authority.as_str() == host { 80 } else { authority.port_u16().ok_or(FORM)? };
        Ok(Self { host: host.to_owned(), port, prefix: url.path().trim_end_matches('/').to_owned() })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}{}", self.host, self.port, self.prefix)
    }
}
