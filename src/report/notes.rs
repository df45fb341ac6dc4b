//! What a startup's heading and a step's row say beyond names and times.

use crate::api::{Startup, Step};
use crate::lifecycle::kind;

use super::style::{BAD, Ink, WAIT};
use super::text::duration;

pub fn of_startup(startup: &Startup) -> Vec<(Ink, String)> {
    let Startup { trigger, first_trace_id, sandbox_failures, omitted_steps, reason, .. } = startup;
    let notes = [
        startup.stuck.then(|| (BAD, if startup.end.is_none() { "stuck" } else { "was stuck" }.to_owned())),
        (!reason.is_empty()).then(|| (BAD, format!("failing: {reason}"))),
        (*sandbox_failures > 0).then(|| (BAD, format!("sandbox failures: {sandbox_failures}"))),
        (!trigger.is_empty()).then(|| (WAIT, format!("restart: {trigger}"))),
        (!first_trace_id.is_empty()).then(|| (WAIT, format!("first {first_trace_id}"))),
        startup.reconstructed.then(|| (WAIT, "rebuilt after a gap".to_owned())),
        startup.clock_skew_seconds.map(|skew| (WAIT, format!("API server's clock {} ahead", duration(skew)))),
        (*omitted_steps > 0).then(|| (WAIT, format!("steps omitted: {omitted_steps}"))),
    ];
    notes.into_iter().flatten().collect()
}

/// What was pulled, or whose pull was ahead in the queue.
pub fn of_step(step: &Step) -> Option<String> {
    let attribute = |key: &str| step.attributes.get(key);
    match &*step.kind {
        kind::PULL => {
            let bytes: u64 = attribute("podspan.image.size_bytes")?.parse().ok()?;
            Some(format!("{:.1} MB, {}", bytes as f64 / 1e6, attribute("container.image.name")?))
        }
        kind::WAIT_PULL_QUEUE => {
            let image = attribute("podspan.ahead.image")?;
            Some(match attribute("podspan.ahead.pod") {
                Some(pod) => format!("behind {pod}, pulling {image}"),
                None => format!("behind {image}"),
            })
        }
        _ => None,
    }
}
