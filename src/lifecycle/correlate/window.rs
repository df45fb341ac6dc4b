//! The evidence about one pod, limited to one attempt at starting it.

use super::Node;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::{Attempt, Evidence, Instance, Sandbox, StatusObservation};
use crate::lifecycle::fact::{ErrorClass, Source, Warning};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Plan, delays};
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::{Micros, Time};

#[derive(Clone, Copy)]
pub struct EvidenceWindow<'a> {
    pub uid: &'a str,
    pub spec: &'a PodSpec,
    pub plan: &'a Plan,
    pub pod: &'a Evidence,
    pub node: &'a Node,
    /// What began outside `from..=until` belongs to another attempt.
    pub from: Time,
    pub until: Time,
    /// Whether `until` is the present, rather than an end.
    pub under_way: bool,
}

/// What a pod's Events say of one kind of failure. The count is of all its occurrences, in whichever attempt.
#[derive(Clone, Copy, Default)]
pub(super) struct Warnings<'a> {
    pub count: u32,
    /// Of the latest, whose time is cut to the second.
    pub message: &'a str,
    pub class: Option<ErrorClass>,
    pub latest: Time,
}

impl<'a> EvidenceWindow<'a> {
    pub(super) fn holds(&self, at: Time) -> bool {
        (self.from..=self.until).contains(&at)
    }

    pub(super) fn sandboxes(&self) -> impl Iterator<Item = &'a Attempt<String, Sandbox>> {
        self.pod.sandboxes.all().iter().filter(move |sandbox| self.holds(sandbox.began) && sandbox.was_seen_to_begin())
    }

    pub(super) fn instances(&self, container: &str) -> impl Iterator<Item = &'a Attempt<String, Instance>> {
        let all = self.pod.containers.get(container).map_or(&[][..], |known| known.instances.all());
        all.iter().filter(|instance| self.holds(instance.began))
    }

    /// When a status was delivered, if that was within the window.
    pub(super) fn delivered(&self, shown: Option<StatusObservation>) -> Option<Time> {
        shown.map(|shown| self.pod.status.delivered(shown)).filter(|&at| self.holds(at))
    }

    pub(super) fn decided(&self, shown: Option<StatusObservation>) -> Option<Bounds> {
        shown.map(|shown| self.pod.status.decided(shown))
    }

    pub(super) fn is_up(&self, source: Source) -> bool {
        self.node.coverage.is_up(source)
    }

    pub(super) fn missed(&self, source: Source, from: Time, until: Time) -> bool {
        self.node.coverage.missed(source, from, until)
    }

    /// The longest pause within a sync that the node's load explains.
    pub(super) fn lateness(&self) -> Micros {
        delays::lateness(self.pod.other_pods)
    }

    /// How long the node took to set up a loopback interface, which is next to no work. See [`super::lags`].
    pub(super) fn set_up_gauge(&self) -> Micros {
        let took = |it: &Sandbox| Some(it.loopback?.since(self.node.namespace(it.netns.as_deref()?).made?));
        let measured = self.sandboxes().find_map(|sandbox| took(&sandbox.seen));
        measured.unwrap_or_else(|| Micros::millis(8).times(i64::from(self.pod.other_pods) + 1))
    }

    pub(super) fn warnings(&self, about: impl Fn(&Warning) -> bool) -> Option<Warnings<'a>> {
        let chosen = self.pod.warnings.iter().filter(|(at, warning)| self.holds(*at) && about(warning));
        chosen.fold(None, |sum: Option<Warnings<'_>>, (at, warning)| {
            let count = sum.map_or(0, |sum| sum.count).saturating_add(warning.count.max(1));
            Some(Warnings { count, message: &warning.message, class: warning.class, latest: *at })
        })
    }
}

impl Warnings<'_> {
    /// How many of the occurrences none of these operations of the kind stands for.
    pub fn uncounted<'a>(self, kind: &str, operations: impl IntoIterator<Item = &'a Operation>) -> u32 {
        let failed = operations.into_iter().filter(|it| it.kind == kind && it.failure.is_some());
        failed.fold(self.count, |left, operation| left.saturating_sub(operation.count))
    }
}

/// One operation for attempts that failed at or after `start`, by `latest`, and that no source showed singly.
pub(super) fn failed_unseen(kind: &'static str, subject: &str, start: Bounds, latest: Time) -> Operation {
    let end = Bounds { source: Source::Inferred, ..start.or_at(latest) };
    Operation { retried_unseen: true, ..Operation::new(kind, subject, start, Some(end)) }
}
