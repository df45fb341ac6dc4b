//! When a container's probes are due, and what their results add up to.

use super::container::pass;
use super::order::{Check, Grace};
use super::slot::{Slot, moment};
use crate::lifecycle::rules::{Milestone, Phase};
use crate::lifecycle::spec::{Container, Probe, Role};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// Failed attempts past this many are counted in the last that is kept.
const KEPT_ATTEMPTS: usize = 8;
const CHECKS: [Check; 3] = [Check::Startup, Check::Readiness, Check::Liveness];

/// Indexed by check.
#[derive(Default)]
pub struct Probes([Probing; 3]);

#[derive(Default)]
struct Probing {
    next: Option<Time>,
    /// When the attempt under way began.
    under_way: Option<Time>,
    /// The latest result, and how often in a row it has come.
    streak: (bool, u32),
}

fn settings(container: &Container, check: Check) -> Option<Probe> {
    match check {
        Check::Startup => container.startup_probe,
        Check::Readiness => container.readiness_probe,
        Check::Liveness => container.liveness_probe,
    }
}

impl Probes {
    pub fn next_deadline(&self) -> Option<Time> {
        self.0.iter().filter(|probing| probing.under_way.is_none()).filter_map(|probing| probing.next).min()
    }

    /// `phase` is unset once the container is ready.
    pub fn due(
        &mut self,
        container: &Container,
        phase: Option<Phase>,
        started: Time,
        now: Time,
    ) -> impl Iterator<Item = Check> {
        CHECKS.into_iter().zip(&mut self.0).filter_map(move |(check, probing)| {
            let active = match check {
                Check::Startup => phase == Some(Phase::StartupProbe),
                _ => container.role != Role::Init && phase.is_none_or(|phase| phase > Phase::StartupProbe),
            };
            let Some(probe) = settings(container, check).filter(|_| active) else {
                probing.next = None;
                return None;
            };
            let next = *probing.next.get_or_insert(started + Micros::seconds(probe.initial_delay_seconds.into()));
            (next <= now && probing.under_way.is_none()).then(|| {
                (probing.under_way, probing.next) =
                    (Some(now), Some(now + Micros::seconds(probe.period_seconds.into())));
                check
            })
        })
    }
}

pub fn answered(slot: &mut Slot, container: &Container, check: Check, failure: Option<String>, now: Time) {
    let probing = &mut slot.life.probes.0[check as usize];
    let (Some(began), Some(probe)) = (probing.under_way.take(), settings(container, check)) else { return };
    let passed = failure.is_none();
    probing.streak = (passed, if probing.streak.0 == passed { probing.streak.1.saturating_add(1) } else { 1 });
    let decided = probing.streak.1 >= if passed { probe.success_threshold } else { probe.failure_threshold };

    let step = slot.running_step().filter(|step| check != Check::Liveness && step.kind != kind::TEARDOWN);
    match (step, failure) {
        (Some(step), Some(message)) => {
            let full = step.children.len() >= KEPT_ATTEMPTS;
            match step.children.last_mut().filter(|_| full) {
                Some(last) => (last.count, last.end) = (last.count.saturating_add(1), Some(moment(now))),
                None => {
                    _ = step
                        .part(kind::PROBE_ATTEMPT, moment(began), Some(moment(now)))
                        .fail(reason::PROBE_FAILED, &message)
                }
            }
        }
        (Some(step), None) if decided => {
            let since = step.children.last().and_then(|failed| failed.end).unwrap_or(step.start);
            if began.since(since.at) > Micros::millis(20) {
                step.part(kind::WAIT_PROBE, since, Some(moment(now)));
            }
            slot.end(moment(now));
            pass(slot);
        }
        _ => {}
    }

    if decided && !passed {
        if check != Check::Readiness {
            (slot.life.condemned, slot.life.probes) = (Some(Grace::Probe(check)), Probes::default());
        } else if slot.life.phase().is_none() {
            slot.life.return_to(Phase::ReadinessProbe);
            let lane = slot.lane();
            lane.withdraw(Milestone::Done);
            lane.cursor = moment(now);
        }
    }
}
