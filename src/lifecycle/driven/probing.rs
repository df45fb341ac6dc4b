//! When `run` makes each of a container's probes, and how their results are recorded.

use super::order::Grace;
use super::stage::{StageState, StepIds, clocked};
use crate::lifecycle::rules::Phase;
use crate::lifecycle::rules::probes::{self, Streak};
use crate::lifecycle::spec::{Check, Container};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// Failed attempts past this many are counted in the last that is kept.
const KEPT_ATTEMPTS: usize = 8;

/// Indexed by check.
#[derive(Default)]
pub struct Probes([Probing; 3]);

#[derive(Default)]
struct Probing {
    next: Option<Time>,
    /// When the attempt under way began.
    under_way: Option<Time>,
    streak: Streak,
}

impl Probes {
    pub fn next_deadline(&self) -> Option<Time> {
        self.0.iter().filter(|probing| probing.under_way.is_none()).filter_map(|probing| probing.next).min()
    }

    pub fn due(&mut self, container: &Container, phase: Phase, started: Time, now: Time) -> Vec<Check> {
        let checks = [Check::Startup, Check::Readiness, Check::Liveness].into_iter().zip(&mut self.0);
        let due = checks.filter_map(|(check, probing)| {
            // Readiness goes on being probed beside liveness.
            let active = probes::killer(phase) == Some(if check == Check::Startup { check } else { Check::Liveness });
            let Some(probe) = container.probe(check).filter(|_| active) else {
                probing.next = None;
                return None;
            };
            let next = *probing.next.get_or_insert(started + probe.initial_delay());
            (next <= now && probing.under_way.is_none()).then(|| {
                (probing.under_way, probing.next) = (Some(now), Some(now + probe.period()));
                check
            })
        });
        due.collect()
    }
}

impl StageState {
    pub fn probed(
        &mut self,
        ids: &mut StepIds,
        container: &Container,
        check: Check,
        failure: Option<String>,
        now: Time,
    ) {
        let probing = &mut self.container.probes.0[check as usize];
        let (Some(began), Some(probe)) = (probing.under_way.take(), container.probe(check)) else { return };
        let decided = probing.streak.decides(probe, failure.is_none(), 1);
        let phase = self.running().map_or(Some(Phase::Run), |running| Phase::of(&running.kind));
        if decided && failure.is_some() && phase.and_then(probes::killer) == Some(check) {
            (self.container.kill_reason, self.container.probes) = (Some(Grace::Probe(check)), Probes::default());
        } else if decided && failure.is_some() && phase == Some(Phase::Run) {
            // It was ready, and now has to become so again.
            self.begin(ids, kind::READINESS_PROBE, &container.name, now).describe_probe(probe);
        }
        let Some(step) = self.running().filter(|_| phase.and_then(probes::awaited) == Some(check)) else { return };
        let full = step.parts.len() >= KEPT_ATTEMPTS;
        match (failure, step.parts.last_mut()) {
            (Some(_), Some(last)) if full => {
                (last.count, last.end) = (last.count.saturating_add(1), Some(clocked(now)))
            }
            (Some(message), _) => {
                step.part(kind::PROBE_ATTEMPT, clocked(began), Some(clocked(now))).fail(reason::PROBE_FAILED, &message);
            }
            (None, last) if decided => {
                let waited =
                    began.since(last.map_or(step.start.best, |failed| failed.end_or(now))) > Micros::millis(20);
                self.end(now).filter(|_| waited).and_then(|step| probes::add_wait(step, None));
            }
            (None, _) => {}
        }
    }
}
