//! One container: each of its instances, through the phases that the rules give.

use super::lane::{Draft, Handover, Lane};
use super::scene::Scene;
use super::{describe, probe};
use crate::lifecycle::evidence::{Attempt, Ended, Instance};
use crate::lifecycle::kind;
use crate::lifecycle::moment::{Moment, SECOND};
use crate::lifecycle::rules::{self, AfterExit, Milestone, PHASES, Phase};
use crate::lifecycle::spec::{Container, Role};
use crate::lifecycle::time::Time;

/// How a phase turned out.
#[derive(PartialEq)]
pub enum Flow {
    Passed,
    UnderWay,
    /// The instance goes no further.
    Failed,
}

/// One instance, or the launch of one that does not exist yet.
pub struct Life<'a> {
    pub scene: &'a Scene<'a>,
    pub container: &'a Container,
    pub instance: &'a Instance,
    /// Its exit, if that was within the round.
    pub exit: Option<&'a Ended>,
    /// The first sign of what this container holds back.
    pub later: Option<Time>,
    pub attempt: Option<&'a Attempt<String, Instance>>,
    /// Complaints up to here were about earlier instances.
    pub complaints_after: Time,
}

pub fn draw(lane: &mut Lane, scene: &Scene<'_>, container: &Container, later: Option<Time>) {
    let attempts: Vec<_> = scene.instances(&container.name).collect();
    if attempts.is_empty() && later.is_some() && container.role != Role::Regular {
        return lane.finish(Handover::Unobserved);
    }
    let unborn = Instance::default();
    let mut complaints_after = scene.from;
    for (index, attempt) in attempts.iter().copied().map(Some).chain([None]).enumerate() {
        let instance = attempt.map_or(&unborn, |attempt| &attempt.seen);
        let next = attempts.get(index + 1).map(|next| next.began);
        let unseen_exit = next.map(|next| {
            let moment = Moment::inferred(next, next.since(attempts[index].began));
            Ended { moment, code: 0, reason: String::new() }
        });
        let exit = instance.exit.as_ref().filter(|exit| exit.moment.at <= scene.until).or(unseen_exit.as_ref());
        let life = Life { scene, container, instance, exit, later, attempt, complaints_after };

        let first_step = lane.steps.len();
        let flow = life.draw_phases(lane);
        let restarts = flow != Flow::UnderWay && life.draw_exit(lane, &flow, next);
        life.describe(&mut lane.steps[first_step..]);
        if !restarts {
            break;
        }
        complaints_after = attempt.map_or(complaints_after, |attempt| attempt.began + SECOND);
    }
    // The next regular container has begun, so this one has had its turn.
    if later.is_some() && container.role == Role::Regular {
        lane.reach(Milestone::Attempted);
    }
}

impl Life<'_> {
    fn draw_phases(&self, lane: &mut Lane) -> Flow {
        for phase in PHASES {
            let flow = if phase.applies_to(self.container) { self.draw_phase(lane, phase) } else { Flow::Passed };
            if flow == Flow::UnderWay {
                lane.pending.get_or_insert((phase, lane.cursor.at));
            }
            if flow != Flow::Passed {
                return flow;
            }
            if let Some(milestone) = phase.completes() {
                if milestone != Milestone::Attempted && lane.handover == Handover::AtOnce {
                    lane.handover = Handover::Relist { noticed: self.scene.decided(self.instance.shown_running) };
                }
                lane.reach(milestone);
            }
        }
        Flow::Passed
    }

    fn draw_phase(&self, lane: &mut Lane, phase: Phase) -> Flow {
        match phase {
            Phase::Pull => self.draw_pull(lane),
            Phase::Create => self.draw_create(lane),
            Phase::Start => self.draw_start(lane),
            Phase::PostStart => self.draw_hook(lane),
            Phase::Init => self.draw_init(lane),
            Phase::StartupProbe | Phase::ReadinessProbe => probe::draw(lane, self, phase),
        }
    }

    fn draw_init(&self, lane: &mut Lane) -> Flow {
        let step = lane.then(kind::INIT, &self.container.name, self.exit.map(|exit| exit.moment));
        let Some(exit) = self.exit else { return Flow::UnderWay };
        describe::exit(step, exit, exit.code != 0);
        lane.handover = Handover::Relist { noticed: self.scene.decided(self.instance.shown_exited) };
        if exit.code == 0 { Flow::Passed } else { Flow::Failed }
    }

    /// Adds the rest of an instance that has exited, and tells whether another follows.
    fn draw_exit(&self, lane: &mut Lane, flow: &Flow, next: Option<Time>) -> bool {
        let Self { scene, container, .. } = *self;
        let Some(exit) = self.exit else { return false };
        let after = rules::after_exit(scene.spec, container, exit.code);
        if container.role == Role::Init && *flow == Flow::Passed {
            return false;
        }
        if *flow == Flow::Passed {
            let step = lane.then(kind::RUN, &container.name, Some(exit.moment));
            describe::exit(step, exit, exit.code != 0 || after != AfterExit::Stay);
        }
        lane.pass_turn();
        lane.withdraw(Milestone::Done);
        // A sidecar that died before the next container began has to clear the way again.
        if self.later.is_none_or(|later| next.is_some_and(|next| next < later)) {
            lane.withdraw(Milestone::Cleared);
        }
        let noticed = scene.decided(self.instance.shown_exited);
        lane.handover = Handover::Restart { noticed, subject: container.name.clone() };
        next.is_some() || (after == AfterExit::Restart && (scene.under_way || exit.moment.at < scene.until))
    }

    fn describe(&self, steps: &mut [Draft]) {
        let mut of_the_instance = false;
        for step in steps.iter_mut().filter(|step| step.subject == self.container.name) {
            step.set("k8s.container.name", &*self.container.name);
            of_the_instance |= step.kind == kind::START || (step.kind == kind::CREATE && step.failure.is_none());
            if let Some(attempt) = self.attempt.filter(|_| of_the_instance) {
                step.set("container.id", &*attempt.key).count = attempt.count;
            }
        }
    }
}
