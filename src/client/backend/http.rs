//! Requests to a tracing backend.

use std::fmt;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderMap, Request, StatusCode, Uri};
use http_body_util::Empty;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::client::agent::whole;
use crate::client::in_time;
use crate::convert::cut;
use crate::export::tls;
use crate::report::printable;

pub const NOT_ITS_API: &str = "this is not its API: check the URL";

pub struct Server {
    url: Uri,
    headers: HeaderMap,
    client: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
}

pub fn url(text: &str) -> Result<Uri, &'static str> {
    let is_plain = |url: &Uri| url.query().is_none() && url.authority().is_some_and(|it| !it.as_str().contains('@'));
    let url = text.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && is_plain(url));
    url.ok_or("write it as http://localhost:16686, and give credentials with --backend-header")
}

impl Server {
    pub fn new(url: Uri, headers: HeaderMap) -> Result<Self> {
        let trust = match url.scheme_str() {
            Some("https") => {
                let roots = tls::builder().with_native_roots();
                roots.context("this system trusts no certificate authority: set SSL_CERT_FILE")?.with_no_client_auth()
            }
            _ => tls::unused(),
        };
        let builder = HttpsConnectorBuilder::new().with_tls_config(trust);
        let client = Client::builder(TokioExecutor::new()).build(builder.https_or_http().enable_http1().build());
        Ok(Self { url, headers, client })
    }

    pub async fn json<T: DeserializeOwned>(&self, path: &str, query: &[(&str, String)]) -> Result<Option<T>> {
        let body = self.get(path, query, "application/json").await?;
        body.map(|body| serde_json::from_slice(&body).context(NOT_ITS_API)).transpose()
    }

    /// Nothing if there is no such thing.
    pub async fn get(&self, path: &str, query: &[(&str, String)], accept: &str) -> Result<Option<Bytes>> {
        let pairs = query.iter().map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        let url = format!("{self}{path}?{}", Vec::from_iter(pairs).join("&"));
        let mut request = Request::get(url).header(ACCEPT, accept).body(Empty::new())?;
        request.headers_mut().extend(self.headers.clone());
        let (status, body) = in_time(async {
            let response = self.client.request(request).await?;
            anyhow::Ok((response.status(), whole(response.into_body()).await?))
        })
        .await??;
        match status {
            StatusCode::OK => Ok(Some(body)),
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!("{status}: set --backend-header"),
            _ => bail!("{status}: {}", printable(&cut(&String::from_utf8_lossy(&body)))),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.url.to_string().trim_end_matches('/'))
    }
}
