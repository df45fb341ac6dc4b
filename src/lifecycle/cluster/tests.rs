//! Stories of a Deployment and its pods, and recordings of the lab. Times are milliseconds.

use std::collections::BTreeMap;

use super::*;
use crate::lifecycle::object::{Kill, Refusal, Revision, Strategy, WorkloadObject};
use crate::lifecycle::rollout::RolloutTrigger;
use crate::lifecycle::spec;
use crate::lifecycle::tests::story::at;
use crate::lifecycle::trace::{Outcome, Trace};

struct Story {
    engine: ClusterEngine,
    workload: WorkloadObject,
    pods: HashMap<String, PodObject>,
}

fn second(millis: i64) -> Time {
    at(millis - millis.rem_euclid(1000))
}

fn refusal(reason: &str) -> Option<Refusal> {
    Some(Refusal { reason: reason.into(), message: "0/1 nodes are available".into() })
}

impl Story {
    /// `web` has one pod, `old`, and is at rest.
    fn new() -> Self {
        let workload = WorkloadObject {
            namespace: "shop".into(),
            workload: spec::Workload { kind: DEPLOYMENT.into(), name: "web".into() },
            generation: 1,
            observed_generation: 1,
            strategy: Strategy::Rolling { surge: 0, unavailable: 1 },
            desired: 1,
            total: 1,
            updated: 1,
            available: 1,
            rolled_out: Some(true),
            ..WorkloadObject::default()
        };
        let mut story = Self { engine: ClusterEngine::new(Micros::seconds(300)), workload, pods: HashMap::new() };
        story.tell(-90_000, "", Object::Listing(DEPLOYMENT.into())).workload(-90_000, |_| {}).revision(-90_000, 1);
        story.tell(-90_000, "", Object::Listed(DEPLOYMENT.into())).tell(-90_000, "", Object::Listing(POD.into()));
        story.pod(-90_000, "old", |it| (it.hash, it.node, it.ready) = ("1".into(), "a".into(), Some(it.created)));
        story.tell(-90_000, "", Object::Listed(POD.into()));
        story
    }

    fn tell(&mut self, millis: i64, uid: &str, object: Object) -> &mut Self {
        let fact = Fact { at: at(millis), source: Source::Pods, pod: uid.into(), what: What::Object(object.into()) };
        self.engine.handle(at(millis), &fact);
        self
    }

    fn workload(&mut self, millis: i64, change: impl FnOnce(&mut WorkloadObject)) -> &mut Self {
        change(&mut self.workload);
        self.tell(millis, "uid", Object::Workload(self.workload.clone()))
    }

    fn revision(&mut self, millis: i64, number: i64) -> &mut Self {
        self.revision_again(millis, number, &number.to_string(), millis)
    }

    fn revision_again(&mut self, millis: i64, number: i64, hash: &str, created: i64) -> &mut Self {
        let (namespace, workload) = (self.workload.namespace.clone(), self.workload.workload.clone());
        let (workload_uid, hash, created) = ("uid".into(), hash.into(), second(created));
        self.tell(millis, "", Object::Revision(Revision { namespace, workload, workload_uid, number, hash, created }))
    }

    fn pod(&mut self, millis: i64, name: &str, change: impl FnOnce(&mut PodObject)) -> &mut Self {
        let (namespace, workload) = ("shop".into(), Some(self.workload.workload.clone()));
        let new = PodObject {
            namespace,
            name: name.into(),
            workload,
            created: second(millis),
            hash: "2".into(),
            ..Default::default()
        };
        let pod = self.pods.entry(name.into()).or_insert(new);
        change(pod);
        let object = Object::Pod(pod.clone());
        self.tell(millis, name, object)
    }

    /// The template changes at 0, and the old pod is deleted. It is killed at 30 s.
    fn update(&mut self, new_pod: impl FnOnce(&mut PodObject)) -> &mut Self {
        self.workload(0, |it| it.generation = 2).revision(10, 2);
        self.workload(20, |it| (it.observed_generation, it.available, it.rolled_out) = (2, 0, Some(false)));
        self.pod(30, "old", |it| it.deletion = Some((at(0), Micros::seconds(30)))).pod(40, "new", new_pod)
    }

    fn kill_old(&mut self) -> &mut Self {
        let kill = Kill { container: "app".into(), at: at(30_000), hook: Some(Micros::ZERO), others_exited: None };
        self.pod(30_500, "old", |it| (it.finished, it.gone, it.kills) = (true, true, vec![kill]))
    }

    fn bind(&mut self, millis: i64, node: &str) -> &mut Self {
        self.pod(millis, "new", |it| (it.node, it.scheduled) = (node.into(), Some(second(millis))))
    }

    fn completed(&mut self, millis: i64) -> Rollout {
        self.pod(millis, "new", |it| it.ready = Some(second(millis))).workload(millis + 10, |it| it.available = 1);
        self.finished(millis + 2000)
    }

    fn finished(&mut self, millis: i64) -> Rollout {
        let mut finished = self.outputs(millis).into_iter().filter_map(|output| match output {
            ClusterOutput::Rollout(Report::Finished(rollout)) => Some(rollout),
            _ => None,
        });
        let (rollout, another) = (finished.next().unwrap(), finished.next());
        assert_eq!(another, None);
        rollout
    }

    fn outputs(&mut self, millis: i64) -> Vec<ClusterOutput> {
        self.engine.advance(at(millis));
        std::iter::from_fn(|| self.engine.poll_output()).collect()
    }

    fn wait(&mut self, millis: i64) -> Startup {
        let of_pods =
            |output| if let ClusterOutput::Scheduling(report) = output { Some(report.trace().clone()) } else { None };
        self.outputs(millis).into_iter().filter_map(of_pods).next_back().unwrap()
    }
}

/// The kinds that have a second or more of the critical path, in whole seconds. The shares must add up.
fn shares<S>(trace: &Trace<S>) -> Vec<(&str, i64)> {
    assert_eq!(trace.steps.iter().map(|step| step.critical).sum::<Micros>(), trace.duration());
    let mut totals = BTreeMap::<_, i64>::new();
    trace.steps.iter().for_each(|step| *totals.entry(&*step.kind).or_default() += step.critical.0);
    totals.into_iter().map(|(kind, micros)| (kind, micros / 1_000_000)).filter(|(_, seconds)| *seconds > 0).collect()
}

fn codes<S>(trace: &Trace<S>) -> Vec<&str> {
    trace.findings.iter().map(|finding| finding.code).collect()
}

#[test]
fn an_old_pod_is_on_the_path_if_its_stop_made_room() {
    let mut story = Story::new();
    let rollout = story
        .update(|it| it.unschedulable = refusal("insufficient_cpu"))
        .kill_old()
        .bind(30_550, "a")
        .completed(35_600);
    assert_eq!(shares(&rollout), [("pod.startup", 5), ("pod.termination", 30)]);
    assert_eq!(
        (codes(&rollout), rollout.advice[0].saving.unwrap().estimate),
        (vec!["sigterm_ignored"], Micros::seconds(30))
    );
}

#[test]
fn a_stop_that_cannot_have_made_room_is_not_blamed() {
    for (reason, node) in [("taint", "a"), ("insufficient_cpu", "b")] {
        let rollout = Story::new()
            .update(|it| it.unschedulable = refusal(reason))
            .kill_old()
            .bind(30_550, node)
            .completed(35_600);
        assert_eq!(shares(&rollout), [("pod.startup", 5), ("schedule.unschedulable", 30)]);
        assert_eq!((codes(&rollout), rollout.advice.len()), (vec!["unschedulable"], 0));
    }
}

#[test]
fn a_pod_is_not_called_slow_for_the_time_in_which_it_had_no_node() {
    let mut story = Story::new();
    story.update(|it| it.unschedulable = refusal("insufficient_cpu")).kill_old().bind(30_550, "a");
    let mut first_finding = |millis| {
        let of_rollouts = |output| if let ClusterOutput::Rollout(report) = output { Some(report) } else { None };
        story.outputs(millis).into_iter().filter_map(of_rollouts).next_back().unwrap().trace().findings[0].code
    };
    assert_eq!([first_finding(40_000), first_finding(65_000)], ["sigterm_ignored", "pod_not_ready"]);
}

#[test]
fn a_slow_stop_beside_a_slow_start_is_not_blamed() {
    let rollout = Story::new().update(|_| {}).bind(50, "a").kill_old().completed(30_800);
    assert_eq!((shares(&rollout), codes(&rollout)), (vec![("pod.startup", 30)], vec![]));
}

#[test]
fn a_revision_that_is_heard_of_before_its_change_does_not_complete_at_once() {
    let mut story = Story::new();
    story.revision(0, 2).workload(3000, |it| (it.generation, it.observed_generation, it.available) = (2, 2, 0));
    let rollout = story.pod(3010, "new", |_| {}).bind(3020, "a").completed(5000);
    assert_eq!((rollout.start, rollout.end, rollout.subject.trigger), (at(0), Some(at(5010)), RolloutTrigger::Update));
}

#[test]
fn a_rollout_that_was_complete_for_a_moment_is_not_superseded() {
    let mut story = Story::new();
    story.update(|_| {}).bind(50, "a").pod(5000, "new", |it| it.ready = Some(at(5000)));
    story.workload(5010, |it| it.available = 1).workload(5100, |it| it.generation = 3).revision(5110, 3);
    let rollout = story.finished(6000);
    assert_eq!((rollout.outcome, rollout.end), (Outcome::Complete, Some(at(5010))));
}

#[test]
fn a_rollback_to_pods_that_still_serve_is_reported() {
    let mut story = Story::new();
    story.workload(0, |it| it.generation = 2).revision(10, 2);
    story.workload(20, |it| (it.observed_generation, it.total) = (2, 2)).pod(40, "new", |_| {});
    story.workload(9000, |it| it.generation = 3).revision_again(9010, 3, "1", -90_000).outputs(9010);
    let rollout = story.workload(9100, |it| (it.observed_generation, it.total) = (3, 1)).finished(12_000);
    assert_eq!((rollout.outcome, rollout.subject.trigger), (Outcome::Complete, RolloutTrigger::Rollback));
}

#[test]
fn a_controller_that_is_away_is_unexplained() {
    let mut story = Story::new();
    story
        .workload(0, |it| it.generation = 2)
        .revision(60_000, 2)
        .workload(60_010, |it| (it.observed_generation, it.available) = (2, 0));
    let rollout = story.pod(60_020, "new", |_| {}).bind(60_030, "a").completed(62_500);
    assert_eq!(shares(&rollout), [("pod.startup", 2), ("wait.unexplained", 60)]);
}

#[test]
fn time_in_admission_is_not_blamed_on_capacity() {
    let mut story = Story::new();
    story
        .pod(9000, "new", |it| it.created = at(0))
        .pod(9010, "new", |it| it.unschedulable = refusal("insufficient_cpu"));
    let startup = story.bind(12_100, "a").wait(13_000);
    assert_eq!(shares(&startup), [("schedule", 8), ("schedule.unschedulable", 3)]);
}

#[test]
fn a_nominated_node_with_no_victim_is_no_preemption() {
    let mut story = Story::new();
    story.pod(0, "new", |it| (it.unschedulable, it.nominated_node) = (refusal("volume"), "a".into()));
    story.pod(10, "old", |it| it.deletion = Some((at(0), Micros::seconds(30))));
    assert_eq!(codes(&story.wait(8000)), ["unschedulable"]);
    assert_eq!(codes(&story.pod(8010, "old", |it| it.preempted = true).wait(10_000)), ["preemption"]);
}

#[test]
fn a_pod_that_a_fresh_list_lacks_is_gone_and_settled_pods_are_forgotten() {
    let mut story = Story::new();
    story.pod(0, "new", |it| it.unschedulable = refusal("taint")).tell(5000, "", Object::Listing(POD.into()));
    assert_eq!(story.tell(5100, "", Object::Listed(POD.into())).wait(6000).outcome, Outcome::Deleted);
    story.outputs(60_000);
    assert_eq!((story.engine.census().pods, story.engine.next_deadline()), (0, None));
}

#[test]
fn a_rollout_of_more_pods_than_are_followed_is_still_reported_once_and_adds_up() {
    let mut story = Story::new();
    story.update(|it| it.node = "a".into());
    for number in 0..POD_LIMIT + 100 {
        story.pod(50, &number.to_string(), |it| it.node = "a".into());
    }
    assert_eq!((story.engine.pods.len(), story.engine.overflow), (POD_LIMIT, 102));
    let rollout = story.workload(2900, |it| it.rolled_out = Some(true)).completed(3000);
    assert!(rollout.steps.len() <= 4000 && rollout.omitted_steps > 30_000, "{}", rollout.steps.len());
    assert_eq!(rollout.steps.iter().map(|step| step.critical).sum::<Micros>(), rollout.duration());
}

#[test]
fn a_rollout_that_came_and_went_in_a_gap_waits_for_the_list_of_pods() {
    for ready in [0, 1000, 3000] {
        let mut story = Story::new();
        let down = Fact { at: at(50_000), source: Source::Pods, pod: String::new(), what: What::SourceUp(false) };
        story.engine.handle(down.at, &down);
        story.tell(51_000, "", Object::Listing(DEPLOYMENT.into()));
        story.workload(51_000, |it| (it.generation, it.observed_generation) = (2, 2)).revision_again(51_000, 2, "2", 0);
        story.tell(51_000, "", Object::Listed(DEPLOYMENT.into())).tell(55_000, "", Object::Listing(POD.into()));
        story.pod(55_000, "new", |it| (it.created, it.node, it.ready) = (at(0), "a".into(), Some(at(ready))));
        let rollout = story.tell(55_000, "", Object::Listed(POD.into())).finished(57_000);
        assert_eq!((rollout.reconstructed, rollout.end, rollout.subject.waves), (true, Some(at(ready + 500)), 1));
    }
}

#[test]
fn after_a_restart_a_pod_that_was_ready_in_the_rollouts_first_second_is_still_its_own() {
    let mut story = Story::new();
    story.engine = ClusterEngine::new(Micros::seconds(300));
    story.tell(3000, "", Object::Listing(DEPLOYMENT.into()));
    story.workload(3000, |it| (it.min_ready, it.available, it.rolled_out) = (Micros::seconds(4), 0, Some(false)));
    story.revision_again(3000, 2, "2", 0).tell(3000, "", Object::Listed(DEPLOYMENT.into()));
    story.tell(3000, "", Object::Listing(POD.into()));
    story.pod(3000, "new", |it| (it.created, it.node, it.ready) = (at(0), "a".into(), Some(at(0))));
    story.tell(3000, "", Object::Listed(POD.into()));
    let rollout = story.workload(4010, |it| (it.available, it.rolled_out) = (1, Some(true))).finished(6000);
    assert_eq!((rollout.start, rollout.subject.waves, shares(&rollout)), (at(0), 1, vec![("wait.min_ready", 3)]));
    // With one wave, the next rollout's pod can be Ready a whole relist sooner or later.
    let saving = rollout.advice[0].saving.unwrap();
    assert_eq!([saving.estimate - saving.low, saving.high - saving.estimate], [Micros::SECOND; 2]);
}

#[test]
fn an_update_is_no_rollback_although_the_api_servers_clock_is_behind() {
    let mut story = Story::new();
    story.workload(0, |it| it.generation = 2).revision_again(10, 2, "2", -5000);
    story.workload(20, |it| (it.observed_generation, it.available, it.rolled_out) = (2, 0, Some(false)));
    story.pod(40, "new", |it| it.node = "a".into()).workload(2900, |it| it.rolled_out = Some(true));
    assert_eq!(story.completed(3000).subject.trigger, RolloutTrigger::Update);
}
