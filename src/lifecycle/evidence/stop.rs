//! What is known about a pod's end, beside the exits that its containers' evidence holds.

use std::collections::BTreeMap;

use super::named;
use crate::lifecycle::bounds::{Bounds, keep_first};
use crate::lifecycle::fact::{ContainerStage, Deletion, Fact, Phase, PodStatus, VolumeStage, What};
use crate::lifecycle::rules::delays::RELIST;
use crate::lifecycle::time::{Micros, Time};

/// Of a container's execs, this many are kept from before the deletion, and as many from after it.
const EXEC_LIMIT: usize = 3;

#[derive(Debug, Default)]
pub struct StopEvidence {
    /// Unset for a pod that had already finished when it was deleted.
    pub request: Option<StopRequest>,
    /// When the kubelet reported its phase as final.
    pub finished: Option<Time>,
    /// When the kubelet let it go, or it left the API.
    pub released: Option<Time>,
    /// By container, oldest first.
    pub execs: BTreeMap<String, Vec<Exec>>,
    /// By directory: when each was removed.
    pub volumes: BTreeMap<String, Option<Time>>,
    /// The kubelet had sent a status so shortly before the request that it may not have begun at once.
    pub was_syncing: bool,
    /// It was Pending, so the sync that the kubelet had to end first may have been in a long call, such as a pull.
    pub was_pending: bool,
    last_status: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub struct StopRequest {
    pub at: Bounds,
    pub grace: Micros,
    /// It left the API without waiting for the kubelet.
    pub forced: bool,
}

#[derive(Debug)]
pub struct Exec {
    id: String,
    pub began: Bounds,
    pub ended: Option<(Bounds, i32)>,
}

impl StopEvidence {
    pub fn note(&mut self, fact: &Fact) {
        match &fact.what {
            What::Status(status) => self.note_status(fact.at, status),
            What::PodGone => keep_first(&mut self.released, fact.at),
            What::Container { name, stage, .. } => self.note_exec(name, Bounds::signal(fact.at, fact.source), stage),
            What::Volume { directory, stage: stage @ (VolumeStage::Held | VolumeStage::Removed) } => {
                if let Some(removed) = self.request.and_then(|_| named(&mut self.volumes, directory)) {
                    *removed = removed.or((*stage == VolumeStage::Removed).then_some(fact.at));
                }
            }
            _ => {}
        }
    }

    fn note_status(&mut self, seen: Time, status: &PodStatus) {
        if matches!(status.phase, Phase::Succeeded | Phase::Failed) {
            keep_first(&mut self.finished, seen);
        }
        if self.request.is_none() {
            let recent = self.last_status.replace(seen).is_none_or(|before| seen.since(before) < RELIST.times(2));
            self.was_pending = status.phase == Phase::Pending;
            self.was_syncing = recent || self.was_pending;
        }
        let Some(Deletion { requested, grace }) = status.deletion else { return };
        let forced = grace == Micros::ZERO;
        match &mut self.request {
            // A finalizer may keep the object long after this.
            _ if self.finished.is_some() => self.released = self.released.or(forced.then_some(seen)),
            Some(request) if forced => request.forced = true,
            Some(request) => request.grace = request.grace.min(grace),
            None => self.request = Some(StopRequest { at: Bounds::shown(requested, seen), grace, forced }),
        }
    }

    fn note_exec(&mut self, container: &str, at: Bounds, stage: &ContainerStage) {
        match stage {
            ContainerStage::ExecBegun { exec } => {
                let Some(execs) = named(&mut self.execs, container) else { return };
                if self.request.is_none() && execs.len() >= EXEC_LIMIT {
                    execs.remove(0);
                }
                if execs.len() < 2 * EXEC_LIMIT && execs.iter().all(|known| known.id != *exec) {
                    execs.push(Exec { id: exec.clone(), began: at, ended: None });
                }
            }
            ContainerStage::ExecEnded { exec, code, .. } => {
                let known = self.execs.get_mut(container).into_iter().flatten().find(|known| known.id == *exec);
                known.into_iter().for_each(|known| known.ended = Some((at, *code)));
            }
            _ => {}
        }
    }
}
