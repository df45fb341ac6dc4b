//! Where and how a signal is sent, as the standard variables say.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use opentelemetry_otlp::{
    Compression, OTEL_EXPORTER_OTLP_COMPRESSION, OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_HEADERS,
    OTEL_EXPORTER_OTLP_INSECURE, OTEL_EXPORTER_OTLP_PROTOCOL, OTEL_EXPORTER_OTLP_PROTOCOL_GRPC,
    OTEL_EXPORTER_OTLP_PROTOCOL_HTTP_PROTOBUF, OTEL_EXPORTER_OTLP_TIMEOUT, OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT,
};

use super::tls;
use crate::export::environment::Environment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Metrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Http,
}

#[derive(Clone)]
pub struct Destination {
    pub signal: Signal,
    pub protocol: Protocol,
    /// For HTTP the whole URL, and for gRPC the server's.
    pub endpoint: Uri,
    pub headers: HeaderMap,
    /// For one attempt.
    pub timeout: Duration,
    pub compression: Option<Compression>,
    pub tls: Arc<rustls::ClientConfig>,
}

impl Signal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
        }
    }

    /// The variable that decides a setting: this signal's twin of `general` if that is set.
    pub(super) fn variable(self, environment: &Environment, general: &str) -> String {
        let twin = general.replacen("OTLP_", &format!("OTLP_{}_", self.name().to_uppercase()), 1);
        if environment.get(&twin).is_some() { twin } else { general.to_owned() }
    }

    /// The general endpoint turns on traces only: many receivers take nothing else, and metrics
    /// that are both scraped and pushed count twice.
    fn is_wanted(self, environment: &Environment) -> bool {
        let endpoint = self.variable(environment, OTEL_EXPORTER_OTLP_ENDPOINT);
        let (chosen, by_default) = match self {
            Self::Traces => (
                environment.choices("OTEL_TRACES_EXPORTER", &[("otlp", true), ("none", false)]),
                environment.get(&endpoint).is_some(),
            ),
            Self::Metrics => (
                environment.choices("OTEL_METRICS_EXPORTER", &[("otlp", true), ("prometheus", false), ("none", false)]),
                endpoint != OTEL_EXPORTER_OTLP_ENDPOINT,
            ),
        };
        !environment.flag("OTEL_SDK_DISABLED") && chosen.into_iter().max().unwrap_or(by_default)
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Grpc => OTEL_EXPORTER_OTLP_PROTOCOL_GRPC,
            Self::Http => OTEL_EXPORTER_OTLP_PROTOCOL_HTTP_PROTOBUF,
        }
    }

    pub fn usual_port(self) -> u16 {
        match self {
            Self::Grpc => 4317,
            Self::Http => 4318,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Grpc => Self::Http,
            Self::Http => Self::Grpc,
        }
    }
}

impl Destination {
    /// `None` if the signal is not to be sent.
    pub fn read(environment: &Environment, signal: Signal) -> Result<Option<Self>> {
        if !signal.is_wanted(environment) {
            return Ok(None);
        }
        let variable = |general| signal.variable(environment, general);
        let protocols = [Protocol::Grpc, Protocol::Http].map(|protocol| (protocol.name(), protocol));
        let protocol = environment.choice(&variable(OTEL_EXPORTER_OTLP_PROTOCOL), &protocols).unwrap_or(Protocol::Http);
        let endpoint = endpoint(environment, signal, protocol)?;
        let compression =
            environment.parse(&variable(OTEL_EXPORTER_OTLP_COMPRESSION), "one of gzip, none", compression);
        let timeout = environment.millis(&variable(OTEL_EXPORTER_OTLP_TIMEOUT), 0);
        let timeout = timeout.unwrap_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT);

        let mut tls =
            if endpoint.scheme_str() == Some("https") { tls::read(environment, signal)? } else { tls::unused() };
        if protocol == Protocol::Grpc {
            tls.alpn_protocols = vec![b"h2".to_vec()];
        }
        Ok(Some(Self {
            signal,
            protocol,
            endpoint,
            headers: headers(environment, &variable(OTEL_EXPORTER_OTLP_HEADERS))?,
            // To the specification, zero means no limit.
            timeout: if timeout.is_zero() { Duration::MAX } else { timeout },
            compression: compression.flatten(),
            tls: Arc::new(tls),
        }))
    }
}

/// The endpoint without its query, which may hold a token.
impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.endpoint.to_string().split('?').next().unwrap_or_default())
    }
}

/// zstd is not understood, because its encoder is not built in.
fn compression(name: &str) -> Option<Option<Compression>> {
    match &*name.to_lowercase() {
        "none" => Some(None),
        name => name.parse().ok().filter(|known| *known == Compression::Gzip).map(Some),
    }
}

/// Its errors do not quote the value, since a URL can hold a password.
fn endpoint(environment: &Environment, signal: Signal, protocol: Protocol) -> Result<Uri> {
    let name = signal.variable(environment, OTEL_EXPORTER_OTLP_ENDPOINT);
    let port = protocol.usual_port();
    let mut url = environment.get(&name).map_or_else(|| format!("http://localhost:{port}"), str::to_owned);
    if protocol == Protocol::Grpc && !url.contains("://") {
        let insecure = environment.flag(&signal.variable(environment, OTEL_EXPORTER_OTLP_INSECURE));
        url.insert_str(0, if insecure { "http://" } else { "https://" });
    }
    if protocol == Protocol::Http && name == OTEL_EXPORTER_OTLP_ENDPOINT {
        let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        url = format!("{}/v1/{}{query}", base.trim_end_matches('/'), signal.name());
    }
    let malformed = || format!("{name} is not an http or https URL: expected one such as http://collector:{port}");
    let uri: Uri = url.parse().ok().with_context(malformed)?;
    let authority = uri.authority().with_context(malformed)?;
    ensure!(!authority.as_str().contains('@'), "{name} holds credentials: put them in {OTEL_EXPORTER_OTLP_HEADERS}");
    let port_is_valid = authority.port().is_some() || authority.as_str() == authority.host();
    ensure!(
        matches!(uri.scheme_str(), Some("http" | "https")) && !authority.host().is_empty() && port_is_valid,
        malformed()
    );
    Ok(uri)
}

fn headers(environment: &Environment, name: &str) -> Result<HeaderMap> {
    let header = |((key, value), place): ((String, String), usize)| {
        let malformed = || format!("{name}: entry {place} has a character that an HTTP header cannot hold");
        let mut value = HeaderValue::try_from(value).with_context(malformed)?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(key).with_context(malformed)?, value))
    };
    environment.pairs(name)?.into_iter().zip(1..).map(header).collect()
}
