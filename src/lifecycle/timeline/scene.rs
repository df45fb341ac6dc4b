//! What a lane is drawn from: the evidence, seen through the window of one round.

use crate::lifecycle::evidence::{Attempt, Evidence, Instance, NodeEvidence, Sandbox, Shown};
use crate::lifecycle::fact::{Source, Warning};
use crate::lifecycle::moment::{Moment, first_of};
use crate::lifecycle::rules::Unit;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Time;

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub uid: &'a str,
    pub spec: &'a PodSpec,
    pub pod: &'a Evidence,
    pub node: &'a NodeEvidence,
    /// Attempts that began outside `from..=until` belong to another round.
    pub from: Time,
    pub until: Time,
    /// Whether `until` is the present, rather than an end.
    pub under_way: bool,
}

/// What a pod's Events say of one kind of failure.
#[derive(Clone, Copy, Default)]
pub struct Warned<'a> {
    pub count: u32,
    /// The latest.
    pub message: &'a str,
}

impl<'a> Scene<'a> {
    pub fn holds(&self, at: Time) -> bool {
        (self.from..=self.until).contains(&at)
    }

    pub fn sandboxes(&self) -> impl Iterator<Item = &'a Attempt<String, Sandbox>> {
        self.pod.sandboxes.all().iter().filter(move |sandbox| self.holds(sandbox.began) && sandbox.was_seen_to_begin())
    }

    pub fn instances(&self, container: &str) -> impl Iterator<Item = &'a Attempt<String, Instance>> {
        let all = self.pod.containers.get(container).map_or(&[][..], |known| known.instances.all());
        all.iter().filter(|instance| self.holds(instance.began))
    }

    /// When a status was delivered, if that was within the round.
    pub fn delivered(&self, shown: Option<Shown>) -> Option<Time> {
        shown.map(|shown| self.pod.status.delivered(shown)).filter(|&at| self.holds(at))
    }

    pub fn missed(&self, source: Source, from: Time, until: Time) -> bool {
        self.node.coverage.missed(source, from, until)
    }

    pub fn decided(&self, shown: Option<Shown>) -> Option<Moment> {
        shown.map(|shown| self.pod.status.decided(shown))
    }

    pub fn warned(&self, about: impl Fn(&Warning) -> bool) -> Option<Warned<'a>> {
        let warnings = self.pod.warnings.iter().map(|(_, warning)| warning).filter(|warning| about(warning));
        warnings.fold(None, |sum: Option<Warned<'_>>, warning| {
            let count = sum.map_or(0, |sum| sum.count).saturating_add(warning.count.max(1));
            Some(Warned { count, message: &warning.message })
        })
    }

    /// The first sign that a unit had begun, and so that all it needs had been reached.
    pub fn first_sign(&self, unit: Unit) -> Option<Time> {
        let within = |at: Option<Time>| at.filter(|&at| self.holds(at));
        match unit {
            Unit::Claim(index) => within(self.pod.claims.get(&self.spec.claims[index])?.listed),
            Unit::Sandbox => {
                first_of([within(self.pod.sandbox_requested), self.sandboxes().next().map(|first| first.began)])
            }
            Unit::Container(index) => {
                let name = &self.spec.containers[index].name;
                let known = self.pod.containers.get(name)?;
                let complaint = known.complaints.all().iter().find(|complaint| self.holds(complaint.began));
                let instance = self.instances(name).next().map(|first| first.began);
                first_of([within(known.requested), instance, complaint.map(|first| first.began)])
            }
            Unit::ContainersReady => self.delivered(self.pod.status.containers_ready),
            Unit::Ready => self.delivered(self.pod.status.ready),
            Unit::Admission | Unit::Volume(_) | Unit::Image(_) | Unit::ImageVolume(_) | Unit::Gate(_) => None,
        }
    }
}
