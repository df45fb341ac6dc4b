//! The official pod startup SLI: creation until every container has started, less scheduling, pulls and init runs.

use crate::lifecycle::kind;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Outcome;

const STATELESS_VOLUMES: [&str; 5] = ["secret", "configMap", "downwardAPI", "emptyDir", "projected"];
/// The SLI is for pods that can be scheduled at once, so a wait for a gate or for room is not part of it.
const SUBTRACTED: [&str; 4] = [kind::SCHEDULE, kind::PULL, kind::WAIT_PULL_QUEUE, kind::INIT];

/// Unset for a startup that the SLI leaves out. `started` tells when a container had started.
pub fn measure(startup: &Startup, started: impl Fn(usize) -> Option<Time>) -> Option<Micros> {
    let spec = &startup.subject.spec;
    let stateless = spec.volumes.iter().all(|volume| STATELESS_VOLUMES.contains(&&*volume.kind));
    // A claim needs another component to act, and a static pod has no creation in the API.
    let eligible = stateless && spec.claims.is_empty() && spec.mirror.is_none();
    if !eligible || startup.outcome != Outcome::Ready || startup.subject.restart.is_some() {
        return None;
    }
    let all_started = (0..spec.containers.len()).map(started).reduce(|one, other| Some(one?.max(other?)))??;
    let created = spec.created.min(startup.start);
    let (mut covered_until, mut subtracted) = (created, Micros::ZERO);
    for step in startup.steps.iter().filter(|step| SUBTRACTED.contains(&&*step.kind)) {
        let end = step.end.unwrap_or(all_started).min(all_started);
        subtracted = subtracted + end.since(step.start.max(covered_until));
        covered_until = covered_until.max(end);
    }
    Some(all_started.since(created) - subtracted)
}
