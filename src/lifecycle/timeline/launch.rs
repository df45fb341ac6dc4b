//! Launching one instance of a container: its pull, create, start and hook.

use super::container::{Flow, Life};
use super::lane::{Handover, Lane};
use super::pull;
use crate::lifecycle::evidence::{Attempt, Ended};
use crate::lifecycle::fact::{Source, Waiting};
use crate::lifecycle::moment::{Moment, SECOND, first_of};
use crate::lifecycle::spec::Handler;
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
/// Not even a saturated node pauses this long within a launch. The kubelet or the runtime was away.
const LONGEST_PAUSE: Micros = Micros::seconds(30);

impl Life<'_> {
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
        let followed = first_of([self.instance.prepared, created]);
        let requested = requested.filter(|&at| followed.is_none_or(|followed| followed.at.since(at) < LONGEST_PAUSE));
        first_of([requested.map(Moment::file), followed])
    }

    pub(super) fn draw_pull(&self, lane: &mut Lane) -> Flow {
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
            lane.pass_turn();
        }
        if pull::draw_finished(lane, scene, &request) || followed.is_some() {
            return Flow::Passed;
        }
        if !pull::draw_unfinished(lane, scene, &request) {
            lane.wait_until(None);
        }
        Flow::UnderWay
    }

    pub(super) fn draw_create(&self, lane: &mut Lane) -> Flow {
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
            lane.pass_turn();
        }

        let created = self.instance.created;
        let same_sync = lane.handover == Handover::AtOnce && self.scene.node.sees_runtime();
        let preparing = lane.cursor.at..lane.cursor.at + LONGEST_PAUSE;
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
            (begins, _) if same_sync && begins.is_none_or(|begins| preparing.contains(&begins.at)) => {
                // A long preparation cannot be told from a kubelet that was restarting.
                let preparation = begins.map_or(Micros::ZERO, |begins| begins.at.since(lane.cursor.at));
                if preparation > Micros::millis(250) {
                    lane.cursor = lane.cursor.with_slack(preparation);
                }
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

    pub(super) fn draw_start(&self, lane: &mut Lane) -> Flow {
        let name = &self.container.name;
        // One that was made and then replaced, with no start or exit seen, fell with the runtime.
        let abandoned = |exit: &Ended| {
            exit.moment.source == Source::Inferred && self.instance.created.is_some() && self.instance.started.is_none()
        };
        let refused = self.exit.filter(|exit| exit.reason == "StartError" || abandoned(exit));
        let ran = self.exit.map(|exit| exit.moment.with_slack(exit.moment.at.since(lane.cursor.at)));
        let end = refused.map(|exit| exit.moment).or(self.instance.started).or(ran);
        let step = match end.filter(|_| self.instance.created.is_none()) {
            Some(end) => lane.work(kind::START, name, end.with_slack(SECOND), Some(end)),
            None => lane.then(kind::START, name, end),
        };
        match (refused, end) {
            (Some(exit), _) => {
                // The runtime's own words quote the command, so the sources drop them unless asked not to.
                let told = self
                    .scene
                    .warned(|warning| warning.container == *name && warning.message.contains("failed to create"));
                step.fail(
                    reason::RUNTIME_FAILED,
                    told.map_or("the container's process could not be started", |told| told.message),
                );
                step.set_known("process.exit.code", (!abandoned(exit)).then_some(i64::from(exit.code)));
                Flow::Failed
            }
            (None, Some(_)) => Flow::Passed,
            (None, None) => Flow::UnderWay,
        }
    }

    pub(super) fn draw_hook(&self, lane: &mut Lane) -> Flow {
        let Some(handler) = self.container.post_start else { return Flow::Passed };
        let exec = self.instance.execs.all().first().filter(|_| handler == Handler::Exec);
        let exec_end = exec.and_then(|exec| exec.seen.as_ref());
        // Nothing else happens in the pod while a hook runs.
        let later = self.later.filter(|&later| later > lane.cursor.at);
        let shown = self.scene.delivered(self.instance.shown_running);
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
            step.fail(reason::HOOK_FAILED, warned.unwrap_or_default().message)
                .set_known("process.exit.code", code.map(i64::from));
            // The kubelet kills the container before it goes on.
            lane.then(kind::TEARDOWN, &self.container.name, self.exit.map(|exit| exit.moment));
            return if self.exit.is_some() { Flow::Failed } else { Flow::UnderWay };
        }
        if end.is_some() { Flow::Passed } else { Flow::UnderWay }
    }
}
