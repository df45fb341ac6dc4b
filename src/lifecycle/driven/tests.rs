//! A make-believe runtime in which every call takes 100 ms.

use std::collections::BTreeMap;

use insta::assert_snapshot;

use super::DrivenPod;
use super::order::{Action, Answer, Event, Order};
use crate::lifecycle::fact::Phase;
use crate::lifecycle::spec::Check;
use crate::lifecycle::tests::story::{Story, at, outline};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Outcome;

const PROBE: &str = "{handler: exec, initial_delay_seconds: 0, period_seconds: 1, timeout_seconds: 1, success_threshold: 1, failure_threshold: 2}";

/// What the runtime does with an order besides succeeding.
enum Twist {
    None,
    Fails(&'static str),
    /// The container that it starts exits this many milliseconds later, with this code.
    Exits(i64, i32),
    LosesSandbox,
}

struct Run {
    pod: DrivenPod,
    now: Time,
    orders: Vec<(Time, Order)>,
    phases: Vec<Phase>,
    announcements: Vec<bool>,
}

impl Run {
    /// `twist` gets each action with how often it has come before.
    fn new(spec: &str, overlap: bool, twist: impl Fn(Action, usize) -> Twist) -> Self {
        let pod = DrivenPod::new("uid".into(), Story::before_arrival(spec).spec.into(), overlap, at(0));
        let mut run = Self { pod, now: at(0), orders: Vec::new(), phases: Vec::new(), announcements: vec![false] };
        let mut events = BTreeMap::new();
        while !run.pod.is_stopped() {
            let mut orders = run.pod.due(run.now);
            if run.pod.outcome() != Outcome::Starting || run.now > at(60_000) {
                run.pod.stop(run.now, Outcome::Failed);
                orders.extend(run.pod.due(run.now));
            }
            for order in orders {
                let earlier = run.orders.iter().filter(|(_, earlier)| earlier.action == order.action).count();
                let (done, container) = (run.now + Micros::millis(100), order.container.clone());
                let exit = |at, code| Event::Exited { container, at, code, reason: String::new() };
                let mut result = Ok(Answer { id: format!("id-{}", order.id), ..Answer::default() });
                match twist(order.action, earlier) {
                    Twist::Fails(message) => result = Err(message.into()),
                    Twist::Exits(after, code) => {
                        _ = events.insert(
                            (done + Micros::millis(after), order.id, 1),
                            exit(done + Micros::millis(after), code),
                        );
                    }
                    Twist::LosesSandbox => {
                        _ = events.insert((done, order.id, 1), Event::SandboxStopped { sandbox: order.sandbox.clone() })
                    }
                    Twist::None if matches!(order.action, Action::Stop(..)) => {
                        _ = events.insert((done, order.id, 1), exit(done, 137))
                    }
                    Twist::None => {}
                }
                events.insert((done, order.id, 0), Event::Done { order: order.id, result });
                run.orders.push((run.now, order));
            }
            run.phases.push(run.pod.phase());
            run.announcements.push(run.pod.ready_to_start_containers());
            let next_event = events.first_key_value().map(|((at, ..), _)| *at);
            let next = next_event.into_iter().chain(run.pod.next_deadline()).min();
            run.now = next.or(run.pod.is_stopped().then_some(run.now)).expect("something is awaited");
            if next_event == next
                && let Some((_, event)) = events.pop_first()
            {
                run.pod.apply(run.now, event);
            }
        }
        run.phases.dedup();
        run.announcements.dedup();
        run
    }

    fn told(&self) -> String {
        let startup = self.pod.describe(self.now);
        assert_eq!(startup.steps.iter().map(|step| step.critical).sum::<Micros>(), startup.duration());
        let orders = self.orders.iter().map(|(when, order)| {
            let step = startup.steps.iter().find(|step| step.id == order.span);
            assert!(step.is_some() || order.span == startup.root_id, "{order:?} is under no step");
            format!("{:>7} {:?} {}", when.since(at(0)).0 / 1000, order.action, step.map_or("", |step| &step.kind))
                .trim_end()
                .to_owned()
        });
        format!("{}\n{}", outline(&startup, at(0)), orders.collect::<Vec<_>>().join("\n"))
    }
}

fn shop() -> String {
    format!(
        "volumes: [{{name: a, kind: emptyDir}}, {{name: b, kind: csi}}]
claims: [gpu]
containers:
- {{name: migrate, role: init}}
- {{name: proxy, role: sidecar, startup_probe: {PROBE}}}
- {{name: logs, role: sidecar}}
- {{name: app, post_start: exec, readiness_probe: {PROBE}}}"
    )
}

fn ordinary(action: Action, earlier: usize) -> Twist {
    match (action, earlier) {
        (Action::Start(0), _) => Twist::Exits(50, 0),
        (Action::Probe(1, Check::Startup), 0) => Twist::Fails("refused"),
        _ => Twist::None,
    }
}

#[test]
fn a_sidecars_probe_holds_back_the_next_container_and_sidecars_stop_last_in_reverse() {
    assert_snapshot!(Run::new(&shop(), false, ordinary).told());
}

#[test]
fn overlapped_pulls_run_beside_the_set_up() {
    assert_snapshot!(Run::new(&shop(), true, ordinary).told());
}

#[test]
fn each_failure_is_retried_after_its_own_back_off() {
    let spec =
        "volumes: [{name: a, kind: csi}]\ncontainers: [{name: migrate, role: init}, {name: app, post_start: exec}]";
    let run = Run::new(spec, false, |action, earlier| match (action, earlier) {
        (Action::SetUpVolume(_), 0 | 1) | (Action::RunSandbox | Action::PostStart(_), 0) => Twist::Fails("no"),
        (Action::Pull(1), 0) => Twist::Fails("not found"),
        (Action::Start(0), _) => Twist::Exits(-10, i32::from(earlier < 2)),
        _ => Twist::None,
    });
    assert_snapshot!(run.told());
}

#[test]
fn a_failed_startup_probe_kills_and_a_failed_init_container_that_may_not_restart_fails_the_pod() {
    let spec = format!(
        "restart_policy: never\ncontainers: [{{name: proxy, role: sidecar, startup_probe: {PROBE}}}, {{name: migrate, role: init}}, {{name: app}}]"
    );
    let run = Run::new(&spec, false, |action, earlier| match (action, earlier) {
        (Action::Probe(..), 0 | 1) => Twist::Fails("refused"),
        (Action::Start(1), _) => Twist::Exits(50, 7),
        _ => Twist::None,
    });
    assert_eq!(run.phases, [Phase::Pending, Phase::Failed]);
    assert_snapshot!(run.told());
}

#[test]
fn restarting_all_containers_removes_the_culprit_last_and_keeps_the_phase() {
    let spec = format!(
        "containers:
- {{name: setup, role: init}}
- {{name: watcher, role: sidecar, restart_rules: [{{all_containers: true, negated: false, exit_codes: [88]}}]}}
- {{name: logs, role: sidecar}}
- {{name: train, readiness_probe: {PROBE}}}"
    );
    let run = Run::new(&spec, false, |action, earlier| match (action, earlier) {
        (Action::Start(0), _) => Twist::Exits(50, 0),
        (Action::Start(1), 0) => Twist::Exits(1200, 88),
        (Action::Probe(..), 0) => Twist::Fails("refused"),
        _ => Twist::None,
    });
    assert_eq!((&run.phases[..], &run.announcements[..]), (&[Phase::Pending, Phase::Running][..], &[false, true][..]));
    assert_snapshot!(run.told());
}

#[test]
fn a_lost_sandbox_withdraws_the_announcement_and_is_replaced() {
    let run = Run::new(
        "volumes: [{name: a, kind: csi}]\ncontainers: [{name: app, post_start: exec}]",
        false,
        |action, earlier| {
            if (action, earlier) == (Action::Start(0), 0) { Twist::LosesSandbox } else { Twist::None }
        },
    );
    assert_eq!(run.announcements, [false, true, false, true]);
    assert_snapshot!(run.told());
}

#[test]
fn a_job_that_is_never_ready_completes() {
    let run = Run::new(
        &format!("restart_policy: never\ncontainers: [{{name: job, readiness_probe: {PROBE}}}]"),
        false,
        |action, _| match action {
            Action::Start(_) => Twist::Exits(500, 0),
            Action::Probe(..) => Twist::Fails("refused"),
            _ => Twist::None,
        },
    );
    assert_eq!((run.pod.outcome(), run.pod.phase()), (Outcome::Completed, Phase::Succeeded));
}
