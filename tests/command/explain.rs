//! `podspan explain --agent`, against the demo and against an agent that says what a test tells it to.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

const PODSPAN: &str = env!("CARGO_BIN_EXE_podspan");
const ESCAPES: &str = "\x1b]0;title\x07\x1b[2J\u{9b}31m\u{202e}\r<b>text";

/// What it printed if it succeeded, and otherwise its complaint.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn explain(agent: &str, arguments: &str) -> Command {
    let mut command = Command::new(PODSPAN);
    command.env_clear().args(["explain", "--agent", agent]).args(arguments.split(' '));
    command
}

struct Demo(Child);

impl Demo {
    fn start() -> (Self, String) {
        let arguments = ["demo", "--api-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"];
        let mut demo = Self(Command::new(PODSPAN).env_clear().args(arguments).stdout(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(demo.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let printed: Vec<_> = lines.take_while(|line| !line.starts_with("Serving")).collect();
        let address = printed.iter().find(|line| line.starts_with("Startups")).unwrap().split('/').nth(2).unwrap();
        (demo, format!("http://{address}"))
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Answers a list with `document` and a watch with `events`.
fn fake_agent(status: u16, document: Value, events: &[Value]) -> String {
    let events: String = events.iter().map(|event| format!(":\n\ndata: {event}\n\n")).collect();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = if head[0].contains("/watch") { events.clone() } else { document.to_string() };
            stream.write_all(format!("HTTP/1.1 {status} \r\nConnection: close\r\n\r\n{body}").as_bytes()).unwrap();
        }
    });
    url
}

fn startup(current: &str, finished: bool) -> Value {
    let (start, end) = ("2026-01-01T00:00:00Z", "2026-01-01T00:00:02Z");
    let step = json!({"id": "1", "kind": current, "subject": ESCAPES, "outcome": "error", "reason": ESCAPES,
        "message": ESCAPES, "start": start, "end": end, "criticalSeconds": 2.0});
    json!({
        "pod": {"namespace": ESCAPES, "name": "web-0", "node": ESCAPES, "workloadKind": "StatefulSet", "workloadName": "web"},
        "outcome": if finished { "ready" } else { "starting" }, "start": start, "end": finished.then_some(end),
        "traceId": "1", "durationSeconds": 2.0, "message": ESCAPES, "currentStep": step, "steps": [step],
    })
}

fn assert_stays_text(printed: &str) {
    assert!(printed.contains("<b>text"), "{printed:?}");
    assert!(!printed.contains(|it: char| it != '\n' && it.is_control() || it == '\u{202e}'), "{printed:?}");
}

#[test]
fn the_demos_pods_and_workloads_are_explained() {
    let (_demo, url) = Demo::start();
    let pod = outcome(&mut explain(&url, "shop-cni900")).unwrap();
    assert!(pod.contains("readiness_probe app") && pod.contains("Largest causes") && !pod.contains('\x1b'), "{pod}");

    let document = outcome(&mut explain(&url, "pod/shop-cni900 -o json")).unwrap();
    let document: Value = serde_json::from_str(&document).unwrap();
    assert_eq!(document["startups"].as_array().unwrap().len(), 1);
    assert_eq!(document["startups"][0]["pod"]["name"], "shop-cni900");

    let workload = outcome(&mut explain(&url, "deploy/checkout -n store")).unwrap();
    assert!(workload.starts_with("store/checkout: ") && workload.contains(" p90 "), "{workload}");
    assert!(workload.contains("The slowest:\nstore/checkout-"), "{workload}");

    for absent in ["deploy/checkout -n other", "sts/checkout", "checkout"] {
        assert!(outcome(&mut explain(&url, absent)).unwrap_err().contains("has no startup of"), "{absent}");
    }
}

#[test]
fn no_color_has_the_last_word() {
    let url = fake_agent(200, json!({"startups": [startup("pull", true)]}), &[]);
    let mut command = explain(&url, "web-0");
    assert!(outcome(command.env("CLICOLOR_FORCE", "1")).unwrap().contains('\x1b'));
    assert!(!outcome(command.env("NO_COLOR", "1")).unwrap().contains('\x1b'));
}

#[test]
fn escapes_in_an_answer_or_a_refusal_stay_text() {
    let url = fake_agent(200, json!({"startups": [startup("pull", true)]}), &[]);
    assert_stays_text(&outcome(&mut explain(&url, "web-0")).unwrap());
    assert_stays_text(&outcome(&mut explain(&url, "sts/web")).unwrap());
    let url = fake_agent(429, json!({"error": ESCAPES}), &[]);
    assert_stays_text(&outcome(&mut explain(&url, "web-0")).unwrap_err());
}

#[test]
fn following_in_a_pipe_prints_each_change_and_then_the_waterfall() {
    let events = [startup("pull", false), startup("pull", false), startup("start", false), startup("start", true)];
    let url = fake_agent(200, json!({"startups": []}), &events);
    let printed = outcome(&mut explain(&url, "web-0 --follow")).unwrap();
    assert_stays_text(&printed);
    let (changes, waterfall) = printed.split_once("\n\n").unwrap();
    let steps: Vec<_> = changes.lines().map(|line| line.split_whitespace().nth(2).unwrap()).collect();
    assert_eq!(steps, ["pull", "start"]);
    assert!(waterfall.contains("ready in 2.00 s"), "{waterfall}");

    let url = fake_agent(200, json!({"startups": [events[0]]}), &events[..3]);
    assert!(outcome(&mut explain(&url, "web-0 --follow")).unwrap_err().contains("stopped before the startup ended"));
}

#[test]
fn mistakes_are_told_their_cure() {
    let url = fake_agent(200, json!({"status": "ok"}), &[]);
    for (agent, arguments, cure) in [
        (&*url, "web-0", "podspan's API port"),
        (&url, "svc/web", "the kind must be"),
        (&url, "deploy/web --follow", "name a pod"),
        (&url.replace("http://", ""), "web-0", "write it as http://"),
    ] {
        let complaint = outcome(&mut explain(agent, arguments)).unwrap_err();
        assert!(complaint.contains(cure), "{complaint}");
    }
}

#[cfg(unix)]
#[test]
fn as_a_plugin_it_goes_by_kubectls_name_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-podspan");
    std::os::unix::fs::symlink(PODSPAN, &plugin).unwrap();
    let help = outcome(Command::new(plugin).args(["explain", "--help"])).unwrap();
    assert!(help.contains("Usage: kubectl podspan explain"), "{help}");
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(outcome(Command::new(PODSPAN).args(["completions", shell])).unwrap().contains("agent-namespace"));
    }
}

#[test]
fn the_demos_rollout_leads_with_its_cause_and_is_split_by_its_pods_own_traces() {
    let (_demo, url) = Demo::start();
    let text = outcome(&mut explain(&url, "deploy/storefront")).unwrap();
    assert!(text.starts_with("default/storefront  complete in 2m 53s") && text.contains("[sigterm_ignored]"), "{text}");

    let document = outcome(&mut explain(&url, "deploy/storefront -o json")).unwrap();
    let rollout = &serde_json::from_str::<Value>(&document).unwrap()["rollouts"][0];
    let of_kind =
        |list: &Value, kind: &str| list.as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap().clone();
    let (stopping, starting) =
        (of_kind(&rollout["causes"], "pod.termination"), of_kind(&rollout["causes"], "pod.startup"));
    for (seconds, expected) in [
        (&of_kind(&stopping["parts"], "stop")["seconds"], 60.0),
        (&of_kind(&stopping["parts"], "pre_stop")["seconds"], 30.0),
        (&of_kind(&rollout["causes"], "wait.min_ready")["seconds"], 45.0),
        (&of_kind(&starting["parts"], "wait.probe")["seconds"], 27.0),
        (&rollout["advice"][0]["savingSeconds"], 60.0),
    ] {
        assert!((seconds.as_f64().unwrap() - expected).abs() < 2.0, "{seconds} is not {expected}: {text}");
    }
    let times = |kind: &str, end: &str| -> Vec<Value> {
        let steps = rollout["steps"].as_array().unwrap().iter();
        steps.filter(|step| step["kind"] == kind).map(|step| step[end].clone()).collect()
    };
    assert_eq!(times("wait.min_ready", "end")[..2], times("pod.termination", "start")[1..], "a wave begins the next");
    assert!(outcome(&mut explain(&url, "deploy/storefront -o patch")).unwrap_err().contains("exit on SIGTERM"));
}

#[test]
fn top_asks_two_hundred_agents_and_names_the_one_that_is_silent() {
    let mut slow = startup("pull", true);
    slow["findings"] = json!([{"code": "image_missing", "summary": ESCAPES}]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = Command::new(PODSPAN);
    command.env_clear().args(["top", "--agent", &format!("http://{}", silent.local_addr().unwrap())]);
    for _ in 1..200 {
        command.args(["--agent", &fake_agent(200, json!({"startups": [slow]}), &[])]);
    }
    let output = command.output().unwrap();
    let [table, complaints] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && table.contains("statefulset/web") && table.contains(" 199 "), "{table}");
    assert_stays_text(&table);
    assert_eq!(complaints.lines().count(), 1);
    assert!(complaints.contains(&format!("no answer from {}", silent.local_addr().unwrap())), "{complaints}");
}

#[test]
fn top_says_when_a_fault_is_past_and_when_the_slowest_was_never_ready() {
    let (mut broken, mut mended) = (startup("pull", true), startup("pull", true));
    broken["findings"] = json!([{"code": "probe_wrong_port", "summary": "It asks port 81"}]);
    (broken["outcome"], broken["durationSeconds"]) = (json!("deleted"), json!(50.0));
    (mended["traceId"], mended["start"]) = (json!("2"), json!("2026-01-01T00:01:00Z"));
    let top = |startups: Value| {
        let url = fake_agent(200, json!({"startups": startups}), &[]);
        outcome(Command::new(PODSPAN).env_clear().args(["top", "--agent", &url])).unwrap()
    };
    let (before, after) = (top(json!([broken])), top(json!([broken, mended])));
    assert!(before.contains("The slowest was never Ready: deleted") && !before.contains("The latest"), "{before}");
    assert!(after.contains("The latest did not have this, and was Ready in 2.00 s"), "{after}");
    assert!(top(json!([startup("pull", false)])).contains("The slowest is still starting"));
}

#[test]
fn with_no_advice_the_patch_gives_way_to_the_finding() {
    let mut broken = startup("pull", false);
    broken["findings"] = json!([{"code": "probe_wrong_port", "summary": ESCAPES}]);
    let url = fake_agent(200, json!({"startups": [broken]}), &[]);
    let refusal = outcome(&mut explain(&url, "web-0 -o patch")).unwrap_err();
    assert!(refusal.contains("mend this by hand"), "{refusal}");
    assert_stays_text(&refusal);
}
