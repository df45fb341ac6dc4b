//! A pod that podspan starts itself: the rules say what is due, and a driver does it.
//!
//! The state is the same lanes that a watched pod's timeline is drawn in, filled as things happen.
//! Events are applied as they come, with no regard to their times.

mod container;
pub mod order;
mod probing;
mod set_up;
mod slot;
mod stopping;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::order::{Action, Event, Order};
use self::slot::{Ledger, Slot};
use self::stopping::Reset;
use super::analysis::{advice, sli};
use super::assemble;
use super::fact::{Phase as PodPhase, Source};
use super::moment::first_of;
use super::rules::{AfterExit, Milestone, Need, Plan, Trigger, Unit};
use super::spec::{PodSpec, RestartPolicy, Role};
use super::startup::{Outcome, Startup, TraceId};
use super::time::Time;
use super::timeline::{Due, Handover, Lane, Round, confine};

pub struct DrivenPod {
    uid: String,
    spec: Arc<PodSpec>,
    plan: Plan,
    began: Time,
    earlier_rounds: Vec<Round>,
    round_began: Time,
    /// When the latest event came. Only an event ends a round.
    last_told: Time,
    /// By stage.
    slots: Vec<Slot>,
    ledger: Ledger,
    /// The orders whose answers are wanted, with their stages.
    awaited: BTreeMap<u64, (usize, Action)>,
    last_order: u64,
    sandbox: Option<String>,
    sandbox_ready: Option<Time>,
    all_started: Option<Time>,
    phase: PodPhase,
    reset: Option<Reset>,
    /// The startup, once it is over.
    ended: Option<Startup>,
    stopping: bool,
}

impl DrivenPod {
    pub fn new(uid: String, spec: Arc<PodSpec>, overlap_pulls: bool, now: Time) -> Self {
        let plan = if overlap_pulls { Plan::with_early_pulls(&spec) } else { Plan::of(&spec) };
        Self {
            ledger: Ledger::new(assemble::trace_id(&uid, now)),
            slots: plan.stages.iter().map(|_| Slot::default()).collect(),
            uid,
            spec,
            plan,
            began: now,
            earlier_rounds: Vec::new(),
            round_began: now,
            last_told: now,
            awaited: BTreeMap::new(),
            last_order: 0,
            sandbox: None,
            sandbox_ready: None,
            all_started: None,
            phase: PodPhase::Pending,
            reset: None,
            ended: None,
            stopping: false,
        }
    }

    pub fn apply(&mut self, now: Time, event: Event) {
        self.last_told = now;
        match event {
            Event::Done { order, result } => {
                let Some((stage, action)) = self.awaited.remove(&order) else { return };
                let slot = &mut self.slots[stage];
                slot.note_answer(action, result.as_ref().ok());
                if let (Action::RunSandbox, Ok(answer)) = (action, &result) {
                    self.sandbox = Some(answer.id.clone());
                }
                if self.reset.is_some() || self.stopping {
                    return;
                }
                match self.plan.stages[stage].unit {
                    Unit::Container(index) => {
                        container::answered(slot, &self.spec.containers[index], action, result, now)
                    }
                    _ => set_up::answered(slot, action, result, now),
                }
            }
            Event::Exited { container, at, code, reason } => {
                self.slots.iter_mut().for_each(|slot| slot.life.note_exit(&container, at, now, code, &reason));
            }
            Event::SandboxStopped { sandbox } if self.sandbox.as_ref() == Some(&sandbox) && !self.stopping => {
                self.sandbox_ready = None;
                let has_run = self.slots.iter().any(|slot| slot.life.instances > 0);
                if self.spec.restart_policy == RestartPolicy::Never && has_run {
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
        let mut actions = Vec::new();
        if !self.stopping && self.ended.is_none() && self.reset.is_none() {
            self.advance(now, &mut actions);
        }
        if self.stopping {
            actions = self.next_stops();
        } else if self.ended.is_some() {
            actions.clear();
        } else if self.reset.is_some() {
            actions = self.next_in_reset().into_iter().collect();
            if self.reset.is_none() {
                return self.due(now);
            }
        }
        actions.into_iter().map(|(stage, action)| self.order(stage, action)).collect()
    }

    fn advance(&mut self, now: Time, actions: &mut Vec<(usize, Action)>) {
        let spec = Arc::clone(&self.spec);
        for stage in 0..self.slots.len() {
            let unit = self.plan.stages[stage].unit;
            if !self.release(stage) {
                continue;
            }
            let slot = &mut self.slots[stage];
            let Unit::Container(index) = unit else {
                actions.extend(set_up::due(slot, &mut self.ledger, &spec, unit, now).map(|action| (stage, action)));
                continue;
            };
            match container::handle_exit(slot, &mut self.ledger, &spec, index, now) {
                Some(AfterExit::RestartAll) => {
                    return self.begin_reset(self.last_told, Trigger::RestartAllContainers, Some(stage));
                }
                Some(AfterExit::Stay) if spec.containers[index].role == Role::Init && slot.life.failed() => {
                    return self.end(self.last_told, Outcome::Failed);
                }
                _ => {}
            }
            let pulled_early = self.plan.stages.iter().any(|stage| matches!(stage.unit, Unit::Image(_)));
            let due = container::due(slot, &mut self.ledger, &spec.containers[index], index, pulled_early, now);
            actions.extend(due.into_iter().map(|action| (stage, action)));
        }
        self.take_stock(self.last_told);
    }

    /// Opens a stage's lane if it is due, and tells whether it may act.
    fn release(&mut self, stage: usize) -> bool {
        let reached = |need: Need| self.slots[need.stage].lane.as_ref()?.reached(need.milestone);
        let rules = &self.plan.stages[stage];
        let lane = match rules.released_by(|need| reached(need).map(|due| due.moment.at)) {
            Some((need, _)) => reached(need).map(|due| Lane::new(Some(need), due.clone())),
            None if rules.needs.is_empty() => {
                Some(Lane::new(None, Due { moment: slot::moment(self.began), handover: Handover::AtOnce }))
            }
            None => None,
        };
        let slot = &mut self.slots[stage];
        if slot.lane.is_none() {
            slot.lane = lane;
        }
        slot.lane.is_some()
    }

    fn take_stock(&mut self, now: Time) {
        let done = |unit: Unit| {
            self.stage_of(unit).and_then(|stage| self.slots[stage].lane.as_ref()?.reached(Milestone::Done))
        };
        let (sandbox_ready, ready) = (done(Unit::Sandbox).map(|due| due.moment.at), done(Unit::Ready).is_some());
        self.sandbox_ready = self.sandbox_ready.or(sandbox_ready);
        let regular: Vec<_> = self.containers(Role::Regular).map(|(stage, _)| &self.slots[stage].life).collect();
        let all_started = regular.iter().all(|life| life.has_started);
        let finished = regular.iter().all(|life| life.is_final);
        let failed = regular.iter().any(|life| life.failed());
        if all_started {
            self.all_started.get_or_insert(now);
            self.phase = PodPhase::Running;
        }
        if ready {
            self.end(now, Outcome::Ready);
        } else if finished {
            self.end(now, if failed { Outcome::Failed } else { Outcome::Completed });
        }
    }

    fn end(&mut self, now: Time, outcome: Outcome) {
        if self.ended.is_none() {
            self.ended = Some(self.account(now, outcome));
            match outcome {
                Outcome::Completed => self.phase = PodPhase::Succeeded,
                Outcome::Failed => self.phase = PodPhase::Failed,
                _ => {}
            }
        }
    }

    fn order(&mut self, stage: usize, action: Action) -> Order {
        self.last_order += 1;
        self.awaited.insert(self.last_order, (stage, action));
        let slot = &mut self.slots[stage];
        let (container, attempt) = slot.note_order(action);
        let span = slot.span.filter(|_| slot::is_part_of_a_step(action) && !self.stopping && self.reset.is_none());
        let sandbox = if action == Action::RemoveSandbox { self.sandbox.take() } else { self.sandbox.clone() };
        let span = span.unwrap_or(self.trace_id().root_id());
        Order { id: self.last_order, action, sandbox: sandbox.unwrap_or_default(), container, attempt, span }
    }

    fn stage_of(&self, unit: Unit) -> Option<usize> {
        self.plan.stages.iter().position(|stage| stage.unit == unit)
    }

    /// The stage and the index in the spec of each container with this role, in order.
    fn containers(&self, role: Role) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.plan.stages.iter().enumerate().filter_map(move |(stage, rules)| match rules.unit {
            Unit::Container(index) if self.spec.containers[index].role == role => Some((stage, index)),
            _ => None,
        })
    }

    /// Whether an order's answer is still wanted. If not, a pull, hook or probe may be cancelled.
    pub fn awaits(&self, order: u64) -> bool {
        self.awaited.contains_key(&order)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let acting = !self.stopping && self.ended.is_none() && self.reset.is_none();
        first_of(self.slots.iter().filter(|_| acting).map(Slot::next_deadline))
    }

    pub fn ready_to_start_containers(&self) -> bool {
        self.sandbox_ready.is_some()
    }

    /// It never falls back.
    pub fn phase(&self) -> PodPhase {
        self.phase
    }

    pub fn outcome(&self) -> Outcome {
        self.ended.as_ref().map_or(Outcome::Starting, |ended| ended.outcome)
    }

    pub fn trace_id(&self) -> TraceId {
        self.ledger.trace
    }

    pub fn describe(&self, now: Time) -> Startup {
        self.ended.clone().unwrap_or_else(|| self.account(now, Outcome::Starting))
    }

    /// The round under way, as it stands at `now`.
    fn round(&self, now: Time, under_way: bool) -> Round {
        let until = now.max(self.round_began);
        let mut lanes: Vec<_> = self.slots.iter().map(|slot| slot.lane.clone()).collect();
        for lane in lanes.iter_mut().flatten() {
            let waiting = matches!(lane.handover, Handover::Backoff { .. } | Handover::Teardown { .. });
            if waiting && lane.reached(Milestone::Done).is_none() {
                lane.wait_until(None);
            }
            lane.steps.iter_mut().for_each(|step| confine(step, self.round_began, until, under_way));
        }
        Round { from: self.round_began, until, lanes }
    }

    fn account(&self, now: Time, outcome: Outcome) -> Startup {
        let round = self.round(now, outcome == Outcome::Starting);
        let (as_of, trace_id) = (round.until, self.trace_id());
        let rounds: Vec<_> = self.earlier_rounds.iter().cloned().chain([round]).collect();
        let advice = advice::give(&self.spec, &self.plan, &rounds, outcome);
        let (steps, omitted_steps) = assemble::steps(&self.plan, trace_id, rounds, &[]);
        let all_started = self.all_started.filter(|_| outcome == Outcome::Ready && sli::is_eligible(&self.spec));
        Startup {
            ready_to_start_containers: self.sandbox_ready,
            sli: all_started.map(|end| sli::measure(self.began, end, &steps)),
            sources: vec![Source::Cri],
            steps,
            omitted_steps,
            advice,
            ..Startup::new(trace_id, &self.uid, &self.spec, outcome, self.began, as_of)
        }
    }
}
