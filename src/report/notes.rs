//! What a startup's heading and a step's row say beyond names and times.

use crate::api::{Startup, Step};
use crate::lifecycle::{key, kind};

use super::style::{BAD, Ink, WAIT};
use super::text::duration;

pub fn of_startup(startup: &Startup) -> Vec<(Ink, String)> {
    let Startup { trigger, first_trace_id, sandbox_failures, omitted_steps, reason, .. } = startup;
    let notes = [
        startup.stuck.then(|| (BAD, if startup.end.is_none() { "stuck" } else { "was stuck" }.to_owned())),
        (!reason.is_empty()).then(|| (BAD, format!("failing: {reason}"))),
        (*sandbox_failures > 0).then(|| (BAD, format!("sandbox failures: {sandbox_failures}"))),
        (!trigger.is_empty()).then(|| (WAIT, format!("restart: {trigger}"))),
        (!first_trace_id.is_empty() && !trigger.is_empty()).then(|| (WAIT, format!("first {first_trace_id}"))),
        startup.reconstructed.then(|| (WAIT, "rebuilt after a gap".to_owned())),
        startup.clock_skew_seconds.map(|skew| (WAIT, format!("API server's clock {} ahead", duration(skew)))),
        (*omitted_steps > 0).then(|| (WAIT, format!("steps omitted: {omitted_steps}"))),
    ];
    notes.into_iter().flatten().collect()
}

/// What was pulled, whose pull was ahead in the queue, or where a container's time went.
pub fn of_step(step: &Step) -> Option<String> {
    let attribute = |key: &str| step.attributes.get(key);
    match &*step.kind {
        kind::PULL => {
            let bytes: u64 = attribute(key::IMAGE_SIZE_BYTES)?.parse().ok()?;
            Some(format!("{:.1} MB, {}", bytes as f64 / 1e6, attribute("container.image.name")?))
        }
        kind::WAIT_PULL_QUEUE => {
            let image = attribute(key::AHEAD_IMAGE)?;
            Some(match attribute(key::POD_AHEAD) {
                Some(pod) => format!("behind {pod}, pulling {image}"),
                None => format!("behind {image}"),
            })
        }
        kind::SCHEDULE_UNSCHEDULABLE => attribute(key::UNSCHEDULABLE_MESSAGE).cloned(),
        kind::WAIT_CREATE => attribute("podspan.refusal.message").cloned(),
        kind::STOP => attribute(key::KILLED).map(|_| "killed at the end of the grace period".to_owned()),
        _ => where_the_time_went(step),
    }
}

fn where_the_time_went(step: &Step) -> Option<String> {
    let seconds = |key: &str| step.attributes.get(key)?.parse::<f64>().ok();
    let stalls = [
        (key::CPU_THROTTLED_SECONDS, "at its CPU limit"),
        (key::CPU_STARVED_SECONDS, "waiting for a CPU"),
        (key::IO_STALLED_SECONDS, "waiting for the disk"),
        (key::MEMORY_STALLED_SECONDS, "short of memory"),
    ];
    let used = seconds(key::CPU_USED_SECONDS)?;
    let stalls = stalls.into_iter().filter_map(|(key, words)| Some((seconds(key)?, words)));
    let mut parts: Vec<_> = [(used, "computing")].into_iter().chain(stalls).collect();
    let whole = seconds(key::CPU_MEASURED_SECONDS)?;
    let rest = whole - parts.iter().map(|(time, _)| time).sum::<f64>();
    // Less than this may only be the time since the last sample.
    parts.extend((rest > (whole / 8.0).max(0.6)).then_some((rest, "asleep or waiting on something else")));
    let parts: Vec<_> = parts
        .into_iter()
        .filter(|(time, _)| *time >= 0.25)
        .map(|(time, words)| format!("{time:.1} s {words}"))
        .collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
