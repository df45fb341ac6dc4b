//! What is advised, and the saving that is predicted. The odd milliseconds are the lags of the signals.

use super::ordinary::gated;
use super::story::Story;
use crate::lifecycle::fact::{Source, VolumeStage, What};
use crate::lifecycle::time::Micros;

const SLOW_PROBE: &str = "{handler: {tcp: {port: 80}}, initial_delay_seconds: 0, period_seconds: 10, timeout_seconds: 1, success_threshold: 1, failure_threshold: 3}";

fn advised(story: &Story) -> Vec<(String, i64)> {
    story.startups()[0]
        .advice
        .iter()
        .map(|advice| (advice.field.clone(), advice.saving.unwrap().estimate.0 / 1000))
        .collect()
}

/// The top advice's low end, estimate and high end, in tenths of a second.
fn tenths(story: &Story) -> [i64; 3] {
    let saving = story.startups()[0].advice[0].saving.unwrap();
    [saving.low, saving.estimate, saving.high].map(|time| (time.0 + 50_000) / 100_000)
}

fn expected<const N: usize>(rows: [(&str, i64); N]) -> Vec<(String, i64)> {
    rows.map(|(field, millis)| (field.to_owned(), millis)).into()
}

fn opens(story: &mut Story, millis: i64) -> &mut Story {
    story.fact(millis, Source::Ports, What::PortOpened { port: 80, slack: Micros::ZERO })
}

#[test]
fn the_largest_saving_comes_first() {
    let rows = [
        ("spec.initContainers[0].image", 799),
        ("spec.initContainers[1].startupProbe.periodSeconds", 502),
        ("spec.initContainers[1].image", 500),
        ("spec.containers[0].readinessProbe.periodSeconds", 500),
    ];
    assert_eq!(advised(&gated()), expected(rows));
}

#[test]
fn a_saving_ends_where_another_container_becomes_the_slowest() {
    let quick = SLOW_PROBE.replace("period_seconds: 10", "period_seconds: 1").replace("{tcp: {port: 80}}", "exec");
    let mut story = Story::new(&format!(
        "containers: [{{name: db, readiness_probe: {quick}}}, {{name: app, readiness_probe: {SLOW_PROBE}}}]"
    ));
    story.sandbox("s", 120, 300).launch("db-0", 305).launch("app-0", 410).noticed(1000);
    opens(&mut story, 2000).exec("db-0", 7000, 7010, 1).exec("db-0", 7990, 8000, 0).ready(11_000);
    assert_eq!(advised(&story), expected([("spec.containers[1].readinessProbe.periodSeconds", 2987)]));
}

#[test]
fn a_range_allows_for_the_luck_of_the_last_relist() {
    let range = |ready| {
        let mut story = Story::new("containers: [{name: app}]");
        tenths(story.sandbox("s", 120, 300).pull("app", 302, 2300).launch("app-0", 2305).ready(ready))
    };
    assert_eq!([range(2510), range(3310)], [[11, 20, 21], [19, 20, 29]]);
}

#[test]
fn a_slow_walk_is_worth_mending_only_while_it_is_on_the_critical_path() {
    let walked = |other_volume_ends| {
        let mut story = Story::new(
            "fs_group: always\nvolumes: [{name: data, kind: persistentVolumeClaim, claim: c}, {name: other, kind: csi}]\ncontainers: [{name: app}]",
        );
        story.volume("pv", "csi", 300, 400).volume("other", "csi", 300, other_volume_ends);
        story.fact(5400, Source::Files, What::Volume { directory: "pv".into(), stage: VolumeStage::RootChanged });
        advised(story.sandbox("s", 6100, 6300).launch("app-0", 6305).ready(7000))
    };
    assert_eq!(walked(1400), expected([("spec.securityContext.fsGroupChangePolicy", 4000)]));
    assert_eq!(walked(6000), []);
}

#[test]
fn a_queued_pull_can_be_made_early_or_in_parallel() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("model", -1000, 5000).sandbox("s", 120, 300).pull("app", 5003, 5400).launch("app-0", 5405).ready(6000);
    assert_eq!(
        advised(&story),
        expected([("spec.containers[0].image", 5099), ("KubeletConfiguration.serializeImagePulls", 4703)])
    );
}

#[test]
fn merging_init_containers_saves_their_overhead_and_not_their_work() {
    let mut story = Story::new("containers: [{name: a, role: init}, {name: b, role: init}, {name: app}]");
    story.sandbox("s", 120, 300).launch("a-0", 305).exit("a-0", 500, 0).launch("b-0", 1300).exit("b-0", 5000, 0);
    assert_eq!(advised(story.launch("app-0", 5300).ready(6000)), expected([("spec.initContainers", 1000)]));
}

#[test]
fn the_range_for_merging_follows_how_long_the_first_exit_went_unnoticed() {
    let range = |first_exit| {
        let mut story = Story::new("containers: [{name: a, role: init}, {name: b, role: init}, {name: app}]");
        story.sandbox("s", 120, 300).launch("a-0", 305).exit("a-0", first_exit, 0);
        tenths(story.launch("b-0", 1400).exit("b-0", 1600, 0).launch("app-0", 2400).ready(3400))
    };
    assert_eq!([range(500), range(1100)], [[8, 10, 18], [2, 10, 12]]);
}

#[test]
fn a_slow_hook_goes_last_only_if_another_container_could_warm_up_meanwhile() {
    let probe = SLOW_PROBE.replace("period_seconds: 10", "period_seconds: 1");
    let hooked = |app: &str| {
        let mut story = Story::new(&format!("containers: [{{name: mesh, post_start: exec}}, {{name: app, {app}}}]"));
        story
            .sandbox("s", 120, 300)
            .launch("mesh-0", 305)
            .exec("mesh-0", 410, 4405, 0)
            .launch("app-0", 4410)
            .noticed(5000);
        story
    };
    assert_eq!(
        advised(opens(&mut hooked(&format!("readiness_probe: {probe}")), 9500).ready(10_000)),
        expected([("spec.containers", 4109)])
    );
    assert_eq!(advised(hooked("").ready(5010)), []);
}
