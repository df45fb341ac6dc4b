//! Why a startup is slow or stuck: one sentence for each cause, with the figures that prove it.

use std::cmp::Reverse;

use super::{blind, words};
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::PodAttempt;
use crate::lifecycle::operation::{Operation, Resources, Symptom};
use crate::lifecycle::rules::Unit;
use crate::lifecycle::spec::{Check, Container, PodSpec};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Finding;
use crate::lifecycle::{code, key, kind, reason};

pub const MOST: usize = 8;
/// A volume that is still not there after this long is not merely being mounted.
const MOUNTING: Micros = Micros::seconds(5);

/// A shorter wait for a new node is within the whole seconds that the Node's times have.
const NEW_NODE: Micros = Micros::seconds(2);

/// What a watching agent knows beyond the operations.
#[derive(Default)]
pub struct Circumstances<'a> {
    /// The reason and message with which the kubelet gave the pod up.
    pub given_up: Option<(&'a str, &'a str)>,
    /// Those that are off or down, and of them those that should work.
    pub sources_down: Vec<Source>,
    pub sources_broken: Vec<Source>,
}

/// A finding, with what the advice needs to mend it.
pub struct Diagnosis {
    pub finding: Finding,
    pub unit: Option<Unit>,
    /// The probe that it is about.
    pub check: Option<Check>,
    /// More time would not make that probe pass.
    pub hopeless: bool,
    /// It still keeps the pod from starting, or did to the end.
    pub standing: bool,
}

/// One unit's operations in all of the pod's attempts, in order.
pub struct History<'a> {
    pub unit: Unit,
    pub container: Option<&'a Container>,
    pub operations: Vec<&'a Operation>,
    pub now: Time,
    /// It has not come through, and the pod is not Ready.
    pub standing: bool,
}

/// The most important first.
pub fn diagnose(spec: &PodSpec, attempts: &[PodAttempt], ready: bool, around: &Circumstances<'_>) -> Vec<Diagnosis> {
    let Some(last) = attempts.last() else { return Vec::new() };
    let mut found = Vec::from_iter(given_up(around, last.until.since(attempts[0].from)));
    let mut blind = Vec::new();
    for index in 0..last.stages.len() {
        let stages = || attempts.iter().filter_map(|attempt| attempt.stages[index].as_ref());
        let Some(latest) = stages().next_back() else { continue };
        let history = History {
            unit: latest.unit,
            container: if let Unit::Container(index) = latest.unit { Some(&spec.containers[index]) } else { None },
            operations: stages().flat_map(|stage| &stage.steps).collect(),
            now: last.until,
            standing: !ready && !latest.is_done(),
        };
        let before = found.len();
        found.extend(super::failures::of(&history));
        found.extend(history.container.into_iter().flat_map(|container| history.of_resources(container)).flatten());
        found.extend(history.of_a_shared_claim(spec));
        found.extend(history.before_admission());
        found.extend(history.in_admission());
        if found[before..].iter().all(|it| it.finding.code == reason::EXITED || it.finding.code == code::CRASH_LOOP) {
            blind.extend(history.operations.iter().filter_map(|it| blind::of_a_step(it, last.until, around)));
        }
    }
    found.sort_by_key(|it| {
        // Any other failure that stands is a cause, so it leads a probe's or the CPU's finding.
        let rank = |code| code::ALL.iter().position(|known| *known == code);
        let rank = rank(it.finding.code).or(rank(code::CRASH_LOOP)).filter(|_| it.standing);
        (rank.unwrap_or(usize::MAX), Reverse(it.finding.time))
    });
    found.truncate(MOST - 1);
    found
        .extend(blind.into_iter().max_by_key(|it| it.finding.time).or_else(|| blind::of_the_startup(attempts, around)));
    found
}

pub fn of_the_pod(code: &'static str, subject: &str, time: Micros, summary: String) -> Diagnosis {
    Diagnosis {
        finding: Finding::new(code, subject, time, summary),
        unit: None,
        check: None,
        hopeless: false,
        standing: true,
    }
}

fn given_up(around: &Circumstances<'_>, time: Micros) -> Option<Diagnosis> {
    let (after, (word, message)) = (words::seconds(time), around.given_up?);
    let (code, summary) = match word {
        "Evicted" => (code::EVICTED, format!("The kubelet evicted the pod after {after} s: {}", message.trim())),
        "DeadlineExceeded" => (
            code::DEADLINE_EXCEEDED,
            format!("The pod was stopped after {after} s, because its activeDeadlineSeconds had passed"),
        ),
        _ => return None,
    };
    Some(of_the_pod(code, "", time, summary))
}

impl History<'_> {
    pub fn diagnosis(&self, code: &'static str, subject: &str, time: Micros, summary: String) -> Diagnosis {
        Diagnosis { unit: Some(self.unit), standing: self.standing, ..of_the_pod(code, subject, time, summary) }
    }

    /// The latest reason why its probe could not pass, if it never did.
    pub fn symptom(&self) -> Option<(Check, &Symptom, &Operation)> {
        let latest = self.operations.iter().rev().find_map(|&it| it.symptom.as_ref().map(|found| (found, it)));
        let ((check, symptom), operation) = latest.filter(|_| self.standing)?;
        let passed = |later: &&Operation| later.kind == operation.kind && later.parts.iter().any(is_a_pass);
        let mut since = self.operations.iter().filter(|later| later.start.best > operation.start.best);
        (!since.any(passed)).then_some(((*check)?, symptom, operation))
    }

    fn of_resources(&self, container: &Container) -> [Option<Diagnosis>; 2] {
        let all = || self.operations.iter().filter_map(|operation| operation.resources);
        let sum = |part: fn(Resources) -> Micros| all().map(part).sum::<Micros>();
        let count = |part: fn(Resources) -> u32| all().map(part).fold(0, u32::saturating_add);
        let (span, throttled, starved) =
            (sum(|it| it.span), sum(|it| it.throttled), sum(|it| it.starved.unwrap_or_default()));
        let (name, used, of) = (&container.name, words::seconds(sum(|it| it.cpu)), words::seconds(span));
        let limit = container.cpu_limit.filter(|_| throttled >= Micros::SECOND && throttled.times(4) >= span);
        let at_its_limit = limit.map(|limit| {
            let (held, limit) = (words::seconds(throttled), words::cpu(limit));
            let periods = format!("{} of {} periods", count(|it| it.throttled_periods), count(|it| it.periods));
            let summary = format!(
                "{name} spent {held} of its {of} s held back by its CPU limit of {limit} (reached in {periods})"
            );
            self.diagnosis(code::CPU_THROTTLED, name, throttled, summary)
        });
        let on_a_busy_node = (starved >= Micros::seconds(2) && starved.times(5) >= span.times(2)).then(|| {
            let request = container.cpu_request.map_or("no CPU".into(), |it| format!("{} of CPU", words::cpu(it)));
            let waited = words::seconds(starved);
            let summary = format!(
                "{name} spent {waited} of its {of} s waiting for a CPU on a busy node, and got {used} s. It requests {request}"
            );
            self.diagnosis(code::CPU_STARVED, name, starved, summary)
        });
        [at_its_limit, on_a_busy_node]
    }

    /// A node that was coming up, or a static pod's earlier version.
    fn before_admission(&self) -> Option<Diagnosis> {
        let (first, length) = (self.operations.first()?, |it: &Operation| it.end_or(self.now).since(it.start.best));
        if first.kind == kind::WAIT_PREDECESSOR {
            let admit = self.operations.iter().find(|it| it.kind == kind::ADMIT);
            let time = admit.map_or(length(first), |admit| admit.start.best.since(first.start.best));
            let (stopping, retry) = (words::seconds(length(first)), words::seconds(time - length(first)));
            let summary = if time > length(first) {
                format!(
                    "The static pod waited {stopping} s for its earlier version to stop, and {retry} s more for the kubelet to try again"
                )
            } else {
                format!("The static pod waited {stopping} s for the kubelet to finish with its earlier version")
            };
            return Some(self.diagnosis(code::PREDECESSOR_STOPPING, &first.subject, time, summary));
        }
        let stages = [
            (kind::NODE_BOOT, "to boot"),
            (kind::NODE_KUBELET, "for its kubelet"),
            (kind::NODE_NETWORK, "for its network"),
        ];
        let parts =
            || first.parts.iter().filter_map(|part| Some((part, stages.iter().find(|it| it.0 == part.kind)?.1)));
        let (node, time) = (&parts().next()?.0.subject, parts().map(|(part, _)| length(part)).sum());
        let each: Vec<_> = parts().map(|(part, words)| format!("{} s {words}", words::seconds(length(part)))).collect();
        let summary = format!("The pod waited {} s for the new node {node}: {}", words::seconds(time), each.join(", "));
        (time >= NEW_NODE).then(|| self.diagnosis(code::NODE_BOOT, node, time, summary))
    }

    /// A slow device plugin, whether this pod's or that of a pod ahead of it.
    fn in_admission(&self) -> Vec<Diagnosis> {
        let parts = self.operations.iter().filter(|it| it.kind == kind::ADMIT).flat_map(|admit| &admit.parts);
        let diagnose = |part: &Operation| {
            let time = part.end_or(self.now).since(part.start.best);
            let waited = words::seconds(time);
            // Until it ends, a plugin that hangs and a kubelet that is away look the same.
            let doubt = if part.end.is_none() { ", unless the kubelet itself is not running" } else { "" };
            let (code, subject, summary) = if part.kind == kind::ADMIT_DEVICES {
                let resource = &part.subject;
                let summary = format!(
                    "The pod waited {waited} s for the device plugin to allocate {resource}{doubt}. No other pod on the node is admitted meanwhile"
                );
                (code::DEVICE_ALLOCATION, &**resource, summary)
            } else {
                let (pod, resource) = part.text(key::POD_AHEAD).zip(part.text(key::AHEAD_RESOURCE))?;
                let summary = format!(
                    "The pod waited {waited} s to be admitted, behind {pod}, which waited for the device plugin to allocate {resource}{doubt}"
                );
                (code::ADMIT_QUEUE, resource, summary)
            };
            (time >= Micros::SECOND).then(|| self.diagnosis(code, subject, time, summary))
        };
        parts.filter_map(diagnose).collect()
    }

    fn of_a_shared_claim(&self, spec: &PodSpec) -> Option<Diagnosis> {
        let Unit::Volume(index) = self.unit else { return None };
        let (volume, claim) = (&spec.volumes[index], spec.volumes[index].claim.as_ref()?);
        let twin = spec.volumes[index + 1..].iter().find(|other| other.claim == volume.claim)?;
        let time = self.now.since(self.operations.first()?.start.best);
        let summary = format!(
            "The volumes {} and {} both name the claim {claim}. The kubelet mounts it for one, and waits for ever for the other",
            volume.name, twin.name
        );
        (self.standing && time >= MOUNTING).then(|| self.diagnosis(code::CLAIM_USED_TWICE, &volume.name, time, summary))
    }
}

pub fn is_a_pass(part: &Operation) -> bool {
    part.kind == kind::WAIT_PROBE
}
