//! The keys of the attributes that more than one module writes or reads. They are part of the public contract.

pub const AHEAD_IMAGE: &str = "podspan.ahead.image";
/// On a wait in a queue: the pod that was ahead, as `namespace/name`.
pub const POD_AHEAD: &str = "podspan.ahead.pod";
pub const AHEAD_RESOURCE: &str = "podspan.ahead.resource";
pub const ATTEMPT: &str = "podspan.attempt";
pub const ATTEMPTS: &str = "podspan.attempts";
pub const CLOCK_SKEW_SECONDS: &str = "podspan.clock_skew_seconds";
pub const CPU_MEASURED_SECONDS: &str = "podspan.cpu.measured_seconds";
pub const CPU_STARVED_SECONDS: &str = "podspan.cpu.starved_seconds";
pub const CPU_THROTTLED_SECONDS: &str = "podspan.cpu.throttled_seconds";
pub const CPU_USED_SECONDS: &str = "podspan.cpu.used_seconds";
pub const CRITICAL_PATH: &str = "podspan.critical_path";
pub const CRITICAL_SECONDS: &str = "podspan.critical_seconds";
pub const DRA_DRIVER: &str = "podspan.dra.driver";
pub const FINDING_SECONDS: &str = "podspan.finding.seconds";
pub const FINDING_SUMMARY: &str = "podspan.finding.summary";
pub const HANDLER: &str = "podspan.handler";
pub const IMAGE_SIZE_BYTES: &str = "podspan.image.size_bytes";
pub const INCLUDES_PRE_STOP: &str = "podspan.includes_pre_stop";
pub const IO_STALLED_SECONDS: &str = "podspan.io.stalled_seconds";
pub const KILLED: &str = "podspan.killed";
pub const MEMORY_STALLED_SECONDS: &str = "podspan.memory.stalled_seconds";
pub const NETWORK_NAME: &str = "podspan.network.name";
pub const OMITTED_STEPS: &str = "podspan.omitted_steps";
pub const OUTCOME: &str = "podspan.outcome";
/// The place of a step, a finding or a piece of advice in its list, as backends keep no order.
pub const POSITION: &str = "podspan.position";
pub const PROBE_PORT: &str = "podspan.probe.port";
/// Marks a step that went out while its startup was stuck.
pub const PROVISIONAL: &str = "podspan.provisional";
pub const RECONSTRUCTED: &str = "podspan.reconstructed";
pub const REFUSAL_MESSAGE: &str = "podspan.refusal.message";
pub const REFUSAL_REASON: &str = "podspan.refusal.reason";
pub const REVISION: &str = "podspan.revision";
pub const SANDBOX_ID: &str = "podspan.sandbox.id";
pub const SLI_SECONDS: &str = "podspan.sli_seconds";
pub const SOURCE: &str = "podspan.source";
pub const SOURCES: &str = "podspan.sources";
pub const STUCK: &str = "podspan.stuck";
pub const SUBJECT: &str = "podspan.subject";
/// With this a step names a trace of its own.
pub const LINKED_TRACE: &str = "podspan.trace_id";
pub const TRIGGER: &str = "podspan.trigger";
pub const UNCERTAINTY_SECONDS: &str = "podspan.uncertainty_seconds";
/// On a step that was still under way when its trace ended.
pub const UNFINISHED: &str = "podspan.unfinished";
pub const UNSCHEDULABLE_MESSAGE: &str = "podspan.unschedulable.message";
pub const WORKLOAD_KIND: &str = "podspan.workload.kind";
