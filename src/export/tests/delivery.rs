//! Getting spans across, over each protocol, when things go right and when they do not.

use std::time::Duration;

use rcgen::generate_simple_self_signed;
use tonic::Code;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use super::collector::{Answer, Collector, INVALID, UNAVAILABLE};
use super::sample::{SPANS, shop};
use super::{PATIENCE, PROTOCOLS, dropped, exported, logged, scraped, until};
use crate::lifecycle::engine::Output;

#[tokio::test]
async fn a_trace_goes_out_unprompted_with_headers_and_gzip() {
    for (protocol, encoding) in PROTOCOLS.into_iter().zip(["grpc-encoding", "content-encoding"]) {
        let collector = Collector::start(&[], None).await;
        let variables = [
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=overridden"),
            ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "Authorization=Basic%20YQ==, tenant = a%2Cb,"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ];
        let mut exporter = collector.exporter(protocol, "", &variables);
        exporter.finished(&shop(1));
        until(|| collector.numbers() == [1]).await;
        let headers = &collector.log.lock().unwrap().attempts[0].1;
        assert_eq!(["authorization", "tenant", encoding].map(|name| &headers[name]), ["Basic YQ==", "a,b", "gzip"]);
    }
}

#[tokio::test]
async fn mutual_tls_needs_trust_on_both_sides() {
    let [server, client] = ["127.0.0.1", "podspan"].map(|name| generate_simple_self_signed([name.to_owned()]).unwrap());
    let directory = tempfile::tempdir().unwrap();
    let file = |name, pem: String| {
        std::fs::write(directory.path().join(name), pem.replace('\n', "\r\n")).unwrap();
        directory.path().join(name).display().to_string()
    };
    let (authority, certificate) = (file("ca", server.cert.pem()), file("cert", client.cert.pem()));
    let key = file("key", client.signing_key.serialize_pem());
    let trust = ("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.as_str());
    let misplaced_trust = ("OTEL_EXPORTER_OTLP_CERTIFICATE", certificate.as_str());
    let identity = [("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &*certificate), ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &*key)];
    let one_way =
        ServerTlsConfig::new().identity(Identity::from_pem(server.cert.pem(), server.signing_key.serialize_pem()));
    let mutual = one_way.clone().client_ca_root(Certificate::from_pem(client.cert.pem()));

    for protocol in PROTOCOLS {
        for (tls, variables, arrives) in [
            (&one_way, vec![trust], true),
            (&one_way, vec![misplaced_trust], false),
            (&mutual, vec![trust, identity[0], identity[1]], true),
            (&mutual, vec![trust], false),
        ] {
            let collector = Collector::start(&[], Some(tls.clone())).await;
            let mut exporter = collector.exporter(protocol, "", &variables);
            let metrics = exporter.metrics();
            exporter.finished(&shop(1));
            let failed = || scraped(&metrics, "podspan_export_failures_total{signal=\"traces\"}") > Some(0.0);
            until(|| exported(&metrics) > 0 || failed()).await;
            assert_eq!(collector.numbers() == [1], arrives, "{protocol} {variables:?}");
            assert_eq!(dropped(&metrics, "refused"), 0, "a failed handshake is retried");
        }
    }
}

#[tokio::test]
async fn an_outage_loses_nothing_and_is_logged_once() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(&[UNAVAILABLE; 3], None).await;
        let mut exporter = collector.exporter(protocol, "", &[]);
        exporter.finished(&shop(1));
        let log = logged(async { assert!(exporter.shutdown(PATIENCE).await) }).await;
        assert_eq!(collector.numbers(), [1]);
        assert_eq!(log.len(), 2, "{log:?}");
        assert!(log[0].contains("WARN") && log[0].contains(&collector.url) && log[1].ends_with("again"), "{log:?}");
    }
}

#[tokio::test]
async fn a_request_with_no_answer_is_sent_again() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(&[Answer::Silence], None).await;
        let mut exporter = collector.exporter(protocol, "", &[("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")]);
        exporter.finished(&shop(1));
        assert!(exporter.shutdown(PATIENCE).await);
        assert!(collector.numbers().contains(&1));
    }
}

#[tokio::test]
async fn throttling_is_obeyed_even_when_stopping() {
    for protocol in PROTOCOLS {
        let collector =
            Collector::start(&[Answer::Throttle(Code::Unavailable, 503, Duration::from_secs(1))], None).await;
        let mut exporter = collector.exporter(protocol, "", &[]);
        exporter.finished(&shop(1));
        assert!(exporter.shutdown(PATIENCE).await);
        let attempts = &collector.log.lock().unwrap().attempts;
        assert!(attempts[1].0 - attempts[0].0 >= Duration::from_secs(1));
    }
}

#[tokio::test]
async fn what_is_refused_or_rejected_is_counted_and_not_retried() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(&[INVALID, Answer::Partial(2, "too old".into())], None).await;
        let mut exporter = collector.exporter(protocol, "", &[("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")]);
        let metrics = exporter.metrics();
        (1..=3).for_each(|number| drop(exporter.finished(&shop(number))));
        assert!(!exporter.shutdown(PATIENCE).await);
        assert_eq!(collector.numbers(), [2, 3]);
        assert_eq!([dropped(&metrics, "refused"), dropped(&metrics, "rejected")], [SPANS, 2]);
        assert_eq!(exported(&metrics), 2 * SPANS - 2);
    }
}

#[tokio::test]
async fn a_full_queue_drops_whole_new_traces_and_no_exemplar_names_them() {
    for (flags, spans) in [("--trace-queue-bytes 4000", "1000"), ("", "14")] {
        let collector = Collector::start(&[], None).await;
        let mut exporter = collector.exporter("grpc", flags, &[("OTEL_BSP_MAX_QUEUE_SIZE", spans)]);
        let metrics = exporter.metrics();
        let log = logged(async { (1..=5).for_each(|number| drop(exporter.finished(&shop(number)))) }).await;
        assert!(!exporter.shutdown(PATIENCE).await);
        assert_eq!((collector.numbers(), log.len()), (vec![1, 2], 1));
        assert_eq!(dropped(&metrics, "queue_full"), 3 * SPANS);
        assert_eq!(scraped(&metrics, "podspan_export_queue_bytes"), Some(0.0));
        let (_, text) = metrics.render(Some("application/openmetrics-text"));
        assert!(text.contains(&shop(2).trace_id.to_string()) && !text.contains(&shop(5).trace_id.to_string()));
    }
}

#[tokio::test]
async fn waiting_for_room_loses_nothing() {
    let collector = Collector::start(&[UNAVAILABLE], None).await;
    let mut exporter = collector.exporter("http/protobuf", "", &[("OTEL_BSP_MAX_QUEUE_SIZE", "20")]);
    for number in 1..=30 {
        exporter.room().await;
        exporter.finished(&shop(number));
    }
    assert!(exporter.shutdown(PATIENCE).await);
    assert_eq!(collector.numbers(), Vec::from_iter(1..=30));
}

#[tokio::test]
async fn stopping_gives_up_on_a_silent_collector_and_says_so() {
    let collector = Collector::start(&[Answer::Silence], None).await;
    let mut exporter = collector.exporter("grpc", "", &[]);
    exporter.finished(&shop(1));
    let log = logged(async { assert!(!exporter.shutdown(Duration::from_millis(50)).await) }).await;
    assert!(log[0].ends_with("stopping with 5 spans undelivered"), "{log:?}");
}

#[tokio::test]
async fn a_web_page_is_not_taken_for_a_receiver() {
    let collector = Collector::start(&[], None).await;
    let page = format!("{}/page?token=canary", collector.url);
    let mut exporter = collector.exporter("http/protobuf", "", &[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &page)]);
    exporter.finished(&shop(1));
    let log = logged(async { assert!(!exporter.shutdown(PATIENCE).await) }).await;
    assert!(log[0].contains("a web page") && log[0].contains("PROTOCOL=grpc") && !log[0].contains("canary"), "{log:?}");
}

#[tokio::test]
async fn a_trace_departs_only_by_the_collectors_verdict_and_can_be_sent_by_the_next_process() {
    let collector = Collector::start(&[Answer::Partial(1, "too old".into()), INVALID, Answer::Silence], None).await;
    let mut exporter = collector.exporter("grpc", "", &[("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")]);
    assert!(exporter.export(&Output::Progress(shop(1).into())).is_none());
    let traces = [1, 2, 3].map(|number| exporter.export(&Output::Finished(shop(number).into())).unwrap());
    assert_eq!(traces.each_ref().map(|trace| (trace.number, trace.spans)), [(0, SPANS), (1, SPANS), (2, SPANS)]);
    let departed = exporter.departed();
    until(|| collector.attempts().len() == 3).await;
    assert!(!exporter.shutdown(Duration::ZERO).await);
    assert_eq!(*departed.borrow(), 2);

    let exporter = collector.exporter("grpc", "", &[("OTEL_BSP_MAX_QUEUE_SIZE", "7")]);
    let (metrics, departed) = (exporter.metrics(), exporter.departed());
    let resend = || exporter.resend(SPANS, traces[2].encoded.clone()).map(|trace| trace.number);
    assert_eq!([resend(), resend()], [Some(0), None]);
    exporter.shutdown(PATIENCE).await;
    assert_eq!((collector.numbers(), *departed.borrow()), (vec![1, 3], 1));
    assert_eq!([exported(&metrics), dropped(&metrics, "queue_full")], [SPANS, SPANS]);
}
