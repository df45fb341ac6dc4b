//! Evidence to steps and waits: walks the plan, and draws each unit's lane from where it was due.

mod admission;
mod claim;
mod container;
pub mod describe;
mod lane;
mod launch;
mod probe;
mod pull;
mod readiness;
pub mod restarts;
mod sandbox;
mod scene;
mod volume;

pub use admission::{arrival, creation};
pub use lane::{Draft, Due, Handover, Lane};
use restarts::Restart;
pub use scene::Scene;

use super::moment::{Moment, SECOND, first_of};
use super::rules::{Need, Plan, Unit};
use super::time::Time;
use super::{kind, reason};

/// One pass through the plan. A lost sandbox or a restart of all containers begins another.
#[derive(Clone, Debug)]
pub struct Round {
    pub from: Time,
    pub until: Time,
    /// By stage; unset for one that never became due.
    pub lanes: Vec<Option<Lane>>,
}

/// The rounds of a startup that `trigger` began, or of the pod's first. `scene` spans all of it.
pub fn rounds(plan: &Plan, scene: &Scene<'_>, trigger: Option<Restart>) -> Vec<Round> {
    let later = restarts::since(scene.spec, scene.pod, scene.from);
    let later: Vec<_> = later.into_iter().filter(|restart| restart.moment.at < scene.until).collect();
    let begins = [trigger].into_iter().chain(later.iter().copied().map(Some));
    let ends = later.iter().map(|restart| Some(restart.moment.at)).chain([None]);
    let rounds = begins.zip(ends).map(|(restart, cut)| {
        let from = restart.map_or(scene.from, |restart| restart.moment.at);
        let window = Scene {
            // The kubelet may have been a little quicker than the watch.
            from: if restart.is_some() { from } else { from - SECOND },
            until: cut.unwrap_or(scene.until),
            under_way: scene.under_way && cut.is_none(),
            ..*scene
        };
        let mut lanes = draw_round(plan, &window, restart);
        for step in lanes.iter_mut().flatten().flat_map(|lane| &mut lane.steps) {
            confine(step, from, window.until, window.under_way);
        }
        Round { from, until: window.until, lanes }
    });
    rounds.collect()
}

fn draw_round(plan: &Plan, scene: &Scene<'_>, restart: Option<Restart>) -> Vec<Option<Lane>> {
    let later = later_signs(plan, scene);
    let mut lanes: Vec<Option<Lane>> = Vec::with_capacity(plan.stages.len());
    for (stage, later) in plan.stages.iter().zip(later) {
        let reached = |need: Need| lanes[need.stage].as_ref()?.reached(need.milestone);
        let released = stage.released_by(|need| reached(need).map(|due| due.moment.at));
        let mut lane = match released.and_then(|(need, _)| Some((need, reached(need)?.clone()))) {
            Some((need, mut due)) => {
                // If one of several things that it needs went unseen, so did the moment it was due.
                if stage.needs.iter().filter_map(|&need| reached(need)).any(|due| due.handover == Handover::Unobserved)
                {
                    due.handover = Handover::Unobserved;
                }
                Lane::new(Some(need), due)
            }
            None if stage.needs.is_empty() => Lane::new(None, beginning(scene, restart)),
            None => {
                lanes.push(None);
                continue;
            }
        };
        match restart {
            Some(restart) if stage.unit.survives(restart.trigger) => lane.pass(),
            _ => draw_unit(&mut lane, scene, stage.unit, later),
        }
        if let Some((need, due)) = released.filter(|&(_, due)| lane.due < due)
            && let Some(earlier) = &mut lanes[need.stage]
        {
            earlier.pull_back(due, lane.due);
        }
        lanes.push(Some(lane));
    }
    lanes
}

fn beginning(scene: &Scene<'_>, restart: Option<Restart>) -> Due {
    match restart {
        Some(restart) => {
            Due { moment: restart.moment, handover: Handover::Teardown { noticed: restart.noticed(scene.pod) } }
        }
        None => Due { moment: creation(scene.spec, scene.pod), handover: Handover::AtOnce },
    }
}

/// For each stage, the first sign of anything that needs it.
fn later_signs(plan: &Plan, scene: &Scene<'_>) -> Vec<Option<Time>> {
    let mut later = vec![None; plan.stages.len()];
    for (index, stage) in plan.stages.iter().enumerate().rev() {
        let sign = first_of([scene.first_sign(stage.unit), later[index]]);
        for need in &stage.needs {
            later[need.stage] = first_of([later[need.stage], sign]);
        }
    }
    later
}

fn draw_unit(lane: &mut Lane, scene: &Scene<'_>, unit: Unit, later: Option<Time>) {
    let spec = scene.spec;
    match unit {
        Unit::Admission => admission::draw(lane, scene, later),
        Unit::Volume(index) => volume::draw(lane, scene, &spec.volumes[index], later),
        Unit::Claim(index) => claim::draw(lane, scene, &spec.claims[index], later),
        Unit::Sandbox => sandbox::draw(lane, scene, later),
        Unit::ImageVolume(index) => {
            let volume = &spec.volumes[index];
            let image = volume.image.as_deref().unwrap_or_default();
            pull::draw_image_volume(lane, scene, &pull::Request { subject: &volume.name, image, followed: later });
        }
        Unit::Container(index) => container::draw(lane, scene, &spec.containers[index], later),
        Unit::Image(_) => lane.pass(),
        Unit::ContainersReady => readiness::draw_containers_ready(lane, scene),
        Unit::Gate(index) => readiness::draw_gate(lane, scene, &spec.readiness_gates[index]),
        Unit::Ready => readiness::draw_ready(lane, scene),
    }
}

/// Keeps a step within its round and its parts within it. Work that the round's end cut short has failed.
pub fn confine(step: &mut Draft, from: Time, until: Time, under_way: bool) {
    step.start.at = step.start.at.within(from, until);
    if step.end.is_none() && !under_way {
        step.end = Some(Moment { at: until, ..step.start });
        if !kind::is_wait(&step.kind) && step.failure.is_none() {
            step.fail(reason::INTERRUPTED, "");
        }
    }
    if let Some(end) = &mut step.end {
        end.at = end.at.within(step.start.at, until);
    }
    let (from, until, running) = (step.start.at, step.end_or(until), step.end.is_none());
    step.children.iter_mut().for_each(|child| confine(child, from, until, running));
}
