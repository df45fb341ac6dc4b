//! What a client may ask of the store, and why it may be refused, in either protocol.

use crate::api::{ListStartupsRequest, WatchStartupsRequest};
use crate::lifecycle::trace::{Outcome, TraceId};

use super::store::Record;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("outcome must be starting, ready, completed, failed or deleted")]
    UnknownOutcome,
    #[error("a trace id is 32 hexadecimal digits")]
    MalformedTraceId,
    #[error("no such startup is kept here: it ran on another node, or is older than --keep-startups allows")]
    NotKept,
    #[error("{0} such requests are open already: close one, or try again later")]
    Busy(usize),
    #[error("more than {0} requests in a second: try again later")]
    TooFast(u32),
    #[error("this stream was read too slowly and missed a startup: open it again")]
    Lagged,
}

/// Exact matches. An empty one matches everything.
#[derive(Debug, Default)]
pub struct Filter(ListStartupsRequest);

impl Filter {
    pub fn matches(&self, record: &Record) -> bool {
        let Self(wanted) = self;
        [
            (&wanted.namespace, &*record.namespace),
            (&wanted.pod, &*record.pod),
            (&wanted.workload, &*record.workload),
            (&wanted.outcome, record.outcome.name()),
        ]
        .iter()
        .all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
    }
}

impl TryFrom<ListStartupsRequest> for Filter {
    type Error = Refusal;

    fn try_from(request: ListStartupsRequest) -> Result<Self, Refusal> {
        let mut outcomes = Outcome::FINAL.into_iter().chain([Outcome::Starting]);
        let known = request.outcome.is_empty() || outcomes.any(|outcome| outcome.name() == request.outcome);
        known.then_some(Self(request)).ok_or(Refusal::UnknownOutcome)
    }
}

impl TryFrom<WatchStartupsRequest> for Filter {
    type Error = Refusal;

    fn try_from(request: WatchStartupsRequest) -> Result<Self, Refusal> {
        let WatchStartupsRequest { namespace, pod, workload, outcome } = request;
        ListStartupsRequest { namespace, pod, workload, outcome }.try_into()
    }
}

pub fn trace_id(text: &str) -> Result<TraceId, Refusal> {
    match u128::from_str_radix(text, 16) {
        Ok(number) if text.len() == 32 && !text.starts_with('+') => Ok(TraceId(number.to_be_bytes())),
        _ => Err(Refusal::MalformedTraceId),
    }
}
