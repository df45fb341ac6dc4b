//! An HTTP GET as the kubelet makes it: a new connection, any certificate, and redirects on the same host only.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use http_body_util::Empty;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::core::v1::HTTPGetAction;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};

const REQUEST_LIMIT: usize = 10;
const NOT_IN_A_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// The status of the last answer.
pub async fn get(authority: &str, action: &HTTPGetAction, agent: &'static str) -> Result<u16> {
    let scheme = if action.scheme.as_deref() == Some("HTTPS") { "https" } else { "http" };
    let path = action.path.as_deref().unwrap_or_default();
    let mut uri = parse(&format!("{scheme}://{authority}/{}", path.strip_prefix('/').unwrap_or(path)))?;
    let headers = headers(action, agent)?;
    let client = client()?;
    for _ in 0..REQUEST_LIMIT {
        let mut request = Request::get(&uri).body(Empty::new())?;
        *request.headers_mut() = headers.clone();
        let response = client.request(request).await;
        let response = response.map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))?;
        let status = response.status().as_u16();
        let location = response.headers().get(LOCATION).filter(|_| matches!(status, 301..=303 | 307 | 308));
        match location.map(|location| resolve(&uri, &String::from_utf8_lossy(location.as_bytes()))).transpose()? {
            Some(next) if next.host() == uri.host() => uri = next,
            _ => return Ok(status),
        }
    }
    bail!("stopped after {REQUEST_LIMIT} redirects")
}

fn headers(action: &HTTPGetAction, agent: &'static str) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for header in action.http_headers.iter().flatten() {
        let (name, value) = (header.name.parse::<HeaderName>()?, header.value.parse::<HeaderValue>()?);
        headers.try_append(name, value)?;
    }
    for (name, default) in [(USER_AGENT, agent), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        // An empty value switches a default off.
        if headers.try_entry(&name)?.or_try_insert(HeaderValue::from_static(default))?.is_empty() {
            headers.remove(name);
        }
    }
    Ok(headers)
}

fn parse(url: &str) -> Result<Uri> {
    utf8_percent_encode(url, NOT_IN_A_URL).to_string().parse().context("the URL is not valid")
}

fn resolve(base: &Uri, location: &str) -> Result<Uri> {
    let (scheme, authority) = base.scheme().zip(base.authority()).context("the URL has no host")?;
    let has_scheme = location.split(['/', '?', '#']).next().is_some_and(|first| first.ends_with(':'));
    let directory = base.path().rsplit_once('/').unwrap_or_default().0;
    parse(&match location.as_bytes() {
        _ if has_scheme => location.to_owned(),
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{authority}{location}"),
        [b'?', ..] => format!("{scheme}://{authority}{}{location}", base.path()),
        _ => format!("{scheme}://{authority}{directory}/{}", location.trim_start_matches("./")),
    })
}

#[expect(deprecated, reason = "ring is the one provider in this build")]
fn client() -> Result<Client<HttpsConnector<HttpConnector>, Empty<Bytes>>> {
    let provider = rustls::crypto::ring::default_provider();
    let verifier = AnyCertificate(provider.signature_verification_algorithms.supported_schemes());
    let tls = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    Ok(Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(HttpsConnector::from((tcp, tls))))
}

/// A pod's certificate cannot be expected to name its address, so Kubernetes defines probes not to check it.
#[derive(Debug)]
struct AnyCertificate(Vec<SignatureScheme>);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
