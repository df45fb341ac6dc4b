//! What makes another startup of the same pod, and what does not.

use insta::assert_snapshot;

use super::story::Story;
use crate::lifecycle::fact::SandboxStage;
use crate::lifecycle::rules::exits::{AfterExit, after_exit};
use crate::lifecycle::spec::PodSpec;

/// The first round of a pod whose sidecar can restart all containers, as on Kubernetes 1.36.
fn training() -> Story {
    let mut story = Story::new(
        "restart_policy: never
containers:
- {name: setup, role: init}
- {name: watcher, role: sidecar, restart_rules: [{all_containers: true, negated: false, exit_codes: [88]}]}
- {name: train}",
    );
    story.sandbox("s", 250, 481).launch("setup-0", 485).exit("setup-0", 769, 0).noticed(1440);
    story.launch("watcher-0", 1420).noticed(1535).launch("train-0", 1525);
    story
}

fn restart_all(story: &mut Story) -> &mut Story {
    story.exit("watcher-0", 6514, 88).unready(7461, |status| status.restarting_all = true).exit("train-0", 9476, 137);
    story.status(9546, |status| status.containers.iter_mut().for_each(|shown| shown.current = None));
    story.launch("setup-1", 9540).noticed(9661).exit("setup-1", 9832, 0).noticed(10_477).launch("watcher-1", 10_460);
    story.noticed(10_575).launch("train-1", 10_570).status(10_690, |status| status.restarting_all = false).ready(10_691)
}

pub fn restarted_after_ready() -> Story {
    let mut story = training();
    restart_all(story.ready(1651));
    story
}

#[test]
fn restarting_all_containers_after_ready_is_a_new_startup_linked_to_the_first() {
    let story = restarted_after_ready();
    assert_snapshot!(story.told());
    let startups = story.startups();
    assert_eq!(startups[1].subject.restart.unwrap().1, startups[0].trace_id);
    assert_ne!(startups[1].trace_id, startups[0].trace_id);
}

#[test]
fn restarting_all_containers_before_ready_is_another_attempt() {
    assert_snapshot!(restart_all(&mut training()).told());
}

#[test]
fn the_pod_watch_alone_sees_one_restart_of_all_containers() {
    assert_snapshot!(restarted_after_ready().pod_watch_only().told());
}

fn lose_sandbox(story: &mut Story) -> &mut Story {
    story.sandbox_stage("s", 5000, SandboxStage::Stopped).unready(5600, |_| {}).exit("app-0", 7600, 137);
    story.sandbox("t", 7700, 8000).launch("app-1", 8005).ready(8600)
}

#[test]
fn a_lost_sandbox_is_a_new_startup_only_after_ready() {
    let mut story = Story::new("containers: [{name: app, post_start: exec}]");
    story.sandbox("s", 120, 300).launch("app-0", 305);
    let mut ready_first = story.clone();
    assert_snapshot!("before_ready", lose_sandbox(&mut story).told());
    assert_snapshot!("after_ready", lose_sandbox(ready_first.exec("app-0", 410, 450, 0).ready(1000)).told());
}

#[test]
fn flaps_restarts_and_deletion_after_ready_are_no_startup() {
    let mut story = Story::new("containers: [{name: app}]");
    let first = story.sandbox("s", 120, 300).launch("app-0", 305).ready(1000).told();
    story
        .unready(5000, |_| {})
        .ready(6000)
        .exit("app-0", 9000, 1)
        .unready(9500, |_| {})
        .launch("app-1", 9500)
        .ready(10_500);
    story.status(20_000, |status| status.deleting = true).exit("app-1", 20_100, 0).sandbox_stage(
        "s",
        20_200,
        SandboxStage::Stopped,
    );
    let crash = "finding crashed_after_ready: The pod did not stay Ready: 8.0 s later, app ended with exit code 1\n";
    assert_eq!(story.told(), first + crash);
}

#[test]
fn the_first_matching_rule_then_the_containers_policy_then_the_pods_decide_a_restart() {
    let rule = |negated| format!("restart_rules: [{{all_containers: false, negated: {negated}, exit_codes: [42]}}]");
    for (pod, container, code, expected) in [
        ("always", String::new(), 0, AfterExit::Restart),
        ("on_failure", String::new(), 0, AfterExit::Stay),
        ("always", "role: init".into(), 0, AfterExit::Stay),
        ("always", "role: init, restart_policy: never".into(), 1, AfterExit::Stay),
        ("never", "role: init, restart_policy: on_failure".into(), 1, AfterExit::Restart),
        ("never", "role: sidecar".into(), 0, AfterExit::Restart),
        ("never", rule(false), 42, AfterExit::Restart),
        ("never", rule(false), 1, AfterExit::Stay),
        ("never", rule(true), 1, AfterExit::Restart),
    ] {
        let spec: PodSpec =
            serde_saphyr::from_str(&format!("restart_policy: {pod}\ncontainers: [{{{container}}}]")).unwrap();
        assert_eq!(after_exit(&spec, &spec.containers[0], Some(code)), expected, "{pod} {container} {code}");
    }
}

#[test]
fn the_removal_of_an_earlier_pods_sandbox_is_no_restart() {
    let mut story = Story::new("containers: [{name: app}]");
    story.sandbox("s", 300, 800).launch("app-1", 800).ready(1400);
    let undisturbed = story.told();
    for removed in [1000, 1500, 5000] {
        assert_eq!(story.clone().sandbox_stage("older", removed, SandboxStage::Stopped).told(), undisturbed);
    }
}
