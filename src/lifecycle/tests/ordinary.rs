//! Startups in which nothing fails.

use insta::assert_snapshot;

use super::story::{SETTINGS, Story, at, outputs};
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::fact::{Claim, ContainerStage, Source, What};
use crate::lifecycle::spec::Mount;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::Value;

pub const PROBE: &str =
    "initial_delay_seconds: 0, period_seconds: 2, timeout_seconds: 1, success_threshold: 1, failure_threshold: 3";

fn every_kind_of_work() -> Story {
    let mut story = Story::new(&format!(
        "volumes: [{{name: scratch, kind: emptyDir}}, {{name: data, kind: csi}}]
claims: [gpu]
readiness_gates: [example.com/lb]
containers:
- {{name: migrate, role: init}}
- {{name: proxy, role: sidecar, startup_probe: {{handler: exec, {PROBE}}}}}
- {{name: app, post_start: exec, readiness_probe: {{handler: {{http: {{port: 80}}}}, {PROBE}}}}}"
    ));
    let claims =
        What::Claims(vec![Claim { name: "gpu".into(), pods: vec!["uid".into()], drivers: vec!["gpus".into()] }]);
    story.volume("scratch", "empty-dir", 300, 302).volume("data", "csi", 303, 1400);
    story.node(1600, Source::Files, claims.clone()).node(2300, Source::Files, claims).sandbox("s", 2301, 3300);
    story.pull("migrate", 3302, 4100).launch("migrate-0", 4105).exit("migrate-0", 4500, 0).noticed(5220);
    story.pull("proxy", 5200, 5700).launch("proxy-0", 5705).noticed(6220);
    story.exec("proxy-0", 6400, 6430, 1).exec("proxy-0", 8400, 8430, 0).started("proxy-0", 8450);
    story.launch("app-0", 8440).exec("app-0", 8545, 8950, 0).noticed(9220).ready(13_300);
    story
}

pub fn gated() -> Story {
    let mut story = every_kind_of_work();
    story
        .hold_ready()
        .status(15_000, |status| status.open_gates = vec!["example.com/lb".into()])
        .ready_late(13_300, 15_020);
    story
}

#[test]
fn a_startup_is_reported_sooner_once_the_runtime_has_told_all() {
    let settling = |told: bool| {
        let mut story = Story::new("containers: [{name: app}]");
        story.sandbox("s", 120, 300).launch("app-0", 305);
        if told {
            let stage = ContainerStage::Started;
            story.fact(410, Source::Cri, What::Container { id: "app-0".into(), name: "app".into(), stage });
        }
        let mut engine = Engine::new(Settings { progress: false, ..SETTINGS });
        story.ready(1000).entries().iter().for_each(|entry| engine.handle(entry.seen, &entry.fact));
        engine.next_deadline().unwrap().since(at(1000))
    };
    assert_eq!([true, false].map(settling), [Micros::millis(150), Micros::millis(500)]);
}

#[test]
fn every_kind_of_work_in_order() {
    assert_snapshot!(gated().told());
}

#[test]
fn containers_are_ready_to_start_at_the_sandboxs_end_before_any_pull() {
    assert_eq!(gated().startups()[0].subject.ready_to_start_containers, Some(at(3300)));
}

#[test]
fn the_pod_watch_alone_gives_a_coarse_timeline() {
    assert_snapshot!(gated().pod_watch_only().told());
}

#[test]
fn the_runtime_or_the_files_can_be_missing() {
    assert_snapshot!("without_files", gated().without(&[Source::Files]).told());
    assert_snapshot!("without_runtime", gated().without(&[Source::Cri, Source::Containerd]).told());
}

#[test]
fn claimed_volumes_are_matched_to_their_directories_through_the_mounts() {
    let mut story = Story::new(
        "volumes: [{name: logs, kind: persistentVolumeClaim, claim: l}, {name: data, kind: ephemeral, claim: d}]
containers: [{name: app, claimed_mounts: [{volume: logs, path: /logs}, {volume: data, path: /data}]}]",
    );
    story
        .volume("pv-a", "csi", 300, 900)
        .volume("pv-b", "csi", 300, 400)
        .sandbox("s", 1000, 1200)
        .launch("app-0", 1205);
    story.container("app-0", 1235, ContainerStage::Mounts(vec![Mount { volume: "pv-b".into(), path: "/logs".into() }]));
    let startups = story.ready(2000).startups();
    let volumes = startups[0].steps.iter().filter(|step| step.kind == "volume").map(|step| {
        let (_, persistent) = step.attributes.iter().find(|(key, _)| key == "k8s.persistentvolume.name").unwrap();
        (&*step.subject, persistent.clone(), step.end.unwrap())
    });
    assert_eq!(volumes.collect::<Vec<_>>(), [("logs", Value::from("pv-b"), at(400)), ("data", "pv-a".into(), at(900))]);
}

#[test]
fn an_image_that_another_pod_fetched_meanwhile_is_no_pull() {
    let mut story = Story::new("containers: [{name: setup, role: init}, {name: app}]");
    story.sandbox("s", 120, 300).launch("setup-0", 305).exit("setup-0", 410, 0).pull("app", 450, 700);
    assert_snapshot!(story.noticed(1220).launch("app-0", 1200).ready(2200).told());
}

#[test]
fn a_probe_is_held_back_while_the_same_sync_pulls_the_next_image() {
    let mut story =
        Story::new(&format!("containers: [{{name: app, readiness_probe: {{handler: exec, {PROBE}}}}}, {{name: big}}]"));
    story.sandbox("s", 120, 300).launch("app-0", 305).pull("big", 408, 20_000).launch("big-0", 20_005).noticed(20_500);
    assert_snapshot!(story.exec("app-0", 20_510, 20_540, 0).ready(20_560).told());
}

#[test]
fn a_hook_that_is_no_exec_ends_where_the_next_pull_begins() {
    let mut story = Story::new("containers: [{name: mesh, post_start: {http: {port: 80}}}, {name: app}]");
    story.sandbox("s", 120, 300).launch("mesh-0", 305).pull("app", 2400, 5000).launch("app-0", 5005);
    assert_snapshot!(story.ready(5600).told());
}

#[test]
fn a_static_pod_that_comes_back_under_its_uid_is_another_trace() {
    let mut story =
        Story::before_arrival("mirror: {uid: first, received: 1800000000050000}\ncontainers: [{name: app}]");
    story.arrives(100).sandbox("s", 120, 300).launch("app-0", 305).ready(1000).fact(9000, Source::Pods, What::PodGone);
    story.spec.mirror.as_mut().unwrap().received = Some(at(20_050));
    story.arrives(20_100).sandbox("t", 20_120, 20_300).launch("app-1", 20_305).ready(21_000);
    let [first, second] = &story.startups()[..] else { panic!("{}", story.told()) };
    assert_eq!((first.start, second.start), (at(50), at(20_050)));
    assert_ne!(first.trace_id, second.trace_id);
    assert_eq!((first.duration(), second.subject.restart), (second.duration(), None));
}

#[test]
fn a_pod_that_was_ready_before_the_engine_began_is_not_reported() {
    let mut story = Story::before_arrival("containers: [{name: app}]");
    story.spec.created = at(-3_600_000);
    story.fact(0, Source::Pods, What::Spec(story.spec.clone().into()));
    story.unready(0, |status| status.acknowledged = Some(at(-3_600_000))).ready(4000);
    assert_eq!(story.told(), "");
}

#[test]
fn a_recording_that_lacks_the_sources_first_states_gives_the_same_startup() {
    let mut entries = gated().entries();
    entries.retain(|entry| !matches!(entry.fact.what, What::SourceUp(_)));
    assert_eq!(outputs(entries)[0].startup().steps, gated().startups()[0].steps);
}

#[test]
fn a_sandbox_whose_request_left_no_sign_begins_where_admission_ended() {
    let mut entries =
        Story::new("containers: [{name: app}]").sandbox("s", 250, 500).launch("app-0", 505).ready(1000).entries();
    entries.retain(|entry| entry.fact.what != What::SandboxRequested);
    let outputs = outputs(entries);
    let sandbox = outputs[0].startup().steps.iter().find(|step| step.kind == "sandbox").unwrap();
    assert_eq!((sandbox.start, sandbox.uncertainty.0 / 1000), (at(110), 142));
}

#[test]
fn the_nodes_boot_is_asked_for_although_the_pod_that_waited_is_ready_at_first_sight() {
    let mut story = Story::before_arrival("containers: [{name: app}]");
    story.arrives(11_000).sandbox("s", 11_020, 11_200).launch("app-0", 11_205).ready(12_000);
    let mut engine = Engine::new(Settings { progress: true, ..SETTINGS });
    story.entries().iter().for_each(|entry| engine.handle(at(12_100), &entry.fact));
    assert!(engine.poll_wants().unwrap().node_boot);
    engine.advance(at(12_550));
    assert!(std::iter::from_fn(|| engine.poll_output()).all(|output| !matches!(output, Output::Finished(_))));
    engine.advance(at(13_000));
    assert!(!engine.poll_wants().unwrap().node_boot);
}
