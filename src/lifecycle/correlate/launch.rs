//! Launching one instance of a container: its pull, create, start and hook.

use super::container::ContainerAttempt;
use super::pull::Request;
use super::window::failed_unseen;
use super::{EvidenceWindow, crio, lags};
use crate::lifecycle::bounds::{Bounds, first_of};
use crate::lifecycle::evidence::Attempt;
use crate::lifecycle::fact::{Source, Waiting, withheld};
use crate::lifecycle::operation::{Operation, Symptom};
use crate::lifecycle::rules::{Phase, Wait, delays};
use crate::lifecycle::spec::{Container, Handler};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{image, key, kind, reason};

const PULL_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
];
const CREATE_REASONS: [&str; 3] = ["CreateContainerConfigError", "CreateContainerError", "PreCreateHookError"];
/// Later attempts at a refused create are only counted.
const RETRIES_SHOWN: usize = 4;
/// Not even a saturated runtime is silent for this long within `CreateContainer`. It or the kubelet was away.
const LONGEST_SILENCE: Micros = Micros::seconds(30);
const LONGEST_RELABELLING: Micros = Micros::seconds(3600);

impl<'a> ContainerAttempt<'a> {
    /// Adds the operations up to the start, and tells whether that has ended.
    pub(super) fn launch(&mut self) -> bool {
        self.refused_pulls();
        let refused = self.refused_creates();
        let begins = self.create_begins(refused);
        let made = self.attempt.map(|attempt| Bounds::signal(attempt.began, Source::Pods));
        // After a refused create the image is there, and only the policy `Always` pulls it again.
        let present = (refused && !self.container.always_pull) || self.pull(begins.or(made));
        present && self.create(begins) && self.start()
    }

    /// When a refusal is first known of. The next container's launch shows it sooner than a status, which waits for
    /// the whole sync.
    fn refused_by(&self, shown: Time) -> Time {
        shown.min(self.followed.filter(|&at| at > self.progress.due.at.best).unwrap_or(Time::MAX))
    }

    fn request(&self, followed: Option<Bounds>) -> Request<'a> {
        let Container { name, image, always_pull, .. } = self.container;
        let (pod, due) = (self.window.spec, self.progress.due);
        Request { pod, subject: name, image, always: *always_pull, due, followed, asking: None }
    }

    fn add_all(&mut self, operations: impl IntoIterator<Item = Operation>) {
        operations.into_iter().for_each(|operation| _ = self.add(operation));
    }

    /// The statuses that gave one of these waiting reasons for this launch.
    fn waiting(&self, reasons: &[&str]) -> Vec<&'a Attempt<Time, Waiting>> {
        let all = self.window.pod.containers.get(&self.container.name).map_or(&[][..], |known| known.waiting.all());
        // A sync publishes the failure of the last one as it tries again.
        let until = self.attempt.map_or(self.window.until, |attempt| attempt.began + Micros::SECOND);
        let span = self.earlier_until.unwrap_or(self.window.from)..=until;
        all.iter().filter(|shown| span.contains(&shown.began) && reasons.contains(&&*shown.seen.reason)).collect()
    }

    /// How long the runtime took to start it. See [`lags`].
    fn gauge(&self) -> Micros {
        let started = self.instance.started.filter(|started| started.source.is_runtime());
        started.zip(self.instance.created).map_or(Micros::ZERO, |(started, created)| started.best.since(created.best))
    }

    /// When the kubelet turned to creating this instance. Its log directory is made once, perhaps by an attempt that
    /// was `refused`.
    fn create_begins(&self, refused: bool) -> Option<Bounds> {
        let known = self.window.pod.containers.get(&self.container.name)?;
        let crio = &self.window.node.crio;
        let bundle = self.attempt.and_then(|attempt| crio.bundle(&attempt.key).made).map(Bounds::file);
        let in_runtime = first_of([bundle, self.instance.prepared, self.instance.created]);
        let silence = match () {
            () if refused => delays::RELIST,
            // CRI-O relabels the volumes for SELinux before it stamps `createdAt`, which can take minutes.
            () if crio.is_the_runtime && bundle.is_none() => LONGEST_RELABELLING,
            () => LONGEST_SILENCE,
        };
        let is_own = |at: Time| in_runtime.map_or(!refused, |sign| sign.best.since(at) < silence);
        let requested =
            known.requested.filter(|&at| self.earlier_until.is_none() && self.window.holds(at) && is_own(at));
        let requested = requested.map(|at| lags::CONTAINER_REQUEST.before(Bounds::file(at), self.gauge()));
        requested
            .or(in_runtime.map(|sign| lags::START_RETURN.before(sign, self.gauge()).or_at(sign.best - self.gauge())))
    }

    fn refused_pulls(&mut self) {
        let (window, refusals) = (self.window, self.waiting(&PULL_REASONS));
        let Some(first) = refusals.first() else { return };
        let mut attempts = refusals.iter().filter(|shown| shown.seen.reason != "ImagePullBackOff");
        // `ErrImagePull` alternates with `ImagePullBackOff`, so half of the dropped statuses were attempts.
        let count = attempts.clone().count() as u32 + refusals.iter().map(|shown| shown.count / 2).sum::<u32>();
        let event =
            window.warnings(|it| it.container == self.container.name && it.message.starts_with("Failed to pull"));
        let message = attempts.next_back().map(|latest| &*latest.seen.message).or(event.map(|it| it.message));
        let message = message.unwrap_or(&first.seen.message);
        self.add_all(self.request(None).refused(window, self.refused_by(first.began), count, message));
    }

    /// Tells whether the image is there.
    fn pull(&mut self, followed: Option<Bounds>) -> bool {
        let request = self.request(followed);
        let finished = request.finished(self.window);
        let present = finished.is_some() || followed.is_some();
        // A regular container that has been passed over is not pulling.
        let pulling = (!present && self.followed.is_none()).then(|| request.unfinished(self.window));
        self.add_all(finished.or(pulling).into_iter().flatten());
        present
    }

    /// Adds the creates that were refused, each after the pull that preceded it, and tells whether there were any.
    fn refused_creates(&mut self) -> bool {
        let refusals = self.waiting(&CREATE_REASONS);
        let (Some(first), Some(latest)) = (refusals.first(), refusals.last()) else { return false };
        let (until, Waiting { reason: word, message, class }) = (self.refused_by(first.began), &latest.seen);
        let why =
            if word == CREATE_REASONS[0] { reason::CONFIG_INVALID } else { reason::classify(kind::CREATE, message) };
        let retries =
            self.refused_retries(until).into_iter().map(|at| (at, Some(Bounds::signal(at, Source::Containerd))));
        for (until, followed) in [(until, None)].into_iter().chain(retries) {
            let pull = self.request(followed).finished(&EvidenceWindow { until, ..*self.window });
            // Only its pull shows a retry.
            if followed.is_some() && pull.is_none() {
                continue;
            }
            self.add_all(pull.into_iter().flatten());
            let due = self.progress.due;
            let start = due.resumed().unwrap_or(Bounds::inferred(until).or_at(due.at.best));
            let mut failed = failed_unseen(kind::CREATE, &self.container.name, start, until);
            failed.fail(why, message).symptom = class.map(|class| (None, Symptom::Command(class)));
            self.add(failed);
        }
        true
    }

    /// When the next few attempts after a refused create had their image. Only a pull that can be no other pod's shows
    /// an attempt, and only the next pull shows that it failed.
    fn refused_retries(&self, refused: Time) -> Vec<Time> {
        let (window, image) = (self.window, image::canonical(&self.container.image));
        let pulls = window.node.pulls(refused, self.attempt.map_or(window.until, |attempt| attempt.began));
        let own = pulls.filter(|pull| pull.image == image && pull.by.only_repeating.as_deref() == Some(window.uid));
        let returned = own.map(|pull| lags::PULL_RETURN.after(pull.end, window.set_up_gauge()).best);
        let mut retries = Vec::from_iter(returned.take(RETRIES_SHOWN + 1));
        retries.pop();
        retries
    }

    /// Tells whether the instance exists.
    fn create(&mut self, begins: Option<Bounds>) -> bool {
        let (due, name) = (self.progress.due, &self.container.name);
        let Some(created) = self.instance.created else {
            if self.attempt.is_some() {
                return true;
            }
            let start =
                begins.or((due.wait == Wait::None && self.window.node.coverage.sees_runtime()).then_some(due.at));
            return start.is_some_and(|start| self.add(Operation::new(kind::CREATE, name, start, None)));
        };
        let begins = begins.unwrap_or(created);
        // Reading Secrets and mounting subPaths come before the first sign, and are part of the step.
        let preparing = begins.earliest.since(due.at.latest);
        let same_sync = due.wait == Wait::None && preparing < self.window.lateness();
        let start = match same_sync
            && (preparing > Micros::millis(100) || begins.source != Source::Files || due.at.source == Source::Cri)
        {
            true => due.at.or_at(begins.best),
            false => begins,
        };
        if let Some(attempt) = self.attempt.filter(|_| self.window.node.crio.is_the_runtime) {
            let end = crio::create_returned(self.window, &attempt.key, self.instance, created);
            return self.add(Operation::new(kind::CREATE, name, start, Some(end)));
        }
        // containerd makes the log file as the next call begins.
        let logs = self.window.pod.containers.get(name).map_or(&[][..], |known| known.logs.all());
        let started = self.instance.started.map_or(Time::MAX, |started| started.best);
        let logged = logs.iter().map(|log| log.began).find(|at| (created.earliest..started).contains(at));
        let end = logged.map(|at| lags::LOG_FILE.before(Bounds::file(at), at.since(created.best)));
        let end = end.unwrap_or_else(|| lags::CREATE_RETURN.after(created, self.gauge()));
        self.add(Operation::new(kind::CREATE, name, start, Some(end)))
    }

    fn start(&mut self) -> bool {
        let (instance, due) = (self.instance, self.progress.due);
        // A container that was replaced with no start or exit seen counts as a failure of the runtime.
        let abandoned = self.exit.is_some_and(|(_, exit)| exit.code.is_none()) && instance.started.is_none();
        let refused = instance.exit.as_ref().is_some_and(|exit| exit.reason == "StartError") && self.exit.is_some();
        let linked = self.attempt.and_then(|attempt| *self.window.node.log_links.get(&attempt.key)?);
        let returned =
            linked.map(Bounds::file).or(instance.started.map(|at| lags::START_RETURN.after(at, self.gauge())));
        let mut start = self.next(Phase::Start, returned.or(self.exit.map(|(at, _)| at.or_at(due.at.best))));
        if refused || (abandoned && instance.created.is_some()) {
            // The runtime's own words quote the command, so the sources drop them unless asked not to.
            let told = self
                .window
                .warnings(|it| it.container == self.container.name && it.message.contains("failed to create"));
            start = self.until_exit(Phase::Start);
            let withheld = withheld("the container's process could not be started", instance.start_error);
            start.fail(reason::RUNTIME_FAILED, told.map_or(&withheld, |it| it.message));
            start.symptom = instance.start_error.map(|class| (None, Symptom::Command(class)));
        }
        if let Some(end) = start.end.filter(|_| instance.created.is_none()) {
            // Only the API shows this instance.
            start.start = end.or_at(end.best - Micros::SECOND);
            if due.wait == Wait::None && due.at.best < end.best {
                self.add(Operation::unobserved(due.at, Some(start.start)));
            }
        }
        self.add(start)
    }

    /// When the kubelet had the result of an exec that ended at `end`, which was no later than `by`.
    pub(super) fn after_exec(&self, end: Bounds, by: Time) -> Bounds {
        lags::EXEC_RETURN.after(end, self.gauge()).not_after(by.max(end.best))
    }

    pub(super) fn hook(&self) -> Operation {
        let (handler, from) = (self.container.post_start, self.progress.due.at);
        let exec = self.instance.execs.all().first().filter(|_| handler == Some(Handler::Exec));
        let exec = exec.and_then(|exec| exec.seen.as_ref());
        // Nothing else happens in the pod while a hook runs, and a status follows its end by up to a relist.
        let (shown, exit) = (self.window.delivered(self.instance.shown_running), self.exit.map(|(at, _)| at.best));
        let went_on = first_of([self.followed.filter(|&at| at > from.best), shown]);
        let over_by = first_of([went_on, exit]);
        let end = match (handler, exec) {
            // The kubelet sleeps on even if the container exits.
            (Some(Handler::Sleep { seconds }), _) => {
                let slept =
                    Bounds::around(from.best + Micros::seconds(seconds.into()), from.uncertainty(), Source::Inferred);
                Some(slept.not_after(went_on.unwrap_or(Time::MAX))).filter(|end| end.best <= self.window.until)
            }
            (_, Some(exec)) => Some(self.after_exec(exec.at, over_by.unwrap_or(Time::MAX))),
            (_, None) => over_by.map(|by| {
                let relist = if Some(by) == shown { delays::FIRST_PROBE } else { Micros::ZERO };
                Bounds::inferred(by).or_at(from.earliest).moved_to((by - relist).max(from.best))
            }),
        };
        let mut hook = self.next(Phase::PostStart, end);
        hook.set_known(key::HANDLER, handler.map(Handler::name));
        let event =
            self.window.warnings(|it| it.reason == "FailedPostStartHook" && it.container == self.container.name);
        let code = exec.map(|exec| exec.code).filter(|&code| code != 0);
        // A container that a status never showed running may have been killed for its hook, or may have crashed.
        let unseen = exec.is_none() && shown.is_none() && !matches!(handler, Some(Handler::Sleep { .. }));
        let in_doubt = unseen && self.exit.is_some_and(|(_, exit)| exit.code != Some(0));
        if code.is_some() || (in_doubt && event.is_some()) {
            hook.fail(reason::HOOK_FAILED, event.unwrap_or_default().message);
            hook.set_known("process.exit.code", code.map(i64::from));
        } else if in_doubt && over_by == exit {
            return self.until_exit(Phase::Run);
        }
        hook
    }
}
