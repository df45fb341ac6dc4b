//! What reaches the agent's ports and settings, and what `explain` reads.

use std::sync::LazyLock;

use axum::Router;
use axum::body::Body;
use http::Request;
use http::header::HOST;
use tower::ServiceExt;

use super::startups::{EXPORT_OPTIONS, SAMPLE, check_drawing, replay};
use super::{Target, block_on, flags, lines, text, texts};
use crate::lifecycle::fact::{Fact, Source, What};
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Time;
use crate::recording::Entry;
use crate::{client, export, serve};

pub const TARGETS: &[Target] = &[
    Target::new("request", request, || {
        texts(&[
            "GET\n/api/v1/startups?namespace=a%20b&outcome=ready\n[::1]:9465",
            "GET\n/api/v1/startups/0af7651916cd43dd8448eb211c80319c\nlocalhost",
            "POST\n/podspan.v1.Startups/ListStartups\n127.0.0.1\n\0\0\0\0\x03\x0a\x01a",
        ])
    }),
    Target::new("link", |input| serve::fuzz::link(&text(input)), || texts(&["http://localhost:16686/trace/{traceId}"])),
    Target::new("step", step, || {
        texts(&[r#"{"uid": "u", "kind": "cni.ipam", "subject": "eth0", "attributes": {"pool": "a"},
            "start": "1970-01-01T00:00:02.5Z", "end": "1970-01-01T01:00:03+01:00"}"#])
    }),
    Target::new(
        "otel",
        |input| export::fuzz::otel(lines(input), &EXPORT_OPTIONS),
        || texts(&["http://a:4318/b?c\nhttp/protobuf\na=b%2C, c=d\n10\ngzip\notlp,none\nk=v\ntraceidratio\n0.5\n9"]),
    ),
    Target::new(
        "accept",
        |input| export::fuzz::accept(&text(input)),
        || texts(&["application/openmetrics-text;version=1.0.0;q=0.5, text/plain; q=0.4"]),
    ),
    Target::new("stream", stream, || {
        vec![format!(":\n\ndata: {}\n\nevent: aborted\n", serde_json::json!(*SAMPLE)).into()]
    }),
    Target::new(
        "target",
        |input| client::fuzz::target(lines(input)),
        || texts(&["deployments.apps/shop\nhttp://[::1]:9465/proxy/"]),
    ),
];

fn request(input: &[u8]) -> bool {
    static ROUTES: LazyLock<Router> =
        LazyLock::new(|| serve::fuzz::routes(&flags(&["--allowed-host=podspan.test"]).unwrap()));
    let [method, path, host, body] = lines(input);
    let request = Request::builder().method(&*method).uri(path).header(HOST, host).body(Body::from(body));
    let Ok(request) = request else { return false };
    let status = block_on(ROUTES.clone().oneshot(request)).unwrap().status();
    assert!(!status.is_server_error());
    status.is_success()
}

fn step(input: &[u8]) -> bool {
    let now = Time(9_000_000);
    let Some((start, step)) = serve::fuzz::step(input, now) else { return false };
    let facts = [
        (Time(0), What::Spec(PodSpec::default().into())),
        (Time(0), What::Status(Default::default())),
        (start, What::Reported(step)),
        (now, What::PodGone),
    ];
    let entry = |(at, what)| Ok(Entry { seen: at, fact: Fact { at, source: Source::Pods, pod: "u".into(), what } });
    replay(facts.into_iter().map(entry), 0)
}

fn stream(input: &[u8]) -> bool {
    let startups = block_on(client::fuzz::stream(input));
    startups.iter().for_each(check_drawing);
    !startups.is_empty()
}
