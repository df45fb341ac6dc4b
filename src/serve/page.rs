//! The web page: the files in `page/`, built in and served as they are.

use std::collections::BTreeMap;

use axum::routing::get;
use axum::{Json, Router};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, Uri};
use serde_json::json;

use crate::report::TERMS;

/// With Trusted Types required and no policy allowed, the browser itself refuses to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "no-referrer"),
    // The same local port leads to another version after the next port-forward.
    (CACHE_CONTROL, "no-cache"),
];

macro_rules! files {
    ($($content_type:literal: $($name:literal),+;)+) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
            $($((concat!("/page/", $name), $content_type, include_str!(concat!("page/", $name)))),+),+
        ]
    };
}

/// Each file's path, type and text.
const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "layout.css", "chart.css";
    "text/javascript; charset=utf-8": "main.js", "address.js", "chart.js", "dom.js", "feed.js", "filter.js",
        "format.js", "header.js", "keys.js", "list.js", "node.js", "startup.js", "steady.js", "summary.js",
        "waterfall.js";
};

pub fn routes(trace_url: Option<&str>) -> Router {
    let settings = (HEADERS, Json(json!({"traceUrl": trace_url, "terms": BTreeMap::from(TERMS)})));
    let routes = Router::new().route("/page/settings.json", get(settings));
    FILES.iter().fold(routes, |routes, &(path, content_type, text)| {
        routes.route(path, get((HEADERS, [(CONTENT_TYPE, content_type)], text)))
    })
}

/// Parses the value of `--trace-url`.
pub fn trace_url(template: &str) -> Result<String, &'static str> {
    // What follows the host is left to the browser, since Grafana's links hold JSON.
    let origin = template.splitn(4, ['/', '?', '#']).take(3).collect::<Vec<_>>().join("/");
    let origin = origin.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let authority =
        origin.as_ref().and_then(Uri::authority).ok_or("it must begin with http:// or https:// and a host")?;
    if authority.as_str().contains('@') {
        Err("it must hold no credentials, because every visitor of the page can read it")
    } else if !template.contains("{traceId}") {
        Err("it must contain {traceId}, as in http://localhost:16686/trace/{traceId}")
    } else {
        Ok(template.to_owned())
    }
}
