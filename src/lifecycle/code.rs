//! The codes of findings. Every failure reason is one too.

macro_rules! codes {
    ($($constant:ident = $name:literal,)*) => {
        $(pub const $constant: &str = $name;)*
        /// In the order in which they lead, while they keep a pod from starting: causes before their symptoms.
        pub const ALL: &[&str] = &[$($name),*];
    };
}

codes! {
    EVICTED = "evicted",
    DEADLINE_EXCEEDED = "deadline_exceeded",
    CLAIM_USED_TWICE = "claim_used_twice",
    COMMAND_MISSING = "command_missing",
    OUT_OF_MEMORY = "out_of_memory",
    PROBE_PORT_UNDECLARED = "probe_port_undeclared",
    PROBE_LOOPBACK_ONLY = "probe_loopback_only",
    PROBE_WRONG_PORT = "probe_wrong_port",
    LIVENESS_KILL = "liveness_kill",
    STARTUP_PROBE_KILL = "startup_probe_kill",
    CRASH_LOOP = "crash_loop",
    CRASHED_AFTER_READY = "crashed_after_ready",
    PROBE_TIMEOUT = "probe_timeout",
    PROBE_HTTP_STATUS = "probe_http_status",
    CPU_THROTTLED = "cpu_throttled",
    CPU_STARVED = "cpu_starved",
    SCHEDULING_GATED = "scheduling_gated",
    UNSCHEDULABLE = "unschedulable",
    PREEMPTION = "preemption",
    NODE_BOOT = "node_boot",
    PREDECESSOR_STOPPING = "predecessor_stopping",
    DEVICE_ALLOCATION = "device_allocation",
    ADMIT_QUEUE = "admit_queue",
    SIGTERM_IGNORED = "sigterm_ignored",
    GRACE_PERIOD_EXCEEDED = "grace_period_exceeded",
    SLOW_TERMINATION = "slow_termination",
    CREATE_REFUSED = "create_refused",
    POD_NOT_READY = "pod_not_ready",
    MIN_READY = "min_ready",
    SERIAL_ROLLOUT = "serial_rollout",
    ROLLOUT_PAUSED = "rollout_paused",
    SOURCE_DOWN = "source_down",
}
