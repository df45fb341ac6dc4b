//! One container: the operations of each of its instances, in the order that the rules give.

use super::{EvidenceWindow, probe, resources, symptom};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::{Attempt, Instance};
use crate::lifecycle::fact::{MESSAGE_GAP, Warning};
use crate::lifecycle::kind;
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::{Exit, ExitCause, Operation};
use crate::lifecycle::rules::{Due, Phase, Progress, Unit};
use crate::lifecycle::spec::{Container, Role};
use crate::lifecycle::time::{Micros, Time};

/// One instance, or the launch of one that does not exist yet.
pub struct ContainerAttempt<'a> {
    pub window: &'a EvidenceWindow<'a>,
    pub container: &'a Container,
    pub attempt: Option<&'a Attempt<String, Instance>>,
    pub instance: &'a Instance,
    /// Its exit, if that was within the window.
    pub exit: Option<(Bounds, Exit)>,
    /// The first sign of what this container holds back.
    pub followed: Option<Time>,
    /// Statuses up to this time were about earlier instances. Unset for the first.
    pub earlier_until: Option<Time>,
    pub progress: Progress,
    pub operations: Vec<Operation>,
    unit: Unit,
}

pub fn operations(
    window: &EvidenceWindow<'_>,
    index: usize,
    due: Due,
    followed: Option<Time>,
) -> (Vec<Operation>, Rest) {
    let (container, unit, unborn) = (&window.spec.containers[index], Unit::Container(index), Instance::default());
    let attempts: Vec<_> = window.instances(&container.name).collect();
    if attempts.is_empty() && followed.is_some() && container.role != Role::Regular {
        return (Vec::new(), Rest::Unobserved);
    }
    let (mut all, mut progress, mut earlier_until, mut restarts) = (Vec::new(), Progress::new(unit, due), None, 0_u32);
    for (place, attempt) in attempts.iter().copied().map(Some).chain([None]).enumerate() {
        let (instance, next) = (attempt.map_or(&unborn, |attempt| &attempt.seen), attempts.get(place + 1));
        // The restart counts tell of instances that were never seen.
        let skipped = next.and_then(|next| next.seen.restarts?.checked_sub(instance.restarts?));
        let count = attempt.map_or(1, |attempt| attempt.count).max(skipped.unwrap_or(0));
        restarts = restarts.max(instance.restarts.unwrap_or(0));
        let exit = attempt.and_then(|attempt| exit_of(window, container, attempt, next.copied(), followed, restarts));
        let operations = Vec::new();
        let mut this = ContainerAttempt {
            window,
            container,
            attempt,
            instance,
            exit,
            followed,
            earlier_until,
            progress,
            operations,
            unit,
        };
        let exited = this.walk();
        this.describe(count);
        all.append(&mut this.operations);
        // The next instance shows that this one was restarted, whatever its exit should have led to.
        progress = this.progress;
        if !exited || (progress.phase != Some(Phase::Pull) && (next.is_none() || progress.phase == Some(Phase::Kill))) {
            break;
        }
        progress.phase = Some(Phase::Pull);
        (earlier_until, restarts) = (attempt.map(|it| it.began + Micros::SECOND), restarts.saturating_add(count));
    }
    add_unseen_failures(window, container, &mut all);
    (all, Rest::Awaited)
}

fn exit_of(
    window: &EvidenceWindow<'_>,
    container: &Container,
    attempt: &Attempt<String, Instance>,
    next: Option<&Attempt<String, Instance>>,
    followed: Option<Time>,
    restarts: u32,
) -> Option<(Bounds, Exit)> {
    let Some(exit) = attempt.seen.exit.as_ref().filter(|exit| exit.at.best <= window.until) else {
        // An exit went unseen if the instance was replaced, or if it was an init container and the next has begun.
        let succeeded = followed.filter(|_| container.role == Role::Init).map(|by| (by, Some(0)));
        let (by, code) = next.map(|next| (next.began, None)).or(succeeded)?;
        return Some((Bounds::inferred(by).or_at(attempt.began), Exit { code, cause: ExitCause::Itself, restarts }));
    };
    // An exit that no status showed before the one in which the kubelet gave up the pod was the kubelet's doing.
    let given_up = window.pod.status.finished.as_ref().filter(|end| !end.reason.is_empty() && next.is_none());
    let stopped = given_up.is_some_and(|end| attempt.seen.shown_exited.is_none_or(|shown| shown.seen >= end.seen));
    let cause = if stopped { ExitCause::PodStopped } else { ExitCause::of(&exit.reason) };
    Some((exit.at, Exit { code: Some(exit.code), cause, restarts }))
}

impl ContainerAttempt<'_> {
    /// Adds what each phase shows, for as long as the rules lead on. Tells whether it came to the instance's exit.
    fn walk(&mut self) -> bool {
        if !self.launch() {
            return false;
        }
        while let Some(phase) =
            self.progress.phase.filter(|_| self.operations.last().is_none_or(|it| it.exit.is_none()))
        {
            let mut operation = match phase {
                Phase::PostStart => self.hook(),
                Phase::StartupProbe | Phase::ReadinessProbe => probe::operation(self, phase),
                Phase::Run if self.exit.is_none() => return false,
                _ => self.until_exit(phase),
            };
            operation.symptom = symptom::of_probe(self, &operation).map(|(check, symptom)| (Some(check), symptom));
            resources::describe(self.container, self.instance, &mut operation, self.window.until);
            if !self.add(operation) {
                return false;
            }
        }
        true
    }

    /// Tells whether the operation has ended.
    pub fn add(&mut self, operation: Operation) -> bool {
        self.progress.advance(self.window.plan, self.unit, &operation);
        self.operations.push_mut(operation).end.is_some()
    }

    /// An operation that begins as the last one ended.
    pub fn next(&self, phase: Phase, end: Option<Bounds>) -> Operation {
        let operation = Operation::new(phase.kind(), &self.container.name, self.progress.due.at, end);
        Operation { noticed: self.window.decided(self.instance.shown_running), ..operation }
    }

    /// The same, for one that only the instance's exit ends.
    pub fn until_exit(&self, phase: Phase) -> Operation {
        let (end, exit) = self.exit.unzip();
        let exit = exit.map(|exit| Exit { cause: probe::cause_of_exit(self, phase).unwrap_or(exit.cause), ..exit });
        Operation { exit, noticed: self.window.decided(self.instance.shown_exited), ..self.next(phase, end) }
    }

    fn describe(&mut self, count: u32) {
        let mut exists = false;
        for operation in self.operations.iter_mut().filter(|it| !it.subject.is_empty()) {
            operation.set("k8s.container.name", &*self.container.name);
            exists |= operation.kind == kind::START || (operation.kind == kind::CREATE && operation.failure.is_none());
            if let Some(attempt) = self.attempt.filter(|_| exists) {
                operation.set("container.id", &*attempt.key).count = count;
            }
        }
    }
}

/// An Event counts the failures of all instances, so what no operation stands for yet is added once, to the latest.
fn add_unseen_failures(window: &EvidenceWindow<'_>, container: &Container, operations: &mut [Operation]) {
    for kind in [kind::PULL, kind::CREATE] {
        let failed = |operation: &Operation| operation.kind == kind && operation.failure.is_some();
        let Some(last) = operations.iter().rposition(failed) else { continue };
        let message = operations[last].failure.as_ref().map_or("", |failure| &failure.message);
        // An Event has a few words more than the status, so the two are cut at other places.
        let message = message.rsplit(MESSAGE_GAP).next().unwrap_or(message);
        let tells = |it: &Warning| match kind {
            kind::PULL => it.message.starts_with("Failed to pull"),
            _ => it.reason == "Failed" && !message.is_empty() && it.message.ends_with(message),
        };
        if let Some(warnings) = window.warnings(|it| it.container == container.name && tells(it)) {
            operations[last].count = operations[last].count.saturating_add(warnings.uncounted(kind, &*operations));
        }
    }
    probe::add_unseen_failures(window, container, operations);
}
