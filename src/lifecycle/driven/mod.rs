//! A pod that podspan starts itself. Its calls are operations like a correlator's, the layout says what is due, and
//! a driver does it. Events are applied as they come, with no regard to their times.

mod calls;
pub mod order;
mod probing;
mod stage;
mod stopping;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use self::order::{Action, Event, Order};
use self::stage::{StageState, StepIds, clocked};
use self::stopping::Reset;
use super::analysis;
use super::bounds::first_of;
use super::fact::{Phase as PodPhase, Source};
use super::layout::{Ending, Operations, PodAttempt, Rest};
use super::operation::Operation;
pub use super::rules::delays::{MINIMAL_GRACE, RUNTIME_CALL};
use super::rules::exits::{self, AfterExit};
use super::rules::{self, Due, Milestone, Plan, Unit, Wait};
use super::spec::PodSpec;
use super::startup::{PodStartup, Startup, Trigger};
use super::time::Time;
use super::trace::{Outcome, TraceId};

pub struct DrivenPod {
    uid: String,
    plan: Plan,
    began: Time,
    earlier_attempts: Vec<PodAttempt>,
    /// When the present attempt began and, unless it is the first, why.
    start: Due,
    trigger: Option<Trigger>,
    /// When the latest event came. Only an event ends an attempt.
    last_told: Time,
    /// By the plan's stage. Those of the containers follow one another, from `first_container` on.
    stages: Vec<StageState>,
    first_container: usize,
    ids: StepIds,
    /// The orders whose answers are wanted, with their stages.
    awaited: BTreeMap<u64, (usize, Action)>,
    last_order: u64,
    /// When the next back-off ends.
    next_retry: Option<Time>,
    sandbox: Option<String>,
    sandbox_ready: bool,
    reset: Option<Reset>,
    /// The startup, once it is over.
    ended: Option<Startup>,
    stopping: bool,
}

impl Operations for DrivenPod {
    fn first_sign(&self, unit: Unit) -> Option<Time> {
        let Unit::Container(index) = unit else { return None };
        let stage = self.container(index);
        stage.operations.first().map(|first| first.start.best).or(stage.asked)
    }

    fn of(&self, unit: Unit, _: Due, _: Option<Time>) -> (Vec<Operation>, Rest) {
        let place = self.plan.stages.iter().position(|stage| stage.unit == unit);
        let Some(stage) = place.map(|place| &self.stages[place]) else { return (Vec::new(), Rest::Nothing) };
        let has_calls = match unit {
            Unit::Image(_) => stage.image_present != Some(true) || self.reset.is_some(),
            _ => matches!(unit, Unit::Volume(_) | Unit::Claim(_) | Unit::Sandbox | Unit::Container(_)),
        };
        (stage.operations.clone(), if has_calls { Rest::Awaited } else { Rest::Nothing })
    }
}

impl DrivenPod {
    pub fn new(uid: String, spec: Arc<PodSpec>, overlap_pulls: bool, now: Time) -> Self {
        let plan = Plan::without_kubelet(&spec, overlap_pulls);
        Self {
            ids: StepIds { trace: TraceId::of(&uid, now), attempts: HashMap::new() },
            stages: plan.stages.iter().map(|_| StageState::default()).collect(),
            first_container: plan.stages.iter().take_while(|stage| stage.unit != Unit::Container(0)).count(),
            uid,
            plan,
            began: now,
            earlier_attempts: Vec::new(),
            start: Due::new(clocked(now), Wait::None),
            trigger: None,
            last_told: now,
            awaited: BTreeMap::new(),
            last_order: 0,
            next_retry: None,
            sandbox: None,
            sandbox_ready: false,
            reset: None,
            ended: None,
            stopping: false,
        }
    }

    pub fn apply(&mut self, now: Time, event: Event) {
        self.last_told = now;
        match event {
            Event::Done { order, result } => {
                let Some((place, action)) = self.awaited.remove(&order) else { return };
                let stage = &mut self.stages[place];
                stage.note_answer(action, result.as_ref().ok(), now);
                if let (Action::RunSandbox, Ok(answer)) = (action, &result) {
                    (self.sandbox, self.sandbox_ready) = (Some(answer.id.clone()), true);
                }
                match action {
                    _ if self.reset.is_some() || self.stopping => {}
                    Action::FindImage(_) | Action::Stop(..) => {}
                    Action::Probe(index, check) => {
                        stage.probed(&mut self.ids, &self.plan.spec.containers[index], check, result.err(), now);
                    }
                    _ => stage.answered(action, result, now),
                }
            }
            Event::Exited { container, at, code, reason } => {
                self.stages.iter_mut().for_each(|stage| stage.note_exit(&container, at, now, code, &reason));
            }
            Event::SandboxStopped { sandbox } if self.sandbox.as_ref() == Some(&sandbox) && !self.stopping => {
                self.sandbox_ready = false;
                let has_run = self.stages.iter().any(|stage| stage.container.instances > 0);
                if !rules::stopping::replaces_a_lost_sandbox(&self.plan.spec, has_run) {
                    self.end(now, Outcome::Failed);
                } else if self.ended.is_none() {
                    self.begin_reset(now, Trigger::SandboxLost, None);
                }
            }
            Event::SandboxStopped { .. } => {}
        }
    }

    /// What has become due. Each order is handed out once.
    pub fn due(&mut self, now: Time) -> Vec<Order> {
        let mut actions = if self.is_starting() { self.advance(now) } else { Vec::new() };
        if self.stopping {
            actions = self.next_stops();
        } else if self.ended.is_none() && self.reset.is_some() {
            actions = Vec::from_iter(self.next_in_reset());
            if self.reset.is_none() {
                return self.due(now);
            }
        }
        actions.into_iter().map(|(stage, action)| self.order(stage, action)).collect()
    }

    fn advance(&mut self, now: Time) -> Vec<(usize, Action)> {
        let attempt = self.take_exits();
        let last_exit = |index: usize| Some((now, self.container(index).operations.last()?.exit?.code?));
        let ready = attempt.stage(Unit::Ready).map(|_| Outcome::Ready);
        if let Some(outcome) = ready.or(exits::outcome(&self.plan.spec, last_exit).map(|(outcome, _)| outcome)) {
            self.end(self.last_told, outcome);
        }
        let mut actions = Vec::new();
        self.next_retry = None;
        for (place, timeline) in attempt.stages.iter().enumerate() {
            let Some(timeline) = timeline.as_ref().filter(|_| self.is_starting()) else { continue };
            let (stage, progress) = (&mut self.stages[place], timeline.progress);
            let retry = progress.due.at.best + progress.due.wait.back_off();
            let due = match (timeline.unit, progress.phase) {
                _ if stage.busy => continue,
                _ if now < retry && matches!(progress.due.wait, Wait::Retry { .. }) => {
                    self.next_retry = first_of([self.next_retry, Some(retry)]);
                    continue;
                }
                (Unit::Container(index), Some(phase)) => stage.act(&mut self.ids, &self.plan, index, phase, now),
                _ if progress.reached == Some(Milestone::Done) => continue,
                (unit, _) => Vec::from_iter(stage.set_up(&mut self.ids, &self.plan, unit, now)),
            };
            actions.extend(due.into_iter().map(|action| (place, action)));
        }
        actions
    }

    /// Records the exits that have been reported, and returns the attempt as it stands with them.
    fn take_exits(&mut self) -> PodAttempt {
        let (attempt, spec, mut changed) = (self.lay_out(), Arc::clone(&self.plan.spec), false);
        for (place, timeline) in attempt.stages.iter().enumerate() {
            let Some(timeline) = timeline else { continue };
            let (Unit::Container(index), Some(phase)) = (timeline.unit, timeline.progress.phase) else { continue };
            let Some(code) = self.stages[place].take_exit(&mut self.ids, phase, &spec.containers[index].name) else {
                continue;
            };
            changed = true;
            if exits::after_exit(&spec, &spec.containers[index], Some(code)) == AfterExit::RestartAll {
                self.begin_reset(self.last_told, Trigger::RestartAllContainers, Some(index));
                break;
            }
        }
        if changed { self.lay_out() } else { attempt }
    }

    fn lay_out(&self) -> PodAttempt {
        PodAttempt::lay_out(&self.plan, self.start, self.trigger, self)
    }

    fn end(&mut self, now: Time, outcome: Outcome) {
        if self.ended.is_none() {
            self.ended = Some(self.account(now, outcome));
        }
    }

    fn order(&mut self, place: usize, action: Action) -> Order {
        self.last_order += 1;
        self.awaited.insert(self.last_order, (place, action));
        let (container, attempt) = self.stages[place].note_order(action);
        let span = self.stages[place].span_of(action).filter(|_| self.is_starting());
        let sandbox = if action == Action::RemoveSandbox { self.sandbox.take() } else { self.sandbox.clone() };
        let span = span.unwrap_or(self.trace_id().root_id());
        Order { id: self.last_order, action, sandbox: sandbox.unwrap_or_default(), container, attempt, span }
    }

    fn container(&self, index: usize) -> &StageState {
        &self.stages[self.first_container + index]
    }

    fn is_starting(&self) -> bool {
        self.ended.is_none() && self.reset.is_none()
    }

    /// Whether an order's answer is still wanted. If not, a pull, hook or probe may be cancelled.
    pub fn awaits(&self, order: u64) -> bool {
        self.awaited.contains_key(&order)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let probes = self.stages.iter().map(|stage| stage.container.probes.next_deadline());
        first_of(probes.chain([self.next_retry])).filter(|_| self.is_starting())
    }

    pub fn ready_to_start_containers(&self) -> bool {
        self.sandbox_ready
    }

    /// It never falls back.
    pub fn phase(&self) -> PodPhase {
        let mut containers = (0..self.plan.spec.containers.len()).map(|index| &self.container(index).container);
        match self.outcome() {
            Outcome::Completed => PodPhase::Succeeded,
            Outcome::Failed => PodPhase::Failed,
            _ if containers.all(|container| container.first_started.is_some()) => PodPhase::Running,
            _ => PodPhase::Pending,
        }
    }

    pub fn outcome(&self) -> Outcome {
        self.ended.as_ref().map_or(Outcome::Starting, |ended| ended.outcome)
    }

    pub fn trace_id(&self) -> TraceId {
        self.ids.trace
    }

    pub fn describe(&self, now: Time) -> Startup {
        self.ended.clone().unwrap_or_else(|| self.account(now, Outcome::Starting))
    }

    fn account(&self, now: Time, outcome: Outcome) -> Startup {
        let attempt = self.lay_out().close(&self.plan, now, Ending::of(outcome), 0);
        let subject = PodStartup { uid: self.uid.clone(), spec: Arc::clone(&self.plan.spec), ..PodStartup::default() };
        let mut startup = Startup::new(subject, self.trace_id(), outcome, self.began, attempt.until);
        startup.sources = vec![Source::Cri];
        let attempts = self.earlier_attempts.iter().cloned().chain([attempt]).collect();
        analysis::complete(&mut startup, &self.plan, attempts, &[], &analysis::Circumstances::default(), |it| {
            self.container(it).container.first_started
        });
        startup
    }
}
