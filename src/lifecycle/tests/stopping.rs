//! Terminations, and what comes before a pod's admission.

use super::story::{SETTINGS, Story, at};
use crate::lifecycle::fact::{Deletion, NodeBoot, Phase, SandboxStage, Source, What};
use crate::lifecycle::termination::Termination;
use crate::lifecycle::time::Micros;
use crate::recording::{Replay, Replayed};

/// Its containers run, and it is deleted at 10 s with a grace period of 5 s.
fn deleted(spec: &str) -> Story {
    let mut story = Story::new(spec);
    story.sandbox("s", 120, 300);
    for (place, container) in story.spec.containers.clone().iter().enumerate() {
        story.launch(&format!("{}-0", container.name), 305 + 200 * place as i64);
    }
    let deletion = Some(Deletion { requested: at(10_000), grace: Micros::seconds(5) });
    story.ready(2000).status(10_000, |status| (status.deleting, status.deletion) = (true, deletion));
    story
}

fn terminations(story: &Story) -> Vec<Termination> {
    let mut replay = Replay::new(story.entries().into_iter().map(Ok), SETTINGS);
    let all = std::iter::from_fn(|| replay.next_of_any_kind()).map(Result::unwrap);
    all.filter_map(|it| if let Replayed::Termination(termination) = it { Some(termination) } else { None }).collect()
}

/// The sandbox stops at `millis`, and the pod is gone half a second later.
fn stopped(story: &mut Story, millis: i64) -> Termination {
    story.sandbox_stage("s", millis, SandboxStage::Stopped).status(millis + 400, |status| status.phase = Phase::Failed);
    let [termination] = terminations(story.fact(millis + 500, Source::Pods, What::PodGone)).try_into().unwrap();
    assert_eq!(termination.steps.iter().map(|step| step.critical).sum::<Micros>(), termination.duration());
    termination
}

fn codes(termination: &Termination) -> Vec<(&str, &str)> {
    termination.findings.iter().map(|finding| (finding.code, &*finding.subject)).collect()
}

#[test]
fn exit_code_137_is_a_kill_only_at_the_end_of_the_grace_period() {
    let exits_at = |millis| stopped(deleted("containers: [{name: app}]").exit("app-0", millis, 137), millis + 50);
    assert_eq!(codes(&exits_at(15_020)), [("sigterm_ignored", "app")]);
    assert_eq!(codes(&exits_at(13_000)), []);
}

#[test]
fn a_pod_that_is_deleted_just_after_a_sync_waits_for_a_relist() {
    let mut story = Story::new("containers: [{name: app}]");
    let deletion = Some(Deletion { requested: at(2000), grace: Micros::seconds(5) });
    story.sandbox("s", 120, 300).launch("app-0", 305).ready(1500);
    story.status(2000, |status| (status.deleting, status.deletion) = (true, deletion));
    let termination = stopped(story.exit("app-0", 7520, 137), 7600);
    let first = &termination.steps[0];
    assert_eq!((&*first.kind, first.end), ("wait.relist", Some(at(2500))));
    assert_eq!(termination.advice[0].saving.unwrap().estimate, Micros::millis(5020));
}

#[test]
fn the_hook_is_told_from_a_probe_and_what_it_takes_is_not_promised() {
    let mut story = deleted("containers: [{name: app, pre_stop: exec}]");
    story.exec("app-0", 10_005, 10_030, 0).exec("app-0", 10_020, 12_050, 0).exit("app-0", 15_070, 137);
    let termination = stopped(&mut story, 15_100);
    let hook = termination.steps.iter().find(|step| step.kind == "pre_stop").unwrap();
    assert_eq!((hook.end, termination.advice[0].saving.unwrap().estimate.0 / 100_000), (Some(at(12_050)), 30));
}

#[test]
fn a_sidecar_that_was_left_no_time_has_not_ignored_sigterm() {
    let mut story = deleted("containers: [{name: proxy, role: sidecar}, {name: app}]");
    let termination = stopped(story.exit("app-0", 15_020, 137).exit("proxy-0", 17_030, 137), 17_100);
    assert_eq!(codes(&termination), [("sigterm_ignored", "app"), ("grace_period_exceeded", "proxy")]);
}

#[test]
fn a_sidecar_does_not_wait_for_an_init_container() {
    let mut story = deleted("containers: [{name: proxy, role: sidecar}, {name: migrate, role: init}]");
    let termination = stopped(story.exit("migrate-0", 14_000, 0).exit("proxy-0", 15_030, 137), 15_100);
    assert_eq!(codes(&termination), [("sigterm_ignored", "proxy")]);
    assert!(termination.steps.iter().all(|step| step.kind != "wait.stop_order"));
}

#[test]
fn a_gap_in_the_watch_does_not_lengthen_it() {
    let mut story = deleted("containers: [{name: app}]");
    story.exit("app-0", 10_100, 0).sandbox_stage("s", 10_200, SandboxStage::Stopped);
    story.node(10_250, Source::Files, What::NamespaceRemoved { netns: "s".into() });
    story.node(64_000, Source::Pods, What::Stalled { since: at(10_000) });
    let [termination] = terminations(story.fact(65_000, Source::Pods, What::PodGone)).try_into().unwrap();
    assert!(termination.reconstructed && termination.duration() < Micros::SECOND, "{termination:?}");
}

#[test]
fn a_finalizer_does_not_lengthen_it_or_have_it_reported_twice() {
    let mut story = deleted("containers: [{name: app}]");
    story.exit("app-0", 10_100, 0).sandbox_stage("s", 10_200, SandboxStage::Stopped);
    let released = Some(Deletion { requested: at(10_000), grace: Micros::ZERO });
    story.status(10_600, |status| status.phase = Phase::Succeeded).status(10_700, |status| status.deletion = released);
    let [termination] = terminations(story.fact(500_000, Source::Pods, What::PodGone)).try_into().unwrap();
    assert_eq!(termination.end, Some(at(10_700)));
}

#[test]
fn a_wait_is_the_new_nodes_only_if_the_pod_came_soon_after_it_was_ready() {
    let kinds = |arrival: i64| {
        let mut story = Story::before_arrival("containers: [{name: app}]");
        let boot = NodeBoot {
            booted: at(20_000),
            kubelet_started: Some(at(40_000)),
            registered: at(42_000),
            ready: at(55_000),
        };
        story.node(arrival, Source::Pods, What::NodeBoot(boot)).arrives(arrival).sandbox(
            "s",
            arrival + 20,
            arrival + 200,
        );
        let startup = story.launch("app-0", arrival + 205).ready(arrival + 900).startups().remove(0);
        let of_the_node = startup.steps.iter().filter(|step| step.kind.starts_with("node."));
        of_the_node.map(|step| format!("{} {}", step.kind, step.critical.0 / 1000)).collect::<Vec<_>>()
    };
    assert_eq!(kinds(56_000), ["node.boot 20000", "node.kubelet 2500", "node.network 13000"]);
    assert_eq!(kinds(200_000), [""; 0]);
}
