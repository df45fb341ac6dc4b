use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::*;
use crate::api::sample::{ready, starting};
use crate::api::steps_client::StepsClient;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};

/// `shop-1` has been starting since 1 s after the epoch, and `shop-2` is Ready.
fn store() -> Store {
    let store = Store::new(9, usize::MAX);
    store.put(Arc::new(Startup { start: Time(1_000_000), ..starting(1) }));
    store.put(Arc::new(ready(2)));
    store
}

fn request() -> ReportStepRequest {
    ReportStepRequest {
        uid: "uid-1".into(),
        kind: "cni.ipam".into(),
        start: Some(Time(0).into()),
        end: Some(Time(2_000_000).into()),
        attributes: [("pool".into(), "a".into())].into(),
        ..Default::default()
    }
}

async fn listen(path: &Path) -> anyhow::Result<mpsc::Receiver<Fact>> {
    let (sender, facts) = mpsc::channel(9);
    start(&Options { report_socket: Some(path.into()) }, store(), sender).await.map(|()| facts)
}

async fn post_json(path: &Path, body: &str) -> String {
    let mut stream = UnixStream::connect(path).await.unwrap();
    let head = format!("POST /api/v1/steps HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all((head + body).as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn both_protocols_make_the_same_fact() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s");
    let mut facts = listen(&path).await.unwrap();
    let mut client = StepsClient::connect(format!("unix://{}", path.display())).await.unwrap();
    assert_eq!(client.report_step(request()).await.unwrap().into_inner().trace_id, "01".repeat(16));
    let fact = facts.try_recv().unwrap();
    let What::Reported(step) = &fact.what else { panic!("{fact:?}") };
    assert_eq!((fact.at, fact.source, &*fact.pod), (Time(0), Source::Reported, "uid-1"));
    assert_eq!(step.attributes, [("podspan.reported.pool".into(), "a".into())]);

    let by_name = ReportStepRequest { uid: "".into(), namespace: "default".into(), name: "shop-1".into(), ..request() };
    assert!(post_json(&path, &json!(by_name).to_string()).await.contains("200 OK"));
    assert_eq!(facts.try_recv().unwrap(), fact);
    let refused = post_json(&path, r#"{"start": "yesterday"}"#).await;
    assert!(refused.contains("400 Bad") && refused.contains("start: "), "{refused}");
}

#[tokio::test]
async fn only_a_stale_socket_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let [stale, file] = ["stale", "file"].map(|name| directory.path().join(name));
    drop(std::os::unix::net::UnixListener::bind(&stale).unwrap());
    listen(&stale).await.unwrap();
    assert_eq!(stale.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    assert!(format!("{:#}", listen(&stale).await.unwrap_err()).contains("another program"));

    std::fs::write(&file, "mine").unwrap();
    assert!(format!("{:#}", listen(&file).await.unwrap_err()).contains("not a socket"));
    assert_eq!(std::fs::read_to_string(file).unwrap(), "mine");
}

#[test]
fn refusals_name_the_field() {
    let (sender, mut facts) = mpsc::channel(9);
    let mut intake = Intake::new(store(), sender);
    let mut refusal = |change: &dyn Fn(&mut ReportStepRequest)| {
        let mut request = request();
        change(&mut request);
        intake.report(&request).unwrap_err()
    };
    for kind in ["", "Ipam", "9a", "a b", &"a".repeat(64), "pull", "stuck", "pod.startup", "wait.mine"] {
        assert!(refusal(&|it| it.kind = kind.into()).message().starts_with("kind:"), "{kind}");
    }
    for (field, status) in [
        ("uid:", refusal(&|it| it.uid.clear())),
        ("uid:", refusal(&|it| it.name = "shop-1".into())),
        ("subject:", refusal(&|it| it.subject = "a".repeat(129))),
        ("subject:", refusal(&|it| it.subject = "a\n".into())),
        ("start:", refusal(&|it| it.start = None)),
        ("end: is before start", refusal(&|it| it.start = Some(Time(3_000_000).into()))),
        ("end: is before the startup", refusal(&|it| it.end = it.start)),
        ("end: is in the future", refusal(&|it| it.end = Some((clock::now() + Micros::seconds(600)).into()))),
        ("attributes:", refusal(&|it| it.attributes.extend((0..16).map(|key| (key.to_string(), "".into()))))),
        ("attributes: a key", refusal(&|it| it.attributes.extend([("k".repeat(65), "".into())]))),
        ("attributes: a value", refusal(&|it| it.attributes.extend([("k".into(), "v".repeat(257))]))),
    ] {
        assert!(status.code() == Code::InvalidArgument && status.message().starts_with(field), "{field} {status}");
    }
    assert_eq!(refusal(&|it| it.uid = "uid-2".into()).code(), Code::FailedPrecondition);
    assert_eq!(refusal(&|it| it.uid = "uid-3".into()).code(), Code::NotFound);
    assert!(facts.try_recv().is_err());
}

#[test]
fn the_queue_and_the_startup_each_have_a_limit() {
    let (sender, mut facts) = mpsc::channel(REPORTED_STEP_LIMIT - 1);
    let mut intake = Intake::new(store(), sender);
    let mut code = || intake.report(&request()).map_or_else(|status| status.code(), |_| Code::Ok);
    (1..REPORTED_STEP_LIMIT).for_each(|_| assert_eq!(code(), Code::Ok));
    assert_eq!(code(), Code::ResourceExhausted);
    facts.try_recv().unwrap();
    assert_eq!(code(), Code::Ok);
    assert_eq!(code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn a_body_is_limited_by_its_size_however_deep_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s");
    let _facts = listen(&path).await.unwrap();
    let body = json!(request()).to_string();
    let padded = |size: usize| body.clone() + &" ".repeat(size - body.len());
    assert!(post_json(&path, &padded(REQUEST_LIMIT)).await.contains("200 OK"));
    assert!(post_json(&path, &padded(REQUEST_LIMIT + 1)).await.contains("at most 16384 bytes"));
    let deep = format!(r#"{{"attributes": {{"a": {}{}}}}}"#, "[".repeat(8000), "]".repeat(8000));
    assert!(post_json(&path, &deep).await.contains("attributes.a: invalid type"));
}
