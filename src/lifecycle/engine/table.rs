//! The pods that the engine remembers, with their deadlines, and which it forgets when there are too many.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::pod::{Pod, TrackingState};
use super::pod_wants::PodWants;
use crate::lifecycle::analysis::after_ready::PROBATION;
use crate::lifecycle::bounds::first_of;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};

/// The most pods that are remembered. Past it, those that are not in the API are forgotten first.
const POD_LIMIT: usize = 2048;
/// The most of them whose startup is over. Past it, those that are gone or cannot start again are forgotten first.
const SETTLED_LIMIT: usize = 512;

#[derive(Debug)]
pub struct PodTable {
    stuck_after: Micros,
    pods: BTreeMap<String, Tracked>,
    deadlines: BTreeSet<(Time, String)>,
    groups: BTreeSet<(Group, String)>,
    settled: usize,
    on_time: usize,
    stopping: usize,
}

#[derive(Debug, Default)]
pub struct Tracked {
    pub pod: Pod,
    pub refresh: Option<Time>,
    pub finish: Option<Time>,
    pub forget: Option<Time>,
    /// Set while it is stopping: when its termination is next looked at.
    pub stop_due: Option<Time>,
    /// It is not called stuck before this.
    pub stuck_not_before: Option<Time>,
    pub wants: Option<PodWants>,
    /// Its startup, for as long as a crash would be added to it.
    pub just_ready: Option<Arc<Startup>>,
    /// Its entries in the table's two indexes.
    deadline: Option<Time>,
    group: Option<Group>,
    counts_as_stopping: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Settled { in_the_api: bool, alive: bool, since: Time },
    Starting { stuck: bool },
}

impl PodTable {
    pub fn new(stuck_after: Micros) -> Self {
        let (pods, deadlines, groups) = Default::default();
        Self { stuck_after, pods, deadlines, groups, settled: 0, on_time: 0, stopping: 0 }
    }

    pub fn get(&self, uid: &str) -> Option<&Tracked> {
        self.pods.get(uid)
    }

    /// Call [`Self::reindex`] after a change.
    pub fn get_mut(&mut self, uid: &str) -> Option<&mut Tracked> {
        self.pods.get_mut(uid)
    }

    /// The same, but a pod that is new is added if there is room for it. `horizon` is moved past a pod that is
    /// forgotten while it is still in the API, lest it be reported again.
    pub fn admit(&mut self, uid: &str, horizon: &mut Option<Time>) -> Option<&mut Tracked> {
        if !self.pods.contains_key(uid) {
            if let Some(spare) = self.least_needed() {
                if let Some(Group::Settled { in_the_api: true, since, .. }) = self.get(&spare).and_then(|it| it.group) {
                    *horizon = (*horizon).max(Some(since));
                }
                self.remove(&spare);
            }
            if self.pods.len() < POD_LIMIT {
                self.pods.insert(uid.to_owned(), Tracked::default());
            }
        }
        self.pods.get_mut(uid)
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Tracked)> {
        self.pods.iter()
    }

    pub fn starting(&self) -> impl Iterator<Item = (&String, &Tracked)> {
        let members = self.groups.range((Group::Starting { stuck: false }, String::new())..);
        members.filter_map(|(_, uid)| self.pods.get_key_value(uid))
    }

    /// How many are starting and not stuck.
    pub fn on_time(&self) -> usize {
        self.on_time
    }

    pub fn stopping(&self) -> usize {
        self.stopping
    }

    pub fn next_deadline(&self) -> Option<&(Time, String)> {
        self.deadlines.first()
    }

    pub fn remove(&mut self, uid: &str) {
        if let Some(tracked) = self.pods.get_mut(uid) {
            let Tracked { deadline, group, counts_as_stopping, .. } = *tracked;
            *tracked = Tracked { deadline, group, counts_as_stopping, ..Tracked::default() };
            self.reindex(uid);
            self.pods.remove(uid);
        }
    }

    /// Brings the indexes up to date with the pod.
    pub fn reindex(&mut self, uid: &str) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        let (stuck, probation) = (tracked.stuck_at(self.stuck_after), tracked.probation_ends());
        let deadline = first_of([tracked.refresh, tracked.finish, tracked.forget, tracked.stop_due, stuck, probation]);
        move_entry(&mut self.deadlines, uid, std::mem::replace(&mut tracked.deadline, deadline), deadline);

        let was_stopping = std::mem::replace(&mut tracked.counts_as_stopping, tracked.stop_due.is_some());
        self.stopping = self.stopping + usize::from(tracked.counts_as_stopping) - usize::from(was_stopping);

        let group = Group::of(&tracked.pod);
        let before = std::mem::replace(&mut tracked.group, group);
        move_entry(&mut self.groups, uid, before, group);
        let settled = |group| usize::from(matches!(group, Some(Group::Settled { .. })));
        let on_time = |group| usize::from(group == Some(Group::Starting { stuck: false }));
        self.settled = self.settled + settled(group) - settled(before);
        self.on_time = self.on_time + on_time(group) - on_time(before);
    }

    /// The pod that has to go before another can come.
    fn least_needed(&self) -> Option<String> {
        if self.settled >= SETTLED_LIMIT {
            return self.groups.first().map(|(_, uid)| uid.clone());
        }
        let forgettable =
            |uid: &&String| self.get(uid).is_some_and(|it| it.forget.is_some() && it.pod.start().is_none());
        let candidates = self.deadlines.iter().map(|(_, uid)| uid);
        candidates.take_while(|_| self.pods.len() >= POD_LIMIT).find(forgettable).cloned()
    }
}

impl Tracked {
    /// With time for the status that tells of a last crash.
    pub fn probation_ends(&self) -> Option<Time> {
        self.just_ready.as_ref().map(|startup| startup.as_of + PROBATION + Micros::seconds(5))
    }
    pub fn stuck_at(&self, stuck_after: Micros) -> Option<Time> {
        let TrackingState::Starting(open) = &self.pod.state else { return None };
        let start = self.pod.start().filter(|_| open.announced.is_none() && !self.pod.is_over())?;
        Some((start + stuck_after).max(self.stuck_not_before.unwrap_or(start)))
    }
}

impl Group {
    fn of(pod: &Pod) -> Option<Self> {
        match &pod.state {
            TrackingState::Unknown => None,
            TrackingState::Starting(open) => Some(Self::Starting { stuck: open.announced.is_some() }),
            &TrackingState::Settled { since } => {
                Some(Self::Settled { in_the_api: pod.gone.is_none(), alive: pod.can_start_again(), since })
            }
        }
    }
}

fn move_entry<K: Ord>(index: &mut BTreeSet<(K, String)>, uid: &str, from: Option<K>, to: Option<K>) {
    if from != to {
        if let Some(from) = from {
            index.remove(&(from, uid.to_owned()));
        }
        index.extend(to.map(|to| (to, uid.to_owned())));
    }
}
