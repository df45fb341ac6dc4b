//! The agent was late, away or frozen, or the clock was set.

use std::sync::Arc;

use super::ordinary::PROBE;
use super::recordings;
use super::story::{SETTINGS, Story, at, outline, outputs};
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::fact::{Condition, ContainerStage, Fact, SandboxStage, Source, What};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Outcome;
use crate::recording::Entry;
use crate::system::clock_check::of_the_agent;

/// A pod whose container starts at 900, and whose status has not said so yet.
fn launched() -> Story {
    let mut story = Story::new("containers: [{name: app}]");
    story.sandbox("s", 300, 800).launch("app-1", 800);
    story
}

fn finished(entries: Vec<Entry>) -> Vec<Arc<Startup>> {
    let finished = outputs(entries).into_iter().filter(|output| matches!(output, Output::Finished(_)));
    finished.map(|output| output.startup().clone()).collect()
}

/// As an agent hears it that begins at `began`, and looks back to `horizon`.
fn heard_later(story: &Story, began: i64, horizon: i64) -> Vec<Entry> {
    let seen = at(began);
    let mut facts: Vec<_> = story.entries().into_iter().map(|entry| entry.fact).collect();
    let last_status = facts.iter().rposition(|fact| matches!(fact.what, What::Status(_))).unwrap();
    let (spec, status) = (What::Spec(Arc::new(story.spec.clone())), facts[last_status].what.clone());
    facts.retain(|fact| fact.source != Source::Pods && !fact.pod.is_empty());
    let listed = [spec, status].map(|what| Fact { at: seen, source: Source::Pods, pod: "uid".into(), what });
    let began = of_the_agent(seen, What::Began { horizon: at(horizon) });
    [began].into_iter().chain(facts).chain(listed).map(|fact| Entry { seen, fact }).collect()
}

#[test]
fn a_pod_that_was_ready_before_the_agent_is_rebuilt_unless_it_arrived_before_the_horizon() {
    let mut story = launched();
    story.ready(1400);
    let [rebuilt] = &finished(heard_later(&story, 60_000, -1000))[..] else { panic!("not one startup") };
    assert_eq!((rebuilt.outcome, rebuilt.end, rebuilt.reconstructed), (Outcome::Ready, Some(at(2000)), true));
    assert_eq!((rebuilt.subject.sli, rebuilt.trace_id), (None, story.startups()[0].trace_id));
    assert_eq!(rebuilt.steps.last().unwrap().uncertainty, Micros::seconds(1));
    assert_eq!(finished(heard_later(&story, 60_000, 30_000)), []);
}

#[test]
fn a_pod_that_became_ready_during_a_stall_is_neither_slow_nor_stuck() {
    let mut story = launched();
    story.node(400_000, Source::Inferred, What::Stalled { since: at(1000) }).ready_late(1400, 400_010).until(420_000);
    let [Output::Finished(startup)] = &story.outputs()[..] else { panic!("{:?}", story.outputs()) };
    assert_eq!((startup.end, startup.reconstructed), (Some(at(2000)), true));
}

#[test]
fn a_startup_is_marked_as_rebuilt_if_a_stall_covered_any_part_of_it() {
    let is_marked = |since, until, ready| {
        let mut story = launched();
        story.node(until, Source::Inferred, What::Stalled { since: at(since) }).ready(ready);
        story.startups()[0].reconstructed
    };
    assert!(is_marked(1000, 20_100, 20_200), "it was Ready in the stall's last second");
    assert!(is_marked(1000, 20_100, 30_000), "it was Ready well after the stall");
    assert!(!is_marked(-9000, -6000, 30_000), "the stall was over before it came");
}

#[test]
fn a_pod_that_is_still_starting_after_a_stall_is_stuck() {
    let mut story = launched();
    story.node(400_000, Source::Inferred, What::Stalled { since: at(1000) }).until(420_000);
    assert!(matches!(&story.outputs()[0], Output::Stuck(startup) if startup.as_of == at(405_000)));
}

#[test]
fn a_slow_api_is_the_pods_time_but_a_dead_watch_is_not() {
    let end = |delivered| launched().ready_late(1400, delivered).startups()[0].end;
    assert_eq!([end(20_000), end(200_000)], [Some(at(20_000)), Some(at(2000))]);
}

#[test]
fn a_deletion_that_went_unheard_is_not_dated_at_its_discovery() {
    let mut story = launched();
    story.node(1000, Source::Pods, What::SourceUp(false)).fact(100_000, Source::Pods, What::PodGone);
    let startup = &story.startups()[0];
    assert_eq!((startup.outcome, startup.end), (Outcome::Deleted, Some(at(1000))));
    assert_eq!(startup.steps.last().unwrap().uncertainty, Micros::seconds(99));
}

#[test]
fn setting_the_clock_at_any_moment_changes_no_duration() {
    let (_, entries) = recordings::all().into_iter().find(|(name, _)| name == "shop").unwrap();
    let told = |entries| finished(entries).iter().map(|it| outline(it, it.start)).collect::<Vec<_>>();
    let expected = told(entries.clone());
    assert_eq!(expected.len(), 2);
    for by in [3600, 30, -30, -3600].map(Micros::seconds) {
        for (index, step) in entries.iter().enumerate().skip(1) {
            // Whatever is stamped from here on is stamped by the new clock.
            let stamp = |time: Time| if time >= step.seen { time + by } else { time };
            let stepped = of_the_agent(entries[index - 1].seen, What::ClockStepped { by });
            let later = entries[index..].iter().map(|it| Entry { seen: it.seen + by, fact: it.fact.retimed(stamp) });
            let earlier = entries[..index].iter().cloned().chain([Entry { seen: step.seen + by, fact: stepped }]);
            assert_eq!(told(earlier.chain(later).collect()), expected, "set by {by:?} before line {index}");
        }
    }
}

#[test]
fn a_startup_is_reported_by_the_present_clock() {
    let mut entries = launched().ready(1400).entries();
    let stepped = of_the_agent(at(1400), What::ClockStepped { by: Micros::seconds(-60) });
    entries.push(Entry { seen: at(-58_500), fact: stepped });
    assert_eq!(finished(entries)[0].end, Some(at(-58_600)));
}

#[test]
fn a_rebuilt_pod_waits_neither_behind_its_own_image_nor_for_more_than_a_probes_period() {
    let probe = format!("readiness_probe: {{handler: {{tcp: {{port: 80}}}}, {PROBE}}}");
    let mut story = Story::new(&format!("containers: [{{name: app, {probe}}}]"));
    story.sandbox("s", 300, 800).launch("app-1", 5000).ready(60_500);
    let mut entries = heard_later(&story, 100_000, 0);
    for (millis, name) in [(4950, "example.com/app@sha256:0a"), (4990, "example.com/app:1")] {
        let pulled = What::ImagePulled { image: name.into(), bytes: None, slack: Micros::ZERO };
        entries.push(Entry {
            seen: at(100_000),
            fact: Fact { source: Source::Containerd, ..of_the_agent(at(millis), pulled) },
        });
    }
    let steps = &finished(entries)[0].steps;
    let lengths = |kind: &str| -> Vec<_> {
        steps.iter().filter(|it| it.kind == kind).map(|it| it.length(at(0)).0 / 1000).collect()
    };
    assert_eq!(["wait.pull_queue", "pull", "wait.probe"].map(lengths), [vec![], vec![4194], vec![2000]]);
}

#[test]
fn a_minute_without_a_kubelet_is_neither_a_pull_nor_a_create() {
    let mut sandboxed = Story::new("containers: [{name: app}]");
    sandboxed.sandbox("s", 300, 800);
    let (mut pulled, mut cached, mut requested) = (sandboxed.clone(), sandboxed.clone(), sandboxed);
    pulled.pull("app", 61_000, 64_000).launch("app-1", 64_005).ready(64_500);
    cached.launch("app-1", 61_000).ready(61_500);
    requested
        .fact(805, Source::Files, What::ContainerRequested { name: "app".into() })
        .launch("app-1", 61_000)
        .ready(61_500);
    for story in [pulled, cached, requested] {
        let startup = &story.startups()[0];
        let cause = startup.largest_cause().unwrap();
        assert_eq!(cause.kind, "wait.unexplained");
        // The sign that ends it lags by up to 6 ms.
        assert!((60_194..=60_200).contains(&(cause.share.0 / 1000)), "{cause:?}");
    }
}

#[test]
fn a_container_that_fell_with_the_runtime_never_started() {
    let mut story = Story::new("containers: [{name: app}]");
    story.sandbox("s", 300, 800).container("app-0", 830, ContainerStage::Created).launch("app-1", 61_000).ready(61_500);
    let startup = &story.startups()[0];
    let starts = startup.steps.iter().filter(|step| step.kind == "start");
    let reasons: Vec<_> = starts.map(|step| step.failure.as_ref().map(|failure| failure.reason)).collect();
    assert_eq!(reasons, [Some("runtime_failed"), None]);
}

#[test]
fn a_clock_that_is_set_to_the_end_of_time_does_not_hang_the_engine() {
    let mut engine = Engine::new(Settings { progress: true, ..SETTINGS });
    launched().entries().iter().for_each(|entry| engine.handle(entry.seen, &entry.fact));
    engine.handle(at(1000), &of_the_agent(at(1000), What::ClockStepped { by: Micros(i64::MIN) }));
    engine.advance(at(1000));
    assert_eq!(std::iter::from_fn(|| engine.poll_output()).filter(|it| matches!(it, Output::Stuck(_))).count(), 1);
}

#[test]
fn a_pod_that_was_ready_only_while_unheard_is_ready_with_a_wide_margin() {
    let mut story = launched();
    story.node(1000, Source::Pods, What::SourceUp(false)).status(100_000, |status| {
        status.acknowledged = Some(at(0));
        status.ready = Some(Condition { holds: false, since: Some(at(50_000)) });
    });
    story.node(100_001, Source::Pods, What::SourceUp(true)).until(400_000);
    let [Output::Finished(startup)] = &story.outputs()[..] else { panic!("{:?}", story.outputs()) };
    assert_eq!((startup.outcome, startup.end), (Outcome::Ready, Some(at(1000))));
    assert_eq!(startup.steps.last().unwrap().uncertainty, Micros::seconds(50));
}

#[test]
fn a_restart_ends_even_if_the_watch_tells_of_it_before_the_runtime() {
    let mut story = launched();
    story.ready(1400).sandbox_stage("s", 10_000, SandboxStage::Stopped).sandbox("t", 11_000, 11_500);
    story.launch("app-2", 11_500).ready(12_400).until(400_000);
    let mut entries = story.entries();
    entries.push(Entry { seen: at(60_000), fact: of_the_agent(at(60_000), What::Stalled { since: at(5000) }) });
    for Entry { seen, fact } in entries.iter_mut().filter(|entry| (at(5000)..at(60_000)).contains(&entry.seen)) {
        *seen = at(if fact.source == Source::Pods { 60_001 } else { 60_002 });
        fact.at = if fact.source == Source::Pods { *seen } else { fact.at };
    }
    entries.sort_by_key(|entry| entry.seen);
    assert_eq!(finished(entries).iter().map(|it| it.end).collect::<Vec<_>>(), [Some(at(1400)), Some(at(13_000))]);
}

#[test]
fn a_pod_that_was_deleted_in_an_outage_is_not_stuck_while_that_is_confirmed() {
    let mut story = launched();
    story.node(1000, Source::Pods, What::SourceUp(false)).until(301_000).node(
        305_000,
        Source::Pods,
        What::SourceUp(true),
    );
    let mut entries = story.entries();
    let gone = Fact { at: at(305_000), source: Source::Pods, pod: "uid".into(), what: What::PodGone };
    entries.push(Entry { seen: at(307_000), fact: gone });
    assert!(matches!(&outputs(entries)[..], [Output::Finished(startup)] if startup.end == Some(at(1000))));
}

#[test]
fn a_pod_that_is_forgotten_for_want_of_room_is_not_reported_again() {
    let once = launched().ready(1400).entries();
    let copy = |number: i64, later: i64| {
        once.iter().filter(|entry| !entry.fact.pod.is_empty()).map(move |entry| {
            let fact = entry.fact.retimed(|time| time + Micros::seconds(2 * number));
            Entry { seen: entry.seen + Micros::seconds(2 * later), fact: Fact { pod: number.to_string(), ..fact } }
        })
    };
    let again =
        copy(1, 600).filter(|entry| !matches!(&entry.fact.what, What::Status(status) if status.ready.is_none()));
    assert_eq!(finished((0..600).flat_map(|number| copy(number, number)).chain(again).collect()).len(), 600);
}

#[test]
fn an_absurd_step_of_the_clock_changes_no_duration() {
    let mut entries = launched().ready(1400).entries();
    entries.push(Entry { seen: at(1400), fact: of_the_agent(at(1400), What::ClockStepped { by: Micros(i64::MAX) }) });
    assert_eq!(finished(entries)[0].duration(), Micros::millis(1300));
}

#[test]
fn on_a_busy_node_a_queued_pull_may_have_begun_long_before_its_lease() {
    let mut story = Story::new("containers: [{name: app}]");
    story.sandbox("s", 300, 800).pull("other", 500, 4000).pull("app", 5500, 7000).launch("app-1", 7005).ready(7500);
    for id in ["a", "b", "c"] {
        story.node(2000, Source::Containerd, What::LeaseMade { id: id.into() });
        story.node(5000, Source::Containerd, What::LeaseGone { id: id.into(), last_listed: at(4900) });
    }
    let startup = &story.startups()[0];
    let pull = startup.steps.iter().find(|step| step.kind == "pull").unwrap();
    assert_eq!((pull.start, pull.start - pull.uncertainty), (at(5500) - Micros(1440), at(4000)));
}
