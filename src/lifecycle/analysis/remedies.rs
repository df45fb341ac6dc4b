//! The changes that let a pod start at all. They follow from its findings, and predict no saving.

use super::edits::{field, for_container, more_cpu};
use super::findings::Diagnosis;
use super::words;
use crate::lifecycle::code;
use crate::lifecycle::rules::Unit;
use crate::lifecycle::spec::{Check, Container, Handler, PodSpec};
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::{Advice, Saving, Value};

/// The time to start that is advised for a container which was killed before it could show how long it needs.
const TIME_TO_START: u32 = 300;
const LEAST_TIMEOUT: u32 = 5;

/// `cores` tells how many a container tried to use.
pub fn give(spec: &PodSpec, found: &[Diagnosis], cores: impl Fn(usize) -> f64) -> Vec<Advice> {
    let remedy = |diagnosis: &Diagnosis| match diagnosis.unit? {
        Unit::Container(index) if !spec.containers[index].injected => {
            let hopeless = found.iter().any(|it| it.unit == diagnosis.unit && it.hopeless);
            match diagnosis.finding.code {
                code::OUT_OF_MEMORY => more_memory(spec, index),
                code::LIVENESS_KILL | code::STARTUP_PROBE_KILL if hopeless => None,
                code::LIVENESS_KILL => spare_from_liveness(spec, index),
                code::STARTUP_PROBE_KILL => longer_startup_probe(spec, index),
                code::PROBE_TIMEOUT => longer_timeout(spec, index, diagnosis.check?),
                code::CPU_THROTTLED if diagnosis.standing => {
                    let saving = Some(Saving::up_to(diagnosis.finding.time, diagnosis.finding.time));
                    Some(Advice { saving, ..more_cpu(spec, index, cores(index))? })
                }
                _ => None,
            }
        }
        Unit::Volume(index) if diagnosis.finding.code == code::CLAIM_USED_TWICE => {
            let summary = "Name the claim in one volume, and mount that twice, with a subPath if the two should differ";
            Some(Advice::new("merge_volumes", &spec.volumes[index].name, "spec.volumes".into(), summary.into()))
        }
        _ => None,
    };
    let mut advice: Vec<Advice> = found.iter().filter_map(remedy).collect();
    // If the answers are only late, more time to start would just put the kills off.
    advice.sort_by_key(|advice| !["memory_limit", "probe_timeout"].contains(&advice.change));
    advice
}

pub fn more_memory(spec: &PodSpec, index: usize) -> Option<Advice> {
    let Container { name, memory_limit, memory_request, injected, .. } = &spec.containers[index];
    let limit = memory_limit.filter(|_| !injected)?;
    let (now, more) = (words::memory(limit), words::memory(limit.saturating_mul(2)));
    let summary = format!("Raise the memory limit of {name} to {more} (now {now})");
    // A request that was left out would rise with the limit, and the pod might no longer fit.
    let request = words::memory(memory_request.unwrap_or(limit));
    let settings = [("resources.limits.memory", more.into()), ("resources.requests.memory", request.into())];
    let caution = "podspan cannot see how much it needs, so this doubles the limit. The patch keeps today's request, \
                   so the pod is Burstable. If it was the node that ran short, raise the request instead";
    Some(for_container(spec, index, "memory_limit", summary, settings).with_caution(caution))
}

fn spare_from_liveness(spec: &PodSpec, index: usize) -> Option<Advice> {
    let Container { name, liveness_probe, startup_probe, .. } = &spec.containers[index];
    let probe = (*liveness_probe)?;
    let seconds = time_to_start(probe.tolerance());
    let caution = format!("A container that hangs as it starts is restarted only after {seconds} s");
    let advice = match probe.handler {
        Handler::Tcp { port } if startup_probe.is_none() && !probe.elsewhere => {
            let summary = format!(
                "Give {name} a startupProbe on port {port} that allows {seconds} s. Its liveness probe then waits for that"
            );
            let settings = [
                ("startupProbe.tcpSocket.port", i64::from(port).into()),
                ("startupProbe.periodSeconds", 1.into()),
                ("startupProbe.failureThreshold", i64::from(seconds).into()),
            ];
            let advice = for_container(spec, index, "add_startup_probe", summary, settings);
            Advice { field: field(spec, index, "startupProbe"), ..advice.with_caution(&caution) }
        }
        // The check's command, path or headers may hold a secret, so podspan has not kept them and cannot copy them.
        _ => {
            let summary = format!(
                "Give {name} a startupProbe with the same check as its livenessProbe, or set the livenessProbe's initialDelaySeconds to {seconds} (now {})",
                probe.initial_delay_seconds
            );
            let settings = [("livenessProbe.initialDelaySeconds", i64::from(seconds).into())];
            let caution = format!(
                "The patch sets the delay, as podspan keeps no copy of the check. It is generous, because the kills hide \
                 how long {name} needs: a container that hangs in its first {seconds} s is restarted only then"
            );
            for_container(spec, index, "add_startup_probe", summary, settings).with_caution(&caution)
        }
    };
    Some(advice)
}

fn longer_startup_probe(spec: &PodSpec, index: usize) -> Option<Advice> {
    let (name, probe) = (&spec.containers[index].name, spec.containers[index].startup_probe?);
    let seconds = time_to_start(probe.tolerance());
    let (now, threshold) = (probe.failure_threshold, seconds.div_ceil(probe.period_seconds.max(1)));
    let summary = format!(
        "In the startupProbe of {name}, set failureThreshold to {threshold} (now {now}), which allows {seconds} s"
    );
    let settings = [("startupProbe.failureThreshold", i64::from(threshold).into())];
    let caution = "This helps only if it is slow to start. One that hangs is restarted that much later";
    Some(for_container(spec, index, "probe_threshold", summary, settings).with_caution(caution))
}

fn longer_timeout(spec: &PodSpec, index: usize, check: Check) -> Option<Advice> {
    let (name, now) = (&spec.containers[index].name, spec.containers[index].probe(check)?.timeout_seconds);
    let (which, timeout) = (check.name(), now.saturating_mul(3).max(LEAST_TIMEOUT));
    let summary = format!("In the {which}Probe of {name}, set timeoutSeconds to {timeout} (now {now})");
    let settings = [(&*format!("{which}Probe.timeoutSeconds"), Value::from(i64::from(timeout)))];
    let caution = "podspan cannot see how late the answer comes. A container that has become this slow will pass too";
    Some(for_container(spec, index, "probe_timeout", summary, settings).with_caution(caution))
}

fn time_to_start(allowed: Micros) -> u32 {
    u32::try_from(allowed.times(2).0 / Micros::SECOND.0).unwrap_or(u32::MAX).max(TIME_TO_START)
}
