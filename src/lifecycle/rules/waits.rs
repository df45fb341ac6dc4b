//! Why something that is due has not begun, and how long that can last.

use super::delays::{self, LONGEST_SYNC_RETRY, RELIST};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::kind;
use crate::lifecycle::time::Micros;

/// What lies between the end of one operation and the start of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The same sync goes on.
    None,
    VolumePoll,
    /// The kubelet has to notice that a container started or exited. `pleg/generic.go`, `Relist`.
    Relist,
    /// A sync is asked for at once, but needs a relist newer than the last sync. `pod_workers.go`, `podWorkerLoop`.
    NextSync,
    /// A relist, which brings a sync at once, and then the crash-loop back-off for this many earlier restarts.
    /// `kuberuntime/kuberuntime_manager.go`, `doBackOff`.
    Restart {
        restarts: u32,
    },
    /// The next attempt at something that has failed this many times in a row.
    Retry {
        of: &'static str,
        failures: u32,
    },
    /// What is left of the pod is being stopped. `kuberuntime/kuberuntime_manager.go`, `killPodWithSyncResult`.
    Teardown,
    /// The status is on its way to the API server. `status/status_manager.go`, `syncPod`.
    StatusUpdate,
    /// Work that no source showed.
    Unobserved,
}

/// From when the next operation can begin, and what it has to wait for.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    pub at: Bounds,
    pub wait: Wait,
    /// When a status showed that the kubelet knew of the container's start or exit.
    pub noticed: Option<Bounds>,
    /// Attempts that no source showed may lie in the wait, so it has no known limit.
    pub open_ended: bool,
}

impl Wait {
    /// The kinds of step that the wait consists of, in order, each with the longest that it lasts by the kubelet's
    /// timers. Time beyond them is `wait.unexplained`.
    pub fn stretches(self) -> Vec<(&'static str, Option<Micros>)> {
        let relist = (kind::WAIT_RELIST, Some(RELIST));
        // A back-off is looked at only during a sync, so the retry comes with the first sync after it.
        let back_off = |then: Micros| (kind::WAIT_BACKOFF, Some(self.back_off() + then));
        match self {
            Self::None | Self::Unobserved => vec![],
            Self::VolumePoll => vec![(kind::WAIT_VOLUME_POLL, Some(delays::VOLUME_POLL))],
            Self::Relist | Self::NextSync | Self::Restart { restarts: 0 } => vec![relist],
            Self::Restart { .. } => vec![relist, back_off(LONGEST_SYNC_RETRY)],
            Self::Retry { of: kind::VOLUME, .. } => vec![back_off(delays::VOLUME_PASS)],
            // A failed prepare does not count as a failed sync. `kuberuntime/kuberuntime_manager.go`, `SyncPod`.
            Self::Retry { of: kind::DRA, .. } => vec![(kind::WAIT_BACKOFF, Some(delays::LONGEST_RESYNC))],
            Self::Retry { of: kind::PULL | kind::RUN, .. } => vec![back_off(LONGEST_SYNC_RETRY)],
            Self::Retry { .. } => vec![(kind::WAIT_BACKOFF, Some(LONGEST_SYNC_RETRY))],
            Self::Teardown => vec![(kind::WAIT_RELIST, Some(Micros::ZERO)), (kind::TEARDOWN, None)],
            Self::StatusUpdate => vec![(kind::WAIT_STATUS_UPDATE, Some(delays::LONGEST_STATUS_UPDATE))],
        }
    }

    /// The least time before the next attempt.
    pub fn back_off(self) -> Micros {
        match self {
            Self::Restart { restarts: failures } | Self::Retry { of: kind::RUN, failures } => {
                delays::CRASH_BACKOFF.after(failures)
            }
            Self::Retry { of: kind::VOLUME, failures } => delays::VOLUME_BACKOFF.after(failures),
            Self::Retry { of: kind::PULL, failures } => delays::PULL_BACKOFF.after(failures),
            Self::Retry { .. } => delays::SYNC_RETRY,
            _ => Micros::ZERO,
        }
    }

    /// The same wait for `run`, which is told of each change at once and has no status to send.
    pub(super) fn without_polling(self) -> Self {
        match self {
            Self::VolumePoll | Self::Relist | Self::NextSync | Self::StatusUpdate => Self::None,
            Self::Restart { restarts } => Self::Retry { of: kind::RUN, failures: restarts },
            _ => self,
        }
    }
}

impl Due {
    pub fn new(at: Bounds, wait: Wait) -> Self {
        Self { at, wait, noticed: None, open_ended: false }
    }

    /// When the kubelet went on, if the wait leaves a way to tell.
    pub fn resumed(self) -> Option<Bounds> {
        match self.wait {
            Wait::None => Some(self.at),
            Wait::NextSync => {
                // The last sync was the one that noticed the container's start.
                let relisted = self.noticed.map_or(self.at.best, |sync| sync.best.min(self.at.best) + RELIST);
                Some(self.at.or_at(self.at.latest + RELIST).moved_to(relisted.max(self.at.best)))
            }
            Wait::Relist | Wait::Restart { restarts: 0 } => self.noticed.map(|at| at.not_before(self.at.best)),
            _ => None,
        }
    }
}
