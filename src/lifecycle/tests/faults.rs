//! Recordings of the lab, in `tests/faults`, that invite a wrong answer.

use std::path::Path;
use std::sync::Arc;

use super::recordings;
use super::story::outputs;
use crate::api::trouble;
use crate::lifecycle::engine::Output;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};

fn replay(name: &str) -> Vec<Output> {
    outputs(recordings::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/faults/{name}.jsonl"))))
}

fn last(name: &str) -> Arc<Startup> {
    replay(name).last().unwrap().startup().clone()
}

/// The kind and reason of each failed step.
pub fn failures(startup: &Startup) -> Vec<(&str, &str)> {
    startup.steps.iter().filter_map(|step| Some((&*step.kind, step.failure.as_ref()?.reason))).collect()
}

/// How long the steps of this kind took, in milliseconds.
pub fn lengths(startup: &Startup, kind: &str) -> Vec<i64> {
    startup.steps.iter().filter(|step| step.kind == kind).map(|step| step.length(startup.as_of).0 / 1000).collect()
}

#[test]
fn a_slow_config_map_has_not_failed() {
    let startup = last("invented-mount-failed");
    assert_eq!((failures(&startup), lengths(&startup, "wait.backoff")), (vec![], vec![]));
    assert_eq!(lengths(&startup, "volume").len(), 9);
}

#[test]
fn a_slow_disk_moves_no_sandboxs_start_and_widens_its_end() {
    // By the kubelet's log, in microseconds after 1,798,609,950 s.
    let truths = [("p0-0", 5_980_167, 6_866_428), ("p1-0", 8_072_826, 9_516_743), ("p1-1", 8_100_416, 9_025_755)];
    let (outputs, at) = (replay("slow-disk"), |micros: i64| Time(1_798_609_950_000_000 + micros));
    for (pod, start, end) in truths {
        let startup = outputs.iter().map(Output::startup).rfind(|it| it.subject.spec.name == pod).unwrap();
        let sandbox = startup.steps.iter().find(|step| step.kind == "sandbox").unwrap();
        assert!(sandbox.start.distance(at(start)) < Micros::millis(10), "{sandbox:?}");
        assert!(sandbox.end.unwrap().distance(at(end)) <= sandbox.uncertainty, "{sandbox:?}");
    }
}

#[test]
fn a_saturated_nodes_sandboxes_and_networks_lie_within_their_uncertainty() {
    // Three pods of a hundred. By the kubelet's log and the plugin's, in microseconds after 1,798,779,300 s.
    let truths = [
        ("crowd-21", "sandbox", 450_212, 4_952_993),
        ("crowd-49", "sandbox", 2_551_678, 12_903_991),
        ("crowd-49", "network", 3_689_979, 4_301_979),
        ("crowd-57", "sandbox", 2_551_539, 11_797_919),
        ("crowd-57", "network", 3_867_105, 4_433_800),
    ];
    assert_within_uncertainty("saturated", 1_798_779_300, &truths);
}

#[test]
fn sandboxes_that_a_frozen_agent_missed_lie_within_their_uncertainty() {
    // Three pods of a hundred. By the kubelet's log, in microseconds after 1,798,889,700 s.
    let truths = [
        ("frozen-12", "sandbox", 26_445_760, 28_022_171),
        ("frozen-35", "sandbox", 26_900_368, 31_020_301),
        ("frozen-46", "sandbox", 27_034_780, 34_693_417),
    ];
    assert_within_uncertainty("frozen", 1_798_889_700, &truths);
}

/// Each truth is a pod, a kind of step, and that step's start and end in microseconds after `second`.
fn assert_within_uncertainty(recording: &str, second: i64, truths: &[(&str, &str, i64, i64)]) {
    let (outputs, at) = (replay(recording), |micros: i64| Time(second * 1_000_000 + micros));
    for &(pod, kind, start, end) in truths {
        let startup = outputs.iter().map(Output::startup).rfind(|it| it.subject.spec.name == pod).unwrap();
        let step = startup.steps.iter().find(|step| step.kind == kind).unwrap();
        let error = step.start.distance(at(start)).max(step.end.unwrap().distance(at(end)));
        assert!(error <= step.uncertainty, "{pod}: {step:?}");
    }
}

#[test]
fn a_pod_does_not_queue_behind_its_own_second_container() {
    let startup = last("self-queue");
    assert_eq!(lengths(&startup, "wait.pull_queue"), [0; 0]);
    assert!(matches!(lengths(&startup, "pull")[..], [0, 4120..4160, 150..190]), "{:?}", lengths(&startup, "pull"));
    assert!(startup.advice.iter().all(|advice| advice.change != "parallel_pulls"));
}

#[test]
fn unlimited_parallel_pulls_never_queue() {
    let outputs = replay("parallel-unlimited");
    assert!(outputs.len() > 4);
    for startup in outputs.iter().map(Output::startup) {
        assert_eq!((lengths(startup, "wait.pull_queue").len(), lengths(startup, "pull").len()), (0, 1));
    }
}

#[test]
fn an_events_count_is_shared_among_the_instances() {
    let startup = last("probe-count-multiplied");
    let attempts = startup.steps.iter().filter(|step| step.kind == "probe.attempt");
    assert_eq!(attempts.map(|step| step.count).collect::<Vec<_>>(), [3; 6]);
}

#[test]
fn the_spans_of_a_stuck_pod_leave_no_hole() {
    let [Output::Stuck(stuck), Output::Finished(finished)] = &replay("stuck-trace-hole")[..] else { panic!() };
    let sent_then = stuck.steps.iter().filter(|step| stuck.announced.contains(&step.id));
    let sent_last = finished.steps.iter().filter(|step| !finished.announced.contains(&step.id));
    let mut spans: Vec<(Time, Time)> = sent_then.chain(sent_last).map(|it| (it.start, it.end.unwrap())).collect();
    spans.sort();
    let covered = spans.into_iter().fold(finished.start, |until, (start, end)| {
        assert!(start.since(until) < Micros::millis(50), "no span from {until} to {start}");
        until.max(end)
    });
    assert_eq!(covered, finished.as_of);
}

#[test]
fn a_memory_kill_outranks_the_probe_that_failed_before_it() {
    let startup = last("oom-called-probe-failed");
    assert_eq!(trouble::current_failure(&startup).unwrap().reason, "out_of_memory");
}

#[test]
fn a_container_that_the_kubelet_stopped_neither_crashed_nor_became_ready() {
    for name in ["evicted", "deadline"] {
        let startup = last(name);
        assert_eq!(failures(&startup), [("readiness_probe", "interrupted")], "{name}");
        assert_eq!((lengths(&startup, "wait.probe"), lengths(&startup, "wait.backoff")), (vec![], vec![]), "{name}");
    }
}

#[test]
fn crashes_before_a_moment_of_readiness_are_failed_steps() {
    assert_eq!(failures(&last("crashloop-ready")), [("run", "exited"); 2]);
}

#[test]
fn a_static_pod_waits_for_its_earlier_version_and_then_for_the_kubelets_retry() {
    let outputs = replay("static-update");
    let startup = outputs.iter().map(Output::startup).max_by_key(|startup| (startup.start, startup.as_of)).unwrap();
    let waits = ["wait.predecessor", "wait.backoff", "wait.unexplained"].map(|kind| lengths(startup, kind));
    assert_eq!(waits, [vec![7202], vec![7541], vec![]]);
    assert_eq!(startup.findings[0].code, "predecessor_stopping");
}

#[test]
fn a_static_pod_whose_manifest_is_removed_has_lost_no_sandbox() {
    let outputs = replay("static-removed");
    let finished = outputs.iter().filter(|output| matches!(output, Output::Finished(_))).map(Output::startup);
    let of_it = finished.filter(|startup| startup.subject.spec.name == "fixed-lab-node");
    assert_eq!(Vec::from_iter(of_it.map(|it| (it.outcome.name(), it.subject.restart))), [("ready", None); 3]);
}
