//! Files at and past each limit. The caps on memory and CPU time are the check that neither costs much.

use std::process::Command;

use serde_json::{Value, json};

const MIB: usize = 1 << 20;
const HEADER: &str = "{\"format\":\"podspan-recording\",\"version\":1}\n";
const BEGAN: i64 = 1_800_000_000_000_000;

/// What podspan prints, or its complaint. `FILE` holds the input. A cap ends it with a signal, which fails the test.
fn capped(mib: usize, arguments: &str, input: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("FILE"), input).unwrap();
    let script = format!("ulimit -d {} && ulimit -t 30 && exec \"$0\" {arguments}", mib << 10);
    let mut shell = Command::new("/bin/sh");
    let output = shell.args(["-c", &script, env!("CARGO_BIN_EXE_podspan")]).current_dir(&folder).env_clear().output();
    let output = output.unwrap();
    let [printed, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match output.status.code() {
        Some(0) => Ok(printed),
        Some(1 | 2) => Err(complaint),
        _ => panic!("{}: {complaint}", output.status),
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, String>, words: &str) {
    let complaint = result.err().expect("it was accepted");
    assert!(complaint.contains(words) && complaint.len() < 1000, "{complaint:.1000}");
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn fact(millis: usize, what: Value) -> String {
    let at = BEGAN + 1000 * millis as i64;
    format!("{}\n", json!({"seen": at, "fact": {"at": at, "source": "pods", "pod": "u", "what": what}}))
}

fn spec(containers: usize) -> String {
    let containers: Vec<_> = (0..containers).map(|index| json!({"name": format!("c{index}")})).collect();
    fact(0, json!({"spec": {"namespace": "default", "name": "big", "created": BEGAN, "containers": containers}}))
        + &fact(0, json!({"status": {}}))
}

fn container(millis: usize, name: usize, instance: usize, stage: Value) -> String {
    fact(millis, json!({"container": {"id": format!("{name}-{instance}"), "name": format!("c{name}"), "stage": stage}}))
}

/// The recording's one startup.
fn replay(facts: &str) -> Result<Value, String> {
    let document = capped(32, "replay FILE --output json", &format!("{HEADER}{facts}"))?;
    Ok(serde_json::from_str::<Value>(&document).unwrap()["startups"][0].take())
}

#[test]
fn a_recordings_line_may_be_one_mebibyte() {
    let line = fact(1, json!("pod_gone"));
    let padded = |length: usize| spec(1) + &" ".repeat(length - line.len()) + &line;
    assert_eq!(replay(&padded(MIB)).unwrap()["outcome"], "deleted");
    assert_refused(replay(&padded(MIB + 1)), "line 4: longer than the limit of 1 MiB");
    assert_refused(replay(&padded(64 * MIB)), "line 4: longer than the limit of 1 MiB");
    assert_refused(capped(32, "replay /dev/zero", ""), "not a podspan recording");
}

#[test]
fn nesting_in_a_recording_is_skipped_in_an_unknown_field_and_refused_in_a_known_one() {
    let deep = nested(500_000);
    let with = |field: &str| spec(1).replacen("\"name\":\"big\"", &format!("\"name\":\"big\",\"{field}\":{deep}"), 1);
    assert_eq!(replay(&with("unknown")).unwrap()["pod"]["name"], "big");
    assert_refused(replay(&with("claims")), "line 2: invalid type: sequence");
    assert_refused(capped(32, "replay FILE", &deep), "not a podspan recording");
}

#[test]
fn a_fact_seen_beyond_the_calendar_is_refused() {
    let seen = |seen: i64| {
        let gone = json!({"seen": seen, "fact": {"at": BEGAN + 1, "source": "pods", "pod": "u", "what": "pod_gone"}});
        replay(&format!("{}{gone}\n", spec(1)))
    };
    assert_eq!(seen(jiff::Timestamp::MAX.as_microsecond()).unwrap()["outcome"], "deleted");
    for beyond in [i64::MAX, i64::MIN, BEGAN * 1000] {
        assert_refused(seen(beyond), "line 4: `seen` is not in microseconds since 1970");
    }
}

#[test]
fn steps_past_four_hundred_are_counted_and_left_out() {
    let crashes = |containers: usize| {
        let life = |number: usize| {
            let stages = [json!("created"), json!("started"), json!({"exited": {"code": 1}})].into_iter().zip(1..);
            stages.map(move |(stage, at)| container(3 * number + at, number % containers, number, stage))
        };
        let startup = replay(&(spec(containers) + &(0..8 * containers).flat_map(life).collect::<String>())).unwrap();
        (startup["steps"].as_array().unwrap().len(), startup["omittedSteps"].as_u64().unwrap())
    };
    assert!(matches!(crashes(8), (100..400, 0)), "{:?}", crashes(8));
    assert!(matches!(crashes(128), (390..=400, 1000..)), "{:?}", crashes(128));
}

#[test]
fn a_pod_may_have_any_number_of_facts() {
    let some = |number: usize| {
        let (name, end) = (format!("{number:0>200}"), BEGAN + 1000 * number as i64);
        [
            container(number, 0, number, json!("created")),
            container(number, number, 0, json!({"exec_begun": {"exec": name}})),
            fact(number, json!({"volume": {"directory": name, "stage": "mounted"}})),
            fact(number, json!({"warning": {"id": name, "reason": "FailedMount", "message": name}})),
            fact(number, json!({"reported": {"kind": "mine", "subject": name, "end": end + 500, "attributes": []}})),
        ]
    };
    let facts = spec(1) + &(1..=20_000).flat_map(some).collect::<String>();
    let document = capped(12, "replay FILE --output json", &format!("{HEADER}{facts}")).unwrap();
    let document: Value = serde_json::from_str(&document).unwrap();
    let steps = document["startups"][0]["steps"].as_array().unwrap();
    assert_eq!(steps.iter().filter(|step| step["kind"] == "mine").count(), 32);
}

#[test]
fn each_list_in_a_spec_may_have_1024_items() {
    let replay = |lists: &[&str], count: usize| {
        let mut spec = json!({"name": "big", "created": BEGAN});
        for &list in lists {
            let is_named = matches!(list, "containers" | "volumes");
            let item = |name: String| if is_named { json!({"name": name}) } else { json!(name) };
            spec[list] = (0..count).map(|index| item(index.to_string())).collect();
        }
        let ready = json!({"status": {"ready": {"holds": true}, "containers_ready": {"holds": true}}});
        let facts = [fact(0, json!({"spec": spec})), fact(0, json!({"status": {}})), fact(9000, ready)].concat();
        capped(64, "replay FILE", &format!("{HEADER}{facts}"))
    };
    let lists = ["containers", "volumes", "claims", "readiness_gates"];
    assert!(replay(&lists, 1024).unwrap().contains("big"));
    for list in lists {
        assert_refused(replay(&[list], 1025), "line 2: a pod has more than the limit of 1024");
        assert_refused(replay(&[list], 50_000), "line 2: a pod has more than the limit of 1024");
    }
}

#[test]
fn a_document_to_compare_is_limited_in_size_and_objects_but_not_in_depth() {
    let startup = json!({
        "pod": {"name": "shop"}, "outcome": "ready", "start": "2026-01-01T00:00:00Z", "end": "2026-01-01T00:00:01Z"
    });
    let document = |unknown: &str| format!(r#"{{"startups": [{startup}], "unknown": {unknown}}}"#);
    let compare = |text: &str| capped(256, "compare FILE FILE", text);
    let padded = |length: usize| document("0") + &" ".repeat(length - document("0").len());
    let objects = |count: usize| document(&format!("[{}0]", "{},".repeat(count - 3)));
    for within in [padded(64 * MIB), objects(1_000_000), document(&nested(1_000_000))] {
        assert!(compare(&within).unwrap().contains("shop"));
    }
    assert_refused(compare(&padded(64 * MIB + 1)), "limit of 64 MiB or a million objects");
    assert_refused(compare(&objects(1_000_001)), "limit of 64 MiB or a million objects");
    assert_refused(capped(256, "compare /dev/zero FILE", ""), "limit of 64 MiB");
    assert_refused(compare(&format!(r#"{{"startups": {}}}"#, nested(1_000_000))), "invalid type: sequence");
}

/// No input here holds a pod, so one that is within the limits is read and then refused for that.
#[cfg(feature = "run")]
#[test]
fn a_manifest_is_limited_in_size_depth_documents_and_aliases() {
    const READ: &str = "the input holds no Pod";
    let run = |text: &str| capped(256, "run FILE --runtime-socket ./none --state-dir ./state", text);
    let object = |rest: &str| format!("apiVersion: v1\nkind: Other\n{rest}\n");
    let padded = |length: usize| object(&format!("#{}", " ".repeat(length - object("#").len())));
    let deep = |depth: usize| object(&format!("deep: {}", nested(depth - 1)));
    let documents = |count: usize| object("---").repeat(count - 1) + &object("");
    let aliases = |first: &str, levels: usize| {
        let level = |level: usize| format!("l{level}: &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(10));
        object(&format!("l0: &l0 {first}\n{}", (1..=levels).map(level).collect::<String>()))
    };
    let long = "a".repeat(MIB);
    for (within, past, words) in [
        (padded(8 * MIB), padded(8 * MIB + 1), "limit of 8 MiB"),
        (deep(64), deep(65), "64 levels"),
        (deep(64), deep(1_000_000), "64 levels"),
        (documents(4096), documents(4097), "4,096 documents"),
        (aliases("a", 5), aliases("a", 30), "250,000 values"),
        (aliases(&long, 1), aliases(&long, 4), "16 MiB of text"),
    ] {
        assert_refused(run(&within), READ);
        assert_refused(run(&past), words);
    }
}
