//! What the API has shown of a pod as a whole.

use std::collections::BTreeMap;

use super::{Attempts, NAME_LIMIT};
use crate::lifecycle::bounds::{Bounds, keep_first};
use crate::lifecycle::fact::{Condition, Phase, PodStatus, Source};
use crate::lifecycle::rules::delays::LONGEST_STATUS_UPDATE;
use crate::lifecycle::time::{Micros, Time};

/// No status is taken to be fresher than this.
const LEAST_LAG: Micros = Micros::millis(250);

/// The first status to show something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StatusObservation {
    pub seen: Time,
    /// The second in which the kubelet decided it, where a condition tells.
    pub second: Option<Time>,
}

#[derive(Debug, Default)]
pub struct StatusEvidence {
    /// Statuses about containers older than this belong to an earlier startup.
    pub epoch: Option<Time>,
    /// The latest status's time, and whether it showed the sandbox and a restart of all containers.
    latest: Option<(Time, bool, bool)>,
    /// Statuses that were delivered between these times may have been waiting since the first.
    backlog: Option<(Time, Time)>,
    pub acknowledged: Option<Time>,
    pub containers_ready: Option<StatusObservation>,
    pub ready: Option<StatusObservation>,
    /// Set if it was Ready only while unheard: the latest that it can have become so. `ready` is then the earliest.
    pub ready_by: Option<Time>,
    pub sandbox_ready: Option<StatusObservation>,
    pub gates: BTreeMap<String, Time>,
    pub finished: Option<FinalPhase>,
    pub deleted: Option<Time>,
    pub restarts_of_all: Attempts<Time, ()>,
    pub sandbox_losses: Attempts<Time, ()>,
}

/// The first status whose phase was final.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FinalPhase {
    pub seen: Time,
    pub succeeded: bool,
    /// Set if the kubelet itself refused or ended the pod: `OutOfcpu`, `Evicted`.
    pub reason: String,
    pub message: String,
}

impl StatusObservation {
    pub fn at(seen: Time) -> Self {
        Self { seen, second: None }
    }

    /// A condition that has held since before `started` skipped a state, and its time is an earlier one's.
    pub fn by(seen: Time, condition: Option<Condition>, started: Option<Time>) -> Self {
        let since = condition.filter(|condition| condition.holds).and_then(|condition| condition.since);
        Self { seen, second: since.filter(|_| since >= started) }
    }
}

/// The second in which it ceased to be Ready. Ready is false from the first status on, so a later transition
/// means that it has been true.
pub fn ready_until(status: &PodStatus) -> Option<Time> {
    let since = status.ready.filter(|ready| !ready.holds)?.since;
    let first = status.acknowledged?;
    since.filter(|&since| since > first + Micros::SECOND.times(2))
}

impl StatusEvidence {
    pub fn note(&mut self, seen: Time, status: &PodStatus) {
        if let Some(acknowledged) = status.acknowledged {
            keep_first(&mut self.acknowledged, acknowledged);
        }
        if status.deleting {
            keep_first(&mut self.deleted, seen);
        }
        let finished = matches!(status.phase, Phase::Succeeded | Phase::Failed);
        if finished {
            let (succeeded, PodStatus { reason, message, .. }) = (status.phase == Phase::Succeeded, status.clone());
            keep_first(&mut self.finished, FinalPhase { seen, succeeded, reason, message });
        }
        for gate in &status.open_gates {
            if self.gates.len() < NAME_LIMIT {
                self.gates.entry(gate.clone()).and_modify(|opened| *opened = seen.min(*opened)).or_insert(seen);
            }
        }

        let holds = |condition: Option<Condition>| condition.is_some_and(|condition| condition.holds);
        if self.latest.is_none_or(|(at, ..)| at < seen) {
            let (_, had_sandbox, was_restarting) = self.latest.unwrap_or((seen, false, false));
            if status.restarting_all && !was_restarting {
                self.restarts_of_all.note(&seen, seen, |()| {});
            }
            if had_sandbox && !holds(status.sandbox_ready) && !finished && !status.deleting {
                self.sandbox_losses.note(&seen, seen, |()| {});
            }
            self.latest = Some((seen, holds(status.sandbox_ready), status.restarting_all));
        }

        let runs = || status.containers.iter().map(|shown| shown.current.as_ref().or(shown.previous.as_ref()));
        let latest_start = runs().filter_map(|run| run?.started).max();
        if self
            .epoch
            .is_some_and(|epoch| seen <= epoch || latest_start.is_none_or(|start| start + Micros::SECOND <= epoch))
        {
            return;
        }
        for (first, condition, started) in [
            (&mut self.sandbox_ready, status.sandbox_ready, self.epoch),
            (&mut self.containers_ready, status.containers_ready, latest_start),
            (&mut self.ready, status.ready, latest_start),
        ] {
            if holds(condition) {
                keep_first(first, StatusObservation::by(seen, condition, started));
            }
        }
        let unheard =
            self.ready.is_none() && self.epoch.is_none() && self.overdue_since(StatusObservation::at(seen)).is_some();
        if let Some(until) = ready_until(status).filter(|_| unheard) {
            let first_runs =
                status.containers.iter().filter_map(|it| it.previous.as_ref().or(it.current.as_ref())?.started);
            let all_started = first_runs.max().map_or(until, |started| started.min(until));
            (self.ready, self.ready_by) =
                (Some(StatusObservation { seen, second: Some(all_started) }), Some(until + Micros::SECOND));
        }
    }

    pub fn shows_a_sandbox(&self) -> bool {
        self.latest.is_some_and(|(_, has_sandbox, _)| has_sandbox)
    }

    /// What the watch delivered at `seen` may be as old as `since`.
    pub fn note_backlog(&mut self, since: Time, seen: Time) {
        let (from, until) = self.backlog.unwrap_or((since, seen));
        self.backlog = Some((from.min(since), until.max(seen)));
    }

    /// If it came out of a backlog: the earliest that it can have happened.
    pub fn overdue_since(&self, shown: StatusObservation) -> Option<Time> {
        if shown.second.is_some_and(|second| shown.seen.since(second) > LONGEST_STATUS_UPDATE) {
            return shown.second;
        }
        let (from, until) = self.backlog?;
        let overdue =
            (from..=until).contains(&shown.seen) && shown.second.is_none_or(|it| it + Micros::SECOND < shown.seen);
        overdue.then(|| from.max(shown.second.or(self.acknowledged).unwrap_or(from)))
    }

    /// When it was delivered, or would have been at the latest to an agent that was listening.
    pub fn delivered(&self, shown: StatusObservation) -> Time {
        self.overdue_since(shown).map_or(shown.seen, |_| self.decided(shown).best)
    }

    pub fn begin_again(&mut self, from: Time) {
        (self.epoch, self.ready_by) = (Some(from), None);
        self.backlog.take_if(|(_, until)| *until < from);
        (self.containers_ready, self.ready, self.sandbox_ready) = (None, None, None);
        self.restarts_of_all.retain(|restart| restart.began >= from);
        self.sandbox_losses.retain(|loss| loss.began >= from);
    }

    /// When the kubelet decided what a status shows: before its delivery, and within its condition's second.
    pub fn decided(&self, shown: StatusObservation) -> Bounds {
        let by_end_of = |second: Option<Time>| second.map_or(shown.seen, |it| shown.seen.min(it + Micros::SECOND));
        let (latest, earliest) = match (shown.second, self.overdue_since(shown)) {
            (Some(second), _) => (by_end_of(shown.second), second),
            (None, None) => (shown.seen, shown.seen - self.lag()),
            (None, Some(since)) => (by_end_of(self.ready.and_then(|it| it.second)), since.min(shown.seen - self.lag())),
        };
        Bounds::signal(latest, Source::Pods).or_at(earliest)
    }

    /// The most that this pod's statuses can have been late, going by those that carry a time.
    fn lag(&self) -> Micros {
        let timed = [self.sandbox_ready, self.containers_ready, self.ready].into_iter().flatten();
        let timed = timed.filter(|&shown| self.overdue_since(shown).is_none());
        timed.filter_map(|shown| Some(shown.seen.since(shown.second?))).fold(LEAST_LAG, Micros::max)
    }
}
