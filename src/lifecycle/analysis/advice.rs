//! The changes that would have made a startup shorter, each with the range of what it would really have saved.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::edits::{field, for_container, more_cpu};
use super::findings::Diagnosis;
use super::what_if::{self, Cut};
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::PodAttempt;
use crate::lifecycle::operation::{Operation, Resources};
use crate::lifecycle::rules::delays::{CPU_PERIOD, FIRST_PROBE, RELIST};
use crate::lifecycle::rules::{Phase, Plan, Unit, probes};
use crate::lifecycle::spec::{Check, Container, FsGroupPolicy, Handler, PodSpec, Probe, Role};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Advice, Edit, Saving};
use crate::lifecycle::{code, kind};

/// Smaller savings are lost in the kubelet's own jitter.
const WORTHWHILE: Micros = Micros::millis(300);
/// Each candidate costs a pass over the plan, so a pod with more containers than this gets no advice.
const CONTAINER_LIMIT: usize = 32;

/// For the attempt in which the pod became Ready. The largest saving comes first.
pub fn give(plan: &Plan, measured: &PodAttempt, found: &[Diagnosis]) -> Vec<Advice> {
    if plan.spec.containers.len() > CONTAINER_LIMIT {
        return Vec::new();
    }
    let mut adviser = Adviser { spec: &plan.spec, plan, measured, unchanged: OnceCell::new(), advice: Vec::new() };
    adviser.cpu_limits(found);
    adviser.probes();
    adviser.pulls();
    adviser.ownership();
    adviser.init_containers();
    adviser.hooks();
    adviser.native_sidecars();
    adviser.advice.sort_by_key(|advice| std::cmp::Reverse(advice.saving.map(|saving| saving.estimate)));
    adviser.advice
}

struct Adviser<'a> {
    spec: &'a PodSpec,
    plan: &'a Plan,
    measured: &'a PodAttempt,
    /// When it is Ready if it is laid out again with no change.
    unchanged: OnceCell<Option<Time>>,
    advice: Vec<Advice>,
}

impl<'a> Adviser<'a> {
    fn offer(&mut self, saving: Saving, advice: impl FnOnce(&PodSpec) -> Option<Advice>) {
        let advice = (saving.estimate >= WORTHWHILE).then(|| advice(self.spec)).flatten();
        self.advice.extend(advice.map(|advice| Advice { saving: Some(saving), ..advice }));
    }

    fn saving(&self, cuts: &[Cut]) -> Micros {
        let cut: Micros = cuts.iter().map(|cut| cut.until.since(cut.from)).sum();
        if cut < WORTHWHILE { Micros::ZERO } else { self.saving_in(self.plan, cuts) }
    }

    /// Both times come from the layout, so that what it simplifies cancels out.
    fn saving_in(&self, plan: &Plan, cuts: &[Cut]) -> Micros {
        let unchanged = *self.unchanged.get_or_init(|| what_if::ready(self.measured, self.plan, &[]));
        let times = unchanged.zip(what_if::ready(self.measured, plan, cuts));
        times.map_or(Micros::ZERO, |(before, after)| before.since(after))
    }

    fn steps(&self, unit: Unit) -> impl DoubleEndedIterator<Item = &'a Operation> + use<'a> {
        self.measured.stage(unit).into_iter().flat_map(|stage| &stage.steps).filter(|step| step.failure.is_none())
    }

    /// A startup ends with a wait for the next relist or probe. The next one will be luckier or unluckier in that.
    fn with_luck(&self, estimate: Micros) -> Saving {
        let even = Saving::around(estimate);
        let Some((waited, period)) = self.last_wait() else { return even };
        let half = Micros(period.0 / 2);
        // A wait that is longer than the period was for an initial delay, and its luck is not known either.
        let (centre, luck) = match waited.filter(|&waited| waited <= period + RELIST) {
            Some(waited) => (estimate + waited - half, half),
            None => (estimate, if period > RELIST { period } else { half }),
        };
        let margin = (even.high - estimate).max(luck);
        Saving { estimate, low: (centre - margin).min(estimate), high: (centre + margin).max(estimate) }
    }

    /// How long the last container waited to be found ready, if that is known, and how often the kubelet looked.
    fn last_wait(&self) -> Option<(Option<Micros>, Micros)> {
        let length = |cut: Cut| cut.until.since(cut.from);
        if let Some(relist) = self.cuts(Unit::ContainersReady, &[kind::WAIT_RELIST]).last() {
            return Some((Some(length(relist).min(RELIST)), RELIST));
        }
        let unit = self.plan.stages[self.measured.stage(Unit::ContainersReady)?.after?.stage].unit;
        let Unit::Container(index) = unit else { return None };
        let probe = self.spec.containers[index].readiness_probe?;
        let known = matches!(probe.handler, Handler::Tcp { .. });
        Some((self.cuts(unit, &[kind::WAIT_PROBE]).last().map(length).filter(|_| known), probe.period()))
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

    /// Those that are in the user's own manifest.
    fn own_containers(&self) -> impl Iterator<Item = (usize, &'a Container)> + use<'a> {
        self.spec.containers.iter().enumerate().filter(|(_, container)| !container.injected)
    }

    fn cpu_limits(&mut self, found: &[Diagnosis]) {
        let throttled = found.iter().filter(|it| it.finding.code == code::CPU_THROTTLED).filter_map(|it| it.unit);
        for unit in throttled {
            let Unit::Container(index) = unit else { continue };
            let cut = |step: &Operation| {
                Some(Cut { unit, from: step.start.best, until: step.start.best + step.resources?.throttled })
            };
            let cuts: Vec<_> = self.steps(unit).filter_map(cut).collect();
            let mut saving = Saving::around(self.saving(&cuts));
            // The kernel's sum of throttled time can fall a tenth short of the periods that it cut.
            let uncounted = |it: Resources| CPU_PERIOD.times(it.throttled_periods.into()) - it.cpu - it.throttled;
            let resources = self.steps(unit).filter_map(|step| step.resources);
            saving.high = saving.high + resources.map(|it| uncounted(it).max(Micros::ZERO)).sum();
            // The quicker start falls elsewhere between two probes: it may wait a whole period, or not at all.
            let waited: Micros = self.cuts(unit, &[kind::WAIT_PROBE]).map(|cut| cut.until.since(cut.from)).sum();
            let container = &self.spec.containers[index];
            let longest = [container.startup_probe, container.readiness_probe].into_iter().flatten();
            let longest: Micros = longest.map(|probe| probe.period() + probe.initial_delay()).sum();
            (saving.low, saving.high) = ((saving.low + waited - longest).min(saving.low), saving.high + waited);
            let cores = cores_wanted(self.measured, index);
            self.offer(saving, |spec| more_cpu(spec, index, cores));
        }
    }

    fn probes(&mut self) {
        for (index, container) in self.own_containers() {
            for phase in [Phase::StartupProbe, Phase::ReadinessProbe] {
                let (unit, check) = (Unit::Container(index), probes::awaited(phase));
                let probe = check.and_then(|check| container.probe(check));
                let probe = probe.filter(|it| it.period_seconds > 1 || it.initial_delay_seconds > 0);
                let step = self.steps(unit).find(|step| step.kind == phase.kind());
                let wait = step.and_then(|step| step.parts.iter().find(|part| part.kind == kind::WAIT_PROBE));
                let (Some(check), Some(probe), Some(step), Some(wait)) = (check, probe, step, wait) else { continue };
                let until = wait.end_or(Time::MIN);
                let if_healthy = |at: Time| self.saving(&[Cut { unit, from: quick_pass(step, probe, at), until }]);
                // Only a TCP probe is sure to pass once the port is open. Otherwise the pass alone shows health.
                let saving = if matches!(probe.handler, Handler::Tcp { .. }) && wait.start.source == Source::Ports {
                    Saving::around(if_healthy(wait.start.best))
                } else {
                    let unsure = (until + probe.period() - probes::passing_time(probe)).since(wait.start.best);
                    let estimate = if_healthy(wait.start.best + Micros(unsure.0 / 2));
                    Saving::up_to(
                        estimate,
                        if estimate < WORTHWHILE { estimate } else { if_healthy(wait.start.earliest) },
                    )
                };
                self.offer(saving, |spec| Some(quicker_probe(spec, index, check, probe)));
            }
        }
    }

    fn pulls(&mut self) {
        let containers = || self.spec.containers.iter().enumerate();
        let mut images = BTreeSet::new();
        for (index, container) in containers().filter(|(_, container)| images.insert(&container.image)) {
            let users = || containers().filter(|(_, other)| other.image == container.image);
            let units = users().map(|(index, _)| Unit::Container(index)).chain([Unit::Image(index)]);
            let cuts: Vec<_> = units.flat_map(|unit| self.cuts(unit, &[kind::PULL, kind::WAIT_PULL_QUEUE])).collect();
            let summary = format!("Pre-pull the image {} onto the node", container.image);
            self.offer(self.with_luck(self.saving(&cuts)), |spec| match container.always_pull {
                true if container.injected => None,
                true => {
                    let summary = format!("{summary}, and set imagePullPolicy to IfNotPresent");
                    let advice =
                        for_container(spec, index, "pre_pull", summary, [("imagePullPolicy", "IfNotPresent".into())]);
                    // Patching one of several containers could leave them running different images.
                    let advice = Advice { edit: advice.edit.filter(|_| users().count() == 1), ..advice };
                    Some(advice.with_caution("A node that has the tag no longer fetches a newer image under it"))
                }
                false => Some(Advice::new("pre_pull", &container.name, field(spec, index, "image"), summary)),
            });
        }

        let stages = self.plan.stages.iter();
        let queued: Vec<_> = stages.flat_map(|stage| self.cuts(stage.unit, &[kind::WAIT_PULL_QUEUE])).collect();
        let saving = self.saving(&queued);
        self.offer(Saving::up_to(saving, saving), |_| {
            let summary =
                "Let the kubelet pull in parallel: set serializeImagePulls to false, or raise maxParallelImagePulls";
            let advice =
                Advice::new("parallel_pulls", "", "KubeletConfiguration.serializeImagePulls".into(), summary.into());
            Some(advice.with_caution("Pulls then share the node's network and disk, so each may take longer"))
        });
    }

    fn ownership(&mut self) {
        // An inline or ephemeral volume is new each time, so it never has a second mount.
        let lasting = self.spec.volumes.iter().enumerate().filter(|(_, volume)| volume.kind == "persistentVolumeClaim");
        let walks: Vec<_> =
            lasting.flat_map(|(index, _)| self.cuts(Unit::Volume(index), &[kind::VOLUME_OWNERSHIP])).collect();
        self.offer(self.with_luck(self.saving(&walks)), |spec| {
            let summary = "Set fsGroupChangePolicy to OnRootMismatch, which skips the ownership walk from a volume's second mount on";
            let path = "securityContext.fsGroupChangePolicy";
            let edit = Some(Edit::Pod { path, value: "OnRootMismatch".into() });
            let advice = Advice { edit, ..Advice::new("fs_group_policy", "", format!("spec.{path}"), summary.into()) };
            let caution = "Files that get another group later are no longer put right at each start";
            (spec.fs_group == Some(FsGroupPolicy::Always)).then(|| advice.with_caution(caution))
        });
    }

    fn init_containers(&mut self) {
        let is_own_init = |container: &Container| container.role == Role::Init && !container.injected;
        let neighbours = self.spec.containers.windows(2).zip(1..).filter(|(pair, _)| pair.iter().all(is_own_init));
        let mergeable: Vec<usize> = neighbours.map(|(_, second)| second).collect();
        let overhead = &[kind::WAIT_RELIST, kind::CREATE, kind::START];
        let cuts: Vec<_> = mergeable.iter().flat_map(|&index| self.cuts(Unit::Container(index), overhead)).collect();
        let sooner = self.saving(&cuts);
        // The merged container's exit is noticed at a relist too, so whole relists are saved.
        let noticed =
            mergeable.last().and_then(|last| self.cuts(Unit::Container(last + 1), &[kind::WAIT_RELIST]).next());
        let most = noticed.filter(|_| sooner > Micros::ZERO).map(|it| sooner + it.until.since(it.from).min(RELIST));
        let saving = most.map_or(Saving::around(sooner), |most| {
            // In the next start that exit falls anywhere between two relists, whatever it did in this one.
            let range = Saving::around(most - Micros(RELIST.0 / 2));
            Saving { estimate: RELIST.times(most.0 / RELIST.0), ..range }
        });
        self.offer(saving, |spec| {
            let all = spec.containers.iter().filter(|it| is_own_init(it)).count();
            let left = all - mergeable.len();
            let summary =
                format!("Merge the {all} init containers into {left}: each has to be started, and its exit noticed");
            let advice = Advice::new("merge_init_containers", "", "spec.initContainers".into(), summary);
            Some(advice.with_caution("They then share one image and one set of rights, and a failure repeats them all"))
        });
    }

    fn hooks(&mut self) {
        let regular = || self.spec.containers.iter().enumerate().filter(|(_, it)| it.role == Role::Regular);
        // A mesh holds the application back with its proxy's hook, and decides the order itself.
        if self.spec.containers.iter().any(|container| container.injected && container.role != Role::Init) {
            return;
        }
        for (index, Container { name, .. }) in regular().rev().skip(1) {
            let hook = self.cuts(Unit::Container(index), &[kind::POST_START]).map(|cut| cut.until.since(cut.from));
            if hook.sum::<Micros>() < WORTHWHILE {
                continue;
            }
            let others = regular().filter(|(other, _)| *other != index).map(|(_, it)| it.name.clone());
            let edit = Some(Edit::Order(others.chain([name.clone()]).collect()));
            self.offer(self.with_luck(self.saving_in(&self.plan.with_last(index), &[])), |_| {
                let summary = format!("List {name} last, so that the others start during its postStart hook");
                let advice = Advice { edit, ..Advice::new("hook_last", name, "spec.containers".into(), summary) };
                Some(advice.with_caution("Not if the hook is there to hold the others back until it is done"))
            });
        }
    }

    /// A container that crashes only until an injected proxy is up would not have, had the proxy been a sidecar.
    fn native_sidecars(&mut self) {
        let proxies = self.spec.containers.iter().enumerate().filter(|(_, it)| it.injected && it.role == Role::Regular);
        for (proxy, Container { name, .. }) in proxies {
            let probed =
                self.steps(Unit::Container(proxy)).rfind(|it| Phase::of(&it.kind) >= Some(Phase::StartupProbe));
            let Some(up) = probed.and_then(|probe| probe.end).map(|end| end.best) else { continue };
            let retried = |(index, _)| {
                let steps = &self.measured.stage(Unit::Container(index))?.steps;
                let crash = steps.iter().rfind(|it| it.exit.is_some() && it.failure.is_some())?;
                let retry = steps.iter().rfind(|it| it.kind == kind::CREATE).filter(|_| crash.start.best < up)?;
                Some(Cut { unit: Unit::Container(index), from: up + RELIST, until: retry.start.best })
            };
            let saving = self.saving(&self.own_containers().filter_map(retried).collect::<Vec<_>>());
            self.offer(Saving::up_to(saving, saving), |_| {
                let summary = format!(
                    "Have the mesh inject {name} as a native sidecar, so that the application starts once it is up"
                );
                let advice = Advice::new("native_sidecar", name, "spec.initContainers".into(), summary);
                Some(
                    advice
                        .with_caution("This helps only if the application crashed for lack of the proxy. Its log says"),
                )
            });
        }
    }
}

/// When a probe with a period of one second and no delay would have passed, had the container been `healthy` then.
fn quick_pass(step: &Operation, probe: Probe, healthy: Time) -> Time {
    let first = step.start.best + FIRST_PROBE;
    let passes = if healthy <= first { first } else { healthy + Micros::millis(500) };
    passes + Micros::SECOND.times(i64::from(probe.success_threshold) - 1)
}

fn quicker_probe(spec: &PodSpec, index: usize, check: Check, probe: Probe) -> Advice {
    let Probe { period_seconds: period, initial_delay_seconds: delay, failure_threshold: threshold, .. } = probe;
    // A startup probe's delay is part of the time that it allows. A readiness probe kills nothing.
    let tolerated =
        i64::from(threshold) * i64::from(period) + i64::from(if check == Check::Startup { delay } else { 0 });
    let all =
        [("periodSeconds", 1, period), ("initialDelaySeconds", 0, delay), ("failureThreshold", tolerated, threshold)];
    let changes = || all.into_iter().filter(|&(_, new, old)| new != i64::from(old));
    let words: Vec<_> = changes().map(|(setting, new, old)| format!("{setting} to {new} (now {old})")).collect();
    let (which, name) = (check.name(), &spec.containers[index].name);
    let summary = format!("In the {which}Probe of {name}, set {}", words.join(" and "));
    let cautions = [
        (period > 1 && check == Check::Readiness).then_some(
            "It is then probed every second for as long as it runs. The threshold keeps the time that it may fail",
        ),
        (period > 1 && probe.success_threshold > 1).then_some("Its passes in a row then take less time"),
        (delay > 0).then_some("Keep the delay if the probe passes before the application can really serve"),
    ];
    let settings = changes().map(|(setting, new, _)| (format!("{which}Probe.{setting}"), new.into()));
    let advice = for_container(spec, index, "probe_timing", summary, settings);
    advice.with_caution(&cautions.into_iter().flatten().collect::<Vec<_>>().join(". "))
}

/// How many cores a container tried to use while it was held at its limit.
pub fn cores_wanted(attempt: &PodAttempt, index: usize) -> f64 {
    let steps = attempt.stage(Unit::Container(index)).into_iter().flat_map(|stage| &stage.steps);
    steps.filter_map(|step| step.resources).max_by_key(|it| it.throttled).map_or(1.0, |it| it.cores)
}
