//! The kinds of step that the engine itself reports. They are span names and label values.

macro_rules! kinds {
    ($(#[$about:meta])* $list:ident: $($constant:ident = $name:literal,)*) => {
        $(pub const $constant: &str = $name;)*
        $(#[$about])*
        pub const $list: &[&str] = &[$($name),*];
    };
}

kinds! {
    /// Those of a startup on its node.
    ALL:
    SCHEDULE = "schedule",
    NODE_BOOT = "node.boot",
    NODE_KUBELET = "node.kubelet",
    NODE_NETWORK = "node.network",
    ADMIT = "admit",
    ADMIT_DEVICES = "admit.devices",
    VOLUME = "volume",
    VOLUME_ATTACH = "volume.attach",
    VOLUME_MOUNT = "volume.mount",
    VOLUME_OWNERSHIP = "volume.ownership",
    DRA = "dra",
    SANDBOX = "sandbox",
    NETWORK = "network",
    PULL = "pull",
    PULL_RESOLVE = "pull.resolve",
    PULL_DOWNLOAD = "pull.download",
    PULL_UNPACK = "pull.unpack",
    CREATE = "create",
    START = "start",
    POST_START = "post_start",
    INIT = "init",
    RUN = "run",
    STARTUP_PROBE = "startup_probe",
    READINESS_PROBE = "readiness_probe",
    PROBE_ATTEMPT = "probe.attempt",
    TEARDOWN = "teardown",
    READINESS_GATE = "readiness_gate",
    WAIT_ADMIT_QUEUE = "wait.admit_queue",
    WAIT_PULL_QUEUE = "wait.pull_queue",
    WAIT_PROBE = "wait.probe",
    WAIT_BACKOFF = "wait.backoff",
    WAIT_RELIST = "wait.relist",
    WAIT_VOLUME_POLL = "wait.volume_poll",
    WAIT_STATUS_UPDATE = "wait.status_update",
    WAIT_PREDECESSOR = "wait.predecessor",
    WAIT_UNEXPLAINED = "wait.unexplained",
}

kinds! {
    /// The parts of `schedule` that only `podspan cluster` sees.
    OF_SCHEDULING:
    SCHEDULE_GATED = "schedule.gated",
    SCHEDULE_UNSCHEDULABLE = "schedule.unschedulable",
    SCHEDULE_PREEMPTION = "schedule.preemption",
    SCHEDULE_SCALE_UP = "schedule.scale_up",
}

kinds! {
    #[cfg(test)]
    OF_TERMINATIONS:
    PRE_STOP = "pre_stop",
    STOP = "stop",
    SANDBOX_STOP = "sandbox.stop",
    VOLUME_UNMOUNT = "volume.unmount",
    WAIT_STOP_ORDER = "wait.stop_order",
}

kinds! {
    OF_ROLLOUTS:
    POD_STARTUP = "pod.startup",
    POD_TERMINATION = "pod.termination",
    WAIT_CREATE = "wait.create",
    WAIT_MIN_READY = "wait.min_ready",
    WAIT_CONTROLLER = "wait.controller",
    WAIT_PAUSED = "wait.paused",
}

/// Whether a step of this kind is drawn as waiting. A pod with no node is not being worked on either.
pub fn is_idle(kind: &str) -> bool {
    is_wait(kind) || kind == SCHEDULE || OF_SCHEDULING.contains(&kind)
}

/// Whether nothing was being done for the pod in a step of this kind.
pub fn is_wait(kind: &str) -> bool {
    kind.starts_with("wait.")
}
