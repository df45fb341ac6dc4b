//! From the last container's readiness to the status that says Ready.

use super::EvidenceWindow;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::StatusObservation;
use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{Due, Wait};

/// The kubelet finding all containers ready.
pub fn of_containers(window: &EvidenceWindow<'_>, due: Due) -> Rest {
    let shown = window.pod.status.containers_ready.or(window.pod.status.ready);
    match window.decided(shown).filter(|_| window.delivered(shown).is_some()) {
        // A readiness probe's pass is that decision.
        Some(decided) if due.wait == Wait::StatusUpdate || decided.best < due.at.best => Rest::Decided(due.at),
        Some(decided) => Rest::Decided(decided),
        None => Rest::Awaited,
    }
}

pub fn of_gate(window: &EvidenceWindow<'_>, gate: &str, due: Due) -> Operation {
    let status = &window.pod.status;
    let opened = status.gates.get(gate).map(|&seen| StatusObservation::at(seen)).map(|shown| {
        status.overdue_since(shown).map_or(Bounds::signal(shown.seen, Source::Pods), |_| status.decided(shown))
    });
    let end = opened.filter(|end| end.best <= window.until).map(|end| end.not_before(due.at.best));
    Operation::new(kind::READINESS_GATE, gate, due.at, end)
}

pub fn of_pod(window: &EvidenceWindow<'_>) -> Rest {
    let ready = !window.under_way && window.delivered(window.pod.status.ready).is_some();
    if ready { Rest::Decided(Bounds::signal(window.until, Source::Pods)) } else { Rest::Awaited }
}
