//! What is known about one container and its instances.

use super::{Attempts, NAME_LIMIT, Shown};
use crate::lifecycle::fact::{ContainerStage, ContainerStatus, PodStatus, Run, Waiting};
use crate::lifecycle::moment::{Moment, SECOND, first_of, keep_best, keep_first};
use crate::lifecycle::spec::Mount;
use crate::lifecycle::time::Time;

#[derive(Debug, Default)]
pub struct ContainerEvidence {
    /// When the kubelet was about to create it for the first time.
    pub requested: Option<Time>,
    /// By the runtime's id.
    pub instances: Attempts<String, Instance>,
    /// Each time that the API showed a new reason why it could not be launched.
    pub complaints: Attempts<Time, Waiting>,
    /// Its mounts of PersistentVolumes.
    pub mounts: Vec<Mount>,
}

#[derive(Debug, Default)]
pub struct Instance {
    pub prepared: Option<Moment>,
    pub created: Option<Moment>,
    pub started: Option<Moment>,
    pub exit: Option<Ended>,
    pub execs: Attempts<String, Option<Ended>>,
    pub shown_running: Option<Shown>,
    pub shown_started: Option<Shown>,
    pub shown_ready: Option<Shown>,
    pub shown_exited: Option<Shown>,
}

/// The end of a process.
#[derive(Clone, Debug)]
pub struct Ended {
    pub moment: Moment,
    pub code: i32,
    pub reason: String,
}

impl ContainerEvidence {
    pub fn note(&mut self, id: &str, moment: Moment, stage: &ContainerStage) {
        if let ContainerStage::Mounts(mounts) = stage {
            self.mounts = mounts.iter().take(NAME_LIMIT).cloned().collect();
            return;
        }
        self.instances.note(id, moment.at, |instance| {
            match stage {
                ContainerStage::Prepared => keep_best(&mut instance.prepared, moment),
                ContainerStage::Created => keep_last(&mut instance.created, moment),
                ContainerStage::Started => keep_last(&mut instance.started, moment),
                ContainerStage::Exited { code, reason } => note_end(&mut instance.exit, moment, *code, reason),
                // Probes go on for as long as it lives, and would crowd out the one that passed.
                _ if instance.shown_ready.is_some_and(|shown| moment.at > shown.seen) => {}
                ContainerStage::ExecBegun { exec } => instance.execs.note(exec, moment.at, |_| {}),
                ContainerStage::ExecEnded { exec, code } => {
                    instance.execs.note(exec, moment.at, |end| note_end(end, moment, *code, ""));
                }
                ContainerStage::Mounts(_) => {}
            }
            instance.order_exit();
        });
    }

    pub fn note_status(&mut self, seen: Time, pod: &PodStatus, status: &ContainerStatus) {
        if let Some(run) = &status.previous {
            self.note_run(seen, run, |_| {});
        }
        if let Some(run) = &status.current {
            self.note_run(seen, run, |instance| {
                if run.exit.is_none() {
                    keep_first(&mut instance.shown_running, Shown::at(seen));
                    if status.started {
                        keep_first(&mut instance.shown_started, Shown::at(seen));
                    }
                    // A kubelet that has restarted may take a startup probe for passed, and then take that back.
                    if !status.started
                        && instance.shown_started < Some(Shown::at(seen))
                        && holds_back_the_next(pod, status)
                    {
                        (instance.shown_started, instance.shown_ready) = (None, None);
                    } else if status.ready {
                        keep_first(&mut instance.shown_ready, Shown::by(seen, pod.containers_ready, run.started));
                    }
                }
            });
        }
        let unremarkable = ["ContainerCreating", "PodInitializing", "CrashLoopBackOff", "RestartingAllContainers", ""];
        if let Some(waiting) = status.waiting.as_ref().filter(|waiting| !unremarkable.contains(&&*waiting.reason)) {
            let latest_instance = self.instances.all().last().map(|instance| instance.began);
            let latest = self.complaints.all().last().filter(|complaint| Some(complaint.began) > latest_instance);
            if latest.is_none_or(|latest| latest.seen.reason != waiting.reason) {
                self.complaints.note(&seen, seen, |complaint| complaint.clone_from(waiting));
            }
        }
    }

    fn note_run(&mut self, seen: Time, run: &Run, also: impl FnOnce(&mut Instance)) {
        let second = first_of([run.started, run.exit.as_ref().map(|exit| exit.at)]);
        // The end of that second, so that any sharper sign of the instance comes first.
        let sign = second.map_or(seen, |second| seen.min(second + SECOND));
        self.instances.note(&run.id, sign, |instance| {
            if let Some(started) = run.started {
                keep_best(&mut instance.started, Moment::truncated(started, seen));
            }
            if let Some(exit) = &run.exit {
                note_end(&mut instance.exit, Moment::truncated(exit.at, seen), exit.code, &exit.reason);
                keep_first(&mut instance.shown_exited, Shown::at(seen));
            }
            instance.order_exit();
            also(instance);
        });
    }
}

impl Instance {
    /// An exit known only by its second came no earlier than what the runtime showed.
    fn order_exit(&mut self) {
        let sharp = [self.created, self.started].into_iter().flatten().filter(|moment| moment.slack < SECOND);
        if let (Some(exit), Some(latest)) = (self.exit.as_mut().filter(|exit| exit.moment.slack >= SECOND), sharp.max())
        {
            exit.moment.at = exit.moment.at.max(latest.at);
        }
    }
}

fn holds_back_the_next(pod: &PodStatus, status: &ContainerStatus) -> bool {
    let next = pod.containers.iter().skip_while(|other| other.name != status.name).nth(1);
    next.is_some_and(|next| next.current.is_none() && next.previous.is_none())
}

/// Of two signs from within one call, the later is nearer its end. On a busy node they lie seconds apart.
fn keep_last(known: &mut Option<Moment>, sign: Moment) {
    *known = known.filter(|known| known.slack <= sign.slack).max(Some(sign));
}

fn note_end(known: &mut Option<Ended>, moment: Moment, code: i32, reason: &str) {
    let end = known.get_or_insert_with(|| Ended { moment, code, reason: String::new() });
    let mut best = Some(end.moment);
    keep_best(&mut best, moment);
    if best == Some(moment) {
        (end.moment, end.code) = (moment, code);
    }
    if reason > end.reason.as_str() {
        reason.clone_into(&mut end.reason);
    }
}
