//! What is due in the stages that are not containers.

use super::order::{Action, Answer};
use super::slot::{Ledger, Slot, moment};
use crate::lifecycle::kind;
use crate::lifecycle::moment::Moment;
use crate::lifecycle::rules::{Retry, Unit};
use crate::lifecycle::spec::{Container, PodSpec};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::timeline::{Draft, Handover, describe};

pub fn due(slot: &mut Slot, ledger: &mut Ledger, spec: &PodSpec, unit: Unit, now: Time) -> Option<Action> {
    if slot.is_done() || !slot.may_act(now) {
        return None;
    }
    let action = match unit {
        Unit::Volume(index) => {
            describe::volume(
                slot.begin(ledger, kind::VOLUME, &spec.volumes[index].name, now),
                &spec.volumes[index],
                None,
            );
            Some(Action::SetUpVolume(index))
        }
        Unit::Claim(index) => {
            slot.begin(ledger, kind::DRA, &spec.claims[index], now);
            Some(Action::PrepareClaim(index))
        }
        Unit::Sandbox => {
            describe::sandbox(slot.begin(ledger, kind::SANDBOX, "", now), spec);
            Some(Action::RunSandbox)
        }
        Unit::Image(index) => image(slot, ledger, &spec.containers[index], index, now),
        _ => None,
    };
    if action.is_none() {
        slot.lane().pass();
    }
    action
}

/// What it takes to have a container's image, if anything.
pub fn image(slot: &mut Slot, ledger: &mut Ledger, container: &Container, index: usize, now: Time) -> Option<Action> {
    match slot.image_present {
        Some(true) => None,
        None if !container.always_pull => {
            slot.asked = Some(now);
            Some(Action::FindImage(index))
        }
        _ => {
            slot.begin(ledger, kind::PULL, &container.name, now).set("container.image.name", &*container.image);
            Some(Action::Pull(index))
        }
    }
}

pub fn answered(slot: &mut Slot, action: Action, result: Result<Answer, String>, now: Time) {
    match (action, result) {
        (Action::FindImage(_), _) => {}
        (Action::SetUpVolume(_), Err(message)) => slot.fail(Retry::Volume, &message, now),
        (Action::Pull(_), Err(message)) => slot.fail(Retry::Pull, &message, now),
        (_, Err(message)) => slot.fail(Retry::Sync, &message, now),
        (_, Ok(answer)) => {
            if let Some(step) = slot.running_step() {
                // The runtime does not tell when it turned to them.
                let begin = moment(step.start.at).with_slack(Micros::millis(50));
                for network in &answer.networks {
                    let part = Draft::new(kind::NETWORK, &network.interface, begin, Some(Moment::file(network.ready)));
                    step.children.push_mut(part).set("podspan.network.name", &*network.name);
                }
                step.set_known("podspan.sandbox.id", (action == Action::RunSandbox).then_some(&*answer.id));
            }
            slot.succeed(answer, now);
            slot.lane().finish(Handover::AtOnce);
        }
    }
}
