//! The call that begins whatever the layout shows to be due in a stage.

use super::order::{Action, Grace};
use super::stage::{StageState, StepIds};
use crate::lifecycle::rules::{Phase, Plan, Unit, probes};
use crate::lifecycle::spec::{Container, Handler};
use crate::lifecycle::time::Time;
use crate::lifecycle::{key, kind};

impl StageState {
    /// For a unit that is not a container, and is not done.
    pub fn set_up(&mut self, ids: &mut StepIds, plan: &Plan, unit: Unit, now: Time) -> Option<Action> {
        let spec = &plan.spec;
        Some(match unit {
            Unit::Volume(index) => {
                self.begin(ids, kind::VOLUME, &spec.volumes[index].name, now)
                    .describe_volume(&spec.volumes[index], None);
                Action::SetUpVolume(index)
            }
            Unit::Claim(index) => {
                self.begin(ids, kind::DRA, &spec.claims[index], now);
                Action::PrepareClaim(index)
            }
            Unit::Sandbox => {
                self.begin(ids, kind::SANDBOX, "", now).describe_sandbox(spec);
                Action::RunSandbox
            }
            Unit::Image(index) => return self.get_image(ids, &spec.containers[index], index, now),
            _ => return None,
        })
    }

    pub fn act(&mut self, ids: &mut StepIds, plan: &Plan, index: usize, mut phase: Phase, now: Time) -> Vec<Action> {
        let container = &plan.spec.containers[index];
        if phase == Phase::Pull {
            if let Some(action) = (!plan.pulls_early()).then(|| self.get_image(ids, container, index, now)).flatten() {
                return vec![action];
            }
            phase = phase.next(container);
        }
        if self.running().is_none() && phase != Phase::Run {
            let id = self.container.id.clone();
            let step = self.begin(ids, phase.kind(), &container.name, now);
            step.set("k8s.container.name", &*container.name).set_known("container.id", id);
            probes::awaited(phase).and_then(|check| container.probe(check)).inspect(|&it| step.describe_probe(it));
            match phase {
                Phase::Create => return vec![Action::Create(index)],
                Phase::Start => return vec![Action::Start(index)],
                Phase::PostStart => {
                    step.set_known(key::HANDLER, container.post_start.map(Handler::name));
                    return vec![Action::PostStart(index)];
                }
                Phase::Kill => self.container.kill_reason = Some(Grace::Pod),
                _ => {}
            }
        }
        let state = &mut self.container;
        match state.kill_reason {
            Some(grace) => Vec::from_iter(state.running.then_some(Action::Stop(index, grace))),
            None => state
                .probes
                .due(container, phase, state.started, now)
                .into_iter()
                .map(|it| Action::Probe(index, it))
                .collect(),
        }
    }

    /// What it takes to have a container's image, if anything.
    fn get_image(&mut self, ids: &mut StepIds, container: &Container, index: usize, now: Time) -> Option<Action> {
        match self.image_present {
            Some(true) => None,
            None if !container.always_pull => {
                self.asked = Some(now);
                Some(Action::FindImage(index))
            }
            _ => {
                self.begin(ids, kind::PULL, &container.name, now).set("container.image.name", &*container.image);
                Some(Action::Pull(index))
            }
        }
    }
}
