//! The metrics' names, meanings and buckets.

use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};

pub const STARTUP_DURATION: &str = "podspan_startup_duration_seconds";
pub const SLI_DURATION: &str = "podspan_startup_sli_duration_seconds";
pub const STEP_DURATION: &str = "podspan_step_duration_seconds";
pub const STEP_FAILURES: &str = "podspan_step_failures_total";
pub const FINDINGS: &str = "podspan_findings_total";
pub const CRITICAL_PATH: &str = "podspan_critical_path_seconds_total";
pub const STARTUPS: &str = "podspan_startups_total";
pub const STARTING_PODS: &str = "podspan_starting_pods";
pub const RESTART_DURATION: &str = "podspan_restart_duration_seconds";
pub const RESTARTS: &str = "podspan_restarts_total";
pub const STUCK_STARTUPS: &str = "podspan_stuck_startups_total";
pub const SLO_STARTUPS: &str = "podspan_slo_startups_total";
pub const SLO_OBJECTIVE: &str = "podspan_slo_objective_seconds";
pub const STUCK_PODS: &str = "podspan_stuck_pods";
pub const OLDEST_AGE: &str = "podspan_oldest_starting_pod_age_seconds";
pub const SANDBOX_FAILING_PODS: &str = "podspan_sandbox_failing_pods";
pub const CLOCK_SKEWS: &str = "podspan_clock_skew_total";
pub const CLOCK_SKEW: &str = "podspan_clock_skew_seconds";
pub const TERMINATION_DURATION: &str = "podspan_termination_duration_seconds";
pub const UNSCHEDULED_PODS: &str = "podspan_unscheduled_pods";
pub const OLDEST_UNSCHEDULED: &str = "podspan_oldest_unscheduled_pod_age_seconds";
pub const NEVER_SCHEDULED: &str = "podspan_never_scheduled_pods_total";
pub const SCHEDULING_WAIT: &str = "podspan_scheduling_wait_seconds";
pub const ROLLOUTS: &str = "podspan_rollouts_total";
pub const ROLLOUT_DURATION: &str = "podspan_rollout_duration_seconds";
pub const ROLLOUT_CRITICAL_PATH: &str = "podspan_rollout_critical_path_seconds_total";
pub const PROGRESSING_ROLLOUTS: &str = "podspan_progressing_rollouts";
pub const STUCK_ROLLOUTS: &str = "podspan_stuck_rollouts";
pub const CLUSTER_LEADER: &str = "podspan_cluster_leader";
pub const CLUSTER_PODS: &str = "podspan_cluster_followed_pods";
pub const CLUSTER_OVERFLOW: &str = "podspan_cluster_dropped_changes_total";
pub const TROUBLED_PODS: &str = "podspan_troubled_pods";
pub const TROUBLED_ROLLOUTS: &str = "podspan_troubled_rollouts";
pub const START_TIME: &str = "podspan_start_time_seconds";
pub const SOURCE_UP: &str = "podspan_source_up";
pub const BUILD_INFO: &str = "podspan_build_info";
pub const EXPORTED_SPANS: &str = "podspan_exported_spans_total";
pub const DROPPED_SPANS: &str = "podspan_dropped_spans_total";
pub const EXPORT_FAILURES: &str = "podspan_export_failures_total";
pub const QUEUE_SPANS: &str = "podspan_export_queue_spans";
pub const QUEUE_BYTES: &str = "podspan_export_queue_bytes";

/// With native histograms, a series of these is left out while it is zero.
pub const SPARSE: &[&str] = &[CRITICAL_PATH, STARTING_PODS, STUCK_PODS, OLDEST_AGE];

/// From 0.5 on these are the kubelet's, so that the two can be compared bucket by bucket.
const STARTUP_BUCKETS: &[f64] = &[
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 20.0, 30.0, 45.0, 60.0, 120.0, 180.0, 240.0,
    300.0, 360.0, 480.0, 600.0, 900.0, 1200.0, 1800.0, 2700.0, 3600.0,
];

/// Fewer, since every kind of step has a set.
const STEP_BUCKETS: &[f64] =
    &[0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

/// With edges just past the usual grace periods, so that pods which are killed stand out.
const STOPPING_BUCKETS: &[f64] = &[1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 35.0, 60.0, 65.0, 120.0, 300.0, 900.0];

const ROLLOUT_BUCKETS: &[f64] =
    &[1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 180.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 7200.0];

pub fn buckets(histogram: &str) -> &'static [f64] {
    match histogram {
        STARTUP_DURATION | SLI_DURATION => STARTUP_BUCKETS,
        TERMINATION_DURATION => STOPPING_BUCKETS,
        ROLLOUT_DURATION | SCHEDULING_WAIT => ROLLOUT_BUCKETS,
        _ => STEP_BUCKETS,
    }
}

pub fn describe() {
    describe_histogram!(STARTUP_DURATION, Unit::Seconds, "Time from a pod's creation until it was first Ready.");
    describe_histogram!(
        SLI_DURATION,
        Unit::Seconds,
        "The Kubernetes pod startup SLI: until all containers have started, less scheduling, pulls and init containers."
    );
    describe_histogram!(STEP_DURATION, Unit::Seconds, "Length of each step that ended without failure.");
    describe_counter!(STEP_FAILURES, "Failed attempts at a step, those of startups under way included.");
    describe_counter!(FINDINGS, "Startups, terminations and rollouts that had a finding, counted once each.");
    describe_counter!(CRITICAL_PATH, Unit::Microseconds, "Time for which each kind of step held startups up.");
    describe_counter!(STARTUPS, "First startups that have ended.");
    describe_gauge!(STARTING_PODS, "Pods that are starting now, by the step that holds them up.");
    describe_histogram!(
        RESTART_DURATION,
        Unit::Seconds,
        "Time from the loss of a pod's containers until it was Ready again."
    );
    describe_counter!(RESTARTS, "Later startups of a pod that have ended.");
    describe_counter!(STUCK_STARTUPS, "First startups that passed the deadline.");
    describe_counter!(SLO_STARTUPS, "First startups in which the platform's share met or missed the objective.");
    describe_gauge!(SLO_OBJECTIVE, Unit::Seconds, "The most time that the platform may add to a startup.");
    describe_gauge!(STUCK_PODS, "Pods that are starting now and are past the deadline, by step.");
    describe_gauge!(OLDEST_AGE, Unit::Seconds, "Age of the oldest startup that each step holds up.");
    describe_gauge!(SANDBOX_FAILING_PODS, "Pods that are starting now and whose sandbox has failed 3 times or more.");
    describe_counter!(CLOCK_SKEWS, "First startups that showed the API server's clock ahead of the node's.");
    describe_gauge!(CLOCK_SKEW, Unit::Seconds, "The API server clock's least lead in the latest first startup.");
    describe_histogram!(TERMINATION_DURATION, Unit::Seconds, "Time from a pod's deletion until the kubelet let it go.");
    describe_gauge!(UNSCHEDULED_PODS, "Pods that have no node now, by the reason.");
    describe_gauge!(OLDEST_UNSCHEDULED, Unit::Seconds, "Age of the oldest pod that has no node for each reason.");
    describe_counter!(NEVER_SCHEDULED, "Pods that waited for a node and were deleted without one.");
    describe_histogram!(SCHEDULING_WAIT, Unit::Seconds, "Time from creation to a node, of the pods that had to wait.");
    describe_counter!(ROLLOUTS, "Rollouts that have ended.");
    describe_histogram!(ROLLOUT_DURATION, Unit::Seconds, "Time from the change to a workload until it was rolled out.");
    describe_counter!(ROLLOUT_CRITICAL_PATH, Unit::Microseconds, "Time for which each kind of step held rollouts up.");
    describe_gauge!(PROGRESSING_ROLLOUTS, "Rollouts that are under way.");
    describe_gauge!(STUCK_ROLLOUTS, "Rollouts under way in which no pod came or went within the deadline.");
    describe_gauge!(CLUSTER_LEADER, "Whether this replica is the one that exports.");
    describe_gauge!(CLUSTER_PODS, "Pods that this replica holds in memory.");
    describe_counter!(CLUSTER_OVERFLOW, "Changes to pods that were left out, because too many were being followed.");
    describe_gauge!(TROUBLED_PODS, "Pods that are failing or late now, or ended so in the last 15 minutes.");
    describe_gauge!(TROUBLED_ROLLOUTS, "Rollouts that are stuck now.");
    describe_gauge!(START_TIME, Unit::Seconds, "When this process began, in seconds since 1970.");
    describe_gauge!(SOURCE_UP, "Whether a source of facts is working.");
    describe_gauge!(BUILD_INFO, "Always 1, with podspan's version as a label.");
    describe_counter!(EXPORTED_SPANS, "Spans that the OTLP receiver accepted.");
    describe_counter!(DROPPED_SPANS, "Spans that were sampled and will never arrive.");
    describe_counter!(EXPORT_FAILURES, "OTLP requests that failed in whole or in part, each retry included.");
    describe_gauge!(QUEUE_SPANS, "Spans waiting to be sent or acknowledged.");
    describe_gauge!(QUEUE_BYTES, Unit::Bytes, "Encoded size of the spans waiting to be sent or acknowledged.");
}
