//! Names the gaps in a stage. A wait lasts no longer than the rules allow, and the rest is `wait.unexplained`.

use super::{Ending, PodAttempt, StageTimeline};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::kind;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Due, Phase, Plan, Unit, Wait, delays, probes};
use crate::lifecycle::time::{Micros, Time};

/// A status and the work of the sync that sent it come in either order, up to this far apart.
const SAME_SYNC: Micros = Micros::millis(250);

pub struct Namer {
    now: Time,
    ending: Ending,
    lateness: Micros,
    /// When the pod's worker was busy with a container, in order. No wait for a sync can end meanwhile.
    busy: Vec<(Time, Time)>,
}

impl Namer {
    pub fn new(attempt: &PodAttempt, ending: Ending, other_pods: u32) -> Self {
        let occupies = |step: &&Operation| {
            step.kind == kind::WAIT_PULL_QUEUE || Phase::of(&step.kind).is_some_and(Phase::occupies_the_worker)
        };
        let steps = attempt.stages.iter().flatten().flat_map(|timeline| &timeline.steps).filter(occupies);
        let mut busy: Vec<_> = steps.map(|step| (step.start.best, step.end_or(attempt.until))).collect();
        busy.sort();
        Self { now: attempt.until, ending, lateness: delays::lateness(other_pods), busy }
    }

    pub fn name(&self, plan: &Plan, timeline: &mut StageTimeline) {
        if let Unit::Container(index) = timeline.unit {
            for step in &mut timeline.steps {
                let check = Phase::of(&step.kind).and_then(probes::awaited);
                if let Some(probe) = check.and_then(|check| plan.spec.containers[index].probe(check)) {
                    self.limit_probe_wait(step, probes::longest_wait(probe));
                }
            }
        }
        // A back-off names the sandbox, which has no subject, by its kind.
        let subject = timeline.steps.iter().map(|step| &*step.subject).find(|subject| !subject.is_empty());
        let retried = subject.unwrap_or(kind::SANDBOX).to_owned();
        for (due, until) in std::mem::take(&mut timeline.gaps) {
            if until.is_some() || self.ending == Ending::UnderWay || due.at.best < self.now {
                self.name_gap(due, until, &retried, &mut timeline.steps);
            }
        }
        timeline.steps.sort_by_key(|step| (step.start.best, step.end_or(Time::MAX)));
    }

    fn name_gap(&self, due: Due, until: Option<Bounds>, retried: &str, steps: &mut Vec<Operation>) {
        let (mut from, end) = (due.at, until.map_or(self.now, |until| until.best));
        let noticed = due.noticed.filter(|noticed| noticed.best + SAME_SYNC < end && due.wait != Wait::NextSync);
        for (kind, longest) in due.wait.stretches() {
            let relist = kind == kind::WAIT_RELIST;
            let deadline = longest.filter(|_| relist || !due.open_ended).map(|it| self.deadline(from.best, it));
            let cut = match (noticed, deadline) {
                (Some(noticed), Some(deadline)) if relist && noticed.best <= deadline => Some(noticed),
                // Only a status shows that a teardown did not begin at once.
                (None, _) if relist && due.wait == Wait::Teardown => Some(from),
                _ => deadline.filter(|&it| it < end).map(|deadline| Bounds::inferred(deadline).or_at(from.best)),
            };
            let subject = if kind == kind::WAIT_BACKOFF { retried } else { "" };
            let Some(cut) = cut else { return steps.push(Operation::new(kind, subject, from, until)) };
            if cut.best > from.best {
                steps.push(Operation::new(kind, subject, from, Some(cut)));
                from = cut;
            }
        }
        steps.push(match due.wait {
            Wait::Unobserved => Operation::unobserved(from, until),
            _ => Operation::new(kind::WAIT_UNEXPLAINED, "", from, until),
        });
    }

    fn limit_probe_wait(&self, probe: &mut Operation, longest: Micros) {
        let Some(wait) = probe.parts.iter_mut().find(|part| part.kind == kind::WAIT_PROBE) else { return };
        let cut = Bounds::inferred(self.deadline(wait.start.best, longest)).or_at(wait.start.best);
        if let Some(passed) = wait.end.filter(|passed| cut.best < passed.best) {
            wait.end = Some(cut);
            probe.parts.push(Operation::new(kind::WAIT_UNEXPLAINED, "", cut, Some(passed)));
        }
    }

    /// The latest end of a wait that began at `from`. It begins anew whenever the worker was busy.
    fn deadline(&self, from: Time, longest: Micros) -> Time {
        let allowed = longest + self.lateness;
        self.busy.iter().fold(
            from + allowed,
            |deadline, &(start, end)| {
                if start < deadline { deadline.max(end + allowed) } else { deadline }
            },
        )
    }
}
