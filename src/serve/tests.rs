//! Both ports, through real sockets on the loopback address.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::*;
use crate::api::sample::{ready, starting};
use crate::api::startups_client::StartupsClient;
use crate::api::{GetStartupRequest, ListStartupsRequest, ListStartupsResponse, Startup, WatchStartupsRequest};

fn options() -> Options {
    let any_port = "127.0.0.1:0".parse().unwrap();
    Options {
        metrics_listen: any_port,
        api_listen: any_port,
        allowed_host: vec!["podspan.test".into()],
        trace_url: None,
        keep_startups: 3.try_into().unwrap(),
        keep_bytes: 1 << 20,
    }
}

fn echo_accept(accept: Option<&str>) -> (&'static str, bytes::Bytes) {
    ("text/plain", format!("{accept:?}").into())
}

/// Servers that hold `shop-1`, which is Ready, and `shop-2`, which is starting.
async fn servers() -> (Store, Addresses) {
    let stores = options().stores();
    let store = stores.startups.clone();
    store.put(Arc::new(starting(2)));
    store.put(Arc::new(ready(1)));
    (store, start(&options(), stores, echo_accept, Health::default(), Checks::default()).await.unwrap())
}

async fn open(address: SocketAddr, path: &str) -> Response<Incoming> {
    let request = Request::get(format!("http://{address}{path}")).header(ACCEPT, "*/*").body(Empty::<Bytes>::new());
    Client::builder(TokioExecutor::new()).build_http().request(request.unwrap()).await.unwrap()
}

async fn fetch(address: SocketAddr, path: &str) -> (StatusCode, String) {
    let (head, body) = open(address, path).await.into_parts();
    (head.status, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

async fn channel(address: SocketAddr) -> Channel {
    Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()
}

#[tokio::test]
async fn the_metrics_port_serves_metrics_and_health_but_names_no_pod() {
    let (_, Addresses { metrics, .. }) = servers().await;
    assert_eq!(fetch(metrics, "/metrics").await, (StatusCode::OK, r#"Some("*/*")"#.into()));
    assert_eq!(fetch(metrics, "/healthz").await.0, StatusCode::OK);
    assert_eq!(fetch(metrics, "/readyz").await.0, StatusCode::OK);
    assert_eq!(fetch(metrics, "/api/v1/startups").await.0, StatusCode::NOT_FOUND);
}

#[tokio::test]
async fn no_port_takes_reported_steps() {
    let (_, Addresses { metrics, api }) = servers().await;
    for address in [metrics, api] {
        for path in ["/api/v1/steps", "/podspan.v1.Steps/ReportStep"] {
            assert_eq!(fetch(address, path).await.0, StatusCode::NOT_FOUND);
        }
    }
}

#[tokio::test]
async fn a_taken_port_names_its_flag() {
    let (_, Addresses { api, .. }) = servers().await;
    let error = start(
        &Options { api_listen: api, ..options() },
        options().stores(),
        echo_accept,
        Health::default(),
        Checks::default(),
    )
    .await;
    assert!(error.unwrap_err().to_string().contains("--api-listen"));
}

#[tokio::test]
async fn json_lists_filters_and_gets() {
    let (_, Addresses { api, .. }) = servers().await;
    let both = [Startup::from(&ready(1)), Startup::from(&starting(2))];
    for (query, expected) in [
        ("namespace=&pod=", &both[..]),
        ("namespace=default&workload=shop", &both[..]),
        ("pod=shop-1", &both[..1]),
        ("outcome=starting", &both[1..]),
        ("namespace=other", &[]),
        ("workload=shop-1", &[]),
        ("stuck=false", &both[..]),
        ("stuck=true", &[]),
        ("finding=crash_loop", &[]),
        ("pod=shop-1&brief=true", &[Startup { steps: Vec::new(), ..both[0].clone() }]),
    ] {
        let (_, body) = fetch(api, &format!("/api/v1/startups?{query}")).await;
        assert_eq!(serde_json::from_str::<ListStartupsResponse>(&body).unwrap().startups, expected, "{query}");
    }
    let (_, body) = fetch(api, &format!("/api/v1/startups/{}", both[0].trace_id)).await;
    assert_eq!(serde_json::from_str::<Startup>(&body).unwrap(), both[0]);
}

#[tokio::test]
async fn json_refusals_say_why() {
    let (_, Addresses { api, .. }) = servers().await;
    for (path, status, words) in [
        ("/api/v1/startups?outcome=Ready", 400, "starting, ready"),
        ("/api/v1/rollouts?outcome=ready", 400, "progressing, complete"),
        ("/api/v1/terminations?slow=true", 400, "unknown field `slow`"),
        ("/api/v1/watch?stuck=yes", 400, "stuck"),
        ("/api/v1/startups/shop", 400, "32 hexadecimal digits"),
        ("/api/v1/startups/ffffffffffffffffffffffffffffffff", 404, "--keep-startups"),
    ] {
        let reply = fetch(api, path).await;
        assert!(reply.0 == status && reply.1.contains(words), "{path}: {reply:?}");
    }
}

#[tokio::test]
async fn events_follow_a_pod_and_end_with_a_reason_when_they_lag() {
    let (store, Addresses { api, .. }) = servers().await;
    let mut body = open(api, "/api/v1/watch?pod=shop-2").await.into_body();
    let mut next = async || {
        let mut event = Vec::new();
        while !event.ends_with(b"\n\n") {
            event.extend(body.frame().await?.unwrap().into_data().unwrap());
        }
        String::from_utf8(event).ok()
    };
    let event = |startup| Some(format!("data: {}\n\n", serde_json::to_string(&Startup::from(&startup)).unwrap()));

    assert_eq!(next().await, event(starting(2)));
    store.put(Arc::new(ready(2)));
    assert_eq!(next().await, event(ready(2)));
    (3..9).for_each(|number| store.put(Arc::new(ready(number))));
    assert!(next().await.unwrap().starts_with("event: aborted\n"));
    assert_eq!(next().await, None);
}

#[tokio::test]
async fn grpc_gets_lists_and_watches() {
    let (store, Addresses { api, .. }) = servers().await;
    let mut client = StartupsClient::new(channel(api).await);
    let both = [Startup::from(&ready(1)), Startup::from(&starting(2))];

    assert_eq!(client.list_startups(ListStartupsRequest::default()).await.unwrap().into_inner().startups, both);
    let none = ListStartupsRequest { pod: "other".into(), ..Default::default() };
    assert_eq!(client.list_startups(none).await.unwrap().into_inner().startups, []);
    let get = |trace_id: String| GetStartupRequest { trace_id };
    assert_eq!(client.get_startup(get(both[1].trace_id.clone())).await.unwrap().into_inner(), both[1]);
    assert_eq!(client.get_startup(get("f".repeat(32))).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(client.get_startup(get("f".repeat(5000))).await.unwrap_err().code(), Code::OutOfRange);

    let request = WatchStartupsRequest { outcome: "ready".into(), ..Default::default() };
    let mut stream = client.watch_startups(request).await.unwrap().into_inner();
    assert_eq!(stream.message().await.unwrap().unwrap(), both[0]);
    store.put(Arc::new(ready(2)));
    assert_eq!(stream.message().await.unwrap().unwrap(), Startup::from(&ready(2)));
    (3..9).for_each(|number| store.put(Arc::new(ready(number))));
    assert_eq!(stream.message().await.unwrap_err().code(), Code::Aborted);
}

#[tokio::test]
async fn reflection_lists_the_service_in_both_versions() {
    let (_, Addresses { api, .. }) = servers().await;
    macro_rules! check {
        ($version:ident) => {{
            use tonic_reflection::pb::$version as pb;
            let message_request = Some(pb::server_reflection_request::MessageRequest::ListServices(String::new()));
            let requests =
                futures::stream::iter([pb::ServerReflectionRequest { message_request, ..Default::default() }]);
            let mut client = pb::server_reflection_client::ServerReflectionClient::new(channel(api).await);
            let reply = client.server_reflection_info(requests).await.unwrap().into_inner().message().await.unwrap();
            assert!(format!("{reply:?}").contains("podspan.v1.Startups"));
            assert!(!format!("{reply:?}").contains("podspan.v1.Steps"));
        }};
    }
    check!(v1);
    check!(v1alpha);
}

#[tokio::test]
async fn oversized_headers_are_refused() {
    let (_, Addresses { api, .. }) = servers().await;
    let mut stream = TcpStream::connect(api).await.unwrap();
    stream.write_all(format!("GET / HTTP/1.1\r\nLong: {}", "a".repeat(20_000)).as_bytes()).await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
}

#[tokio::test]
async fn idle_connections_make_way_for_the_liveness_probe() {
    let (_, Addresses { metrics, .. }) = servers().await;
    let mut idle = Vec::new();
    for _ in 0..listener::CONNECTION_LIMIT {
        idle.push(TcpStream::connect(metrics).await.unwrap());
    }
    assert_eq!(fetch(metrics, "/healthz").await.0, StatusCode::OK);
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    assert_eq!(idle[1].try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_never_asks_is_closed() {
    let (_, Addresses { api, .. }) = servers().await;
    assert_eq!(TcpStream::connect(api).await.unwrap().read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_closed_when_it_goes_unread_but_not_when_it_has_nothing_to_say() {
    let store = Store::new(99, usize::MAX);
    (1..99).for_each(|number| store.put(Arc::new(ready(number))));
    let [(mut unread, first), (mut quiet, second)] = [(); 2].map(|()| tokio::io::duplex(1024));
    let incoming = stream::iter([Ok((first, None)), Ok((second, None))]).chain(stream::pending());
    tokio::spawn(listener::serve(incoming, Rules::API, json::routes(Stores { startups: store, ..options().stores() })));
    unread.write_all(b"GET /api/v1/watch HTTP/1.1\r\n\r\n").await.unwrap();
    quiet.write_all(b"GET /api/v1/watch?pod=none HTTP/1.1\r\n\r\n").await.unwrap();

    tokio::time::sleep(listener::STALL_TIMEOUT - Duration::from_secs(1)).await;
    assert!(unread.write_all(b"\n").await.is_ok());
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(unread.write_all(b"\n").await.is_err());
    tokio::time::sleep(3 * listener::STALL_TIMEOUT).await;
    assert!(quiet.write_all(b"\n").await.is_ok());
}

#[tokio::test]
async fn idle_connections_make_way_on_the_api_port_but_a_quiet_stream_does_not() {
    let (store, Addresses { api, .. }) = servers().await;
    let request = WatchStartupsRequest { pod: "shop-3".into(), ..Default::default() };
    let mut stream = StartupsClient::new(channel(api).await).watch_startups(request).await.unwrap().into_inner();
    let mut idle = Vec::new();
    for _ in 1..listener::CONNECTION_LIMIT {
        idle.push(StartupsClient::new(channel(api).await));
        idle.last_mut().unwrap().list_startups(ListStartupsRequest::default()).await.unwrap();
    }
    let newcomer = tokio::time::timeout(Duration::from_secs(60), fetch(api, "/api/v1/startups"));
    assert_eq!(newcomer.await.unwrap().0, StatusCode::OK);
    store.put(Arc::new(ready(3)));
    assert_eq!(stream.message().await.unwrap().unwrap(), Startup::from(&ready(3)));
}

#[tokio::test(start_paused = true)]
async fn requests_past_the_rate_are_refused_for_the_rest_of_the_second_but_probes_are_not() {
    let (mut client, server) = tokio::io::duplex(1024);
    let routes = Health::default().routes().route("/", get(""));
    tokio::spawn(listener::serve(stream::iter([Ok((server, None))]).chain(stream::pending()), Rules::METRICS, routes));
    let mut ask = async |path: &str, content_type: &str| {
        let request = format!("GET {path} HTTP/1.1\r\nContent-Type: {content_type}\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        let mut reply = Vec::with_capacity(1024);
        client.read_buf(&mut reply).await.unwrap();
        String::from_utf8(reply).unwrap()
    };
    for _ in 0..1000 {
        assert!(ask("/", "text/plain").await.contains("200 OK"));
    }
    let refusal = ask("/", "text/plain").await;
    assert!(
        ["429 Too", "retry-after: 1\r", "than 1000 requests"].iter().all(|part| refusal.contains(part)),
        "{refusal}"
    );
    assert!(ask("/", "application/grpc").await.contains("grpc-status: 8\r"));
    assert!(ask("/healthz", "text/plain").await.contains("200 OK"));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(ask("/", "text/plain").await.contains("200 OK"));
}

#[tokio::test]
async fn grpc_answers_only_to_the_names_it_is_meant_for() {
    let (_, Addresses { api, .. }) = servers().await;
    for (host, refusal) in [("podspan.test", None), ("[::1]:1", None), ("other.test", Some(Code::PermissionDenied))] {
        let endpoint = Endpoint::from_shared(format!("http://{api}")).unwrap();
        let channel = endpoint.origin(format!("http://{host}").parse().unwrap()).connect().await.unwrap();
        let reply = StartupsClient::new(channel).list_startups(ListStartupsRequest::default()).await;
        assert_eq!(reply.err().map(|status| status.code()), refusal, "{host}");
    }
}
