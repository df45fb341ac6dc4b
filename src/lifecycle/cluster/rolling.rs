//! How the engine follows workloads, and when it reports their rollouts.

use super::pod::Pod;
use super::table::{WorkloadKey, key};
use super::workload::{OpenRollout, Workload};
use super::{ClusterEngine, ClusterOutput, MEMORY, Report, SETTLING, Task, refresh_pause, rollouts};
use crate::lifecycle::object::{POD, Refusal, Revision, WorkloadObject};
use crate::lifecycle::rollout::RolloutTrigger;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Outcome;

impl ClusterEngine {
    /// The record of the workload with this UID. One that has been made again under its name begins afresh.
    fn workload(&mut self, key: &WorkloadKey, uid: &str, at: Time) -> &mut Workload {
        if self.workloads.get(key).is_some_and(|known| *known.uid != *uid) {
            self.forget_workload(key, at);
        }
        self.workloads.entry(key.clone()).or_insert_with(|| Workload::new(uid))
    }

    pub(super) fn note_workload(&mut self, uid: &str, object: &WorkloadObject, at: Time) {
        let key = key(&object.namespace, &object.workload);
        if object.gone {
            return self.forget_workload(&key, at);
        }
        let listed = self.unlisted.get_mut(&object.workload.kind).map(|unlisted| unlisted.remove(&*key)).is_some();
        let news = self.began.is_some();
        self.workload(&key, uid, at).note(object, at, news, listed);
        self.follow(key);
    }

    pub(super) fn note_revision(&mut self, revision: &Revision, at: Time) {
        let key = key(&revision.namespace, &revision.workload);
        let listed = self.unlisted.keys().any(|kind| kind != POD);
        // A revision outlives its workload for a moment, and is no sign that the workload is back.
        let is_first = revision.number == 1 && at.since(revision.created) < MEMORY;
        if !self.workloads.get(&key).map_or(listed || is_first, |known| *known.uid == *revision.workload_uid) {
            return;
        }
        let news = self.began.is_some() || !listed;
        let workload = self.workload(&key, &revision.workload_uid, at);
        let superseded = workload.note_revision(revision, at, news, listed).filter(|earlier| earlier.published);
        let (object, next) = (workload.object.clone(), workload.rollout.as_ref().map_or(at, |next| next.start));
        if let Some((earlier, object)) = superseded.zip(object) {
            let (outcome, end) = earlier.ending(&object).unwrap_or((Outcome::Superseded, next));
            self.finish(&key, &earlier, &object, outcome, end);
        }
        self.follow(key);
    }

    fn follow(&mut self, key: WorkloadKey) {
        if self.workloads.get(&key).is_some_and(|workload| workload.rollout.is_some()) {
            self.rolling.insert(key.clone());
            self.wake_by(Task::Rollout(key), self.now + SETTLING);
        }
    }

    pub(super) fn note_refusal(&mut self, uid: &str, first: Time, last: Time, refusal: &Refusal) {
        let Some(key) =
            self.rolling.iter().find(|key| self.workloads.get(*key).is_some_and(|it| *it.uid == *uid)).cloned()
        else {
            return;
        };
        let pods = self.pods.uids_of(&key).filter_map(|uid| self.pods.get(uid));
        let last_act = pods.filter_map(|pod| pod.gone.or(pod.ready)).map(|at| at.best).max();
        if let Some(rollout) = self.workloads.get_mut(&key).and_then(|workload| workload.rollout.as_mut()) {
            let since = last_act.unwrap_or(rollout.start).max(rollout.start);
            if last + Micros::SECOND >= since {
                rollout.refuse(first.max(since), refusal);
            }
        }
        self.follow(key);
    }

    pub(super) fn forget_workload(&mut self, key: &str, at: Time) {
        self.rolling.remove(key);
        let Some(Workload { rollout: Some(rollout), object: Some(object), .. }) = self.workloads.remove(key) else {
            return;
        };
        if rollout.published {
            let (outcome, end) = rollout.ending(&object).unwrap_or((Outcome::Deleted, at));
            self.finish(key, &rollout, &object, outcome, end);
        }
    }

    fn finish(&mut self, key: &str, open: &OpenRollout, object: &WorkloadObject, outcome: Outcome, end: Time) {
        let rollout = rollouts::describe(open, object, self.pods.members(key), outcome, end);
        let report = if Some(end) < self.began { Report::Progress } else { Report::Finished };
        // One that changed no pod, or that came and went unheard, has nothing to tell. A rollback often finds its pods
        // still serving, and is told all the same.
        let undoes = open.trigger == RolloutTrigger::Rollback && outcome == Outcome::Complete;
        if open.published || rollout.subject.waves > 0 || outcome == Outcome::Failed || undoes {
            self.outputs.push_back(ClusterOutput::Rollout(report(rollout)));
        }
    }

    pub(super) fn wake_rollout(&mut self, key: &WorkloadKey) -> Option<Micros> {
        let (now, workload) = (self.now, self.workloads.get_mut(key)?);
        let (mut open, object) = (workload.rollout.take()?, workload.object.clone());
        let (age, deadline) = (now.since(open.start), open.start + self.stuck_after);
        let pause = match object.as_ref().map(|object| (object, open.ending(object))) {
            None => (age < MEMORY).then_some(SETTLING),
            Some((_, Some((_, end)))) if now < end + SETTLING => Some((end + SETTLING).since(now)),
            Some((object, Some((outcome, end)))) => {
                self.finish(key, &open, object, outcome, end);
                None
            }
            Some((object, None)) => {
                let members = self.pods.members(key);
                // A long rollout is not stuck for as long as its pods come and go.
                let moves =
                    |pod: &Pod| [Some(pod.start), pod.ready, pod.gone].into_iter().flatten().map(|at| at.best).max();
                let deadline = members
                    .iter()
                    .filter_map(|(pod, _)| moves(pod))
                    .map(|at| at + self.stuck_after)
                    .fold(deadline, Time::max);
                open.stuck = deadline <= now && !object.paused;
                let newly_stuck = open.stuck && !std::mem::replace(&mut open.was_stuck, true);
                let report = if newly_stuck && Some(deadline) > self.began { Report::Stuck } else { Report::Progress };
                let rollout = rollouts::describe(&open, object, members, Outcome::Progressing, now);
                self.outputs.push_back(ClusterOutput::Rollout(report(rollout)));
                open.published = true;
                Some(refresh_pause(age))
            }
        };
        let workload = self.workloads.get_mut(key)?;
        if pause.is_some() {
            workload.rollout = Some(open);
        } else {
            workload.object = None;
            self.rolling.remove(key);
        }
        pause
    }
}
