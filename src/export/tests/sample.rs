//! A startup made by hand.

use std::sync::Arc;

use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::spec::{PodSpec, Workload};
use crate::lifecycle::startup::{Failure, Outcome, Startup, Step, StepId, TraceId};
use crate::lifecycle::time::{Micros, Time};

pub const SPANS: usize = 5;

pub fn at(millis: i64) -> Time {
    Time(1_800_000_000_000_000) + Micros::millis(millis)
}

/// Ready after 3 s. Its trace id is `number` in every byte.
pub fn shop(number: u8) -> Startup {
    let step = |id, kind: &'static str, subject: &str, from, until, critical| Step {
        id: StepId(id),
        parent: None,
        kind: kind.into(),
        subject: subject.to_owned(),
        attempt: 1,
        count: 1,
        start: at(from),
        end: Some(at(until)),
        failure: None,
        critical: Micros::millis(critical),
        source: Source::Containerd,
        uncertainty: Micros::millis(5),
        attributes: Vec::new(),
    };
    Startup {
        trace_id: TraceId([number; 16]),
        root_id: StepId(1),
        uid: format!("uid-{number}"),
        spec: Arc::new(PodSpec {
            namespace: "store".to_owned(),
            name: format!("shop-{number}"),
            node: "node-1".to_owned(),
            workload: Some(Workload { kind: "Deployment".to_owned(), name: "shop".to_owned() }),
            ..PodSpec::default()
        }),
        outcome: Outcome::Ready,
        start: at(0),
        end: Some(at(3000)),
        as_of: at(3000),
        ready_to_start_containers: Some(at(1000)),
        sli: Some(Micros::millis(1250)),
        restart: None,
        clock_skew: None,
        reconstructed: false,
        stuck: false,
        announced: Vec::new(),
        omitted_steps: 0,
        advice: Vec::new(),
        sources: vec![Source::Pods, Source::Containerd],
        steps: vec![
            step(2, kind::SANDBOX, "", 0, 1000, 250),
            Step { parent: Some(StepId(2)), ..step(3, kind::NETWORK, "eth0", 100, 850, 750) },
            step(4, kind::PULL, "app", 1000, 1250, 250),
            Step {
                attempt: 2,
                attributes: vec![("container.image.name".into(), "shop".into()), ("podspan.bytes".into(), 9.into())],
                ..step(5, kind::PULL, "app", 1250, 3000, 1750)
            },
        ],
    }
}

/// The same, but its first pull failed.
pub fn retried(number: u8) -> Startup {
    let mut startup = shop(number);
    startup.steps[2].failure = Some(Failure { reason: "rate_limited", message: "too many requests".to_owned() });
    startup
}
