//! What is found, what is not, and the changes that follow.

use super::ordinary::PROBE;
use super::story::{Story, at};
use crate::api;
use crate::lifecycle::engine::Output;
use crate::lifecycle::fact::{ContainerStage, ErrorClass, Listener, Phase, Source, Usage, Warning, What};
use crate::lifecycle::spec::Workload;
use crate::lifecycle::time::Micros;

/// A pod whose container `app` has these fields, and starts at about 400.
fn running(fields: &str) -> Story {
    let mut story = Story::new(&format!("containers: [{{name: app, {fields}}}]"));
    for source in [Source::Events, Source::Ports, Source::Cgroups] {
        story.node(-5000, source, What::SourceUp(true));
    }
    story.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000);
    story
}

fn probe(check: &str, handler: &str) -> String {
    format!("{check}_probe: {{handler: {{{handler}: {{port: 80}}}}, {PROBE}}}")
}

fn uses(story: &mut Story, millis: i64, usage: Usage) -> &mut Story {
    let what = What::Container { id: "app-0".into(), name: "app".into(), stage: ContainerStage::Usage(usage) };
    story.fact(millis, Source::Cgroups, what)
}

/// A hundred periods of 100 ms, in which it used and was throttled for this many seconds.
fn throttled(cpu: i64, throttled: i64) -> Usage {
    let (cpu, throttled, period) = (Micros::seconds(cpu), Micros::seconds(throttled), Micros::millis(100));
    let throttled_periods = if throttled > Micros::ZERO { 100 } else { 0 };
    Usage { cpu, throttled, periods: 100, throttled_periods, period, ..Usage::default() }
}

fn opens(story: &mut Story, millis: i64) -> &mut Story {
    story.fact(millis, Source::Ports, What::PortOpened { port: 80, slack: Micros::ZERO })
}

fn listens<'a>(story: &'a mut Story, ports: &[(u16, bool)]) -> &'a mut Story {
    let listeners = ports.iter().map(|&(port, loopback)| Listener { port, loopback });
    story.fact(500, Source::Ports, What::Listeners(listeners.collect()))
}

fn event<'a>(
    story: &'a mut Story,
    millis: i64,
    reason: &str,
    message: &str,
    class: Option<ErrorClass>,
) -> &'a mut Story {
    let (id, container) = (format!("{message}{class:?}"), "app".into());
    let warning = Warning { id, reason: reason.into(), container, message: message.into(), class, count: 1 };
    story.fact(millis, Source::Events, What::Warning(warning))
}

fn codes(story: &Story) -> Vec<&'static str> {
    story.startups()[0].findings.iter().map(|finding| finding.code).collect()
}

/// As a pod of a workload of this kind.
fn told(story: &Story, kind: &str) -> api::Startup {
    let mut startup = (*story.startups()[0]).clone();
    std::sync::Arc::make_mut(&mut startup.subject.spec).workload =
        Some(Workload { kind: kind.into(), name: "web".into() });
    api::Startup::from(&startup)
}

#[test]
fn a_cpu_limit_is_blamed_only_for_the_time_that_it_took() {
    let started = |limit: u32, usage, listens_at| {
        let mut story = running(&format!("cpu_limit: {limit}, {}", probe("readiness", "tcp")));
        opens(uses(&mut story, 10_400, usage), listens_at).ready(11_000);
        story
    };
    let slow = told(&started(100, throttled(1, 9), 10_400), "CronJob");
    assert_eq!(
        slow.findings[0].summary,
        "app spent 9.0 of its 10 s held back by its CPU limit of 100m (reached in 100 of 100 periods)"
    );
    let limits = r#"{"name":"app","resources":{"limits":{"cpu":"1"},"requests":{"cpu":"100m"}}}"#;
    let patch =
        format!(r#"{{"spec":{{"jobTemplate":{{"spec":{{"template":{{"spec":{{"containers":[{limits}]}}}}}}}}}}}}"#);
    assert_eq!((&slow.advice[0].patch, slow.advice[0].saving_seconds), (&patch, 9.0));

    // Four threads are each throttled for 8.75 of the 10 s.
    let parallel = told(&started(500, throttled(5, 35), 10_400), "Job");
    assert_eq!((parallel.findings[0].seconds, &*parallel.advice[0].patch), (8.75, ""));
    assert!(parallel.advice[0].summary.contains("to 4 (now 500m)"));

    assert_eq!(codes(&started(2000, throttled(9, 0), 10_400)), [""; 0], "its limit was never reached");
    assert_eq!(codes(&started(100, throttled(1, 9), 1000)), [""; 0], "it was throttled only once it was up");
}

#[test]
fn throttling_that_the_pods_cgroup_took_is_the_limits_doing_too() {
    let mut story = running(&format!("cpu_limit: 100, {}", probe("readiness", "tcp")));
    uses(&mut story, 10_400, Usage { cpu_stall: Some(Micros::seconds(9)), ..throttled(1, 0) });
    let startup = &opens(&mut story, 10_400).ready(11_000).startups()[0];
    assert_eq!(
        Vec::from_iter(startup.findings.iter().map(|it| (it.code, it.time.0 / 100_000))),
        [("cpu_throttled", 89)]
    );
}

#[test]
fn time_at_the_limit_does_not_depend_on_where_the_samples_fall() {
    let held = |used_by: fn(i64) -> i64| {
        let mut story = running(&format!("cpu_limit: 100, {}", probe("readiness", "tcp")));
        for age in (1..=18).map(|sample| sample * 560) {
            uses(&mut story, 400 + age, Usage { cpu: Micros::millis(used_by(age)), ..Usage::default() });
        }
        let startup = &opens(&mut story, 10_400).ready(11_000).startups()[0];
        Vec::from_iter(startup.findings.iter().map(|it| (it.code, it.time.0 / 100_000)))
    };
    // Five or six bursts of 10 ms fall between two samples.
    assert_eq!(held(|age| (age / 100 + 1) * 10), [("cpu_throttled", 89)]);
    assert_eq!(held(|age| age * 85 / 1000), [], "it stays under its limit");
}

#[test]
fn what_was_used_before_sampling_began_is_given_to_no_step() {
    let probes = format!("cpu_limit: 100, {}, {}", probe("startup", "tcp"), probe("readiness", "tcp"));
    let mut story = running(&probes);
    uses(story.started("app-0", 11_000), 30_000, throttled(1, 9)).ready(31_000);
    let startup = &story.startups()[0];
    assert!(startup.steps.iter().flat_map(|step| &step.attributes).all(|(key, _)| !key.starts_with("podspan.cpu.")));
}

#[test]
fn pressure_is_a_busy_node_only_beyond_its_own_limit() {
    for (limit, usage, code) in [(500, throttled(1, 0), "cpu_starved"), (100, throttled(1, 9), "cpu_throttled")] {
        let mut story = running(&format!("cpu_limit: {limit}, {}", probe("readiness", "tcp")));
        uses(&mut story, 10_400, Usage { cpu_stall: Some(Micros::seconds(9)), ..usage });
        assert_eq!(codes(opens(&mut story, 10_400).ready(11_000)), [code]);
    }
}

#[test]
fn what_the_runtime_waited_before_the_start_is_not_the_containers() {
    let stalled = Usage { cpu_stall: Some(Micros::seconds(9)), ..Usage::default() };
    for usage in [stalled, throttled(1, 9)] {
        let mut story = running(&format!("cpu_limit: 100, {}", probe("readiness", "tcp")));
        uses(&mut story, 900, usage);
        assert_eq!(codes(opens(&mut story, 10_400).ready(11_000)), [""; 0], "{usage:?}");
    }
}

#[test]
fn a_memory_kill_is_found_even_if_the_container_lives_on() {
    let mut story = running(&format!("memory_limit: 33554432, {}", probe("readiness", "tcp")));
    uses(&mut story, 2000, Usage { oom_kills: 2, ..Usage::default() }).ready(3000);
    let startup = told(&story, "Deployment");
    assert_eq!(
        startup.findings[0].summary,
        "A process in app was killed twice for lack of memory, with a limit of 32Mi"
    );
    assert!(startup.advice[0].unblocks && startup.advice[0].patch.contains(r#"{"memory":"64Mi"}"#));
}

#[test]
fn an_exit_is_a_kill_only_if_the_kubelet_says_so() {
    for (code, announced, found) in [(137, false, "exited"), (137, true, "liveness_kill"), (1, true, "liveness_kill")] {
        let mut story = running(&format!("{}, {}", probe("readiness", "tcp"), probe("liveness", "tcp")));
        if announced {
            event(&mut story, 7000, "Killing", "Container app failed liveness probe, will be restarted", None);
        }
        assert_eq!(codes(story.exit("app-0", 9000, code).noticed(9500)), [found]);
    }
}

#[test]
fn more_time_is_advised_only_for_a_liveness_probe_that_may_yet_pass() {
    for (class, changes) in [
        (ErrorClass::Status(503), &["add_startup_probe"][..]),
        (ErrorClass::TimedOut, &["probe_timeout", "add_startup_probe"]),
        (ErrorClass::Status(404), &[]),
    ] {
        let mut story = running(&format!("{}, {}", probe("readiness", "tcp"), probe("liveness", "http")));
        event(&mut story, 7000, "Unhealthy", "Liveness probe failed", Some(class));
        event(&mut story, 7000, "Killing", "Container app failed liveness probe, will be restarted", None);
        let startups = story.exit("app-0", 9000, 137).noticed(9500).startups();
        assert_eq!(Vec::from_iter(startups[0].advice.iter().map(|advice| advice.change)), changes, "{class:?}");
    }
}

#[test]
fn other_ports_are_blamed_only_once_the_container_has_settled() {
    let found = |ports: &[(u16, bool)], declared: &str, busy: bool, until: i64| {
        let mut story = running(&format!("ports: [{declared}], {}", probe("readiness", "tcp")));
        for millis in (1000..until).step_by(1000) {
            uses(&mut story, millis, Usage { cpu: Micros::millis(if busy { millis } else { 10 }), ..Usage::default() });
        }
        codes(listens(&mut story, ports).until(until))
    };
    assert_eq!(found(&[(8080, false)], "", false, 10_000), ["probe_wrong_port"]);
    assert_eq!(found(&[(80, true), (9000, false)], "", false, 10_000), ["probe_loopback_only"]);
    assert_eq!(found(&[(8080, false)], "", true, 70_000), ["probe_wrong_port"]);
    for innocent in [
        found(&[(8080, false)], "", false, 5000),
        found(&[(8080, false)], "", true, 30_000),
        found(&[(8080, false)], "80, 8080", false, 30_000),
        found(&[(80, true), (80, false)], "", false, 70_000),
        found(&[(8080, true)], "", false, 70_000),
        found(&[], "", false, 70_000),
    ] {
        assert_eq!(innocent, [""; 0]);
    }
}

#[test]
fn a_probes_answer_is_a_finding_until_it_changes_or_the_probe_passes() {
    let mut story = running(&probe("readiness", "http"));
    assert_eq!(
        codes(event(&mut story, 3000, "Unhealthy", "Readiness probe failed", Some(ErrorClass::TimedOut))),
        ["probe_timeout"]
    );
    assert_eq!(
        codes(event(&mut story, 5000, "Unhealthy", "Readiness probe failed", Some(ErrorClass::Refused))),
        [""; 0]
    );
    event(&mut story, 7000, "Unhealthy", "Readiness probe failed", Some(ErrorClass::Status(503)));
    assert_eq!(codes(&story), ["probe_http_status"]);
    assert_eq!(codes(story.ready(9000)), [""; 0]);
}

#[test]
fn a_crash_within_a_minute_of_ready_amends_the_startup() {
    let amended = |millis, code, change: fn(&mut crate::lifecycle::fact::PodStatus)| {
        let mut story = running("restart_policy: on_failure");
        story.ready(1100).exit("app-0", millis, code).status(millis + 500, change);
        let outputs = story.until(100_000).outputs();
        matches!(&outputs[..], [Output::Finished(_), Output::Amended(it)] if it.findings[0].code == "crashed_after_ready")
    };
    assert!(amended(5000, 1, |_| {}));
    assert!(!amended(62_000, 1, |_| {}));
    assert!(!amended(5000, 0, |status| status.phase = Phase::Succeeded));
    assert!(!amended(5000, 137, |status| status.deleting = true));
}

#[test]
fn an_open_port_is_not_taken_for_health() {
    let slow = "readiness_probe: {handler: {http: {port: 80}}, initial_delay_seconds: 30, period_seconds: 10, \
                timeout_seconds: 1, success_threshold: 1, failure_threshold: 3}";
    let mut story = running(slow);
    opens(&mut story, 500).ready(31_000);
    let wait = story.startups()[0].steps.iter().find(|step| step.kind == "wait.probe").cloned().unwrap();
    assert!(wait.start > at(20_000) && wait.uncertainty > Micros::seconds(20), "{wait:?}");
    let advice = &told(&story, "StatefulSet").advice[0];
    assert!(advice.saving_low_seconds == 0.0 && advice.saving_high_seconds > 29.0 && advice.saving_seconds < 10.0);
    assert!(
        advice.patch.contains(r#"{"failureThreshold":30,"initialDelaySeconds":0,"periodSeconds":1}"#),
        "{advice:?}"
    );
}

#[test]
fn what_a_mesh_injected_is_neither_merged_nor_moved_nor_edited() {
    let changes = |injected: bool| {
        let mut story = Story::new(&format!(
            "containers: [{{name: a, role: init}}, {{name: b, role: init, injected: {injected}}}, \
             {{name: mesh, post_start: exec, injected: {injected}}}, {{name: app, {}}}]",
            probe("readiness", "tcp").replace("period_seconds: 2", "period_seconds: 1")
        ));
        story.sandbox("s", 120, 300).launch("a-0", 305).exit("a-0", 500, 0).launch("b-0", 1300).exit("b-0", 1500, 0);
        story.launch("mesh-0", 2305).exec("mesh-0", 2410, 6405, 0).launch("app-0", 6410).noticed(7000);
        Vec::from_iter(opens(&mut story, 11_500).ready(12_000).startups()[0].advice.iter().map(|it| it.change))
    };
    assert_eq!((changes(false), changes(true)), (vec!["hook_last", "merge_init_containers"], vec![]));
}

#[test]
fn an_app_that_crashes_until_an_injected_proxy_is_up_is_advised_a_native_sidecar() {
    let proxy = probe("readiness", "tcp").replace("period_seconds: 2", "period_seconds: 1");
    let mut story = Story::new(&format!("containers: [{{name: app}}, {{name: mesh, injected: true, {proxy}}}]"));
    story.sandbox("s", 120, 300).launch("app-0", 305).launch("mesh-0", 410).exit("app-0", 600, 1).noticed(1000);
    story.launch("app-1", 1005).exit("app-1", 1300, 1).noticed(2000);
    story.status(4000, |status| (status.containers[1].started, status.containers[1].ready) = (true, true));
    let startups = story.launch("app-2", 14_000).ready(15_000).startups();
    let advice = &startups[0].advice[0];
    assert_eq!((advice.change, advice.saving.unwrap().estimate.0 / 1_000_000), ("native_sidecar", 9));
}

#[test]
fn a_slow_step_says_which_source_it_lacked() {
    let mut story = running(&probe("readiness", "tcp"));
    assert_eq!(codes(story.ready(30_000)), [""; 0]);
    let startup = &story.without(&[Source::Cgroups]).startups()[0];
    assert_eq!(Vec::from_iter(startup.findings.iter().map(|it| (it.code, &*it.subject))), [("source_down", "cgroups")]);
}
