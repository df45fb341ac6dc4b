//! One Deployment, StatefulSet or DaemonSet over its life: when a rollout of it begins, and when that is over.

use crate::lifecycle::object::{DAEMON_SET, DEPLOYMENT, Refusal, Revision, Strategy, WorkloadObject};
use crate::lifecycle::rollout::RolloutTrigger;
use crate::lifecycle::rules::controllers::is_complete;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Outcome, TraceId};

/// The most refusals and pauses that are kept for a rollout.
const HISTORY: usize = 16;
/// The watches of a workload and of its revisions tell of one change up to this far apart.
const WATCHES_APART: Micros = Micros::seconds(2);
/// With no word from its controller, a workload that lacks pods is taken to be rolling out a revision this new.
const RECENT: Micros = Micros::seconds(900);

/// It is small, as there is one for every workload in the cluster.
#[derive(Debug, Default)]
pub struct Workload {
    pub uid: Box<str>,
    generation: i64,
    desired: u32,
    /// When its spec last changed, unless it has been complete since.
    changed: Option<Time>,
    revision: Option<LatestRevision>,
    /// Kept only while it is incomplete or may have a rollout.
    pub object: Option<Box<WorkloadObject>>,
    pub rollout: Option<Box<OpenRollout>>,
}

#[derive(Debug)]
struct LatestRevision {
    number: i64,
    hash: Box<str>,
    created: Time,
    /// The latest creation of any. If that is another's, the workload has gone back to this one.
    newest: Time,
}

#[derive(Debug)]
pub struct OpenRollout {
    pub trace_id: TraceId,
    pub trigger: RolloutTrigger,
    pub revision: i64,
    pub hash: String,
    pub start: Time,
    pub rebuilt: bool,
    /// No pod of it has come or gone within the deadline: now, and at any time.
    pub stuck: bool,
    pub was_stuck: bool,
    /// It has been reported as under way.
    pub published: bool,
    /// Since when the workload has been complete, and whether a list showed that.
    pub complete: Option<(Time, bool)>,
    /// A completion of a moment ago. It stands if what undid it turns out to be the next revision.
    overtaken: Option<(Time, bool)>,
    pub refusals: Vec<(Time, Option<Time>, Refusal)>,
    pub pauses: Vec<(Time, Option<Time>)>,
}

impl Workload {
    pub fn new(uid: &str) -> Self {
        Self { uid: uid.into(), ..Self::default() }
    }

    /// `news` is false during the first list.
    pub fn note(&mut self, object: &WorkloadObject, seen: Time, news: bool, listed: bool) {
        let known = self.generation > 0;
        // It changed in a gap, and the list of revisions may yet show a rollout that is already over.
        let awaits_revision = news && listed && object.generation > self.generation;
        if object.generation > self.generation && !listed {
            self.changed = Some(seen);
        }
        // A DaemonSet grows with the cluster, which is nobody's rollout.
        let grows = known && object.desired > self.desired && object.workload.kind != DAEMON_SET;
        (self.generation, self.desired) = (object.generation, object.desired);
        if grows && self.rollout.is_none() {
            self.open(RolloutTrigger::ScaleUp, seen, listed);
        }
        let complete = is_complete(object);
        self.changed = self.changed.filter(|_| !complete);
        if let Some(rollout) = &mut self.rollout {
            rollout.note(object, seen, listed);
        }
        self.object = (!complete || self.rollout.is_some() || awaits_revision).then(|| Box::new(object.clone()));
    }

    /// Returns the rollout that the revision supersedes. `news` is false during the first list.
    pub fn note_revision(
        &mut self,
        revision: &Revision,
        seen: Time,
        news: bool,
        listed: bool,
    ) -> Option<Box<OpenRollout>> {
        let newest = self.revision.as_ref().map_or(revision.created, |known| known.newest.max(revision.created));
        if let Some(known) = self.revision.as_mut().filter(|known| known.number >= revision.number) {
            known.newest = newest;
            return None;
        }
        let (number, hash, created) = (revision.number, revision.hash.as_str().into(), revision.created);
        // The first test needs no clock but the API server's.
        let is_not_the_newest = self.revision.as_ref().is_some_and(|known| created <= known.newest);
        let reused = is_not_the_newest && created + WATCHES_APART < self.changed.unwrap_or(seen) && !listed;
        self.revision = Some(LatestRevision { number, hash, created, newest });
        let replaces_nothing = self.object.as_ref().is_some_and(|it| it.strategy == Strategy::OnDelete) && number > 1;
        if !news || replaces_nothing {
            return None;
        }
        let mut earlier = self.rollout.take();
        if let Some(earlier) = &mut earlier {
            let overtaken = earlier.overtaken.filter(|(at, _)| seen.since(*at) < WATCHES_APART);
            earlier.complete = earlier.complete.or(overtaken);
        }

        match self.trigger() {
            trigger if listed => self.open(trigger, newest.min(seen), true),
            trigger => {
                self.open(if reused { RolloutTrigger::Rollback } else { trigger }, self.changed.unwrap_or(seen), false)
            }
        }
        if let Some((rollout, object)) = self.rollout.as_mut().zip(self.object.as_deref()) {
            rollout.note(object, seen, listed);
            // What the status says until the controller has seen the change is about the revision before.
            rollout.complete = rollout.complete.filter(|_| listed);
        }
        earlier
    }

    /// After the first lists: takes up a rollout that was already under way. A scale-up leaves no sign of itself.
    pub fn rebuild(&mut self, now: Time) {
        let (Some(object), Some(revision), None) = (self.object.as_deref(), &self.revision, &self.rollout) else {
            return;
        };
        let replacing = object.updated < object.total.min(object.desired).saturating_sub(object.partition);
        let unfinished = object.rolled_out.map_or(replacing || now.since(revision.created) < RECENT, |done| !done);
        if unfinished && (object.strategy != Strategy::OnDelete || revision.number == 1) {
            let (object, start) = (object.clone(), (revision.newest + Micros::millis(500)).min(now));
            self.open(self.trigger(), start, true);
            self.rollout.iter_mut().for_each(|rollout| rollout.note(&object, now, true));
        }
    }

    fn trigger(&self) -> RolloutTrigger {
        match &self.revision {
            Some(revision) if revision.created < revision.newest => RolloutTrigger::Rollback,
            Some(revision) if revision.number > 1 => RolloutTrigger::Update,
            _ => RolloutTrigger::Install,
        }
    }

    fn open(&mut self, trigger: RolloutTrigger, start: Time, rebuilt: bool) {
        let Some(revision) = &self.revision else { return };
        let identity = match trigger {
            RolloutTrigger::ScaleUp => format!("{} generation {}", self.uid, self.generation),
            _ => format!("{} revision {}", self.uid, revision.number),
        };
        self.rollout = Some(Box::new(OpenRollout {
            trace_id: TraceId::of(&identity, Time(0)),
            trigger,
            revision: revision.number,
            hash: revision.hash.to_string(),
            start,
            rebuilt,
            stuck: false,
            was_stuck: false,
            published: false,
            complete: None,
            overtaken: None,

            refusals: Vec::new(),
            pauses: Vec::new(),
        }));
    }
}

impl OpenRollout {
    fn note(&mut self, object: &WorkloadObject, seen: Time, listed: bool) {
        self.overtaken = self.complete.or(self.overtaken);
        self.complete = is_complete(object).then(|| self.complete.unwrap_or((seen, listed)));
        let has_room = self.pauses.len() < HISTORY;
        let paused = self.pauses.last_mut().filter(|(_, end)| end.is_none());
        match (paused, object.paused) {
            (Some((_, end)), false) => *end = Some(seen),
            (None, true) if has_room => self.pauses.push((seen, None)),
            _ => {}
        }
        match &object.refused {
            Some((since, refusal)) => self.refuse(if listed { *since } else { seen }, refusal),
            // Other kinds tell of a refusal only in an Event, and it ends with their next pod.
            None if object.workload.kind == DEPLOYMENT => self.end_refusal(seen),
            None => {}
        }
    }

    pub fn refuse(&mut self, since: Time, refusal: &Refusal) {
        let (full, earliest) = (self.refusals.len() >= HISTORY, self.refusals.last().and_then(|(_, end, _)| *end));
        match self.refusals.last_mut() {
            Some((_, end, known)) if end.is_none() || full => (*end, *known) = (None, refusal.clone()),
            _ => self.refusals.push((since.max(earliest.unwrap_or(self.start)), None, refusal.clone())),
        }
    }

    pub fn end_refusal(&mut self, at: Time) {
        self.refusals.last_mut().into_iter().for_each(|(since, end, _)| *end = end.or(Some(at.max(*since))));
    }

    /// How and when it ended by itself, if it has.
    pub fn ending(&self, object: &WorkloadObject) -> Option<(Outcome, Time)> {
        let current = object.observed_generation >= object.generation;
        let failed = object.deadline_passed.filter(|&at| current && at > self.start);
        let complete = self.complete.map(|(at, _)| (Outcome::Complete, at));
        complete.or(failed.map(|at| (Outcome::Failed, at + Micros::millis(500))))
    }
}
