//! Who can mend a slow or failed startup: the platform's engineers, or the team whose pod it is.

use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::{Outcome, Step};
use crate::lifecycle::{code, kind, reason};

/// The findings and failures whose cure is in the pod's spec, its image or its namespace.
const TEAM_CODES: &[&str] = &[
    reason::SOURCE_MISSING,
    reason::IMAGE_MISSING,
    reason::IMAGE_DENIED,
    reason::IMAGE_INVALID,
    reason::CONFIG_INVALID,
    reason::HOOK_FAILED,
    reason::PROBE_FAILED,
    reason::EXITED,
    code::OUT_OF_MEMORY,
    code::DEADLINE_EXCEEDED,
    code::CLAIM_USED_TWICE,
    code::COMMAND_MISSING,
    code::PROBE_PORT_UNDECLARED,
    code::PROBE_LOOPBACK_ONLY,
    code::PROBE_WRONG_PORT,
    code::LIVENESS_KILL,
    code::STARTUP_PROBE_KILL,
    code::CRASH_LOOP,
    code::CRASHED_AFTER_READY,
    code::PROBE_TIMEOUT,
    code::PROBE_HTTP_STATUS,
    code::CPU_THROTTLED,
    code::SCHEDULING_GATED,
];

/// The steps in which the pod's own programs or settings take the time.
const TEAM_STEPS: &[&str] = &[
    kind::POST_START,
    kind::INIT,
    kind::RUN,
    kind::STARTUP_PROBE,
    kind::READINESS_PROBE,
    kind::PROBE_ATTEMPT,
    kind::WAIT_PROBE,
    kind::TEARDOWN,
    kind::READINESS_GATE,
];

/// Why no node fits, where it is the pod that asks for too special a one.
const TEAM_SCHEDULING: &[&str] = &["taint", "node_affinity", "host_port", "volume", "topology_spread", "pod_affinity"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Platform,
    Team,
}

impl Owner {
    pub fn name(self) -> &'static str {
        ["platform", "team"][self as usize]
    }

    pub fn of_code(code: &str) -> Self {
        if TEAM_CODES.contains(&code) { Self::Team } else { Self::Platform }
    }

    pub fn of_unschedulable(reason: &str) -> Self {
        if TEAM_SCHEDULING.contains(&reason) { Self::Team } else { Self::Platform }
    }
}

/// The time before the pod had its node. A node cannot tell a gate or a lack of room from a slow scheduler.
pub fn before_the_node(startup: &Startup) -> Micros {
    startup.steps.iter().filter(|step| step.kind == kind::SCHEDULE).map(|step| step.length(startup.as_of)).sum()
}

/// The steps on the node, each with whose time its share of the critical path is.
pub fn shares(startup: &Startup) -> impl Iterator<Item = (&Step, Owner)> {
    let on_the_node = startup.steps.iter().filter(|it| it.kind != kind::SCHEDULE && !it.kind.starts_with("node."));
    on_the_node.scan(Owner::Platform, |of_latest_failure, step| {
        let failure = step.failure.as_ref().filter(|failure| failure.reason != reason::INTERRUPTED);
        let of_its_failure = failure.map(|failure| Owner::of_code(failure.reason));
        *of_latest_failure = of_its_failure.unwrap_or(*of_latest_failure);
        let owner = match &*step.kind {
            own if TEAM_STEPS.contains(&own) || !kind::ALL.contains(&own) => Owner::Team,
            kind::WAIT_BACKOFF => *of_latest_failure,
            _ => of_its_failure.unwrap_or(Owner::Platform),
        };
        Some((step, owner))
    })
}

/// What the platform added to the startup. That is nothing while the pod's own fault keeps it from starting, as each
/// retry would count against the platform.
pub fn platform_time(startup: &Startup) -> Micros {
    let own_fault = startup.findings.first().is_some_and(|finding| Owner::of_code(finding.code) == Owner::Team);
    if own_fault && startup.outcome != Outcome::Ready {
        return Micros::ZERO;
    }
    let own = shares(startup).filter(|(_, owner)| *owner == Owner::Team).map(|(step, _)| step.critical).sum();
    startup.duration() - before_the_node(startup) - own
}
