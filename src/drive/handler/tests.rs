use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;

use ::http::{HeaderMap, StatusCode, Uri};
use axum::extract::Request;
use axum::response::Redirect;
use axum::routing::{get, post};
use serde_json::{Value, from_value, json};
use tokio::net::TcpListener;

use super::*;

/// The port of a workload that speaks HTTP and gRPC.
async fn workload() -> u16 {
    let picky = async |uri: Uri, headers: HeaderMap| {
        let expected = [("host", "shop.test"), ("x-token", "s3cret"), ("user-agent", "kube-probe/podspan")];
        let right = expected.iter().all(|(name, value)| headers.get(*name).is_some_and(|it| it == value));
        let right = right && uri.query() == Some("a=b%20c") && !headers.contains_key("accept");
        if right { StatusCode::OK } else { StatusCode::BAD_REQUEST }
    };
    let health = async |request: Request| {
        let answer =
            tower::service_fn(async |question: tonic::Request<grpc::Question>| match &*question.get_ref().service {
                "" => Ok(tonic::Response::new(grpc::Health { status: grpc::SERVING })),
                "down" => Ok(tonic::Response::new(grpc::Health { status: 2 })),
                _ => Err(tonic::Status::not_found("the workload's words")),
            });
        tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(answer, request).await
    };
    let routes = axum::Router::new()
        .route("/", get(async || "ok"))
        .route("/picky", get(picky))
        .route("/a/broken", get(async || (StatusCode::SERVICE_UNAVAILABLE, "the workload's words")))
        .route("/a/relative", get(async || Redirect::to("broken")))
        .route("/moved", get(async || Redirect::temporary("/a/broken")))
        .route("/loop", get(async || Redirect::to("/loop")))
        .route("/away", get(async |headers: HeaderMap| Redirect::to(&other_name(&headers))))
        .route("/hang", get(std::future::pending::<()>))
        .route(grpc::METHOD, post(health));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    port
}

/// The failing page of the same server, under another host name.
fn other_name(headers: &HeaderMap) -> String {
    format!("http://{}/a/broken", headers["host"].to_str().unwrap().replace("127.0.0.1", "localhost"))
}

async fn verdict(port: u16, probe: Value) -> String {
    let spec = from_value(json!({"name": "app", "ports": [{"name": "web", "containerPort": port}]})).unwrap();
    let result = Endpoint { spec: &spec, pod_ip: "127.0.0.1" }.probe(&from_value(probe).unwrap()).await;
    result.map_or_else(|error| format!("{error:#}"), |()| "passed".to_owned())
}

#[tokio::test]
async fn an_http_probe_is_judged_by_its_last_status_on_the_same_host() {
    let port = workload().await;
    for (path, expected) in [
        ("", "passed"),
        ("a/broken", "HTTP status 503"),
        ("/a/relative", "HTTP status 503"),
        ("/moved", "HTTP status 503"),
        ("/away", "passed"),
        ("/loop", "stopped after 10 redirects"),
        ("/picky", "HTTP status 400"),
        ("/hang", "timed out after 1s"),
    ] {
        assert_eq!(verdict(port, json!({"httpGet": {"port": "web", "path": path}})).await, expected, "{path}");
    }
}

#[tokio::test]
async fn an_http_probe_sends_its_query_and_headers() {
    let port = workload().await;
    let headers = [("Host", "shop.test"), ("X-Token", "s3cret"), ("Accept", "")];
    let headers = headers.map(|(name, value)| json!({"name": name, "value": value}));
    let probe = json!({"httpGet": {"port": port, "path": "/picky?a=b c", "httpHeaders": headers}});
    assert_eq!(verdict(port, probe).await, "passed");
}

#[tokio::test]
#[expect(deprecated)]
async fn an_https_probe_takes_a_self_signed_certificate_for_another_name() {
    let identity = rcgen::generate_simple_self_signed(["elsewhere.test".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let connection = rustls::ServerConnection::new(Arc::new(config)).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, listener.accept().unwrap().0);
        BufReader::new(&mut stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    });
    assert_eq!(verdict(port, json!({"httpGet": {"port": port, "scheme": "HTTPS"}})).await, "passed");
}

#[tokio::test]
async fn a_tcp_probe_needs_an_open_port() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let probe = |port: Value| json!({"tcpSocket": {"port": port}});
    assert!(verdict(port, probe(port.into())).await.contains("refused"));
    let _listener = socket.listen(1).unwrap();
    assert_eq!(verdict(port, probe("web".into())).await, "passed");
    assert_eq!(verdict(port, probe("db".into())).await, r#"the container has no port named "db""#);
    assert_eq!(verdict(port, probe(70000.into())).await, "70000 is not a port");
}

#[tokio::test]
async fn a_grpc_probe_needs_its_service_to_be_serving() {
    let port = workload().await;
    for (service, expected) in [("", "passed"), ("down", "the service is not serving"), ("x", "gRPC status NotFound")] {
        assert_eq!(verdict(port, json!({"grpc": {"port": port, "service": service}})).await, expected);
    }
}

#[tokio::test]
async fn an_http_hook_succeeds_on_any_answer() {
    let hook = from_value(json!({"httpGet": {"port": workload().await, "path": "/a/broken"}})).unwrap();
    assert!(Endpoint { spec: &Container::default(), pod_ip: "127.0.0.1" }.hook(&hook).await.is_ok());
}

#[test]
fn a_launch_failure_does_not_quote_the_command() {
    let status =
        tonic::Status::unknown(r#"runc create failed: exec: "login s3cret": executable file not found in $PATH"#);
    assert_eq!(launch_failure(&status), "executable file not found");
}
