//! Each kind of reply, against what the OTLP specification asks of a client.

use std::time::{Duration, UNIX_EPOCH};

use tokio::io::AsyncReadExt;
use tonic::Code;

use super::collector::{Answer, Collector, UNAVAILABLE};
use super::sample::{SPANS, shop};
use super::{PATIENCE, PROTOCOLS, dropped, exported, logged, scraped, tick};
use crate::system::clock;

const HTTP: &str = "http/protobuf";
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq)]
enum Fate {
    Accepted,
    Retried,
    Dropped,
}

/// Sends one trace. Returns what became of it, and the pauses between its attempts in seconds.
async fn send(protocol: &str, script: &[Answer]) -> (Fate, Vec<f64>) {
    let collector = Collector::start(script, None).await;
    let mut exporter = collector.exporter(protocol, "", &[]);
    exporter.finished(&shop(1));
    tokio::time::timeout(HOUR, exporter.departed().changed()).await.unwrap().unwrap();
    let (metrics, attempts) = (exporter.metrics(), collector.attempts());
    let fate = match (attempts.len(), exported(&metrics), dropped(&metrics, "refused")) {
        (1, SPANS, 0) => Fate::Accepted,
        (2.., SPANS, 0) => Fate::Retried,
        (1, 0, SPANS) => Fate::Dropped,
        other => panic!("attempts, exported and refused: {other:?}"),
    };
    (fate, attempts.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect())
}

fn retried_if(retryable: bool) -> Fate {
    if retryable { Fate::Retried } else { Fate::Dropped }
}

#[tokio::test(start_paused = true)]
async fn only_the_retryable_grpc_codes_are_retried() {
    use Code::*;
    tick();
    for code in (1..=16).map(Code::from_i32) {
        let always = matches!(code, Cancelled | DeadlineExceeded | Aborted | OutOfRange | Unavailable | DataLoss);
        assert_eq!(send("grpc", &[Answer::Fail(code, 0)]).await.0, retried_if(always), "{code:?}");
        let with_retry_info = send("grpc", &[Answer::Throttle(code, 0, Duration::ZERO)]).await.0;
        assert_eq!(with_retry_info, retried_if(always || code == ResourceExhausted), "{code:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_retryable_http_statuses_are_retried() {
    tick();
    for status in [301, 307, 400, 401, 403, 404, 408, 413, 429, 500, 501, 502, 503, 504, 505] {
        for answer in [Answer::Fail(Code::Ok, status), Answer::Throttle(Code::Ok, status, Duration::ZERO)] {
            assert_eq!(send(HTTP, &[answer]).await.0, retried_if(matches!(status, 429 | 502..=504)), "{status}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_pause_doubles_to_its_limit_with_jitter_on_top_of_any_throttle() {
    tick();
    let throttle = Answer::Throttle(Code::ResourceExhausted, 429, Duration::from_secs(40));
    for protocol in PROTOCOLS {
        for (answer, asked) in [(UNAVAILABLE, 0.0), (throttle.clone(), 40.0)] {
            let (_, pauses) = send(protocol, &vec![answer; 13]).await;
            for (pause, longest) in pauses.iter().zip([0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]) {
                assert!((longest / 2.0..longest + 0.5).contains(&(pause - asked)), "{protocol}: {pauses:?}");
            }
            assert!(pauses[7..].iter().any(|pause| (pause - pauses[7]).abs() > 0.25), "no jitter: {pauses:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_seconds_or_a_date_in_any_of_its_three_forms() {
    tick();
    let soon = UNIX_EPOCH + Duration::from_nanos(clock::now().unix_nanos()) + Duration::from_secs(200);
    for (header, expected) in [
        (httpdate::fmt_http_date(soon).as_str(), 150.0..201.0),
        ("120", 120.0..121.0),
        ("Sunday, 06-Nov-67 08:49:37 GMT", 600.0..601.0),
        ("Sun Nov  6 08:49:37 2067", 600.0..601.0),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0.1..1.0),
        ("presently", 0.1..1.0),
    ] {
        let (_, pauses) = send(HTTP, &[Answer::ComeBack(header.to_owned())]).await;
        assert!(expected.contains(&pauses[0]), "{header}: {pauses:?}");
    }
}

#[tokio::test]
async fn an_empty_reply_is_a_success_and_an_oversized_one_is_final() {
    let long = "x".repeat(65 << 10);
    for (protocol, answer, expected) in [
        ("grpc", Answer::Partial(0, String::new()), Fate::Accepted),
        (HTTP, Answer::Partial(0, String::new()), Fate::Accepted),
        (HTTP, Answer::Page("text/plain", String::new()), Fate::Accepted),
        (HTTP, Answer::Page("application/x-protobuf", "no protobuf".into()), Fate::Dropped),
        ("grpc", Answer::Partial(1, long.clone()), Fate::Dropped),
        (HTTP, Answer::Partial(1, long.clone()), Fate::Dropped),
        (HTTP, Answer::Page("text/html", long), Fate::Dropped),
    ] {
        assert_eq!(send(protocol, &[answer]).await.0, expected, "{protocol}");
    }
}

#[tokio::test]
async fn a_warning_with_a_success_is_logged_once_and_is_no_failure() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(&vec![Answer::Partial(0, "near\n your quota".into()); 2], None).await;
        let mut exporter = collector.exporter(protocol, "", &[("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")]);
        let metrics = exporter.metrics();
        (1..=3).for_each(|number| drop(exporter.finished(&shop(number))));
        let log = logged(async { assert!(exporter.shutdown(PATIENCE).await) }).await;
        assert!(matches!(&log[..], [line] if line.contains("WARN") && line.ends_with("near your quota")), "{log:?}");
        assert_eq!((collector.numbers(), exported(&metrics)), (vec![1, 2, 3], 3 * SPANS));
        assert_eq!(scraped(&metrics, "podspan_export_failures_total{signal=\"traces\"}"), Some(0.0));
    }
}

#[tokio::test]
async fn a_connection_that_hangs_is_closed_and_another_is_made() {
    for protocol in PROTOCOLS {
        let (collector, port) = Collector::away();
        let listener = port.listen(16).unwrap();
        let variables = [("OTEL_EXPORTER_OTLP_TIMEOUT", "300"), ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2000")];
        let mut exporter = collector.exporter(protocol, "", &variables);
        // More than HTTP/2 sends before the peer allows it.
        (0..=255).for_each(|number| drop(exporter.finished(&shop(number))));
        let given_up = async {
            let (mut first, _) = listener.accept().await.unwrap();
            let _second = listener.accept().await.unwrap();
            first.read_to_end(&mut Vec::new()).await.unwrap();
        };
        tokio::time::timeout(PATIENCE, given_up).await.expect(protocol);
    }
}
