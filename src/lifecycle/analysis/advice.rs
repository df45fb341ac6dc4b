//! The changes that would have made a startup shorter, each with what it would really have saved.

use std::collections::BTreeSet;

use super::what_if::{self, Cut};
use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::layout::PodAttempt;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::delays::FIRST_PROBE;
use crate::lifecycle::rules::{Phase, Plan, Unit};
use crate::lifecycle::spec::{FsGroupPolicy, PodSpec, Probe, Role};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Advice;

/// Smaller savings are lost in the kubelet's own jitter.
const WORTHWHILE: Micros = Micros::millis(300);
const MOST: usize = 5;
/// Each candidate costs a pass over the plan, so a pod with more containers than this gets no advice.
const CONTAINER_LIMIT: usize = 32;

/// For the attempt in which the pod became Ready. The largest saving comes first.
pub fn give(plan: &Plan, measured: &PodAttempt) -> Vec<Advice> {
    if plan.spec.containers.len() > CONTAINER_LIMIT {
        return Vec::new();
    }
    let mut adviser = Adviser { spec: &plan.spec, plan, measured, advice: Vec::new() };
    adviser.probes();
    adviser.pulls();
    adviser.ownership();
    adviser.init_containers();
    adviser.hooks();
    adviser.advice.sort_by_key(|advice| std::cmp::Reverse(advice.saving));
    adviser.advice.truncate(MOST);
    adviser.advice
}

struct Adviser<'a> {
    spec: &'a PodSpec,
    plan: &'a Plan,
    measured: &'a PodAttempt,
    advice: Vec<Advice>,
}

impl<'a> Adviser<'a> {
    /// `words` gives the field and the summary.
    fn offer(
        &mut self,
        change: &'static str,
        subject: &str,
        saving: Micros,
        words: impl FnOnce(&Self) -> (String, String),
    ) {
        if saving >= WORTHWHILE {
            let (field, summary) = words(self);
            self.advice.push(Advice { change, subject: subject.to_owned(), field, summary, saving });
        }
    }

    fn saving(&self, cuts: &[Cut]) -> Micros {
        let cut: Micros = cuts.iter().map(|cut| cut.until.since(cut.from)).sum();
        if cut < WORTHWHILE { Micros::ZERO } else { self.saving_in(self.plan, cuts) }
    }

    /// Both times come from the layout, so that what it simplifies cancels out.
    fn saving_in(&self, plan: &Plan, cuts: &[Cut]) -> Micros {
        let times = what_if::ready(self.measured, self.plan, &[]).zip(what_if::ready(self.measured, plan, cuts));
        times.map_or(Micros::ZERO, |(before, after)| before.since(after))
    }

    fn steps(&self, unit: Unit) -> impl Iterator<Item = &'a Operation> + use<'a> {
        self.measured.stage(unit).into_iter().flat_map(|stage| &stage.steps).filter(|step| step.failure.is_none())
    }

    /// Cuts out a unit's steps, or their parts, of these kinds.
    fn cuts(&self, unit: Unit, kinds: &'static [&str]) -> impl Iterator<Item = Cut> + use<'a> {
        let all = self.steps(unit).flat_map(|step| std::iter::once(step).chain(&step.parts));
        all.filter(|step| kinds.contains(&&*step.kind)).map(move |step| Cut {
            unit,
            from: step.start.best,
            until: step.end_or(Time::MIN),
        })
    }

    fn path(&self, index: usize) -> String {
        let first_regular = self.spec.containers.iter().take_while(|container| container.role != Role::Regular).count();
        match index.checked_sub(first_regular) {
            Some(index) => format!("spec.containers[{index}]"),
            None => format!("spec.initContainers[{index}]"),
        }
    }

    fn probes(&mut self) {
        for (index, container) in self.spec.containers.iter().enumerate() {
            for (phase, field, probe) in [
                (Phase::StartupProbe, "startupProbe", container.startup_probe),
                (Phase::ReadinessProbe, "readinessProbe", container.readiness_probe),
            ] {
                let unit = Unit::Container(index);
                let Some((probe, step)) = probe.zip(self.steps(unit).find(|step| step.kind == phase.kind())) else {
                    continue;
                };
                let (slow, delayed) = (probe.period_seconds > 1, probe.initial_delay_seconds > 0);
                let Some((from, until)) = pass_with_a_quick_probe(step, probe).filter(|_| slow || delayed) else {
                    continue;
                };
                let saving = self.saving(&[Cut { unit, from, until }]);
                self.offer("probe_timing", &container.name, saving, |this| {
                    let tolerated = u64::from(probe.failure_threshold) * u64::from(probe.period_seconds)
                        + u64::from(probe.initial_delay_seconds);
                    let edits = [
                        slow.then(|| format!("periodSeconds to 1 (now {})", probe.period_seconds)),
                        delayed.then(|| format!("initialDelaySeconds to 0 (now {})", probe.initial_delay_seconds)),
                        (phase == Phase::StartupProbe)
                            .then(|| format!("failureThreshold to {tolerated}, to allow as long as now")),
                    ];
                    let edits = edits.into_iter().flatten().collect::<Vec<_>>().join(" and ");
                    let setting = if slow { "periodSeconds" } else { "initialDelaySeconds" };
                    (
                        format!("{}.{field}.{setting}", this.path(index)),
                        format!("In the {field} of {}, set {edits}", container.name),
                    )
                });
            }
        }
    }

    fn pulls(&mut self) {
        let containers = || self.spec.containers.iter().enumerate();
        let mut images = BTreeSet::new();
        for (index, container) in containers().filter(|(_, container)| images.insert(&container.image)) {
            let users = containers()
                .filter(|(_, other)| other.image == container.image)
                .map(|(index, _)| Unit::Container(index));
            let early = [Unit::Image(index)];
            let cuts: Vec<_> =
                users.chain(early).flat_map(|unit| self.cuts(unit, &[kind::PULL, kind::WAIT_PULL_QUEUE])).collect();
            self.offer("pre_pull", &container.name, self.saving(&cuts), |this| {
                let (field, also) = match container.always_pull {
                    true => ("imagePullPolicy", ", and set imagePullPolicy to IfNotPresent"),
                    false => ("image", ""),
                };
                (
                    format!("{}.{field}", this.path(index)),
                    format!("Pre-pull the image {} onto the node{also}", container.image),
                )
            });
        }

        let stages = self.plan.stages.iter();
        let queued: Vec<_> = stages.flat_map(|stage| self.cuts(stage.unit, &[kind::WAIT_PULL_QUEUE])).collect();
        self.offer("parallel_pulls", "", self.saving(&queued), |_| {
            let summary =
                "Let the kubelet pull in parallel: set serializeImagePulls to false, or raise maxParallelImagePulls";
            ("KubeletConfiguration.serializeImagePulls".into(), summary.into())
        });
    }

    fn ownership(&mut self) {
        // An inline or ephemeral volume is new each time, so it never has a second mount.
        let lasting = self.spec.volumes.iter().enumerate().filter(|(_, volume)| volume.kind == "persistentVolumeClaim");
        let walks: Vec<_> =
            lasting.flat_map(|(index, _)| self.cuts(Unit::Volume(index), &[kind::VOLUME_OWNERSHIP])).collect();
        if self.spec.fs_group == Some(FsGroupPolicy::Always) {
            self.offer("fs_group_policy", "", self.saving(&walks), |_| {
                let summary = "Set fsGroupChangePolicy to OnRootMismatch, which skips the ownership walk from a volume's second mount on";
                ("spec.securityContext.fsGroupChangePolicy".into(), summary.into())
            });
        }
    }

    fn init_containers(&mut self) {
        let neighbours = self.spec.containers.windows(2).zip(1..);
        let mergeable: Vec<usize> = neighbours
            .filter(|(pair, _)| pair.iter().all(|one| one.role == Role::Init))
            .map(|(_, second)| second)
            .collect();
        let overhead = &[kind::WAIT_RELIST, kind::CREATE, kind::START];
        let cuts: Vec<_> = mergeable.iter().flat_map(|&index| self.cuts(Unit::Container(index), overhead)).collect();
        self.offer("merge_init_containers", "", self.saving(&cuts), |this| {
            let all = this.spec.containers.iter().filter(|container| container.role == Role::Init).count();
            let left = all - mergeable.len();
            (
                "spec.initContainers".into(),
                format!("Merge the {all} init containers into {left}: each has to be started, and its exit noticed"),
            )
        });
    }

    fn hooks(&mut self) {
        let count = self.spec.containers.len();
        for (index, container) in self.spec.containers.iter().enumerate().take(count.saturating_sub(1)) {
            let hook: Micros =
                self.cuts(Unit::Container(index), &[kind::POST_START]).map(|cut| cut.until.since(cut.from)).sum();
            if container.role != Role::Regular || hook < WORTHWHILE {
                continue;
            }
            self.offer("hook_last", &container.name, self.saving_in(&self.plan.with_last(index), &[]), |_| {
                let name = &container.name;
                (
                    "spec.containers".into(),
                    format!(
                        "List {name} last, so that the others start during its postStart hook, unless they depend on it"
                    ),
                )
            });
        }
    }
}

/// When a probe with a period of one second and no delay would have passed, and when this one did.
fn pass_with_a_quick_probe(step: &Operation, probe: Probe) -> Option<(Time, Time)> {
    let wait = step.parts.iter().find(|part| part.kind == kind::WAIT_PROBE)?;
    let (from, until) = (wait.start.best, wait.end?.best);
    // After a failed attempt, all that is known is that it became healthy before the next.
    let known = from <= step.start.best || wait.start.source == Source::Ports;
    let healthy =
        if known { from } else { from + Micros(until.since(from).0 / 2 / i64::from(probe.success_threshold.max(1))) };
    let first = step.start.best + FIRST_PROBE;
    let passes = if healthy <= first { first } else { healthy + Micros::millis(500) };
    Some((passes + Micros::SECOND.times(i64::from(probe.success_threshold) - 1), until))
}
