//! What a client may ask of the store, and why it may be refused, in either protocol.

use bytes::Bytes;
use prost::{DecodeError, Message};
use serde::Serialize;

use crate::api::{ListStartupsRequest, Rollout, Startup, Step, WatchStartupsRequest};
use crate::lifecycle::trace::{Outcome, TraceId};

use super::record::Record;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("outcome must be one of {0}")]
    UnknownOutcome(String),
    #[error("{0:.300}")]
    MalformedQuery(String),
    #[error("a trace id is 32 hexadecimal digits")]
    MalformedTraceId,
    #[error(
        "no such startup is kept here: it ran on another node, or is older than --history-bytes and --keep-startups allow"
    )]
    NotKept,
    #[error("{0} such requests are open already: close one, or try again later")]
    Busy(usize),
    #[error("more than {0} requests in a second: try again later")]
    TooFast(u32),
    #[error("this stream was read too slowly and missed a startup: open it again")]
    Lagged,
}

/// A kind of trace as the API lists it.
pub trait Listed: Message + Serialize + Default + 'static {
    fn steps(&mut self) -> &mut Vec<Step>;

    fn shaped(encoded: Bytes, brief: bool) -> Result<Self, DecodeError> {
        let mut message = Self::decode(encoded)?;
        message.steps().retain(|_| !brief);
        Ok(message)
    }
}

impl Listed for Startup {
    fn steps(&mut self) -> &mut Vec<Step> {
        &mut self.steps
    }
}

impl Listed for Rollout {
    fn steps(&mut self) -> &mut Vec<Step> {
        &mut self.steps
    }
}

/// Exact matches. An empty one matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter(ListStartupsRequest);

impl Filter {
    /// `outcomes` are those that the listed kind of trace can have.
    pub fn new(request: ListStartupsRequest, outcomes: &[Outcome]) -> Result<Self, Refusal> {
        let names = || outcomes.iter().map(|outcome| outcome.name());
        let known = request.outcome.is_empty() || names().any(|name| name == request.outcome);
        known.then_some(Self(request)).ok_or_else(|| Refusal::UnknownOutcome(names().collect::<Vec<_>>().join(", ")))
    }

    pub fn matches(&self, record: &Record) -> bool {
        let Self(wanted) = self;
        let texts = [
            (&wanted.namespace, &*record.namespace),
            (&wanted.pod, &*record.pod),
            (&wanted.workload, &*record.workload),
            (&wanted.outcome, record.outcome.name()),
        ];
        texts.iter().all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
            && wanted.stuck.is_none_or(|stuck| stuck == record.stuck)
            && (wanted.finding.is_empty() || record.findings.iter().any(|code| **code == wanted.finding))
    }

    /// The pod and the workload that it asks for, if any.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&*self.0.pod, &*self.0.workload].into_iter().filter(|name| !name.is_empty())
    }
}

impl TryFrom<WatchStartupsRequest> for Filter {
    type Error = Refusal;

    fn try_from(request: WatchStartupsRequest) -> Result<Self, Refusal> {
        let WatchStartupsRequest { namespace, pod, workload, outcome, stuck, finding } = request;
        Self::new(
            ListStartupsRequest { namespace, pod, workload, outcome, stuck, finding, brief: false },
            &Outcome::OF_STARTUPS,
        )
    }
}

pub fn trace_id(text: &str) -> Result<TraceId, Refusal> {
    text.parse().map_err(|()| Refusal::MalformedTraceId)
}
