//! Startups for the tests of what shows or exports them.

use std::ops::Range;
use std::sync::Arc;

use crate::lifecycle::fact::Source;
use crate::lifecycle::kind;
use crate::lifecycle::spec::{PodSpec, Workload};
use crate::lifecycle::startup::{PodStartup, Startup};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Failure, Outcome, Step, StepId, TraceId};

fn at(millis: i64) -> Time {
    Time(1_798_198_818_286_017) + Micros::millis(millis)
}

/// Pod `shop-NUMBER`, created that many milliseconds after `shop-0`, which is Ready after a failed pull.
pub fn ready(number: u8) -> Startup {
    let at = |millis| at(millis + i64::from(number));
    let rows = [
        (None, kind::ADMIT, "", 0, 200, 200),
        (None, kind::VOLUME, "data", 200, 1300, 1100),
        (None, kind::VOLUME, "settings", 200, 215, 0),
        (None, kind::WAIT_VOLUME_POLL, "", 1300, 1500, 200),
        (None, kind::SANDBOX, "", 1500, 2600, 0),
        (Some(5), kind::NETWORK, "eth0", 1500, 2600, 1100),
        (Some(5), kind::NETWORK, "eth1", 1500, 2300, 0),
        (None, kind::PULL, "app", 2600, 3000, 400),
        (None, kind::WAIT_BACKOFF, "app", 3000, 6000, 3000),
        (None, kind::PULL, "app", 6000, 7500, 1500),
        (None, kind::START, "app", 7500, 7560, 60),
        (None, kind::READINESS_PROBE, "app", 7560, 12000, 440),
        (Some(12), kind::WAIT_PROBE, "app", 8000, 12000, 4000),
    ];
    let step = |(id, (parent, kind, subject, start, end, critical)): (_, (Option<_>, _, _, _, _, _))| Step {
        parent: parent.map(StepId),
        ..step(id, kind, subject, at(start)..at(end), critical)
    };
    let mut steps: Vec<Step> = (1..).zip(rows).map(step).collect();
    let message = "unexpected status from the registry: 429 Too Many Requests".to_owned();
    steps[7].failure = Some(Failure { reason: "rate_limited", message });
    steps[9].attempt = 2;
    steps[9].attributes = vec![("container.image.name".into(), "shop".into()), ("podspan.bytes".into(), 30.into())];
    let pod = shop_pod(number, "default", "node-a", at(0)..at(12000));
    let subject =
        PodStartup { ready_to_start_containers: Some(at(2600)), sli: Some(Micros::millis(2660)), ..pod.subject };
    Startup { subject, root_id: StepId(99), steps, ..pod }
}

/// The same pod, still waiting for its probe.
pub fn starting(number: u8) -> Startup {
    let mut startup = Startup { outcome: Outcome::Starting, end: None, ..ready(number) };
    startup.steps[11..].iter_mut().for_each(|step| step.end = None);
    startup
}

/// Pod `shop-NUMBER`, Ready and with no steps. Its trace id is `number` in every byte.
pub fn shop_pod(number: u8, namespace: &str, node: &str, time: Range<Time>) -> Startup {
    let spec = Arc::new(PodSpec {
        namespace: namespace.into(),
        name: format!("shop-{number}"),
        node: node.into(),
        workload: Some(Workload { kind: "Deployment".into(), name: "shop".into() }),
        ..PodSpec::default()
    });
    let subject = PodStartup { uid: format!("uid-{number}"), spec, ..PodStartup::default() };
    Startup {
        sources: vec![Source::Pods, Source::Containerd],
        ..Startup::new(subject, TraceId([number; 16]), Outcome::Ready, time.start, time.end)
    }
}

/// A first attempt that went well.
pub fn step(id: u64, kind: &'static str, subject: &str, time: Range<Time>, critical_millis: i64) -> Step {
    Step {
        id: StepId(id),
        parent: None,
        kind: kind.into(),
        subject: subject.to_owned(),
        attempt: 1,
        count: 1,
        start: time.start,
        end: Some(time.end),
        failure: None,
        critical: Micros::millis(critical_millis),
        source: Source::Containerd,
        uncertainty: Micros::millis(5),
        attributes: Vec::new(),
    }
}
