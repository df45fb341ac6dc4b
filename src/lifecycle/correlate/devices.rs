//! Waits in admission. The kubelet admits one pod at a time, and calls device plugins as it does, so a slow `Allocate`
//! holds up every pod that arrives meanwhile. The call leaves no sign, but a pod's directory is made right after it.

use std::collections::BTreeSet;

use super::EvidenceWindow;
use super::history::{History, remember};
use crate::lifecycle::bounds::{Bounds, first_of, keep_first};
use crate::lifecycle::fact::{Fact, Phase, SandboxStage, Source, What};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{key, kind};

/// A shorter admission may be a busy node's.
const SLOW: Micros = Micros::SECOND;
/// Pods that are admitted one after another get their directories up to this far apart, in either order.
const TOGETHER: Micros = Micros::millis(200);

#[derive(Debug, Default)]
pub struct Admissions {
    /// When each pod's directory was made, with its UID.
    directories: BTreeSet<(Time, String)>,
    /// By UID: the pods that ask for devices.
    of_devices: History<Admission>,
}

#[derive(Debug, Default)]
struct Admission {
    uid: String,
    /// `namespace/name`.
    pod: String,
    resources: String,
    sighted: Option<Time>,
    /// By the kubelet's own stamp, which is later if the kubelet was away.
    received: Option<Time>,
    /// It had been admitted, refused or deleted by then.
    over_by: Option<Time>,
}

/// A slow admission of a pod that asks for devices. `until` is unset while it lasts.
struct Allocation<'a> {
    of: &'a Admission,
    from: Time,
    until: Option<Time>,
}

impl Admissions {
    pub fn note(&mut self, Fact { at, pod, what, .. }: &Fact) {
        match what {
            What::PodDirectory => remember(&mut self.directories, (*at, pod.clone())),
            // A static pod may wait for its earlier version instead.
            What::Spec(spec) if !spec.devices.is_empty() && spec.mirror.is_none() => {
                self.of_devices.note(pod, *at, |it| {
                    (it.uid, it.pod) = (pod.clone(), format!("{}/{}", spec.namespace, spec.name));
                    it.resources = spec.devices.join(", ");
                    keep_first(&mut it.sighted, *at);
                })
            }
            _ => {}
        }
        let Some(admission) = self.of_devices.get_mut(pod) else { return };
        match what {
            What::Sandbox { stage: SandboxStage::PodReceived, .. } => keep_first(&mut admission.received, *at),
            What::Status(status) if status.acknowledged.is_some() || status.phase != Phase::Pending => {
                keep_first(&mut admission.over_by, *at);
            }
            What::PodGone => keep_first(&mut admission.over_by, *at),
            _ => {}
        }
    }

    /// In the order of their ends. Of the pods that still wait, only the first can be at its plugin.
    fn allocations(&self, now: Time) -> Vec<Allocation<'_>> {
        let mut all: Vec<_> = self.of_devices.since(Time::MIN).filter_map(|of| self.allocation(of, now)).collect();
        all.sort_by_key(|it| it.until.unwrap_or(Time::MAX));
        all.dedup_by(|later, first| later.until.is_none() && first.until.is_none());
        all
    }

    /// It began when the pod arrived, or when the last pod before it was admitted.
    fn allocation<'a>(&self, of: &'a Admission, now: Time) -> Option<Allocation<'a>> {
        let arrived = of.received.or(of.sighted)?;
        if of.over_by.unwrap_or(now).since(arrived) < SLOW {
            return None;
        }
        let since = self.directories.range((arrived - SLOW, String::new())..);
        let directory = since.clone().find(|(_, uid)| *uid == of.uid).map(|(at, _)| *at);
        let until = first_of([directory, of.over_by]).filter(|&until| until <= now);
        let earlier = since.map(|(at, _)| *at).take_while(|&at| at < until.map_or(now, |until| until - TOGETHER));
        let from = earlier.fold(arrived, Time::max);
        (until.unwrap_or(now).since(from) >= SLOW).then_some(Allocation { of, from, until })
    }
}

/// The parts of an admission that began at `start`: its wait behind other pods' devices, and then its own.
pub fn parts(window: &EvidenceWindow<'_>, start: Bounds) -> Vec<Operation> {
    let admitted = window.pod.directory.unwrap_or(window.until);
    if admitted.since(start.best) < TOGETHER || window.missed(Source::Files, start.best, start.best) {
        return Vec::new();
    }
    let at = |time: Time| Bounds::around(time, Micros::millis(50), Source::Inferred);
    let mut ahead = window.node.admissions.allocations(window.until);
    let place = ahead.iter().position(|it| it.of.uid == window.uid);
    let own = place.and_then(|place| ahead.drain(place..).next());
    let waits_on = |it: &Allocation<'_>| match it.until {
        Some(until) => (start.best + TOGETHER..=admitted + TOGETHER).contains(&until),
        None => window.pod.directory.is_none() && window.pod.status.acknowledged.is_none(),
    };
    ahead.retain(waits_on);
    let longest = ahead.iter().max_by_key(|it| it.until.unwrap_or(window.until).since(it.from.max(start.best)));
    let queue = longest.zip(ahead.last()).map(|(longest, last)| {
        let mut queue = Operation::new(
            kind::WAIT_ADMIT_QUEUE,
            "",
            start.moved_to(start.best.max(ahead[0].from)),
            last.until.map(at),
        );
        queue.set(key::POD_AHEAD, &*longest.of.pod).set(key::AHEAD_RESOURCE, &*longest.of.resources);
        queue
    });
    let own = own.map(|it| Operation::new(kind::ADMIT_DEVICES, &it.of.resources, at(it.from), it.until.map(at)));
    queue.into_iter().chain(own).collect()
}
