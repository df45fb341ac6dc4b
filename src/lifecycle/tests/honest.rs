//! Evidence that falls short of a failure, a queue or a named wait.

use super::failures::warning;
use super::faults::{failures, lengths};
use super::ordinary::PROBE;
use super::recordings;
use super::story::{Story, at, outputs};
use crate::lifecycle::fact::{Phase, Source, Warning, What};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::Step;

pub fn step<'a>(startup: &'a Startup, kind: &str, subject: &str) -> &'a Step {
    startup.steps.iter().find(|step| step.kind == kind && step.subject == subject).unwrap()
}

/// The app's image arrives, with no lease.
pub fn announced() -> What {
    What::ImagePulled { image: "example.com/app:1".into(), bytes: None, slack: Micros::ZERO }
}

fn tcp_probe() -> String {
    format!("{{handler: {{tcp: {{port: 80}}}}, {PROBE}}}")
}

fn opens(story: &mut Story, millis: i64) -> &mut Story {
    story.fact(millis, Source::Ports, What::PortOpened { port: 80, slack: Micros::ZERO })
}

#[test]
fn a_late_config_map_has_failed_only_if_an_event_says_so() {
    for late in [440, 460, 1500, 8000] {
        let mut story =
            Story::new("volumes: [{name: a, kind: emptyDir}, {name: b, kind: configMap}]\ncontainers: [{name: app}]");
        story.volume("a", "empty-dir", 300, 302).volume("b", "configmap", 300 + late, 302 + late);
        story.sandbox("s", 400 + late, 600 + late).launch("app-0", 605 + late).ready(1500 + late);
        let startup = &story.startups()[0];
        assert_eq!((failures(startup), lengths(startup, "wait.backoff")), (vec![], vec![]), "{late}");
    }
}

#[test]
fn a_token_that_is_requested_again_may_have_been_so_long_before_its_directory() {
    let mut story = Story::new("volumes: [{name: a, kind: projected, token: true}]\ncontainers: [{name: app}]");
    story.volume("a", "projected", 5260, 5265).sandbox("s", 5400, 5600).launch("app-0", 5605).ready(6500);
    let mut told = story.clone();
    told.fact(1000, Source::Events, warning("FailedMount", r#"SetUp failed for volume "a" : failed to fetch"#, 3));
    for startups in [story.startups(), told.startups()] {
        let retry = startups[0].steps.iter().rfind(|step| step.kind == "volume").unwrap();
        assert!(retry.failure.is_none() && retry.uncertainty > Micros::seconds(4), "{retry:?}");
    }
}

#[test]
fn on_a_busy_node_a_token_may_have_been_requested_before_the_pod_had_a_directory() {
    let spec = "volumes: [{name: a, kind: projected, token: true}]\ncontainers: [{name: app}]";
    let mut story = Story::before_arrival(spec);
    story.arrives(100).fact(900, Source::Files, What::PodDirectory).volume("a", "projected", 900, 910);
    story.fact(1000, Source::Files, What::SandboxRequested);
    story.node(1002, Source::Files, What::NamespaceMade { netns: "s".into() }).network("s", "lo", 1300);
    let startup = &story.startups()[0];
    assert_eq!(step(startup, "volume", "a").uncertainty, Micros::millis(800));
}

#[test]
fn an_event_about_an_unnamed_claim_is_counted_once() {
    let claim = |name| format!("{{name: {name}, kind: persistentVolumeClaim, claim: {name}}}");
    let mut story = Story::new(&format!("volumes: [{}, {}]\ncontainers: [{{name: app}}]", claim("a"), claim("b")));
    story.fact(9000, Source::Events, warning("FailedAttachVolume", r#"Multi-Attach error for volume "pv""#, 3));
    let startup = &story.startups()[0];
    assert_eq!(startup.steps.iter().filter(|it| it.failure.is_some()).map(|it| it.count).sum::<u32>(), 3);
}

#[test]
fn without_leases_no_queue_is_claimed_and_the_start_is_uncertain() {
    let mut entries = recordings::named("parallel-pulls");
    entries.retain(|it| !matches!(it.fact.what, What::LeaseMade { .. } | What::LeaseGone { .. } | What::Layer(_)));
    for polled in [false, true] {
        let mut entries = entries.clone();
        for entry in entries.iter_mut().filter(|entry| polled && entry.fact.source == Source::Containerd) {
            entry.fact.source = Source::Cri;
        }
        let outputs = outputs(entries);
        assert_eq!(outputs.len(), 2);
        for startup in outputs.iter().map(|output| output.startup()) {
            assert_eq!(lengths(startup, "wait.pull_queue"), [0; 0], "polled: {polled}");
        }
        // The pull that ended last may have waited for the other.
        let last = outputs.iter().map(|it| step(it.startup(), "pull", "app")).max_by_key(|pull| pull.end).unwrap();
        assert!(last.source == Source::Inferred && last.uncertainty > Micros::SECOND, "{last:?}");
    }
}

#[test]
fn a_late_lease_is_no_queue_where_pulls_overlap() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("one", -3000, -500).pull("two", -2500, 750).sandbox("s", 120, 300).pull("app", 760, 3000);
    let startup = &story.launch("app-0", 3005).ready(4000).startups()[0];
    let pull = step(startup, "pull", "app");
    assert_eq!((lengths(startup, "wait.pull_queue"), pull.start), (vec![], at(300)));
    assert_eq!(pull.uncertainty, Micros::millis(460));
}

#[test]
fn a_containers_lease_is_not_taken_for_that_of_a_pull_which_began_at_once() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("other", -3000, 2800).sandbox("s", 120, 300).pull("app", 302, 3000);
    story.node(2900, Source::Containerd, What::LeaseMade { id: "container".into() });
    story.node(3010, Source::Containerd, What::LeaseGone { id: "container".into(), last_listed: at(2980) });
    let startup = &story.launch("app-0", 3005).ready(4000).startups()[0];
    assert_eq!((lengths(startup, "wait.pull_queue"), step(startup, "pull", "app").start), (vec![], at(300)));
}

#[test]
fn a_pull_too_short_to_list_is_no_queue_if_it_ended_soon_after_the_request() {
    let mut story = Story::new("containers: [{name: app}]");
    let pulled = announced();
    story.pull("other", -3000, 400).sandbox("s", 120, 300).node(450, Source::Containerd, pulled);
    let startup = &story.launch("app-0", 455).ready(1000).startups()[0];
    let pull = step(startup, "pull", "app");
    assert_eq!((lengths(startup, "wait.pull_queue"), pull.start, pull.uncertainty.0), (vec![], at(300), 100_000));
}

#[test]
fn a_pull_that_is_asked_for_just_after_another_has_ended_was_not_queued() {
    let mut story = Story::new("containers: [{name: setup, role: init}, {name: app}]");
    story.sandbox("s", 120, 300).launch("setup-0", 305).exit("setup-0", 3330, 0).pull("other", 3870, 4195);
    story.noticed(4270).pull("app", 4240, 4645).launch("app-0", 4650).ready(5400);
    assert_eq!(lengths(&story.startups()[0], "wait.pull_queue"), [0; 0]);
}

#[test]
fn a_refused_pull_did_not_wait_for_pulls_that_came_after_it() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("ahead", -1000, 1000).sandbox("s", 120, 300).pull("later", 8000, 9000);
    story.waiting("app", 12_000, "ErrImagePull", "not found");
    assert_eq!(lengths(&story.startups()[0], "wait.pull_queue"), [700]);
}

#[test]
fn a_pod_is_not_queued_behind_itself_when_another_pulls_its_image() {
    let mut story = Story::new("containers: [{name: app}]");
    let pulled = announced();
    story.sandbox("s", 120, 300).node(250, Source::Containerd, What::LeaseMade { id: "other".into() });
    story.node(3000, Source::Containerd, pulled);
    story.node(3002, Source::Containerd, What::LeaseGone { id: "other".into(), last_listed: at(2990) });
    let startup = &story.pull("app", 3005, 3400).launch("app-0", 3405).ready(4000).startups()[0];
    let ahead = step(startup, "wait.pull_queue", "app").attributes.iter().map(|(key, _)| key.to_string());
    assert_eq!(Vec::from_iter(ahead.filter(|key| key.starts_with("podspan.ahead"))), ["podspan.ahead.image"]);
}

#[test]
fn a_tag_that_is_announced_twice_is_one_pull() {
    for announcements in [&[(3004, ":1")][..], &[(3040, ":1"), (3045, "@sha256:0a")]] {
        let mut story = Story::new("containers: [{name: app}]");
        story.sandbox("s", 120, 300).node(302, Source::Containerd, What::LeaseMade { id: "pull".into() });
        story.node(3050, Source::Containerd, What::LeaseGone { id: "pull".into(), last_listed: at(2990) });
        for (millis, name) in [(3000, ":1")].iter().chain(announcements) {
            let pulled =
                What::ImagePulled { image: format!("example.com/app{name}"), bytes: None, slack: Micros::ZERO };
            story.node(*millis, Source::Containerd, pulled);
        }
        let startup = &story.launch("app-0", 3055).ready(4000).startups()[0];
        assert_eq!((lengths(startup, "wait.pull_queue"), step(startup, "pull", "app").start), (vec![], at(300)));
    }
}

#[test]
fn a_long_wait_for_one_of_several_parallel_pulls_is_a_queue() {
    let mut story = Story::new("containers: [{name: app}]");
    story.pull("one", -3000, 9000).pull("two", -2500, 5000).sandbox("s", 120, 300).pull("app", 5003, 12_000);
    assert_eq!(lengths(&story.launch("app-0", 12_005).ready(13_000).startups()[0], "wait.pull_queue"), [4703]);
}

#[test]
fn a_flood_of_other_leases_does_not_shorten_a_pull() {
    for from in [1000, 61_000] {
        let mut story = Story::new(&format!("containers: [{{name: app, readiness_probe: {}}}]", tcp_probe()));
        story.sandbox("s", 120, 300).pull("app", 302, 60_300).launch("app-0", 60_305).noticed(61_000);
        for number in 0..1100 {
            let (id, made) = (format!("other-{number}"), from + number * 50);
            story.node(made, Source::Containerd, What::LeaseMade { id: id.clone() });
            story.node(made + 20, Source::Containerd, What::LeaseGone { id, last_listed: at(made + 5) });
        }
        let startup = &story.ready(120_000).startups()[0];
        assert_eq!(step(startup, "pull", "app").start, at(300));
        assert!(startup.subject.sli.unwrap() < Micros::millis(1100));
    }
}

#[test]
fn no_wait_outlasts_the_kubelets_timers() {
    let mut init = Story::new("containers: [{name: setup, role: init}, {name: app}]");
    init.sandbox("s", 120, 300).launch("setup-0", 305);
    let (mut relist, mut restart) = (init.clone(), init);
    relist.exit("setup-0", 500, 0).launch("app-0", 60_500).ready(61_000);
    restart.exit("setup-0", 500, 1).noticed(1000).launch("setup-1", 60_500).exit("setup-1", 60_700, 0);
    restart.launch("app-0", 61_000).ready(61_500);
    let mut poll = Story::new("volumes: [{name: a, kind: emptyDir}]\ncontainers: [{name: app}]");
    poll.volume("a", "empty-dir", 300, 302).sandbox("s", 60_500, 60_700).launch("app-0", 60_705).ready(61_500);
    let mut probe = Story::new(&format!("containers: [{{name: app, readiness_probe: {}}}]", tcp_probe()));
    opens(probe.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000), 1500).ready(65_000);
    for story in [relist, restart, poll, probe] {
        let startup = &story.startups()[0];
        let cause = startup.largest_cause().unwrap();
        assert!(cause.kind == "wait.unexplained" && cause.share > Micros::seconds(57), "{}", story.told());
    }
}

#[test]
fn a_later_containers_pull_is_critical_only_if_it_held_the_probe_back() {
    let share = |port_opens, ready| {
        let mut story =
            Story::new(&format!("containers: [{{name: app, readiness_probe: {}}}, {{name: big}}]", tcp_probe()));
        story.sandbox("s", 120, 300).launch("app-0", 305).pull("big", 412, 5400).launch("big-0", 5405).noticed(6000);
        step(&opens(&mut story, port_opens).ready(ready).startups()[0], "pull", "big").critical.0 / 1_000_000
    };
    assert_eq!([share(12_000, 12_500), share(1000, 6100)], [0, 4]);
}

#[test]
fn a_network_that_ends_well_after_another_gets_only_its_own_time() {
    let mut story = Story::new("containers: [{name: app}]");
    story
        .sandbox_attempt("s", 120)
        .network("s", "eth0", 1130)
        .network("s", "eth1", 1230)
        .launch("app-0", 1290)
        .ready(2000);
    let startup = &story.startups()[0];
    assert_eq!(lengths(startup, "network"), [1001, 100]);
    assert!(step(startup, "network", "eth1").uncertainty > Micros::SECOND);
}

#[test]
fn a_liveness_kill_is_told_from_an_exit_by_its_event() {
    let mut story =
        Story::new(&format!("containers: [{{name: app, readiness_probe: {0}, liveness_probe: {0}}}]", tcp_probe()));
    story.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000).exit("app-0", 9000, 137).noticed(9500);
    assert_eq!(failures(&story.startups()[0]), [("readiness_probe", "exited")]);
    let event =
        Warning { container: "app".into(), message: "Liveness probe failed".into(), count: 3, ..Warning::default() };
    let startup = &story.fact(6000, Source::Events, What::Warning(event)).startups()[0];
    let failure = step(startup, "readiness_probe", "app").failure.as_ref().unwrap();
    assert_eq!((failure.reason, &*failure.message), ("probe_failed", "killed after its liveness probe failed"));
}

#[test]
fn a_job_that_succeeds_has_no_failed_step_whatever_its_probes_did() {
    let probe = format!("readiness_probe: {{handler: exec, {PROBE}}}");
    let mut story = Story::new(&format!(
        "restart_policy: never\ncontainers: [{{name: proxy, role: sidecar, {probe}}}, {{name: job, {probe}}}]"
    ));
    story.sandbox("s", 120, 300).launch("proxy-0", 305).launch("job-0", 1000).exec("job-0", 2000, 2030, 1);
    let startup = &story.exit("job-0", 2500, 0).status(5000, |status| status.phase = Phase::Succeeded).startups()[0];
    assert_eq!((failures(startup), lengths(startup, "run").len()), (vec![], 1));
}

#[test]
fn a_passing_liveness_probe_is_not_counted_among_the_failed_attempts() {
    let probe = format!("{{handler: exec, {PROBE}}}");
    let mut story =
        Story::new(&format!("containers: [{{name: app, readiness_probe: {probe}, liveness_probe: {probe}}}]"));
    story.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000);
    for second in 1..=80 {
        story.exec("app-0", second * 1000, second * 1000 + 30, (second % 2) as i32);
    }
    let startups = story.startups();
    assert_eq!(startups[0].steps.iter().filter(|it| it.failure.is_some()).map(|it| it.count).sum::<u32>(), 40);
}

#[test]
fn a_failing_liveness_probe_does_not_double_the_failed_attempts() {
    let probe = format!("{{handler: exec, {PROBE}}}");
    for periods in [3, 40] {
        let mut story =
            Story::new(&format!("containers: [{{name: app, readiness_probe: {probe}, liveness_probe: {probe}}}]"));
        story.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000);
        for begin in (1..=periods).flat_map(|period| [period * 2000, period * 2000 + 700]) {
            story.exec("app-0", begin, begin + 30, 1);
        }
        let startups = story.startups();
        let counts = startups[0].steps.iter().filter(|it| it.failure.is_some()).map(|it| i64::from(it.count));
        assert_eq!(counts.sum::<i64>(), periods);
    }
}

#[test]
fn a_sleep_hook_outlasts_its_container() {
    let mut story = Story::new("containers: [{name: app, post_start: {sleep: {seconds: 3}}}]");
    story.sandbox("s", 120, 300).launch("app-0", 305).exit("app-0", 1400, 0).noticed(3500);
    let hooks = lengths(&story.launch("app-1", 3600).ready(7000).startups()[0], "post_start");
    assert!(matches!(hooks[..], [2970..=3000, 3000]), "{hooks:?}");
}

#[test]
fn an_instance_that_is_shown_ready_after_it_was_replaced_did_not_pass() {
    let mut story = Story::new(&format!("containers: [{{name: app, readiness_probe: {}}}]", tcp_probe()));
    story.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000).ready(7400);
    story.exit("app-0", 6400, 137).launch("app-1", 6570).ready(7460);
    assert_eq!(failures(&story.startups()[0]), [("readiness_probe", "exited")]);
}

#[test]
fn a_claim_that_two_volumes_name_is_not_waiting_to_be_attached() {
    let claim = |name| format!("{{name: {name}, kind: persistentVolumeClaim, claim: both}}");
    let mut story = Story::new(&format!("volumes: [{}, {}]\ncontainers: [{{name: app}}]", claim("a"), claim("b")));
    let startup = &story.volume("pv", "csi", 300, 500).until(15_000).startups()[0];
    let ended = ["a", "b"].map(|name| step(startup, "volume", name).end);
    assert_eq!((lengths(startup, "volume.attach"), ended), (vec![], [None, Some(at(500))]));
}

#[test]
fn the_links_and_logs_of_a_container_date_its_calls_on_a_busy_node() {
    let mut story = Story::new("containers: [{name: app}]");
    story.sandbox("s", 120, 300).launch("app-0", 305).fact(
        375,
        Source::Files,
        What::ContainerLogMade { name: "app".into() },
    );
    let startup =
        &story.node(700, Source::Files, What::ContainerLogLinked { id: "app-0".into() }).ready(1500).startups()[0];
    let start = step(startup, "start", "app");
    assert!(start.start > at(350) && start.end.unwrap().distance(at(700)) < Micros::millis(2), "{start:?}");
}

#[test]
fn a_slow_list_of_leases_is_no_sign_that_pulls_overlap() {
    let mut story = Story::new("containers: [{name: app}]");
    for (name, end) in [("one", -3000), ("two", -2000)] {
        let pulled = What::ImagePulled { image: format!("example.com/{name}:1"), bytes: None, slack: Micros::ZERO };
        story.node(end, Source::Containerd, pulled);
    }
    story.node(-4000, Source::Containerd, What::LeaseMade { id: "one".into() });
    story.node(-1000, Source::Containerd, What::LeaseGone { id: "one".into(), last_listed: at(-3200) });
    story.pull("ahead", -500, 750).sandbox("s", 120, 300).pull("app", 760, 3000);
    assert_eq!(lengths(&story.launch("app-0", 3005).ready(4000).startups()[0], "wait.pull_queue"), [460]);
}
