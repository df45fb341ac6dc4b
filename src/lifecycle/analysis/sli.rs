//! The official pod startup SLI: creation until every container has started, less pulls and init runs.

use crate::lifecycle::kind;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::startup::Step;
use crate::lifecycle::time::{Micros, Time};

const STATELESS_VOLUMES: [&str; 5] = ["secret", "configMap", "downwardAPI", "emptyDir", "projected"];
const SUBTRACTED: [&str; 3] = [kind::PULL, kind::WAIT_PULL_QUEUE, kind::INIT];

/// A claim needs another component to act, and a static pod has no creation in the API.
pub fn is_eligible(spec: &PodSpec) -> bool {
    let stateless = spec.volumes.iter().all(|volume| STATELESS_VOLUMES.contains(&&*volume.kind));
    stateless && spec.claims.is_empty() && spec.mirror.is_none()
}

/// `steps` are sorted by start.
pub fn measure(created: Time, all_started: Time, steps: &[Step]) -> Micros {
    let mut covered_until = created;
    let mut subtracted = Micros::ZERO;
    for step in steps.iter().filter(|step| SUBTRACTED.contains(&&*step.kind)) {
        let end = step.end.unwrap_or(all_started).min(all_started);
        subtracted = subtracted + end.since(step.start.max(covered_until));
        covered_until = covered_until.max(end);
    }
    all_started.since(created) - subtracted
}
