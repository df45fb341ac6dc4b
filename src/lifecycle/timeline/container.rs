//! One container: each of its instances, through the phases that the rules give.

use super::lane::{Draft, Handover, Lane};
use super::scene::Scene;
use super::{probe, pull};
use crate::lifecycle::evidence::{Attempt, Ended, Instance};
use crate::lifecycle::fact::{Source, Waiting};
use crate::lifecycle::moment::{Moment, SECOND, first_of};
use crate::lifecycle::rules::{self, AfterExit, Milestone, PHASES, Phase};
use crate::lifecycle::spec::{Container, Handler, Role};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

const PULL_COMPLAINTS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
];
const CREATE_COMPLAINTS: [&str; 3] = ["CreateContainerConfigError", "CreateContainerError", "PreCreateHookError"];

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
    attempt: Option<&'a Attempt<String, Instance>>,
    /// Complaints up to here were about earlier instances.
    complaints_after: Time,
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

    fn complaints(&self, reasons: &'static [&str]) -> impl Iterator<Item = &Attempt<Time, Waiting>> {
        let all = self.scene.pod.containers.get(&self.container.name).map_or(&[][..], |known| known.complaints.all());
        // A sync publishes the failure of the last one as it tries again.
        let until = self.attempt.map_or(self.scene.until, |attempt| attempt.began + SECOND);
        all.iter().filter(move |complaint| {
            (self.complaints_after..=until).contains(&complaint.began) && reasons.contains(&&*complaint.seen.reason)
        })
    }

    /// The kubelet's first move towards creating this instance.
    fn create_begins(&self, lane: &Lane) -> Option<Moment> {
        let requested = self.scene.pod.containers.get(&self.container.name).and_then(|known| known.requested);
        let first = self.complaints_after == self.scene.from && self.complaints(&CREATE_COMPLAINTS).next().is_none();
        let requested = requested.filter(|&at| first && self.scene.holds(at) && at >= lane.due - SECOND.times(60));
        let created = self.instance.created.map(|created| created.with_slack(Micros::millis(100)));
        first_of([requested.map(|at| Moment::sharp(at, Source::Files)), self.instance.prepared, created])
    }

    fn draw_pull(&self, lane: &mut Lane) -> Flow {
        let Self { scene, container, .. } = *self;
        let refused_create = self.complaints(&CREATE_COMPLAINTS).next().map(|complaint| complaint.began);
        let created = self.create_begins(lane).map(|begins| begins.at);
        let followed = first_of([refused_create, created, self.attempt.map(|attempt| attempt.began)]);
        let request = pull::Request { subject: &container.name, image: &container.image, followed };

        let complaints: Vec<_> = self.complaints(&PULL_COMPLAINTS).collect();
        let attempts = complaints.iter().filter(|complaint| complaint.seen.reason != "ImagePullBackOff");
        if let Some(first) = complaints.first() {
            let warned = scene
                .warned(|warning| warning.container == container.name && warning.message.starts_with("Failed to pull"));
            let told = attempts.clone().next_back().map(|latest| &*latest.seen.message);
            let message = told.or(warned.map(|warned| warned.message)).unwrap_or(&first.seen.message);
            // Half of those that were let go were the back-offs between them.
            let count = attempts.count() as u32 + complaints.iter().map(|complaint| complaint.count / 2).sum::<u32>();
            let count = count.max(warned.map_or(0, |warned| warned.count));
            pull::draw_refused(lane, scene, &request, &pull::Refusal { shown: first.began, count, message });
            self.pass_turn(lane);
        }
        if pull::draw_finished(lane, scene, &request) || followed.is_some() {
            return Flow::Passed;
        }
        if !pull::draw_unfinished(lane, scene, &request) {
            lane.wait_until(None);
        }
        Flow::UnderWay
    }

    /// After a failure the same sync goes on to the next regular container.
    fn pass_turn(&self, lane: &mut Lane) {
        let retry = std::mem::replace(&mut lane.handover, Handover::AtOnce);
        lane.reach(Milestone::Attempted);
        lane.handover = retry;
    }

    fn draw_create(&self, lane: &mut Lane) -> Flow {
        let name = &self.container.name;
        let complaints: Vec<_> = self.complaints(&CREATE_COMPLAINTS).collect();
        if let (Some(first), Some(latest)) = (complaints.first(), complaints.last()) {
            let Waiting { reason: word, message } = &latest.seen;
            let warned =
                self.scene.warned(|warning| warning.container == *name && warning.message.ends_with(&**message));
            let begin =
                if lane.handover == Handover::AtOnce { lane.cursor } else { Moment::inferred(first.began, SECOND) };
            let why = if word == CREATE_COMPLAINTS[0] {
                reason::CONFIG_INVALID
            } else {
                reason::classify(kind::CREATE, message)
            };
            let step = lane.failed_unseen(kind::CREATE, name, begin, first.began.since(begin.at));
            step.fail(why, message).count = warned.map_or(1, |warned| warned.count);
            self.pass_turn(lane);
        }

        let created = self.instance.created;
        let same_sync = lane.handover == Handover::AtOnce && self.scene.node.sees_runtime();
        match (self.create_begins(lane), self.attempt) {
            // Only the API shows this instance.
            (begins, Some(_)) if created.is_none() => {
                if begins.is_some() {
                    lane.wait_until(begins);
                }
                if lane.handover == Handover::AtOnce {
                    lane.handover = Handover::Unobserved;
                }
                return Flow::Passed;
            }
            // The kubelet's preparation is part of the step.
            (begins, _) if same_sync && begins.is_none_or(|begins| begins.at >= lane.cursor.at) => {
                if let Some(begins) = begins.filter(|begins| begins.slack < lane.cursor.slack) {
                    lane.cursor = Moment { at: lane.cursor.at, ..begins.with_slack(begins.at.since(lane.cursor.at)) };
                }
                lane.then(kind::CREATE, name, created);
            }
            (Some(begins), _) => _ = lane.work(kind::CREATE, name, begins, created),
            (None, _) => lane.wait_until(None),
        }
        if created.is_some() { Flow::Passed } else { Flow::UnderWay }
    }

    fn draw_start(&self, lane: &mut Lane) -> Flow {
        let name = &self.container.name;
        let refused = self.exit.filter(|exit| exit.reason == "StartError");
        let ran = self.exit.map(|exit| exit.moment.with_slack(exit.moment.at.since(lane.cursor.at)));
        let end = refused.map(|exit| exit.moment).or(self.instance.started).or(ran);
        let step = match end.filter(|_| self.instance.created.is_none()) {
            Some(end) => lane.work(kind::START, name, end.with_slack(SECOND), Some(end)),
            None => lane.then(kind::START, name, end),
        };
        match (refused, end) {
            (Some(exit), _) => {
                step.fail(reason::RUNTIME_FAILED, "the runtime could not start the container's process");
                step.set("process.exit.code", i64::from(exit.code));
                Flow::Failed
            }
            (None, Some(_)) => Flow::Passed,
            (None, None) => Flow::UnderWay,
        }
    }

    fn draw_hook(&self, lane: &mut Lane) -> Flow {
        let Some(handler) = self.container.post_start else { return Flow::Passed };
        let exec = self.instance.execs.all().first().filter(|_| handler == Handler::Exec);
        let exec_end = exec.and_then(|exec| exec.seen.as_ref());
        // Nothing else happens in the pod while a hook runs.
        let later = self.later.filter(|&later| later > lane.cursor.at);
        let shown = self.instance.shown_running.map(|shown| shown.seen).filter(|&seen| self.scene.holds(seen));
        let bound = first_of([later, shown, self.exit.map(|exit| exit.moment.at)]);
        let end = match handler {
            Handler::Sleep { seconds } => {
                let due = lane.cursor.at + Micros::seconds(seconds.into());
                Some(Moment::inferred(due.min(bound.unwrap_or(due)), lane.cursor.slack))
                    .filter(|end| end.at <= self.scene.until)
            }
            _ => exec_end
                .map(|end| end.moment)
                .or(bound.map(|at| Moment::inferred(at, at.since(lane.cursor.earliest())))),
        };
        let step = lane.then(kind::POST_START, &self.container.name, end);
        step.set("podspan.handler", handler.name());
        let warned = self
            .scene
            .warned(|warning| warning.reason == "FailedPostStartHook" && warning.container == self.container.name);
        let code = exec_end.map(|end| end.code).filter(|&code| code != 0);
        if code.is_some() || (exec_end.is_none() && warned.is_some() && self.exit.is_some() && shown.is_none()) {
            step.fail(reason::HOOK_FAILED, "").set_known("process.exit.code", code.map(i64::from));
            // The kubelet kills the container before it goes on.
            lane.then(kind::TEARDOWN, &self.container.name, self.exit.map(|exit| exit.moment));
            return if self.exit.is_some() { Flow::Failed } else { Flow::UnderWay };
        }
        if end.is_some() { Flow::Passed } else { Flow::UnderWay }
    }

    fn draw_init(&self, lane: &mut Lane) -> Flow {
        let step = lane.then(kind::INIT, &self.container.name, self.exit.map(|exit| exit.moment));
        let Some(exit) = self.exit else { return Flow::UnderWay };
        describe_exit(step, exit, exit.code != 0);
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
            describe_exit(step, exit, exit.code != 0 || after != AfterExit::Stay);
        }
        self.pass_turn(lane);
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

pub fn describe_exit(step: &mut Draft, exit: &Ended, failed: bool) {
    let known = exit.moment.source != Source::Inferred;
    step.set_known("process.exit.code", known.then_some(i64::from(exit.code)));
    if failed {
        let why = if exit.reason == "OOMKilled" { reason::OUT_OF_MEMORY } else { reason::EXITED };
        step.fail(why, &if known { format!("exit code {}", exit.code) } else { String::new() });
    }
}
