//! What is due for one container: the phases of its instance, and what follows its exit.

use super::order::{Action, Answer, Check, Grace};
use super::probing::{self, Probes};
use super::set_up;
use super::slot::{Ledger, Slot, moment};
use crate::lifecycle::evidence::Ended;
use crate::lifecycle::rules::{self, AfterExit, Milestone, PHASES, Phase, Retry};
use crate::lifecycle::spec::{Container, PodSpec, Role};
use crate::lifecycle::time::Time;
use crate::lifecycle::timeline::{Handover, describe};
use crate::lifecycle::{kind, reason};

/// A container's runtime state.
#[derive(Default)]
pub struct Life {
    /// The latest instance, until its exit has been dealt with.
    pub id: Option<String>,
    /// Every instance that the runtime holds.
    pub held: Vec<String>,
    pub instances: u32,
    pub running: bool,
    pub has_started: bool,
    /// It has exited and will not be restarted.
    pub is_final: bool,
    pub probes: Probes,
    /// Why it must be stopped, until it has been.
    pub condemned: Option<Grace>,
    /// Its place in [`PHASES`].
    phase: usize,
    started: Time,
    /// With when the process itself ended.
    exit: Option<(Ended, Time)>,
    crashes: u32,
}

impl Life {
    pub fn note_created(&mut self, id: &str) {
        self.instances += 1;
        self.held.push(id.to_owned());
        (self.id, self.exit) = (Some(id.to_owned()), None);
    }

    /// A very short process can be reported as exited before its start returns.
    pub fn note_started(&mut self) {
        (self.has_started, self.running) = (true, self.exit.is_none());
    }

    /// The runtime reports an exit once it has cleaned up after it, and nothing can follow before that.
    pub fn note_exit(&mut self, id: &str, at: Time, now: Time, code: i32, reason: &str) {
        if self.id.as_deref() == Some(id) && self.exit.is_none() {
            let end = moment(now).with_slack(now.since(at));
            (self.exit, self.running) = (Some((Ended { moment: end, code, reason: reason.to_owned() }, at)), false);
        }
    }

    pub fn failed(&self) -> bool {
        self.is_final && self.exit.as_ref().is_some_and(|(exit, _)| exit.code != 0)
    }

    /// Makes ready for another instance.
    pub fn begin_again(&mut self) {
        (self.id, self.exit, self.phase, self.condemned, self.is_final) = (None, None, 0, None, false);
        self.probes = Probes::default();
    }

    pub fn phase(&self) -> Option<Phase> {
        PHASES.get(self.phase).copied()
    }

    pub fn return_to(&mut self, phase: Phase) {
        self.phase = PHASES.iter().position(|known| *known == phase).unwrap_or(self.phase);
    }
}

pub fn due(
    slot: &mut Slot,
    ledger: &mut Ledger,
    container: &Container,
    index: usize,
    pulled_early: bool,
    now: Time,
) -> Vec<Action> {
    if slot.life.is_final || !slot.may_act(now) {
        return Vec::new();
    }
    if let Some(grace) = slot.life.condemned {
        if slot.running_step().is_none() && slot.life.running {
            slot.begin(ledger, kind::TEARDOWN, &container.name, now);
        }
        return Vec::from_iter(slot.life.running.then_some(Action::Stop(index, grace)));
    }
    while let Some(phase) = slot.life.phase().filter(|_| slot.running_step().is_none()) {
        if phase == Phase::Pull && !pulled_early {
            if let Some(action) = set_up::image(slot, ledger, container, index, now) {
                return vec![action];
            }
        } else if phase != Phase::Pull && phase.applies_to(container) {
            match begin(slot, ledger, container, index, phase, now) {
                Some(action) => return vec![action],
                None => break,
            }
        }
        pass(slot);
    }
    let (phase, started) = (slot.life.phase(), slot.life.started);
    slot.life.probes.due(container, phase, started, now).map(|check| Action::Probe(index, check)).collect()
}

/// Begins a phase's step, and returns its order if it has a single one.
fn begin(
    slot: &mut Slot,
    ledger: &mut Ledger,
    container: &Container,
    index: usize,
    phase: Phase,
    now: Time,
) -> Option<Action> {
    let id = slot.life.id.clone();
    let step = slot.begin(ledger, phase.kind(), &container.name, now);
    step.set("k8s.container.name", &*container.name).set_known("container.id", id);
    match phase {
        Phase::Create => return Some(Action::Create(index)),
        Phase::Start => return Some(Action::Start(index)),
        Phase::PostStart => {
            step.set_known("podspan.handler", container.post_start.map(|handler| handler.name()));
            return Some(Action::PostStart(index));
        }
        Phase::StartupProbe => container.startup_probe.into_iter().for_each(|probe| describe::probe(step, probe)),
        Phase::ReadinessProbe => container.readiness_probe.into_iter().for_each(|probe| describe::probe(step, probe)),
        Phase::Pull | Phase::Init => {}
    }
    None
}

/// Moves on from the phase that is over.
pub fn pass(slot: &mut Slot) {
    if let Some(milestone) = slot.life.phase().and_then(Phase::completes) {
        slot.lane().reach(milestone);
    }
    slot.life.phase += 1;
}

pub fn answered(slot: &mut Slot, container: &Container, action: Action, result: Result<Answer, String>, now: Time) {
    match (action, result) {
        (Action::Probe(_, check), result) => probing::answered(slot, container, check, result.err(), now),
        (Action::FindImage(_) | Action::Stop(..), _) => {}
        (_, Ok(answer)) => {
            if matches!(action, Action::Start(_)) {
                slot.life.started = now;
            }
            slot.succeed(answer, now);
            pass(slot);
        }
        (Action::Pull(_) | Action::Create(_), Err(message)) => {
            slot.fail(if matches!(action, Action::Pull(_)) { Retry::Pull } else { Retry::Sync }, &message, now);
            slot.lane().pass_turn();
        }
        (Action::PostStart(_), Err(message)) => {
            slot.end(moment(now)).map(|step| step.fail(reason::HOOK_FAILED, &message));
            slot.life.condemned = Some(Grace::Pod);
        }
        (_, Err(message)) => {
            slot.end(moment(now)).map(|step| step.fail(reason::RUNTIME_FAILED, &message));
            // As runtimes report a process that could not be started.
            slot.life.exit = Some((Ended { moment: moment(now), code: 128, reason: String::new() }, now));
        }
    }
}

/// Deals with an exit that has been reported, once no call about the instance is under way.
pub fn handle_exit(slot: &mut Slot, ledger: &mut Ledger, spec: &PodSpec, index: usize, now: Time) -> Option<AfterExit> {
    let container = &spec.containers[index];
    let (exit, process_ended) = slot.life.exit.clone().filter(|_| !slot.busy && !slot.life.is_final)?;
    let after = rules::after_exit(spec, container, exit.code);
    let init = container.role == Role::Init;
    let (phase, condemned) = (slot.life.phase(), slot.life.condemned);
    if slot.running_step().is_none() && phase != Some(Phase::Start) && condemned != Some(Grace::Pod) {
        let since = slot.lane().cursor.at;
        slot.begin(ledger, if init { kind::INIT } else { kind::RUN }, &container.name, since);
    }
    if let Some(step) = slot.end(exit.moment).filter(|step| step.kind != kind::TEARDOWN) {
        let cut_short = ![kind::INIT, kind::RUN].contains(&&*step.kind);
        describe::exit(step, &exit, exit.code != 0 || cut_short || (!init && after != AfterExit::Stay));
        step.set("podspan.exit_reported_after_seconds", exit.moment.at.since(process_ended).as_seconds());
        if condemned == Some(Grace::Probe(Check::Startup)) {
            step.fail(reason::PROBE_FAILED, describe::KILLED_BY_PROBE);
        }
    }

    let lane = slot.lane();
    if init && exit.code == 0 && after == AfterExit::Stay {
        lane.finish(Handover::AtOnce);
    } else {
        lane.pass_turn();
        [Milestone::Cleared, Milestone::Done].into_iter().for_each(|milestone| lane.withdraw(milestone));
    }
    if after == AfterExit::Restart {
        lane.handover = Handover::Backoff { subject: container.name.clone() };
        slot.life.crashes += 1;
        slot.wait(now + Retry::Crash.back_off(slot.life.crashes));
        slot.life.begin_again();
        slot.image_present = None;
    } else {
        (slot.life.is_final, slot.life.probes) = (true, Probes::default());
    }
    Some(after)
}
