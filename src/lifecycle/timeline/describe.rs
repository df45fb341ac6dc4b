//! The attributes that a person needs in order to act on a step.

use super::lane::Draft;
use crate::lifecycle::evidence::{Ended, VolumeEvidence};
use crate::lifecycle::fact::Source;
use crate::lifecycle::reason;
use crate::lifecycle::spec::{PodSpec, Probe, Volume};

pub const KILLED_BY_PROBE: &str = "killed after its startup probe failed";

/// `found` is its directory, and what that showed.
pub fn volume(step: &mut Draft, volume: &Volume, found: Option<(&String, &VolumeEvidence)>) {
    let driver = found.and_then(|(_, seen)| seen.driver.as_deref()).or(volume.driver.as_deref());
    let persistent = found.filter(|_| volume.claim.is_some()).map(|(directory, _)| directory.as_str());
    step.set("k8s.volume.name", &*volume.name).set("k8s.volume.type", &*volume.kind);
    step.set_known("container.csi.plugin.name", driver);
    step.set_known("k8s.persistentvolumeclaim.name", volume.claim.as_deref());
    step.set_known("k8s.persistentvolume.name", persistent);
}

pub fn sandbox(step: &mut Draft, spec: &PodSpec) {
    step.set_known("podspan.runtime_class", spec.runtime_class.as_deref());
    step.set_known("podspan.host_network", spec.host_network.then_some(true));
}

pub fn probe(step: &mut Draft, probe: Probe) {
    step.set("podspan.handler", probe.handler.name());
    step.set_known("podspan.probe.port", probe.handler.port().map(i64::from));
    for (key, value) in [
        ("podspan.probe.initial_delay_seconds", probe.initial_delay_seconds),
        ("podspan.probe.period_seconds", probe.period_seconds),
        ("podspan.probe.timeout_seconds", probe.timeout_seconds),
        ("podspan.probe.success_threshold", probe.success_threshold),
        ("podspan.probe.failure_threshold", probe.failure_threshold),
    ] {
        step.set(key, i64::from(value));
    }
}

pub fn exit(step: &mut Draft, exit: &Ended, failed: bool) {
    let known = exit.moment.source != Source::Inferred;
    step.set_known("process.exit.code", known.then_some(i64::from(exit.code)));
    if failed {
        let why = if exit.reason == "OOMKilled" { reason::OUT_OF_MEMORY } else { reason::EXITED };
        step.fail(why, &if known { format!("exit code {}", exit.code) } else { String::new() });
    }
}
