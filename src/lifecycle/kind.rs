//! The kinds of step that the engine itself reports. They are span names and label values.

macro_rules! kinds {
    ($($constant:ident = $name:literal,)*) => {
        $(pub const $constant: &str = $name;)*
        pub const ALL: &[&str] = &[$($name),*];
    };
}

kinds! {
    SCHEDULE = "schedule",
    ADMIT = "admit",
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
    WAIT_PULL_QUEUE = "wait.pull_queue",
    WAIT_PROBE = "wait.probe",
    WAIT_BACKOFF = "wait.backoff",
    WAIT_RELIST = "wait.relist",
    WAIT_VOLUME_POLL = "wait.volume_poll",
    WAIT_STATUS_UPDATE = "wait.status_update",
    WAIT_UNEXPLAINED = "wait.unexplained",
}

/// Whether nothing was being done for the pod in a step of this kind.
pub fn is_wait(kind: &str) -> bool {
    kind.starts_with("wait.")
}
