//! From the last container's readiness to the status that says Ready.

use super::lane::{Handover, Lane};
use super::scene::Scene;
use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::moment::Moment;

/// The kubelet finding all containers ready.
pub fn draw_containers_ready(lane: &mut Lane, scene: &Scene<'_>) {
    let shown = scene.pod.status.containers_ready.or(scene.pod.status.ready).filter(|shown| scene.holds(shown.seen));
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
    let opened = scene.pod.status.gates.get(gate).filter(|&&opened| opened <= scene.until);
    let end = opened.map(|&opened| Moment::sharp(opened.max(lane.cursor.at), Source::Pods));
    lane.then(kind::READINESS_GATE, gate, end);
    if end.is_some() {
        lane.finish(Handover::StatusUpdate);
    }
}

pub fn draw_ready(lane: &mut Lane, scene: &Scene<'_>) {
    let ready = !scene.under_way && scene.pod.status.ready.is_some_and(|shown| scene.holds(shown.seen));
    if !ready {
        return lane.wait_until(None);
    }
    if scene.until > lane.cursor.at {
        lane.wait_until(Some(Moment::sharp(scene.until, Source::Pods)));
    }
    lane.pass();
}
