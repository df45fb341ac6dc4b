//! Requests, from where hyper hands them over.

use std::sync::LazyLock;

use axum::Router;
use axum::body::Body;
use http::Request;
use http::header::HOST;
use tower::ServiceExt;

use super::steps::check;
use super::{Options, api_routes, page};
use crate::fuzz::{Target, block_on, flags, lines, replay, texts};
use crate::lifecycle::fact::{Fact, Source, What};
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Time;
use crate::recording::Entry;

pub const TARGETS: &[Target] = &[
    Target::new("request", request, || {
        texts(&[
            "GET\n/api/v1/startups?namespace=a%20b&outcome=ready\n[::1]:9465",
            "GET\n/api/v1/startups/0af7651916cd43dd8448eb211c80319c\nlocalhost",
            "POST\n/podspan.v1.Startups/ListStartups\n127.0.0.1\n\0\0\0\0\x03\x0a\x01a",
        ])
    }),
    Target::new("link", link, || texts(&["http://localhost:16686/trace/{traceId}"])),
    Target::new("step", step, || {
        texts(&[r#"{"uid": "u", "kind": "cni.ipam", "subject": "eth0", "attributes": {"pool": "a"},
            "start": "1970-01-01T00:00:02.5Z", "end": "1970-01-01T01:00:03+01:00"}"#])
    }),
];

fn request(input: &[u8]) -> bool {
    static ROUTES: LazyLock<Router> = LazyLock::new(|| {
        let options: Options = flags(&["--allowed-host=podspan.test"]).unwrap();
        api_routes(&options, options.store()).unwrap()
    });
    let [method, path, host, body] = lines(input);
    let request = Request::builder().method(&*method).uri(path).header(HOST, host).body(Body::from(body));
    let Ok(request) = request else { return false };
    let status = block_on(ROUTES.clone().oneshot(request)).unwrap().status();
    assert!(!status.is_server_error());
    status.is_success()
}

fn link(input: &[u8]) -> bool {
    let [template] = lines(input);
    page::trace_url(&template).inspect(|url| assert!(url.to_ascii_lowercase().starts_with("http"))).is_ok()
}

fn step(input: &[u8]) -> bool {
    let now = Time(9_000_000);
    let checked = serde_json::from_slice(input).ok().and_then(|request| check::step(&request, now).ok());
    let Some((start, step)) = checked else { return false };
    let facts = [
        (Time(0), What::Spec(PodSpec::default().into())),
        (Time(0), What::Status(Default::default())),
        (start, What::Reported(step)),
        (now, What::PodGone),
    ];
    let entry = |(at, what)| Ok(Entry { seen: at, fact: Fact { at, source: Source::Pods, pod: "u".into(), what } });
    replay(facts.into_iter().map(entry), 0)
}
