//! The API asks for no credentials, so a web site that points its own name at this address (DNS rebinding)
//! could read it through a visitor's browser. Such a request still bears the site's name, and is refused.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use http::header::HOST;
use http::uri::Authority;

use super::{grpc, json};

const REFUSAL: &str = "podspan does not answer to this host name: use localhost or an IP address, \
    or start podspan with --allowed-host NAME";

/// Parses a value of `--allowed-host`.
pub fn name(text: &str) -> Result<String, &'static str> {
    let plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    plain.then(|| text.to_owned()).ok_or("give a host name such as podspan.example.com: no scheme, port or wildcard")
}

pub async fn guard(State(allowed): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    // HTTP/1 has the name in a header and HTTP/2 in the URI. A client that gives neither is no browser.
    let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let in_headers = request.headers().get_all(HOST).iter().map(|host| host.as_bytes());
    let meant = in_headers.chain(in_uri).all(|authority| is_meant(authority, &allowed));
    if meant {
        next.run(request).await
    } else if grpc::is_spoken_in(request.headers()) {
        tonic::Status::permission_denied(REFUSAL).into_http()
    } else {
        json::error(StatusCode::FORBIDDEN, REFUSAL)
    }
}

fn is_meant(authority: &[u8], allowed: &[String]) -> bool {
    Authority::try_from(authority).is_ok_and(|authority| {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || host.eq_ignore_ascii_case("localhost")
            || allowed.iter().any(|name| host.eq_ignore_ascii_case(name))
    })
}
