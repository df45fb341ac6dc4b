//! Every delay of the kubelet that podspan relies on, with where it comes from. They limit how long a wait can
//! last and pace `run`. A watched wait's own length is always measured.

use crate::lifecycle::time::Micros;

/// The pause between two lists of all containers. `kubelet.go`, `genericPlegRelistPeriod`.
pub const RELIST: Micros = Micros::seconds(1);
/// How often a sync looks whether the volumes are ready. `volumemanager/volume_manager.go`,
/// `podAttachAndMountRetryInterval`.
pub const VOLUME_POLL: Micros = Micros::millis(300);
/// The pause between two passes of the volume manager. A new volume needs two or three.
/// `volumemanager/volume_manager.go`, `reconcilerLoopSleepPeriod`.
pub const VOLUME_PASS: Micros = Micros::millis(100);
/// How long the first read of a ConfigMap or Secret may take. `util/manager/watch_based_manager.go`, `Get`.
pub const CACHE_SYNC: Micros = Micros::seconds(1);
/// How long a DRA driver gets to answer. `cm/dra/plugin/dra_plugin.go`, `defaultClientCallTimeout`.
pub const DRA_TIMEOUT: Micros = Micros::seconds(45);
/// The wait after a sync that failed. `kubelet.go`, `backOffPeriod`.
pub const SYNC_RETRY: Micros = Micros::seconds(10);
/// The same at its longest: up to half again as jitter, and a tick of 1 s. `pod_workers.go`, `completeWork`.
pub const LONGEST_SYNC_RETRY: Micros = Micros::seconds(16);
/// The longest wait after a sync that did not fail: `syncFrequency`, its jitter and the tick. The same function.
pub const LONGEST_RESYNC: Micros = Micros::seconds(91);
/// After a failed mount. `pkg/util/goroutinemap/exponentialbackoff/exponential_backoff.go`.
pub const VOLUME_BACKOFF: Backoff = Backoff { first: Micros::millis(500), most: Micros::seconds(122) };
/// After a failed pull. `kubelet.go`, `imageBackOffPeriod` and `MaxImageBackOff`.
pub const PULL_BACKOFF: Backoff = Backoff { first: Micros::seconds(10), most: Micros::seconds(300) };
/// Before a container's second restart and later ones. `kubelet.go`, `initialCrashLoopBackOff` and
/// `MaxCrashLoopBackOff`.
pub const CRASH_BACKOFF: Backoff = Backoff { first: Micros::seconds(10), most: Micros::seconds(300) };
/// How long a call to the runtime may take, and twice that for a sandbox. `runtimeRequestTimeout` in
/// `apis/config/v1beta1/defaults.go`.
#[cfg(all(feature = "run", target_os = "linux"))]
pub const RUNTIME_CALL: Micros = Micros::seconds(120);
/// The least time between SIGTERM and SIGKILL. `kuberuntime/kuberuntime_manager.go`, `minimumGracePeriodInSeconds`.
pub const MINIMAL_GRACE: Micros = Micros::seconds(2);
/// How often a CPU limit's quota is renewed. `cpuCFSQuotaPeriod` in `apis/config/v1beta1/defaults.go`.
pub const CPU_PERIOD: Micros = Micros::millis(100);
/// Measured: a status that is later than this was held up by a dead watch. The lab's slow API reaches 10 s.
pub const LONGEST_STATUS_UPDATE: Micros = Micros::seconds(60);
/// Measured: the usual time from the end of a sync until the first probe of a container that it started.
pub const FIRST_PROBE: Micros = Micros::millis(700);

/// The longest pause before the scheduler tries a pod again once room has been made, with its flush of 1 s.
/// `pkg/scheduler/backend/queue/scheduling_queue.go`, `DefaultPodMaxBackoffDuration`.
pub const SCHEDULER_BACKOFF: Micros = Micros::seconds(11);
/// Measured: the longest that a workload's controller takes from a change to its next act. It counts
/// `minReadySeconds` in whole seconds, and a Deployment acts through its ReplicaSets.
pub const CONTROLLER: Micros = Micros::millis(2500);

/// Measured: how much later than its timers the kubelet can act, while this many other pods are starting.
pub fn lateness(other_pods: u32) -> Micros {
    Micros::seconds(1) + Micros::millis(150).times(other_pods.into())
}

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Micros,
    most: Micros,
}

impl Backoff {
    pub fn after(self, failures: u32) -> Micros {
        failures.checked_sub(1).map_or(Micros::ZERO, |doubled| self.first.times(1 << doubled.min(16)).min(self.most))
    }
}
