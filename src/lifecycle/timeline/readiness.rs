//! From the last container's readiness to the status that says Ready.

use super::lane::{Handover, Lane};
use super::scene::Scene;
use crate::lifecycle::evidence::Shown;
use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::moment::Moment;

/// The kubelet finding all containers ready.
pub fn draw_containers_ready(lane: &mut Lane, scene: &Scene<'_>) {
    let shown = scene.pod.status.containers_ready.or(scene.pod.status.ready);
    let shown = shown.filter(|_| scene.delivered(shown).is_some());
    if let Handover::Relist { noticed } = &mut lane.handover {
        *noticed = None;
    }
    match scene.decided(shown) {
        Some(decided) if lane.handover != Handover::StatusUpdate && decided.at > lane.cursor.at => {
            lane.wait_until(Some(decided))
        }
        Some(_) => {}
        None => return lane.wait_until(None),
    }
    lane.finish(Handover::StatusUpdate);
}

pub fn draw_gate(lane: &mut Lane, scene: &Scene<'_>, gate: &str) {
    let status = &scene.pod.status;
    let opened = status.gates.get(gate).map(|&seen| match status.overdue_since(Shown::at(seen)) {
        Some(_) => status.decided(Shown::at(seen)),
        None => Moment::sharp(seen, Source::Pods),
    });
    let end = opened.filter(|end| end.at <= scene.until).map(|end| Moment { at: end.at.max(lane.cursor.at), ..end });
    lane.then(kind::READINESS_GATE, gate, end);
    if end.is_some() {
        lane.finish(Handover::StatusUpdate);
    }
}

pub fn draw_ready(lane: &mut Lane, scene: &Scene<'_>) {
    let ready = !scene.under_way && scene.delivered(scene.pod.status.ready).is_some();
    if !ready {
        return lane.wait_until(None);
    }
    if scene.until > lane.cursor.at {
        lane.wait_until(Some(Moment::sharp(scene.until, Source::Pods)));
    }
    lane.pass();
}
