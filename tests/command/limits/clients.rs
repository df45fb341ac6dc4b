//! Clients that misbehave against `podspan demo`, while one that behaves must still be served.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// What is left of the agent's 20 MiB when it is at rest.
const GROWTH_LIMIT_KIB: u64 = 5 << 10;
/// Only so that a failure is not a hang.
const PATIENCE: Duration = Duration::from_secs(90);
const LIST: &str = "/api/v1/startups";

struct Demo {
    process: Child,
    api: String,
    metrics: String,
    kib_at_rest: u64,
}

impl Demo {
    fn start() -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_podspan"));
        command.args(["demo", "--api-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]).env_clear();
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let printed = lines.take_while(|line| !line.starts_with("Serving")).collect::<Vec<_>>().join("\n");
        let address = |label: &str| printed.split(label).nth(1).unwrap().split('/').nth(2).unwrap().to_owned();
        let mut demo = Self { process, api: address("\nStartups"), metrics: address("\nMetrics"), kib_at_rest: 0 };
        until(|| get(&demo.api, LIST).contains("\"starting\""));
        demo.kib_at_rest = demo.kib();
        demo
    }

    fn kib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    fn assert_small(&self) {
        let growth = self.kib().saturating_sub(self.kib_at_rest);
        println!("grew by {growth} KiB from {}", self.kib_at_rest);
        assert!(growth < GROWTH_LIMIT_KIB);
    }

    /// Both ports answer, the engine's work shows in the API, and memory has not grown.
    fn assert_unharmed(&self) {
        assert!(get(&self.metrics, "/healthz").contains("200 OK"));
        until(|| get(&self.metrics, "/metrics").contains("podspan_startups_total"));
        let mut first = None;
        until(|| {
            self.assert_small();
            let list = get(&self.api, LIST).split_once("{\"startups\":").map(|(_, list)| list.to_owned());
            list.is_some_and(|list| *first.get_or_insert_with(|| list.clone()) != list)
        });
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE);
        sleep(Duration::from_millis(200));
    }
}

/// The server may hang up before it has all been sent.
fn send(address: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    stream.write_all(bytes.as_ref()).ok();
    stream
}

fn crowd(count: usize, address: &str, bytes: impl AsRef<[u8]>) -> Vec<TcpStream> {
    (0..count).map(|_| send(address, &bytes)).collect()
}

/// As much of the reply as comes.
fn get(address: &str, path: &str) -> String {
    let mut reply = String::new();
    send(address, format!("GET {path} HTTP/1.0\r\n\r\n")).read_to_string(&mut reply).ok();
    reply
}

fn request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\n\r\n")
}

fn status(mut stream: &TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

/// HTTP/2 by hand, since no library would behave so badly.
mod http2 {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_HEADERS: u8 = 4;

    fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    }

    /// Eight requests that never end, with large headers, from a client that has no room for any reply.
    pub fn stalled(method: &str, path: &str, body: &[&[u8]]) -> Vec<u8> {
        let padding = "a".repeat(126);
        let named = [(":method", method), (":scheme", "http"), (":path", path), ("content-type", "application/grpc")];
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
        };
        let headers: Vec<u8> = named.into_iter().chain([("padding", &*padding); 80]).flat_map(literal).collect();
        let window_of_zero = [0, 4, 0, 0, 0, 0];
        let mut bytes = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(SETTINGS, 0, 0, &window_of_zero)[..]].concat();
        for stream in (1..16).step_by(2) {
            bytes.extend(frame(HEADERS, END_HEADERS, stream, &headers));
            bytes.extend(body.iter().flat_map(|part| frame(DATA, 0, stream, part)));
        }
        bytes
    }
}

#[test]
fn connections_that_say_nothing_or_half_a_request_make_way() {
    let demo = Demo::start();
    let half = format!("GET / HTTP/1.1\r\nLong: {}", "a".repeat(15_000));
    let _held = [&demo.api, &demo.metrics].map(|port| [crowd(50, port, ""), crowd(50, port, &half)]);
    demo.assert_unharmed();
}

#[test]
fn readers_that_never_read_make_way() {
    let demo = Demo::start();
    let _held =
        [crowd(40, &demo.api, request(LIST).repeat(20)), crowd(40, &demo.metrics, request("/metrics").repeat(20))];
    demo.assert_unharmed();
}

#[test]
fn streams_past_the_limit_are_refused_and_leave_room_for_other_requests() {
    let demo = Demo::start();
    let open = || Some(send(&demo.api, request("/api/v1/watch"))).filter(|stream| status(stream) == "200");
    let mut streams: Vec<_> = (0..100).filter_map(|_| open()).collect();
    assert_eq!(streams.len(), 16);
    let refusal = get(&demo.api, "/api/v1/watch");
    assert!(refusal.contains("429 Too") && refusal.contains("retry-after: 1"), "{refusal}");
    demo.assert_unharmed();
    streams.pop();
    until(|| open().is_some());
}

#[test]
fn http2_clients_that_open_all_they_can_and_take_nothing_make_way() {
    const REFLECTION: &str = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    let list_services: &[u8] = &[0, 0, 0, 0, 2, 0x3a, 0];
    let demo = Demo::start();
    for bytes in [
        http2::stalled("GET", LIST, &[]),
        http2::stalled("POST", "/podspan.v1.Startups/ListStartups", &[&[0; 5]]),
        http2::stalled("POST", "/podspan.v1.Startups/WatchStartups", &[&[0; 5]]),
        http2::stalled("POST", "/podspan.v1.Startups/GetStartup", &[&[0, 0, 0, 15, 0], &[0; 3800]]),
        http2::stalled("POST", REFLECTION, &[&list_services.repeat(1000)]),
        http2::stalled("POST", REFLECTION, &list_services.repeat(1000).chunks(1).collect::<Vec<_>>()),
    ] {
        let _held = crowd(32, &demo.api, bytes);
        demo.assert_unharmed();
    }
}

#[test]
fn oversized_requests_are_not_taken_in() {
    let demo = Demo::start();
    let filling = "a".repeat(16 << 20);
    for port in [&demo.api, &demo.metrics] {
        let head = |size: usize| format!("GET /nothing HTTP/1.1\r\nLong: {}\r\n\r\n", &filling[..size]);
        assert_eq!([16_000, 40_000].map(|size| status(&send(port, head(size)))), ["404", "431"]);
        let post = "POST /podspan.v1.Startups/GetStartup HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n";
        let _held = [send(port, head(filling.len())), send(port, format!("{post}\0\x01\0\0\0{filling}"))];
        demo.assert_unharmed();
    }
}

#[test]
fn a_flood_of_requests_is_refused_and_stops_neither_the_probes_nor_the_engine() {
    let demo = Demo::start();
    // Its threads end with the demo. It tells of each refusal.
    let flood = |port: &str, path: &str| {
        let (mut stream, requests) = (send(port, ""), request(path).repeat(100));
        stream.set_write_timeout(None).unwrap();
        let lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
        let (tell, refusals) = mpsc::channel();
        spawn(move || lines.filter(|line| line.ends_with("429 Too Many Requests")).try_for_each(|_| tell.send(())));
        spawn(move || while stream.write_all(requests.as_bytes()).is_ok() {});
        refusals
    };
    let refusals = flood(&demo.metrics, "/nothing");
    refusals.recv_timeout(PATIENCE).unwrap();
    (0..2000).for_each(|_| assert!(get(&demo.metrics, "/healthz").contains("200 OK")));
    let _more = [flood(&demo.api, LIST), flood(&demo.api, "/"), flood(&demo.metrics, "/metrics")];
    demo.assert_unharmed();
}
