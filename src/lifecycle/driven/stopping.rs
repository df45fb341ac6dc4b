//! The order in which containers are stopped: to start them all again, and at the end.

use super::DrivenPod;
use super::order::{Action, Grace};
use super::slot::moment;
use crate::lifecycle::rules::{Trigger, Unit};
use crate::lifecycle::spec::Role;
use crate::lifecycle::startup::Outcome;
use crate::lifecycle::time::Time;
use crate::lifecycle::timeline::{Due, Handover, Lane};

/// All containers are being stopped and removed, so that they can start again.
pub struct Reset {
    trigger: Trigger,
    /// The stage of the container whose exit asked for it.
    culprit: Option<usize>,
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
        self.stopping && self.awaited.is_empty() && self.slots.iter().all(|slot| !slot.life.running)
    }

    fn abandon_needless_orders(&mut self) {
        self.awaited.retain(|_, (stage, action)| {
            let needless =
                matches!(action, Action::FindImage(_) | Action::Pull(_) | Action::PostStart(_) | Action::Probe(..));
            self.slots[*stage].busy &= !needless || matches!(action, Action::Probe(..));
            !needless
        });
    }

    /// Everything but the sidecars together, then the sidecars one by one, the last first.
    pub(super) fn next_stops(&self) -> Vec<(usize, Action)> {
        let active = |&(stage, _): &(usize, usize)| self.slots[stage].life.running || self.slots[stage].busy;
        let mut next: Vec<_> =
            self.containers(Role::Regular).chain(self.containers(Role::Init)).filter(active).collect();
        if next.is_empty() {
            next.extend(self.containers(Role::Sidecar).rfind(active));
        }
        next.retain(|&(stage, _)| !self.slots[stage].busy);
        next.into_iter().map(|(stage, index)| (stage, Action::Stop(index, Grace::Pod))).collect()
    }

    pub(super) fn begin_reset(&mut self, now: Time, trigger: Trigger, culprit: Option<usize>) {
        if self.reset.as_ref().is_some_and(|reset| reset.trigger == Trigger::SandboxLost) {
            return;
        }
        self.abandon_needless_orders();
        self.earlier_rounds.push(self.round(now, false));
        self.round_began = now.max(self.round_began);
        self.reset = Some(Reset { trigger, culprit });
        let due = Due { moment: moment(self.round_began), handover: Handover::Teardown { noticed: None } };
        let mut first_redone = true;
        for (slot, stage) in self.slots.iter_mut().zip(&self.plan.stages) {
            let stands = stage.unit.survives(trigger) && slot.is_done();
            slot.clear();
            // The tear-down is the wait of the first stage that is done again.
            let shows_teardown = !stands && !matches!(stage.unit, Unit::Image(_)) && std::mem::take(&mut first_redone);
            if stands || shows_teardown {
                let lane = slot.lane.insert(Lane::new(None, due.clone()));
                if stands {
                    lane.finish(Handover::AtOnce);
                }
            }
        }
    }

    /// One order at a time: regular containers before init containers and sidecars, and the culprit last.
    pub(super) fn next_in_reset(&mut self) -> Option<(usize, Action)> {
        let &Reset { trigger, culprit } = self.reset.as_ref().filter(|_| self.awaited.is_empty())?;
        let held = [Role::Regular, Role::Init, Role::Sidecar]
            .into_iter()
            .flat_map(|role| self.containers(role).map(move |found| (role, found)));
        let held = held.filter(|(_, (stage, _))| !self.slots[*stage].life.held.is_empty());
        let next = held.min_by_key(|&(role, (stage, _))| (Some(stage) == culprit, role != Role::Regular, stage));
        match next {
            Some((_, (stage, index))) if self.slots[stage].life.running => Some((
                stage,
                Action::Stop(index, if trigger == Trigger::SandboxLost { Grace::Pod } else { Grace::Minimal }),
            )),
            Some((_, (stage, index))) => Some((stage, Action::Remove(index))),
            None if trigger == Trigger::SandboxLost && self.sandbox.is_some() => {
                Some((self.stage_of(Unit::Sandbox)?, Action::RemoveSandbox))
            }
            None => {
                self.slots.iter_mut().for_each(|slot| slot.life.begin_again());
                self.reset = None;
                None
            }
        }
    }
}
