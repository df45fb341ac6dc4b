//! What a reported step must be. No error repeats the caller's text.

use tonic::Status;

use crate::api::ReportStepRequest;
use crate::lifecycle::fact::ReportedStep;
use crate::lifecycle::kind;
use crate::lifecycle::time::{Micros, Time};

const KIND_LIMIT: usize = 63;
const SUBJECT_LIMIT: usize = 128;
const ATTRIBUTE_LIMIT: usize = 16;
const KEY_LIMIT: usize = 64;
const VALUE_LIMIT: usize = 256;
const CLOCK_GRACE: Micros = Micros::seconds(1);
const KEY_PREFIX: &str = "podspan.reported.";

/// The step and its start.
pub fn step(request: &ReportStepRequest, now: Time) -> Result<(Time, ReportedStep), Status> {
    let ReportStepRequest { uid, namespace, name, kind, subject, start, end, attributes } = request;
    let by_name = uid.is_empty();
    require(
        namespace.is_empty() != by_name && name.is_empty() != by_name,
        "uid: give either uid, or both namespace and name",
    )?;
    require(is_well_formed(kind), "kind: must match [a-z][a-z0-9_.-]{0,62}")?;
    require(!is_reserved(kind), "kind: podspan uses this name itself; choose another, such as cni.ipam")?;
    require(
        is_plain(subject, SUBJECT_LIMIT),
        format!("subject: must be at most {SUBJECT_LIMIT} bytes, with no control characters"),
    )?;

    let start = Time::from(start.ok_or_else(|| Status::invalid_argument("start: is required"))?);
    let end = Time::from(end.ok_or_else(|| Status::invalid_argument("end: is required"))?);
    require(start <= end, "end: is before start")?;
    require(end <= now + CLOCK_GRACE, "end: is in the future; report a step once it has ended")?;

    require(attributes.len() <= ATTRIBUTE_LIMIT, format!("attributes: at most {ATTRIBUTE_LIMIT} are allowed"))?;
    require(
        attributes.keys().all(|key| !key.is_empty() && is_plain(key, KEY_LIMIT)),
        format!("attributes: a key must be 1 to {KEY_LIMIT} bytes, with no control characters"),
    )?;
    require(
        attributes.values().all(|value| value.len() <= VALUE_LIMIT),
        format!("attributes: a value must be at most {VALUE_LIMIT} bytes"),
    )?;
    let attributes = attributes.iter().map(|(key, value)| (format!("{KEY_PREFIX}{key}"), value.clone())).collect();
    Ok((start, ReportedStep { kind: kind.clone(), subject: subject.clone(), end, attributes }))
}

pub fn require(holds: bool, otherwise: impl Into<String>) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(otherwise)) }
}

fn is_well_formed(kind: &str) -> bool {
    kind.len() <= KIND_LIMIT
        && kind.starts_with(|first: char| first.is_ascii_lowercase())
        && kind.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'.' | b'-'))
}

fn is_reserved(name: &str) -> bool {
    kind::ALL.contains(&name) || kind::is_wait(name) || matches!(name, "stuck" | "pod.startup")
}

fn is_plain(text: &str, limit: usize) -> bool {
    text.len() <= limit && !text.contains(char::is_control)
}
