//! Preparing one ResourceClaim's devices. The kubelet writes its checkpoint before each attempt, and once more when
//! all of the pod's drivers have succeeded.

use super::window::{Warnings, failed_unseen};
use super::{EvidenceWindow, lags};
use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN};
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Due, Wait, delays};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{key, kind, reason};

pub fn operations(
    window: &EvidenceWindow<'_>,
    claim: &str,
    due: Due,
    followed: Option<Time>,
) -> (Vec<Operation>, Rest) {
    let warnings = window.warnings(|warning| warning.reason == "FailedPrepareDynamicResources");
    let seen = window.pod.claims.get(claim);
    let listed = seen.and_then(|seen| seen.listed);
    if listed.is_none() && warnings.is_none() {
        return (Vec::new(), if due.wait == Wait::Unobserved { Rest::Unobserved } else { Rest::Awaited });
    }

    // Of the checkpoints that were written in a gap, only the latest is left.
    let listed = listed.filter(|&listed| !window.missed(Source::Files, due.at.best, listed));
    let gauge = window.set_up_gauge();
    let called = |written: Time| lags::CHECKPOINT.after(Bounds::file(written), gauge);
    let first = listed.map_or(due.at.or_at(due.at.latest + delays::VOLUME_POLL), called);
    let until = followed.map_or(Time::MIN, |followed| followed + SIGNAL_MARGIN);
    let mut checkpoints = window.node.checkpoints(listed.unwrap_or(due.at.best) + Micros(1), until);
    let end = followed.map(|followed| checkpoints.next().map_or(followed, |written| written.min(followed)));
    let end = end.map(|written| lags::CHECKPOINT.before(Bounds::file(written), gauge));
    // No call outlasts its timeout, so a checkpoint after that is a second attempt's. Other pods write them too.
    let retry = checkpoints.next().map(called);
    let timed_out = retry.is_some_and(|retry| retry.best.since(first.best) > delays::DRA_TIMEOUT);

    let mut operations = Vec::new();
    if warnings.is_some() || timed_out {
        let Warnings { count, message, .. } = warnings.unwrap_or_default();
        let failed = operations.push_mut(failed_unseen(kind::DRA, claim, first, first.latest + Micros::SECOND));
        failed.fail(reason::classify(kind::DRA, message), message).count = count.max(1);
        let start = end.map(|end| retry.unwrap_or(end).or_at(end.best - Micros::SECOND));
        operations.extend(start.map(|start| Operation::new(kind::DRA, claim, start, end)));
    } else {
        // A failure whose Event was not read leaves only its retry's checkpoint, which may as well be another pod's.
        let start = retry
            .filter(|retry| retry.best.since(first.best) > delays::RELIST)
            .map_or(first, |it| first.or_at(it.best));
        operations.push(Operation::new(kind::DRA, claim, start, end));
    }
    let drivers = seen.map(|seen| seen.drivers.iter().map(String::as_str).collect::<Vec<_>>().join(","));
    operations.iter_mut().for_each(|operation| _ = operation.set_known(key::DRA_DRIVER, drivers.as_deref()));
    (operations, Rest::Awaited)
}
