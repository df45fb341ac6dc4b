//! Stopping a pod's containers: to start them all again, and at the end.

use super::DrivenPod;
use super::order::{Action, Grace};
use super::stage::{StageState, clocked};
use crate::lifecycle::layout::Ending;
use crate::lifecycle::rules::{Due, Unit, Wait, stopping};
use crate::lifecycle::startup::Trigger;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::Outcome;

/// All containers are being stopped and removed, so that they can start again.
pub struct Reset {
    /// The container whose exit asked for it.
    cause: Option<usize>,
}

impl DrivenPod {
    /// From here on only stops are due. `unfinished` is the outcome if there is none yet.
    pub fn stop(&mut self, now: Time, unfinished: Outcome) {
        self.end(now, unfinished);
        self.stopping = true;
        self.abandon_needless_orders();
    }

    /// Whether no container runs and nothing is being made, so that all can be removed.
    pub fn is_stopped(&self) -> bool {
        self.stopping && self.awaited.is_empty() && self.stages.iter().all(|stage| !stage.container.running)
    }

    fn abandon_needless_orders(&mut self) {
        for (_, (stage, action)) in self.awaited.extract_if(.., |_, (_, action)| action.makes_nothing()) {
            self.stages[stage].busy &= matches!(action, Action::Probe(..));
        }
    }

    /// The places in the spec of the containers whose state is `chosen`.
    fn containers(&self, chosen: fn(&StageState) -> bool) -> impl Iterator<Item = usize> {
        (0..self.plan.spec.containers.len()).filter(move |&index| chosen(self.container(index)))
    }

    pub(super) fn next_stops(&self) -> Vec<(usize, Action)> {
        let next = stopping::next_to_stop(&self.plan.spec, self.containers(|it| it.container.running || it.busy));
        let idle = next.into_iter().filter(|&index| !self.container(index).busy);
        idle.map(|index| (self.first_container + index, Action::Stop(index, Grace::Pod))).collect()
    }

    pub(super) fn begin_reset(&mut self, now: Time, trigger: Trigger, cause: Option<usize>) {
        if self.reset.is_some() && self.trigger == Some(Trigger::SandboxLost) {
            return;
        }
        self.abandon_needless_orders();
        let attempt = self.lay_out().close(&self.plan, now, Ending::Interrupts, 0);
        self.start = Due::new(clocked(attempt.until), Wait::Teardown);
        (self.trigger, self.reset) = (Some(trigger), Some(Reset { cause }));
        self.earlier_attempts.push(attempt);
        for stage in &mut self.stages {
            (stage.operations, stage.span, stage.asked) = Default::default();
        }
    }

    /// One order at a time, until nothing is left of the attempt before.
    pub(super) fn next_in_reset(&mut self) -> Option<(usize, Action)> {
        let &Reset { cause } = self.reset.as_ref().filter(|_| self.awaited.is_empty())?;
        let lost = self.trigger == Some(Trigger::SandboxLost);
        match stopping::next_to_remove(&self.plan.spec, self.containers(|it| !it.container.held.is_empty()), cause) {
            Some(index) => {
                let stop = Action::Stop(index, if lost { Grace::Pod } else { Grace::Minimal });
                let action = if self.container(index).container.running { stop } else { Action::Remove(index) };
                Some((self.first_container + index, action))
            }
            None if lost && self.sandbox.is_some() => {
                Some((self.plan.stages.iter().position(|stage| stage.unit == Unit::Sandbox)?, Action::RemoveSandbox))
            }
            None => {
                self.stages.iter_mut().for_each(StageState::forget_instance);
                self.reset = None;
                None
            }
        }
    }
}
