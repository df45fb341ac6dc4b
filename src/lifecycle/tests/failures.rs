//! Startups that retry, or never finish.

use insta::assert_snapshot;

use super::ordinary::PROBE;
use super::story::{Story, at};
use crate::lifecycle::engine::Output;
use crate::lifecycle::fact::{Claim, Phase, ReportedStep, Source, VolumeStage, Warning, What};
use crate::lifecycle::layout::steps::STEP_LIMIT;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::{Outcome, Value};

pub fn warning(reason: &str, message: &str, count: u32) -> What {
    What::Warning(Warning {
        id: reason.into(),
        class: None,
        reason: reason.into(),
        container: String::new(),
        message: message.into(),
        count,
    })
}

#[test]
fn a_missing_config_map_is_one_counted_error_and_a_back_off() {
    let mut story = Story::new("volumes: [{name: settings, kind: configMap}]\ncontainers: [{name: app}]");
    story.fact(
        3000,
        Source::Events,
        warning("FailedMount", r#"SetUp failed for volume "settings" : configmap "c" not found"#, 4),
    );
    story.volume("settings", "configmap", 8000, 8002).sandbox("s", 8200, 8400).launch("app-0", 8405);
    assert_snapshot!(story.ready(9000).told());
}

#[test]
fn a_claimed_volume_attaches_fails_once_mounts_and_is_walked() {
    let mut story = Story::new(
        "fs_group: always\nvolumes: [{name: data, kind: persistentVolumeClaim, claim: c}]\ncontainers: [{name: app}]",
    );
    let stage = |stage| What::Volume { directory: "pv".into(), stage };
    story.fact(6000, Source::Files, stage(VolumeStage::Begun { plugin: "csi".into() })).fact(
        6100,
        Source::Files,
        stage(VolumeStage::Removed),
    );
    story.volume("pv", "csi", 6700, 7000).fact(9000, Source::Files, stage(VolumeStage::RootChanged));
    assert_snapshot!(story.sandbox("s", 9200, 9400).launch("app-0", 9405).ready(10_000).told());
}

#[test]
fn a_claim_that_fails_is_retried_at_the_next_sync() {
    let mut story = Story::new("claims: [gpu]\ncontainers: [{name: app}]");
    let claims =
        What::Claims(vec![Claim { name: "gpu".into(), pods: vec!["uid".into()], drivers: vec!["gpus".into()] }]);
    for written in [120, 70_000, 70_700] {
        story.node(written, Source::Files, claims.clone());
    }
    assert_snapshot!(story.sandbox("s", 70_701, 71_000).launch("app-0", 71_005).ready(72_000).told());
}

#[test]
fn each_failed_sandbox_is_a_step_with_the_events_reason() {
    let mut story = Story::new("containers: [{name: app}]");
    for (id, begin) in [("s", 120), ("t", 12_000)] {
        story.sandbox_attempt(id, begin).node(begin + 80, Source::Files, What::NamespaceRemoved { netns: id.into() });
    }
    story.fact(12_100, Source::Events, warning("FailedCreatePodSandBox", "no IP addresses available", 2));
    assert_snapshot!("under_way", story.until(20_000).told());
    assert_snapshot!("ready", story.sandbox("u", 25_000, 25_300).launch("app-0", 25_305).ready(26_000).told());
}

#[test]
fn a_node_whose_network_is_not_ready_holds_back_the_sandbox() {
    let mut story = Story::new("volumes: [{name: scratch, kind: emptyDir}]\ncontainers: [{name: app}]");
    story.volume("scratch", "empty-dir", 300, 302).fact(4000, Source::Events, warning("NetworkNotReady", "no CNI", 3));
    assert_snapshot!(story.sandbox("s", 20_000, 20_300).launch("app-0", 20_305).ready(21_000).told());
}

#[test]
fn a_regular_container_whose_pull_fails_lets_the_next_one_start() {
    let mut story = Story::new("containers: [{name: app}, {name: agent}]");
    story.sandbox("s", 120, 300).launch("agent-0", 340).waiting("app", 1000, "ErrImagePull", "429 Too Many Requests");
    story
        .waiting("app", 2000, "ImagePullBackOff", "Back-off pulling image")
        .pull("app", 15_000, 16_000)
        .launch("app-0", 16_005);
    assert_snapshot!(story.ready(17_000).told());
}

#[test]
fn a_pull_waits_behind_another_and_names_it() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("model", -1000, 5000).sandbox("s", 120, 300);
    assert_eq!(story.cut_at(3000).startups()[0].current_step().unwrap().kind, "wait.pull_queue");

    let startups = story.pull("app", 5003, 5400).launch("app-0", 5405).ready(6000).startups();
    let queue = startups[0].steps.iter().find(|step| step.kind == "wait.pull_queue").unwrap();
    assert_eq!((queue.start, queue.end), (at(300), Some(at(5003))));
    assert!(queue.attributes.contains(&("podspan.ahead.image".into(), Value::from("example.com/model:1"))));
}

#[test]
fn the_queue_after_a_sidecars_probe_begins_with_the_next_sync() {
    let mut story = Story::new(&format!(
        "containers: [{{name: proxy, role: sidecar, startup_probe: {{handler: exec, {PROBE}}}}}, {{name: app}}]"
    ));
    story.pull("model", 500, 5000).sandbox("s", 120, 300).launch("proxy-0", 305);
    // The sync that noticed the start, and when the next can follow the probe.
    for (noticed, asked) in [(1000, 2034), (1500, 2500)] {
        let mut story = story.clone();
        story.noticed(noticed).exec("proxy-0", 2000, 2030, 0).started("proxy-0", 2050);
        let startups = story.pull("app", 5003, 5400).launch("app-0", 5405).ready(6000).startups();
        let queue = startups[0].steps.iter().find(|step| step.kind == "wait.pull_queue").unwrap();
        assert_eq!((queue.start.since(at(0)).0 / 1000, queue.end), (asked, Some(at(5003))));
    }
}

#[test]
fn parallel_pulls_do_not_queue() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("model", -1000, 5000).sandbox("s", 120, 300).pull("app", 302, 5100).launch("app-0", 5105);
    assert_snapshot!(story.ready(6000).told());
}

#[test]
fn each_refused_create_has_its_pull_unless_that_may_be_another_containers() {
    let work = |others: &str| {
        let mut story = Story::new(&format!("containers: [{{name: app, always_pull: true}}{others}]"));
        story.sandbox("s", 120, 300).pull("app", 305, 500);
        story.waiting("app", 1000, "CreateContainerConfigError", r#"secret "db" not found"#);
        story.pull("app", 2000, 2200).pull("app", 13_000, 13_200).launch("app-0", 13_205);
        let steps = story.ready(14_000).startups().remove(0).steps.clone();
        let work = steps.iter().filter(|it| it.subject == "app" && ["pull", "create"].contains(&&*it.kind));
        Vec::from_iter(work.map(|it| format!("{} {}", it.kind, it.end.unwrap().since(at(0)).0 / 1_000_000))).join(", ")
    };
    assert_eq!(work(""), "pull 0, create 0, pull 2, create 2, pull 13, create 13");
    assert!(!work(", {name: twin, image: example.com/app:1, always_pull: true}").contains("pull 2"));
}

#[test]
fn a_missing_secret_fails_the_create_and_a_hook_fails_after_it() {
    let mut story = Story::new("containers: [{name: app, post_start: exec}]");
    story.sandbox("s", 120, 300).waiting("app", 1000, "CreateContainerConfigError", r#"secret "db" not found"#);
    story.launch("app-0", 13_000).exec("app-0", 13_105, 13_200, 1).exit("app-0", 15_200, 137).noticed(16_020);
    assert_snapshot!(story.launch("app-1", 16_000).exec("app-1", 16_105, 16_200, 0).ready(17_000).told());
}

#[test]
fn a_sidecar_that_fails_its_startup_probe_keeps_the_app_waiting() {
    let mut story = Story::new(&format!(
        "containers: [{{name: proxy, role: sidecar, startup_probe: {{handler: {{tcp: {{port: 1}}}}, {PROBE}}}}}, {{name: app}}]"
    ));
    story.sandbox("s", 120, 300).launch("proxy-0", 305).noticed(1000).exit("proxy-0", 8000, 137).noticed(8520);
    story
        .launch("proxy-1", 8500)
        .noticed(9500)
        .exit("proxy-1", 10_000, 1)
        .noticed(10_520)
        .launch("proxy-2", 22_000)
        .noticed(22_500);
    story.fact(23_000, Source::Ports, What::PortOpened { port: 1, slack: Micros::millis(50) });
    assert_snapshot!(story.started("proxy-2", 24_140).launch("app-0", 24_125).ready(25_000).told());
}

#[test]
fn a_sidecar_that_crashes_after_the_app_began_holds_back_only_readiness() {
    let mut story =
        Story::new("containers: [{name: proxy, role: sidecar}, {name: app, post_start: {sleep: {seconds: 3}}}]");
    story.sandbox("s", 120, 300).launch("proxy-0", 305).noticed(1020).launch("app-0", 1000).exit("proxy-0", 2000, 1);
    assert_snapshot!(story.noticed(5020).launch("proxy-1", 5000).ready(6000).told());
}

#[test]
fn failures_of_an_http_probe_are_one_counted_attempt() {
    let mut story = Story::new(&format!(
        "containers: [{{name: app, readiness_probe: {{handler: {{http: {{port: 80}}}}, {PROBE}}}}}]"
    ));
    let unhealthy =
        Warning { container: "app".into(), message: "Readiness probe failed".into(), count: 15, ..Warning::default() };
    story.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000).fact(
        31_000,
        Source::Events,
        What::Warning(unhealthy),
    );
    assert_snapshot!(story.told());
}

#[test]
fn a_restarted_kubelet_that_briefly_shows_a_probe_as_passed_is_not_believed() {
    let mut story = Story::new(&format!(
        "containers: [{{name: proxy, role: sidecar, startup_probe: {{handler: {{tcp: {{port: 1}}}}, {PROBE}}}}}, {{name: app}}]"
    ));
    story.sandbox("s", 120, 300).launch("proxy-0", 305).noticed(1000).started("proxy-0", 5000);
    story.status(5300, |status| status.containers[0].started = false).started("proxy-0", 9000);
    let startups = story.launch("app-0", 9010).ready(10_000).startups();
    let probe = startups[0].steps.iter().find(|step| step.kind == "startup_probe").unwrap();
    assert_eq!(probe.end, Some(at(8992)));
}

#[test]
fn a_slow_status_is_told_from_the_relist_by_its_conditions_second() {
    let mut story = Story::new("containers: [{name: app}]");
    assert_snapshot!(story.sandbox("s", 120, 300).launch("app-0", 305).ready_late(1200, 9000).told());
}

#[test]
fn startups_end_without_a_ready_pod() {
    let mut rejected = Story::before_arrival("containers: [{name: app}]");
    rejected.arrives(100).status(130, |status| (status.phase, status.reason) = (Phase::Failed, "OutOfcpu".into()));
    let mut failed = Story::new("restart_policy: never\ncontainers: [{name: migrate, role: init}, {name: app}]");
    failed
        .sandbox("s", 120, 300)
        .launch("migrate-0", 305)
        .exit("migrate-0", 900, 7)
        .status(2500, |status| status.phase = Phase::Failed);
    let mut completed = Story::new("restart_policy: never\ncontainers: [{name: job}]");
    completed
        .sandbox("s", 120, 300)
        .launch("job-0", 305)
        .exit("job-0", 500, 0)
        .status(2500, |status| status.phase = Phase::Succeeded);
    let mut deleted = Story::new("containers: [{name: app}]");
    deleted.sandbox("s", 120, 300).pull("app", 302, 60_000).status(4000, |status| status.deleting = true);
    assert_snapshot!([rejected, failed, completed, deleted].map(|story| story.told()).join("\n"));
}

#[test]
fn a_stuck_pod_is_reported_once_while_it_is_stuck_and_again_at_its_end() {
    let mut story = Story::new("containers: [{name: app}]");
    story.sandbox("s", 120, 300).waiting("app", 1000, "ErrImagePull", "not found").fact(
        900_000,
        Source::Pods,
        What::PodGone,
    );
    let [Output::Stuck(stuck), Output::Finished(finished)] = &story.outputs()[..] else { panic!("{}", story.told()) };
    assert_eq!((stuck.as_of, &*stuck.current_step().unwrap().kind), (at(300_100), "wait.backoff"));
    assert_eq!((finished.outcome, finished.stuck, finished.subject.sli), (Outcome::Deleted, true, None));
    let unannounced = finished.steps.iter().filter(|step| !finished.announced.contains(&step.id));
    assert_eq!(unannounced.map(|step| &*step.kind).collect::<Vec<_>>(), ["wait.backoff"]);
}

#[test]
fn ten_thousand_failures_make_a_bounded_trace_that_counts_them_all() {
    let mut story = Story::new("containers: [{name: migrate, role: init}, {name: app}]");
    story.sandbox("s", 120, 300);
    for attempt in 0..10_000 {
        let (id, begin) = (format!("migrate-{attempt}"), 305 + attempt * 10_000);
        story.launch(&id, begin).exit(&id, begin + 200, 1).noticed(begin + 900);
    }
    let startups = story.startups();
    let failures = startups[0].steps.iter().filter(|step| step.failure.is_some());
    assert_eq!(failures.clone().map(|step| step.count).sum::<u32>(), 10_000);
    assert_eq!(failures.clone().next_back().unwrap().attempt, 10_000);
    assert!(startups[0].steps.len() < 60, "{}", story.told());
}

#[test]
fn steps_past_the_limit_are_counted_and_the_shares_still_add_up() {
    let names: Vec<_> = (0..120).map(|index| format!("{{name: c{index}, role: init}}")).collect();
    let mut story = Story::new(&format!("containers: [{}, {{name: app}}]", names.join(",")));
    story.sandbox("s", 120, 300);
    for index in 0..120 {
        let (id, begin) = (format!("c{index}-0"), 305 + index * 1000);
        story.launch(&id, begin).exit(&id, begin + 200, 0);
    }
    let startups = story.launch("app-0", 120_305).ready(121_000).startups();
    assert_eq!(startups[0].steps.len() - 1 + startups[0].omitted_steps as usize, 4 + 120 * 4 + 3);
    assert_eq!(startups[0].steps.len(), STEP_LIMIT);
    assert_eq!(startups[0].steps.iter().map(|step| step.critical).sum::<Micros>(), startups[0].duration());
}

#[test]
fn an_api_server_whose_clock_is_ahead_is_flagged_and_no_length_is_negative() {
    let mut story = Story::before_arrival("containers: [{name: app}]");
    story.spec.created = at(30_000);
    let startups = story.arrives(100).sandbox("s", 120, 300).launch("app-0", 305).ready(1000).startups();
    assert_eq!(
        (startups[0].subject.clock_skew, startups[0].subject.sli),
        (Some(Micros::millis(29_900)), Some(Micros::millis(900)))
    );
    assert_eq!(startups[0].duration(), Micros::millis(900));
}

#[test]
fn a_reported_step_nests_in_the_work_around_it_and_takes_its_share() {
    let mut story = Story::new("containers: [{name: app}]");
    let step = ReportedStep { kind: "vm.boot".into(), subject: String::new(), end: at(2900), attributes: Vec::new() };
    story.sandbox("s", 120, 3000).launch("app-0", 3005).fact(500, Source::Reported, What::Reported(step));
    assert_snapshot!(story.ready(4000).told());
}
