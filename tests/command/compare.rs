//! `podspan compare`, as a user runs it.

use std::process::Command;

use serde_json::{Value, json};

const SHOP: &str = include_str!("../recordings/shop.jsonl");
const CHAIN: &str = include_str!("../recordings/init-chain.jsonl");

/// The exit status, the output and the errors. `before` is also the standard input.
fn podspan(arguments: &str, before: &str, after: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("before"), before).unwrap();
    std::fs::write(folder.path().join("after"), after).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_podspan"));
    command.args(arguments.split_whitespace()).env_clear().current_dir(&folder);
    let output = command.stdin(std::fs::File::open(folder.path().join("before")).unwrap()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn compare(flags: &str, before: &str, after: &str) -> (i32, String, String) {
    podspan(&format!("compare before after {flags}"), before, after)
}

/// A ready startup of `shop/web` whose steps, each a kind, a subject and milliseconds, follow one another.
fn startup(pod: &str, steps: &[(&str, &str, i64)]) -> Value {
    let at = |millis| jiff::Timestamp::from_millisecond(millis).unwrap();
    let mut end = 0;
    let step = |&(kind, subject, millis): &(&str, &str, i64)| {
        end += millis;
        json!({"kind": kind, "subject": subject, "start": at(end - millis), "end": at(end)})
    };
    let steps: Vec<_> = steps.iter().map(step).collect();
    let pod = json!({"namespace": "shop", "name": pod, "workloadName": "web"});
    json!({"pod": pod, "outcome": "ready", "start": at(0), "end": at(end), "steps": steps})
}

fn document(startups: &[Value]) -> String {
    json!({"startups": startups}).to_string()
}

fn pulls(millis: &[i64]) -> String {
    document(&millis.iter().map(|&millis| startup("web-1", &[("pull", "app", millis)])).collect::<Vec<_>>())
}

#[test]
fn steps_are_matched_across_generated_names_summed_and_sorted_by_change() {
    let before = [
        ("volume", "kube-api-access-x7k2p", 100),
        ("dra", "web-1-gpu-4trnc", 1000),
        ("sandbox", "", 500),
        ("pull", "app", 2000),
        ("init", "get-https", 700),
    ];
    let after = [
        ("volume", "kube-api-access-bb9zq", 400),
        ("dra", "web-2-gpu-zz8wd", 500),
        ("sandbox", "", 599),
        ("pull", "app", 2000),
        ("pull", "app", 3000),
        ("post_start", "app", 1000),
    ];
    let (status, out, _) = compare("", &document(&[startup("web-1", &before)]), &document(&[startup("web-2", &after)]));
    assert_eq!(status, 0);
    insta::assert_snapshot!(out, @r"
    shop/web: 1 before, 1 after
        before      after     change  step
        4.30 s     7.50 s    +3.20 s  total (median)
        2.00 s     5.00 s    +3.00 s  pull/app
        0.00 s     1.00 s    +1.00 s  post_start/app (new)
        0.70 s     0.00 s    -0.70 s  init/get-https (gone)
        1.00 s     0.50 s    -0.50 s  dra/gpu
        0.10 s     0.40 s    +0.30 s  volume/kube-api-access
    Steps that changed by less than 0.10 s: 1
    ");
}

#[test]
fn a_recording_equals_its_document_however_either_was_saved() {
    let saved: Value = serde_json::from_str(&podspan("replay before --output json", SHOP, "").1).unwrap();
    let on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let (recording, saved) = (on_windows(SHOP), on_windows(&format!("{saved:#}")));
    let expected = compare("", SHOP, SHOP);
    assert!(expected.1.contains("22.67 s    22.67 s    +0.00 s  total (median)\nSteps that"), "{expected:?}");
    assert_eq!(podspan("compare - after", &recording, &saved), expected);
    assert_eq!(podspan("compare - after", &saved, &recording), expected);
}

#[test]
fn new_and_vanished_workloads_and_restarts_stand_apart() {
    let (status, out, _) = compare("", CHAIN, include_str!("../recordings/lost-sandbox.jsonl"));
    assert_eq!(status, 0);
    insta::assert_snapshot!(out.replace("    before      after     change  step\n", ""), @r"
    default/chain: gone, 1 before
        5.85 s          -          -  total (median)

    default/lost-early: new, 1 after
             -     7.53 s          -  total (median)

    default/lost-late: new, 1 after
             -     1.49 s          -  total (median)

    default/lost-late (restarts): new, 1 after
             -     3.26 s          -  total (median)
    ");
}

#[test]
fn each_statistic_is_exact_and_a_missing_step_took_no_time() {
    let times: Vec<_> = (1..=100).rev().map(|seconds| seconds * 1000).collect();
    for (statistic, time) in [("p50", "50"), ("p90", "90"), ("p99", "99"), ("max", "100"), ("mean", "50.5")] {
        let (_, out, _) = compare(&format!("--statistic {statistic} --max-total 1s"), CHAIN, &pulls(&times));
        assert!(out.ends_with(&format!("total is {time} s, over 1 s\n")), "{out}");
    }
    let one_cold = document(&[startup("a", &[("pull", "app", 9000)]), startup("b", &[]), startup("c", &[])]);
    assert_eq!(compare("--max-step pull=1s", CHAIN, &one_cold).0, 0);
    assert_eq!(compare("--max-step pull=1s --statistic max", CHAIN, &one_cold).0, 1);
}

#[test]
fn budgets_break_just_past_their_limits() {
    let after = document(&[startup("web-1", &[("pull", "app", 2000), ("pull", "proxy", 1000)])]);
    for (flags, before, expected) in [
        ("--max-total 3s", 2000, 0),
        ("--max-total 2999ms", 2000, 1),
        ("--max-step pull=3s --max-step pull/app=2s --max-step dra=0s", 2000, 0),
        ("--max-step pull=2999ms", 2000, 1),
        ("--max-step pull=3s --max-step pull/proxy=999ms", 2000, 1),
        ("--max-regression 50", 2000, 0),
        ("--max-regression 49.9%", 2000, 1),
        ("--max-regression 10", 2001, 0),
        ("--max-regression 10 --min-change 500ms", 2001, 1),
        ("--max-regression 0 --min-change 0s", 9000, 0),
    ] {
        let (status, out, errors) = compare(flags, &pulls(&[before]), &after);
        assert_eq!((status, out.ends_with("Within budget\n")), (expected, expected == 0), "{flags}: {out}{errors}");
    }
}

#[test]
fn a_startup_that_failed_or_never_finished_breaks_any_budget() {
    let failures = include_str!("../recordings/never-ready.jsonl");
    assert_eq!(compare("", failures, failures).0, 0);
    assert_eq!(compare("--max-total 1h", failures, CHAIN).0, 0);
    let (status, out, _) = compare("--max-total 1h", CHAIN, failures);
    assert_eq!(status, 1);
    assert!(out.contains("default/typo: new, 1 after\nNot ready after: 1 deleted\n"), "{out}");
    let lines = ["bad-init", "too-big", "typo"].map(|pod| format!("- default/{pod}: 1 did not become ready\n"));
    assert!(out.ends_with(&format!("Over budget\n{}", lines.concat())), "{out}");

    let half: Vec<_> = CHAIN.lines().take(CHAIN.lines().count() / 2).collect();
    let (status, out, _) = compare("--max-regression 10", CHAIN, &half.join("\n"));
    assert_eq!((status, out.contains("Not ready after: 1 starting")), (1, true), "{out}");
}

#[test]
fn bad_input_and_a_gate_with_nothing_to_judge_are_errors() {
    let (damaged, huge) = (format!("{CHAIN}oops\n{{}}\n"), " ".repeat((64 << 20) + 1));
    for (flags, after, message) in [
        ("--max-total 1h", r#"{"startups": []}"#, "AFTER has no first startup"),
        ("--max-regression 10", SHOP, "nothing to judge"),
        ("--max-step pul=1s", CHAIN, "unknown kind `pul`"),
        ("--max-step pull/ap=1s", CHAIN, "`ap`, which is the subject of no step"),
        ("--max-step pull", CHAIN, "such as pull=5s"),
        ("--max-regression NaN", CHAIN, "expected a percentage"),
        ("--min-change 2s", CHAIN, "--max-regression"),
        ("", "", "after is neither a recording nor an API document"),
        ("", r#"{"kind": "Pod"}"#, "missing field `startups`"),
        ("", r#"{"startups": [{}]}"#, "a startup names no pod"),
        ("", &damaged, "after, line"),
        ("", &huge, "limit of 64 MiB"),
    ] {
        let (status, out, errors) = compare(flags, CHAIN, after);
        assert_eq!((status, &*out, errors.contains(message)), (2, "", true), "{message}: {errors}");
    }
    assert_eq!(podspan("compare - -", CHAIN, "").0, 2);
    assert_eq!(podspan("compare before absent", CHAIN, "").0, 2);
}

#[test]
fn users_text_stays_text() {
    let after = document(&[startup("web-1", &[("pull", "app", 1000), ("pull", "\x1b[2J`|<b>\n# @all", 2000)])]);
    assert!(compare("", &pulls(&[1000]), &after).1.contains("pull/\u{fffd}[2J`|<b> # @all (new)\n"));
    let (status, out, _) = compare("--output markdown --max-regression 10", &pulls(&[1000]), &after);
    assert_eq!(status, 1);
    insta::assert_snapshot!(out.replace('\u{fffd}', "?"), @r"
    ### `shop/web`: 1 before, 1 after

    | step | before | after | change |
    | --- | ---: | ---: | ---: |
    | total (median) | 1.00 s | 3.00 s | +2.00 s |
    | `pull/?[2J??<b> # @all` (new) | 0.00 s | 2.00 s | +2.00 s |

    Steps that changed by less than 0.10 s: 1

    ### Over budget

    - `shop/web`: the median total rose by 2.00 s from 1.00 s, over 10%
    ");
}
