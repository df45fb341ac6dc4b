//! The binary, as a user runs it, with no node.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Output, Stdio};

const SHOP: &str = include_str!("../recordings/shop.jsonl");

fn podspan(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podspan"));
    command.args(arguments).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn replay(recording: &str) -> (Output, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, recording).unwrap();
    let output = podspan(&["replay", file.path().to_str().unwrap(), "--output", "json"]).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let (out, errors) = (text(&output.stdout), text(&output.stderr));
    (output, out, errors)
}

fn get(address: &str, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn the_demo_says_what_it_is_draws_a_startup_and_serves_it() {
    let mut demo =
        Running(podspan(&["demo", "--api-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]).spawn().unwrap());
    let lines = BufReader::new(demo.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let printed = lines.take_while(|line| !line.starts_with("Serving")).collect::<Vec<_>>().join("\n");
    assert!(printed.starts_with("This is a recording") && printed.contains("readiness_probe app"), "{printed}");

    let address = |label: &str| printed.split(label).nth(1).unwrap().split('/').nth(2).unwrap();
    let today = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let reply = get(address("\nStartups"), "/api/v1/startups?pod=shop-cni900");
    let document: serde_json::Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    let end: jiff::Timestamp = document["startups"][0]["end"].as_str().unwrap().parse().unwrap();
    assert!((today - 600..=today).contains(&end.as_second()), "{end}");
    assert!(get(address("\nMetrics"), "/metrics").contains("podspan_startups_total{outcome=\"ready\"}"));
}

#[test]
fn a_recording_cut_off_in_its_last_line_replays_with_a_warning() {
    let (_, whole, quiet) = replay(SHOP);
    let (output, cut, warning) = replay(&format!("{SHOP}{{\"seen\":17"));
    assert!(whole.contains("shop-cni900") && quiet.is_empty());
    assert_eq!((output.status.success(), cut), (true, whole));
    assert!(warning.contains("cut off"), "{warning}");
}

#[test]
fn a_damaged_line_is_named_and_what_precedes_it_is_kept() {
    let (output, document, error) = replay(&format!("{SHOP}damage\n{SHOP}"));
    assert_eq!((output.status.success(), document), (false, replay(SHOP).1));
    assert!(error.contains(&(SHOP.lines().count() + 1).to_string()), "{error}");
}

#[test]
fn an_unknown_version_is_refused_by_name() {
    let (output, document, error) = replay(&SHOP.replacen("\"version\":1", "\"version\":9", 1));
    assert_eq!((output.status.success(), &*document), (false, ""));
    assert!(error.contains("version 9"), "{error}");
}

#[cfg(target_os = "linux")]
#[test]
fn each_missing_source_is_named_once_and_the_agent_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = podspan(&["watch", "--api-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]);
    for flag in [
        "kubeconfig",
        "runtime-socket",
        "kubelet-root",
        "pod-log-root",
        "container-log-root",
        "cni-results-root",
        "netns-root",
        "state-dir",
    ] {
        command.arg(format!("--{flag}")).arg(folder.path().join(format!("no-{flag}")));
    }
    let mut agent = Running(command.spawn().unwrap());
    let mut log = String::new();
    let named = ["no-kubeconfig", "no-runtime-socket", "no-kubelet-root"];
    for line in BufReader::new(agent.0.stderr.as_mut().unwrap()).lines() {
        log += &(line.unwrap() + "\n");
        if named.iter().all(|path| log.contains(path)) {
            break;
        }
    }
    let metrics = log.split("metrics=").nth(1).unwrap().split(' ').next().unwrap();
    assert!(get(metrics, "/healthz").contains("200 OK"));
    assert!(get(metrics, "/metrics").contains("podspan_source_up{source=\"pods\"} 0"));
    for path in named {
        assert_eq!(log.lines().filter(|line| line.contains(path) && line.contains(&path[2..])).count(), 1, "{log}");
    }
}

fn startups(document: &str) -> Vec<serde_json::Value> {
    serde_json::from_str::<serde_json::Value>(document).unwrap()["startups"].as_array().unwrap().clone()
}

#[test]
fn joined_recordings_give_what_each_gives_alone() {
    let other = include_str!("../recordings/retries.jsonl");
    let sorted = |mut all: Vec<serde_json::Value>| {
        all.sort_by_key(|startup| startup["traceId"].to_string());
        all
    };
    let apart = sorted([startups(&replay(SHOP).1), startups(&replay(other).1)].concat());
    for joined in [format!("{SHOP}{other}"), format!("{other}\u{feff}{SHOP}{SHOP}")] {
        assert_eq!(sorted(startups(&replay(&joined).1)), apart);
    }

    let lines: Vec<_> = SHOP.lines().collect();
    let (first, second) = lines.split_at(lines.len() / 2);
    assert_eq!(replay(&[first, &lines[..1], second].concat().join("\n")).1, replay(SHOP).1, "rotated");
}

#[test]
fn a_filter_that_matches_nothing_fails() {
    for format in ["text", "json"] {
        let output =
            podspan(&["replay", "tests/recordings/shop.jsonl", "--pod", "nope", "-o", format]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("check --pod"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_standard_error_changes_no_exit_status() {
    let cut = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&cut, format!("{SHOP}{{")).unwrap();
    let cases: [(&[&str], _); 3] = [
        (&["replay", "/missing"], 1),
        (&["compare", "/missing", "-"], 2),
        (&["replay", cut.path().to_str().unwrap()], 0),
    ];
    for (arguments, status) in cases {
        let full = std::fs::File::create("/dev/full").unwrap();
        assert_eq!(podspan(arguments).stderr(full).output().unwrap().status.code(), Some(status), "{arguments:?}");
    }
}

#[test]
fn every_command_has_examples_and_takes_an_empty_variable_as_unset() {
    let help = |command: &str| String::from_utf8(podspan(&["help", command]).output().unwrap().stdout).unwrap();
    let overview = String::from_utf8(podspan(&["--help"]).output().unwrap().stdout).unwrap();
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|it| *it != "help").collect();
    assert!(commands.contains(&"explain"));
    for command in commands {
        assert!(help(command).contains("\nExample"), "{command}");
    }
    let replay_help = help("replay");
    let variables: Vec<_> = replay_help.split("[env: ").skip(1).map(|rest| rest.split('=').next().unwrap()).collect();
    assert!(variables.contains(&"PODSPAN_STUCK_AFTER"));
    let mut replay = podspan(&["replay", "tests/recordings/shop.jsonl"]);
    let output = replay.envs(variables.iter().map(|name| (name, ""))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_single_startup_can_be_compared() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, startups(&replay(SHOP).1).pop().unwrap().to_string()).unwrap();
    let path = file.path().to_str().unwrap();
    for (budget, status) in [("60s", 0), ("1s", 1)] {
        let output = podspan(&["compare", path, path, "--max-total", budget]).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
    }
}
