//! The finding `source_down`: the answer is coarse for lack of a source.

use super::findings::{Circumstances, Diagnosis, is_a_pass, of_the_pod};
use super::words;
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::PodAttempt;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{code, key, kind};

/// A step that is shorter needs no explaining.
const SLOW: Micros = Micros::seconds(10);

/// For a slow step that nothing explains: the sources that would have told more.
pub fn of_a_step(operation: &Operation, now: Time, around: &Circumstances<'_>) -> Option<Diagnosis> {
    // The wait for the probe itself needs no further source.
    let waiting = operation.parts.iter().find(|part| is_a_pass(part)).map(|wait| wait.start.best);
    let time = Some(waiting.unwrap_or(operation.end_or(now)).since(operation.start.best)).filter(|&it| it >= SLOW)?;
    let helpful: &[Source] = match &*operation.kind {
        kind::STARTUP_PROBE | kind::READINESS_PROBE => &[Source::Cgroups, Source::Ports, Source::Events],
        kind::INIT | kind::POST_START => &[Source::Cgroups],
        kind::WAIT_UNEXPLAINED => &[Source::Cri, Source::Files, Source::Events],
        _ => return None,
    };
    let down: Vec<Source> = helpful.iter().copied().filter(|it| around.sources_down.contains(it)).collect();
    let step = format!("{} {}", operation.kind, operation.subject);
    let summary = format!(
        "podspan cannot explain {} s of {}, because these sources are off or down: {}",
        words::seconds(time),
        step.trim_end(),
        lacking(&down)
    );
    Some(of_the_pod(code::SOURCE_DOWN, down.first()?.name(), time, summary))
}

/// For any startup, however quick: the sources that it needed, and that should work and do not.
pub fn of_the_startup(attempts: &[PodAttempt], around: &Circumstances<'_>) -> Option<Diagnosis> {
    let steps = || attempts.iter().flat_map(|attempt| attempt.stages.iter().flatten()).flat_map(|stage| &stage.steps);
    let needed = |source: &Source| match source {
        Source::Cri | Source::Files => true,
        Source::Ports => steps().any(|step| step.attribute(key::PROBE_PORT).is_some()),
        Source::Events => steps().any(|step| step.failure.is_some()),
        _ => false,
    };
    let broken: Vec<Source> = around.sources_broken.iter().copied().filter(needed).collect();
    let (first, now) = (broken.first()?, attempts.last()?.until);
    let unexplained = steps().filter(|step| step.kind == kind::WAIT_UNEXPLAINED);
    let longest = unexplained.map(|step| step.end_or(now).since(step.start.best)).max().unwrap_or_default();
    let summary = format!(
        "This timeline is coarse, because podspan cannot see {} on the node. `podspan status` names the cure",
        lacking(&broken)
    );
    Some(of_the_pod(code::SOURCE_DOWN, first.name(), longest, summary))
}

fn lacking(sources: &[Source]) -> String {
    let lacks = sources.iter().map(|source| match source {
        Source::Cgroups => "CPU use and memory kills (cgroups)",
        Source::Ports => "open ports (ports)",
        Source::Events => "the kubelet's errors (events)",
        Source::Files => "volumes and networks (files)",
        _ => "sandboxes and pulls (cri)",
    });
    lacks.collect::<Vec<_>>().join(", ")
}
