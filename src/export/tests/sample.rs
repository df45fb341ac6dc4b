//! A startup small enough to read in a snapshot.

use crate::api::sample::{shop_pod, step};
use crate::lifecycle::kind;
use crate::lifecycle::startup::{PodStartup, Startup};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Failure, Step, StepId};

pub const SPANS: usize = 5;

pub fn at(millis: i64) -> Time {
    Time(1_800_000_000_000_000) + Micros::millis(millis)
}

/// Ready after 3 s. Its trace id is `number` in every byte.
pub fn shop(number: u8) -> Startup {
    let step = |id, kind, subject, from, until, critical| step(id, kind, subject, at(from)..at(until), critical);
    let pod = shop_pod(number, "store", "node-1", at(0)..at(3000));
    Startup {
        root_id: StepId(1),
        subject: PodStartup {
            ready_to_start_containers: Some(at(1000)),
            sli: Some(Micros::millis(1250)),
            ..pod.subject
        },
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
        ..pod
    }
}

/// The same, but its first pull failed.
pub fn retried(number: u8) -> Startup {
    let mut startup = shop(number);
    startup.steps[2].failure = Some(Failure { reason: "rate_limited", message: "too many requests".to_owned() });
    startup
}

pub fn with(mut startup: Startup, change: impl FnOnce(&mut PodStartup)) -> Startup {
    change(&mut startup.subject);
    startup
}
