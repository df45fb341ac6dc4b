//! The engine of `podspan cluster`: facts about the API's objects in; pods that wait for a node, and rollouts, out.
//!
//! It is driven as [`super::engine::Engine`] is. Of pods it keeps only those that are starting, stopping or in a
//! rollout, and all that it holds can be rebuilt from a list.

mod census;
mod diagnosis;
mod path;
mod pod;
mod rolling;
mod rollouts;
mod scheduling;
mod table;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

pub use self::census::Census;
use self::pod::Pod;
pub use self::scheduling::REASON as UNSCHEDULABLE_REASON;
use self::table::{PodTable, WorkloadKey, key_of};
use self::workload::{OpenRollout, Workload};
use super::fact::{Fact, Source, What};
use super::object::{DEPLOYMENT, Object, POD, PodObject};
use super::rollout::Rollout;
use super::startup::Startup;
use super::time::{Micros, Time};

/// The most pods that are followed at once. Further ones are counted, and left out until there is room.
const POD_LIMIT: usize = 40_000;
/// How long the watches get to deliver what they have about a change, before it is described.
const SETTLING: Micros = Micros::millis(500);
/// How long a pod is remembered after its last change, for a rollout or a preemption that is yet to be heard of.
const MEMORY: Micros = Micros::seconds(15);
#[derive(Clone, Debug)]
pub enum Report<T> {
    /// How it stands. This is all that is said of one that had ended before the engine began.
    Progress(T),
    /// Once, as it passes the deadline.
    Stuck(T),
    /// Once, when it has ended.
    Finished(T),
}

#[derive(Clone, Debug)]
pub enum ClusterOutput {
    /// A pod's startup as far as its node.
    Scheduling(Report<Startup>),
    Rollout(Report<Rollout>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Task {
    Pod(String),
    Rollout(WorkloadKey),
}

#[derive(Debug, Default)]
pub struct ClusterEngine {
    stuck_after: Micros,
    now: Time,
    /// When the first list of pods ended.
    began: Option<Time>,
    pods: PodTable,
    workloads: HashMap<WorkloadKey, Workload>,
    rolling: BTreeSet<WorkloadKey>,
    /// By the kind that is being listed: the pods and rolling workloads that the list has yet to show.
    unlisted: HashMap<String, HashSet<String>>,
    due: HashMap<Task, Time>,
    deadlines: BTreeSet<(Time, Task)>,
    outputs: VecDeque<ClusterOutput>,
    overflow: u64,
}

impl<T> Report<T> {
    pub fn trace(&self) -> &T {
        let (Self::Progress(trace) | Self::Stuck(trace) | Self::Finished(trace)) = self;
        trace
    }
}

impl ClusterOutput {
    pub fn is_progress(&self) -> bool {
        matches!(self, Self::Scheduling(Report::Progress(_)) | Self::Rollout(Report::Progress(_)))
    }
}

impl ClusterEngine {
    pub fn new(stuck_after: Micros) -> Self {
        Self { stuck_after, ..Self::default() }
    }

    /// One pod that has no node, going by its object alone.
    pub fn describe_unscheduled(uid: &str, object: &PodObject, now: Time) -> Option<Startup> {
        let mut pod = Pod::new(uid, object, now, true);
        pod.note(object, now, true, Micros::ZERO);
        scheduling::describe(uid, &pod, &[], now)
    }

    pub fn handle(&mut self, now: Time, fact: &Fact) {
        self.advance(now);
        // A new list will follow. Until then no rollout can be told, nor called stuck.
        if fact.what == What::SourceUp(false) && fact.source == Source::Pods && self.began.is_some() {
            self.begin_list(POD);
        }
        let What::Object(object) = &fact.what else { return };
        let (uid, at) = (&fact.pod, fact.at);
        match &**object {
            Object::Listing(kind) => self.begin_list(kind),
            Object::Listed(kind) => self.end_list(kind, at),
            Object::Pod(pod) => self.note_pod(uid, pod, at),
            Object::Workload(workload) => self.note_workload(uid, workload, at),
            Object::Revision(revision) => self.note_revision(revision, at),
            Object::ScaleUp { autoscaler, target } => {
                if let Some(pod) = self.pods.get_mut(uid) {
                    pod.scale_up.get_or_insert((at, autoscaler.clone(), target.clone()));
                    self.wake_by(Task::Pod(uid.clone()), self.now);
                }
            }
            Object::CreateRefused { first, refusal } => self.note_refusal(uid, *first, at, refusal),
        }
    }

    /// Acts on every deadline up to `now`, unless the pods are being listed.
    pub fn advance(&mut self, now: Time) {
        // Short of the ends of time, where a deadline could not be put off.
        self.now = self.now.max(now.min(Time(i64::MAX / 2)));
        while self.next_deadline().is_some_and(|deadline| deadline <= self.now)
            && let Some((_, task)) = self.deadlines.pop_first()
        {
            self.due.remove(&task);
            let again = match &task {
                Task::Pod(uid) => self.wake_pod(uid),
                Task::Rollout(key) => self.wake_rollout(key),
            };
            again.into_iter().for_each(|pause| self.wake_by(task.clone(), self.now + pause));
        }
    }

    /// Ends the input: finishes what is over, and describes the rest once as it stands.
    pub fn close(&mut self) {
        self.now = self.now + SETTLING;
        self.unlisted.remove(POD);
        let (tasks, now) = (std::mem::take(&mut self.deadlines), self.now);
        self.due = tasks.iter().map(|(_, task)| (task.clone(), now)).collect();
        self.deadlines = tasks.into_iter().map(|(_, task)| (now, task)).collect();
        self.advance(now);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|(at, _)| *at).filter(|_| self.began.is_some() && !self.unlisted.contains_key(POD))
    }

    pub fn poll_output(&mut self) -> Option<ClusterOutput> {
        self.outputs.pop_front()
    }

    fn wake_by(&mut self, task: Task, at: Time) {
        if self.due.get(&task).is_none_or(|&due| at < due) {
            self.due
                .insert(task.clone(), at)
                .into_iter()
                .for_each(|later| _ = self.deadlines.remove(&(later, task.clone())));
            self.deadlines.insert((at, task));
        }
    }

    fn begin_list(&mut self, kind: &str) {
        let of_the_kind = self.workloads.keys().filter(|key| key.split('/').nth(1) == Some(kind));
        let pods = self.pods.all().filter(|(_, pod)| kind == POD && pod.gone.is_none()).map(|(uid, _)| uid.clone());
        self.unlisted.insert(kind.to_owned(), of_the_kind.map(|key| key.to_string()).chain(pods).collect());
        if kind == POD && self.began.is_none() {
            for (key, workload) in &mut self.workloads {
                workload.rebuild(self.now);
                self.rolling.extend(workload.rollout.as_ref().map(|_| key.clone()));
            }
        }
    }

    fn end_list(&mut self, kind: &str, at: Time) {
        for name in self.unlisted.get(kind).cloned().unwrap_or_default() {
            match self.pods.get(&name).map(|pod| PodObject { gone: true, ..pod.latest.clone() }) {
                Some(gone) => self.note_pod(&name, &gone, at),
                None => self.forget_workload(&name, at),
            }
        }
        self.unlisted.remove(kind);
        if kind == POD {
            self.began.get_or_insert(at);
            self.rolling.clone().into_iter().for_each(|key| self.wake_by(Task::Rollout(key), self.now));
        }
    }

    fn note_pod(&mut self, uid: &str, object: &PodObject, at: Time) {
        let listed = self.unlisted.get_mut(POD).map(|unlisted| unlisted.remove(uid)).is_some();
        let key = key_of(object).filter(|key| self.rolling.contains(key));
        let workload = key.as_ref().and_then(|key| self.workloads.get_mut(key));
        let min_ready = workload.as_ref().and_then(|it| it.object.as_ref()).map_or(Micros::ZERO, |it| it.min_ready);
        let rollout = workload.and_then(|workload| workload.rollout.as_deref_mut());
        let mut pod = match self.pods.remove(uid) {
            Some(known) => known,
            None if !is_of_interest(object, rollout.as_deref(), at) => return,
            None if self.pods.len() >= POD_LIMIT => return self.overflow += 1,
            None => {
                let pod = Box::new(Pod::new(uid, object, at, listed));
                // A StatefulSet or a DaemonSet does not say when it is refused no more.
                let is_new =
                    object.deletion.is_none() && object.workload.as_ref().is_some_and(|it| it.kind != DEPLOYMENT);
                rollout.into_iter().filter(|_| is_new && !listed).for_each(|rollout| rollout.end_refusal(at));
                pod
            }
        };
        pod.note(object, at, listed, min_ready);
        let pause = if pod.unreported { SETTLING } else { MEMORY };
        self.pods.insert(uid, pod);
        self.wake_by(Task::Pod(uid.to_owned()), self.now + pause);
        key.into_iter().for_each(|key| self.wake_by(Task::Rollout(key), self.now + SETTLING));
    }

    /// Returns how long until the pod is to be looked at again.
    fn wake_pod(&mut self, uid: &str) -> Option<Micros> {
        let (now, deadline) = (self.now, self.pods.get(uid)?.start.best + self.stuck_after);
        let pod = self.pods.get_mut(uid)?;
        let (waiting, unreported, age) = (pod.has_no_node(), pod.unreported, now.since(pod.start.best));
        let newly_stuck = waiting && deadline <= now && !std::mem::replace(&mut pod.stuck, true);
        pod.unreported = waiting;
        let pod = self.pods.get(uid)?;
        if let Some(startup) =
            unreported.then(|| scheduling::describe(uid, pod, &self.pods.preempted_for(pod), now)).flatten()
        {
            let report = match waiting {
                true if newly_stuck && Some(deadline) > self.began => Report::Stuck,
                true => Report::Progress,
                false => Report::Finished,
            };
            self.outputs.push_back(ClusterOutput::Scheduling(report(startup)));
        }
        if waiting {
            return Some(refresh_pause(age));
        }
        let in_a_rollout = key_of(&pod.latest).is_some_and(|key| self.rolling.contains(&key));
        if in_a_rollout || pod.is_stopping() || now.since(pod.changed) < MEMORY {
            return Some(MEMORY);
        }
        self.pods.remove(uid);
        None
    }
}

/// What has waited long changes little from one second to the next.
fn refresh_pause(age: Micros) -> Micros {
    Micros(age.0 / 50).clamp(Micros::SECOND, Micros::seconds(10))
}

fn is_of_interest(pod: &PodObject, rollout: Option<&OpenRollout>, now: Time) -> bool {
    let since = rollout.map_or(now - MEMORY, |rollout| rollout.start - Micros::SECOND);
    let starting = pod.created >= since || (pod.ready.is_none() && rollout.is_some());
    !pod.gone && !pod.finished && (pod.node.is_empty() || pod.deletion.is_some() || starting)
}
