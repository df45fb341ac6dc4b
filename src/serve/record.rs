//! A trace as the stores hold it: the API's message, and what it is found by.

use bytes::Bytes;
use prost::Message;

use crate::api;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::{Outcome, Subject, Trace, TraceId};

#[derive(Clone)]
pub(super) struct Record {
    pub uid: Box<str>,
    pub namespace: Box<str>,
    pub pod: Box<str>,
    pub workload: Box<str>,
    pub outcome: Outcome,
    pub stuck: bool,
    pub findings: Box<[Box<str>]>,
    pub trace_id: TraceId,
    pub start: Time,
    /// A hash of all that does not change merely as time passes.
    pub gist: u64,
    pub encoded: Bytes,
}

impl Record {
    pub fn new(trace: &Trace<impl Subject>, encoded: Vec<u8>, gist: u64) -> Self {
        let (uid, pod) = trace.subject.pod().map(|(uid, spec)| (uid, &*spec.name)).unwrap_or_default();
        Self {
            uid: uid.into(),
            namespace: trace.subject.namespace().into(),
            pod: pod.into(),
            workload: trace.subject.workload_name().into(),
            outcome: trace.outcome,
            stuck: trace.stuck,
            findings: trace.findings.iter().map(|finding| finding.code.into()).collect(),
            trace_id: trace.trace_id,
            start: trace.start,
            encoded: encoded.into(),
            gist,
        }
    }

    /// Of a startup or a termination that an earlier agent encoded.
    pub fn of_finished(encoded: Bytes) -> Option<Self> {
        let trace = api::Startup::decode(encoded.clone()).ok()?;
        let pod = trace.pod?;
        Some(Self {
            workload: pod.workload_or_name().into(),
            uid: pod.uid.into(),
            namespace: pod.namespace.into(),
            pod: pod.name.into(),
            outcome: Outcome::FINAL.into_iter().chain([Outcome::Stopped]).find(|it| it.name() == trace.outcome)?,
            stuck: trace.stuck,
            findings: trace.findings.into_iter().map(|finding| finding.code.into()).collect(),
            trace_id: trace.trace_id.parse().ok()?,
            start: trace.start?.into(),
            gist: 0,
            encoded,
        })
    }
}
