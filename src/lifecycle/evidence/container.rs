//! What is known about one container and its instances.

use std::collections::BTreeMap;

use super::{Alike, Attempts, NAME_LIMIT, StatusObservation};
use crate::lifecycle::bounds::{Bounds, first_of, keep_best, keep_first};
use crate::lifecycle::fact::{ContainerStage, ContainerStatus, ErrorClass, PodStatus, Run, Source, Usage, Waiting};
use crate::lifecycle::spec::Mount;
use crate::lifecycle::time::{Micros, Time};

/// The most samples that are kept of one instance's cgroup.
const SAMPLE_LIMIT: usize = 24;

#[derive(Debug, Default)]
pub struct ContainerEvidence {
    /// When the kubelet was about to create it for the first time.
    pub requested: Option<Time>,
    /// When the runtime made a log file for it, once for each instance.
    pub logs: Attempts<Time, ()>,
    /// When a status first showed that it had started.
    pub first_shown_started: Option<Time>,
    /// By the runtime's id.
    pub instances: Attempts<String, Instance>,
    /// Each time that the API showed a new reason why it could not be launched.
    pub waiting: Attempts<Time, Waiting>,
    /// Its mounts of PersistentVolumes.
    pub mounts: Vec<Mount>,
}

#[derive(Debug, Default)]
pub struct Instance {
    pub prepared: Option<Bounds>,
    pub created: Option<Bounds>,
    pub started: Option<Bounds>,
    /// CRI has given its own account of the start, which is the last to come.
    pub started_in_cri: bool,
    pub exit: Option<Ended>,
    pub pid: Option<u32>,
    /// The container's restart count in a status that showed this instance.
    pub restarts: Option<u32>,
    pub execs: Attempts<String, Option<Ended>>,
    /// Why it could not be started.
    pub start_error: Option<ErrorClass>,
    /// Samples of its cgroup.
    pub usage: BTreeMap<Time, Usage>,
    pub shown_running: Option<StatusObservation>,
    pub shown_started: Option<StatusObservation>,
    pub shown_ready: Option<StatusObservation>,
    pub shown_exited: Option<StatusObservation>,
}

/// The end of a process.
#[derive(Clone, Debug)]
pub struct Ended {
    pub at: Bounds,
    pub code: i32,
    pub reason: String,
}

impl ContainerEvidence {
    pub fn note(&mut self, id: &str, at: Bounds, stage: &ContainerStage) {
        if let ContainerStage::Mounts(mounts) = stage {
            self.mounts = mounts.iter().take(NAME_LIMIT).cloned().collect();
            return;
        }
        if let ContainerStage::Usage(usage) = stage {
            // A sample is no sign of when an instance began.
            return self.instances.update(id, |instance| instance.note_usage(at.best, *usage));
        }
        self.instances.note(id, at.best, |instance| {
            match stage {
                ContainerStage::Prepared => keep_best(&mut instance.prepared, at),
                ContainerStage::Created => keep_last(&mut instance.created, at),
                ContainerStage::Started => {
                    instance.started_in_cri |= at.source == Source::Cri;
                    keep_last(&mut instance.started, at);
                }
                ContainerStage::Exited { code, reason } => note_end(&mut instance.exit, at, *code, reason),
                ContainerStage::Process(pid) => instance.pid = instance.pid.max(Some(*pid)),
                // Probes go on for as long as it lives, and would crowd out the one that passed.
                _ if instance.shown_ready.is_some_and(|shown| at.best > shown.seen) => {}
                ContainerStage::ExecBegun { exec } => instance.execs.note(exec, at.best, |_| {}),
                ContainerStage::ExecEnded { exec, code, failures } => {
                    instance.execs.note(exec, at.best, |end| note_end(end, at, *code, ""));
                    let lost = failures.saturating_sub(instance.failed_execs());
                    let place = instance.execs.all().iter().position(|known| known.key == *exec);
                    instance.execs.count_before(place.unwrap_or(0), lost, has_failed);
                }
                ContainerStage::Mounts(_) | ContainerStage::Usage(_) => {}
            }
            instance.order_exit();
        });
    }

    pub fn note_status(&mut self, seen: Time, pod: &PodStatus, status: &ContainerStatus) {
        if let Some(run) = &status.previous {
            let restarts = status.restarts.saturating_sub(status.current.is_some().into());
            self.note_run(seen, run, restarts, |_| {});
        }
        if let Some(run) = &status.current {
            self.note_run(seen, run, status.restarts, |instance| {
                if run.exit.is_none() {
                    keep_first(&mut instance.shown_running, StatusObservation::at(seen));
                    if has_dropped_its_probes(pod) {
                        return;
                    }
                    if status.started {
                        keep_first(&mut instance.shown_started, StatusObservation::at(seen));
                    }
                    // A kubelet that has restarted may take a startup probe for passed, and then take that back.
                    if !status.started
                        && instance.shown_started < Some(StatusObservation::at(seen))
                        && holds_back_the_next(pod, status)
                    {
                        (instance.shown_started, instance.shown_ready) = (None, None);
                    } else if status.ready {
                        keep_first(
                            &mut instance.shown_ready,
                            StatusObservation::by(seen, pod.containers_ready, run.started),
                        );
                    }
                }
            });
        }
        let unremarkable = ["ContainerCreating", "PodInitializing", "CrashLoopBackOff", "RestartingAllContainers", ""];
        if let Some(waiting) = status.waiting.as_ref().filter(|waiting| !unremarkable.contains(&&*waiting.reason)) {
            let latest_instance = self.instances.all().last().map(|instance| instance.began);
            let latest = self.waiting.all().last().filter(|reason| Some(reason.began) > latest_instance);
            if latest.is_none_or(|latest| latest.seen.reason != waiting.reason) {
                self.waiting.note(&seen, seen, |reason| reason.clone_from(waiting));
            }
        }
    }

    fn note_run(&mut self, seen: Time, run: &Run, restarts: u32, also: impl FnOnce(&mut Instance)) {
        self.first_shown_started = first_of([self.first_shown_started, run.started.and(Some(seen))]);
        let second = first_of([run.started, run.exit.as_ref().map(|exit| exit.at)]);
        // The end of that second, so that any sharper sign of the instance comes first.
        let sign = second.map_or(seen, |second| seen.min(second + Micros::SECOND));
        self.instances.note(&run.id, sign, |instance| {
            if let Some(started) = run.started {
                keep_best(&mut instance.started, whole_second(started, seen));
            }
            if let Some(exit) = &run.exit {
                note_end(&mut instance.exit, whole_second(exit.at, seen), exit.code, &exit.reason);
                keep_first(&mut instance.shown_exited, StatusObservation::at(seen));
                instance.start_error = instance.start_error.max(exit.class);
            }
            keep_first(&mut instance.restarts, restarts);
            instance.order_exit();
            also(instance);
        });
    }
}

impl Alike for Instance {}
impl Alike for Waiting {}

impl Alike for Option<Ended> {
    fn is_like(&self, other: &Self) -> bool {
        has_failed(self) == has_failed(other)
    }
}

pub fn has_failed(exec: &Option<Ended>) -> bool {
    exec.as_ref().is_some_and(|end| end.code != 0)
}

impl Instance {
    pub fn failed_execs(&self) -> u32 {
        self.execs.all().iter().filter(|exec| has_failed(&exec.seen)).fold(0, |sum, it| sum.saturating_add(it.count))
    }

    /// Past the limit, the sample goes that lies closest to its neighbours.
    fn note_usage(&mut self, at: Time, usage: Usage) {
        self.usage.insert(at, usage);
        let times: Vec<Time> = self.usage.keys().copied().filter(|_| self.usage.len() > SAMPLE_LIMIT).collect();
        if let Some(crowded) = times.windows(3).min_by_key(|three| three[2].since(three[0])) {
            self.usage.remove(&crowded[1]);
        }
    }

    /// An exit known only by its second came no earlier than what the runtime showed.
    fn order_exit(&mut self) {
        let sharp = [self.created, self.started].into_iter().flatten().filter(|at| at.source.is_runtime());
        if let (Some(exit), Some(latest)) = (self.exit.as_mut().filter(|it| !it.at.source.is_runtime()), sharp.max()) {
            exit.at = exit.at.not_before(latest.best);
        }
    }
}

/// A time that a status, delivered at `seen`, gives only to the second.
fn whole_second(second: Time, seen: Time) -> Bounds {
    Bounds::around((second + Micros::millis(500)).min(seen), Micros::SECOND, Source::Pods)
}

/// A kubelet that stops a pod drops its probes, and then shows every container as ready but the pod as not.
fn has_dropped_its_probes(pod: &PodStatus) -> bool {
    pod.containers_ready.is_some_and(|condition| !condition.holds) && pod.containers.iter().all(|it| it.ready)
}

fn holds_back_the_next(pod: &PodStatus, status: &ContainerStatus) -> bool {
    let next = pod.containers.iter().skip_while(|other| other.name != status.name).nth(1);
    next.is_some_and(|next| next.current.is_none() && next.previous.is_none())
}

/// Of two signs from within one call, the later is nearer its end. On a busy node they lie seconds apart.
fn keep_last(known: &mut Option<Bounds>, sign: Bounds) {
    *known = known.filter(|known| known.source.is_runtime()).max(Some(sign));
}

fn note_end(known: &mut Option<Ended>, at: Bounds, code: i32, reason: &str) {
    let end = known.get_or_insert_with(|| Ended { at, code, reason: String::new() });
    let mut best = Some(end.at);
    keep_best(&mut best, at);
    if best == Some(at) {
        (end.at, end.code) = (at, code);
    }
    if reason > end.reason.as_str() {
        reason.clone_into(&mut end.reason);
    }
}
