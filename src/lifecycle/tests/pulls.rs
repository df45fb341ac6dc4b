//! Which announcement and which lease are a pull's own, when several lie close together.

use super::faults::lengths;
use super::honest::{announced, step};
use super::story::{Story, at};
use crate::lifecycle::fact::{Source, What};
use crate::lifecycle::time::Micros;

/// The container's log directory is dated `requested`.
fn launched(story: &mut Story, requested: i64) -> &mut Story {
    story.fact(requested, Source::Files, What::ContainerRequested { name: "app".into() });
    story.launch("app-0", requested + 12).ready(requested + 1000)
}

#[test]
fn an_image_may_arrive_just_after_the_time_of_its_containers_directory() {
    let pulls = |spec: &str| {
        let mut story = Story::new(spec);
        story.sandbox("s", 120, 300).node(313, Source::Containerd, announced());
        lengths(&launched(&mut story, 312).startups()[0], "pull").len()
    };
    assert_eq!(pulls("containers: [{name: app, always_pull: true}]"), 1);
    assert_eq!(pulls("containers: [{name: app}]"), 0, "with no lease, it is another pod's check of a cached image");

    let mut story = Story::new("containers: [{name: app}]");
    story.sandbox("s", 120, 300).pull("app", 302, 1301);
    assert_eq!(lengths(&launched(&mut story, 1300).startups()[0], "pull").len(), 1);
}

#[test]
fn the_next_pods_pull_of_the_same_image_is_not_taken_for_this_ones() {
    let mut story = Story::new("containers: [{name: app, always_pull: true}]");
    story.sandbox("s", 120, 300).pull("app", 302, 1294).node(1309, Source::Containerd, announced());
    let startup = &launched(&mut story, 1300).startups()[0];
    let pull = step(startup, "pull", "app");
    assert_eq!((lengths(startup, "wait.pull_queue"), pull.start), (vec![], at(300)));
}

#[test]
fn a_retry_that_ends_with_a_parallel_pull_may_have_had_either_lease() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("one", -3000, -500).pull("two", -2500, 100).sandbox("s", 120, 300);
    story.waiting("app", 1000, "ErrImagePull", "not found").waiting("app", 2000, "ImagePullBackOff", "Back-off");
    story.pull("other", 13_000, 15_080).pull("app", 14_400, 15_000);
    let startup = &story.launch("app-0", 15_005).ready(16_000).startups()[0];
    let pull = startup.steps.iter().rfind(|step| step.kind == "pull").unwrap();
    assert!(pull.start.distance(at(14_400)) < Micros::millis(10), "{pull:?}");
    assert!(pull.start - pull.uncertainty <= at(13_000), "{pull:?}");
}
