//! How far each signal lies from the act that it stands for. On an idle node that is a few milliseconds, and on a
//! saturated one a hundred times more, so each lag is a share of how long a nearby quick operation took.
//!
//! The figures are medians against the kubelet's log in the lab, from an idle node to 100 pods on two cores.

use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN};
use crate::lifecycle::time::Micros;

/// Gauged by the time from a sandbox's network namespace to its loopback interface.
pub const TOKEN_REQUEST: Lag = Lag::new(80, 350);
pub const VOLUME_DIRECTORY: Lag = Lag::new(5, 10);
pub const CHECKPOINT: Lag = Lag::new(25, 55);
pub const STATUS: Lag = Lag::new(100, 400);
pub const LEASE: Lag = Lag::new(18, 55);
pub const PULL_RETURN: Lag = Lag::new(40, 100);
pub const SANDBOX_REQUEST: Lag = Lag::new(18, 55);
pub const PLUGIN_START: Lag = Lag::new(28, 55);
pub const PLUGIN_END: Lag = Lag::new(7, 14);
/// On CRI-O: from the call to a pull's directory and from its removal to the return; from a sandbox's last file, or
/// from its infra container's creation, to the return; and from its namespace to its first plugin.
pub const PULL_DIRECTORY: Lag = Lag::new(30, 55);
pub const DIRECTORY_RETURN: Lag = Lag::new(30, 55);
pub const SANDBOX_SAVED: Lag = Lag::new(35, 100);
pub const INFRA_START: Lag = Lag::new(200, 450);
pub const FIRST_PLUGIN: Lag = Lag::new(85, 200);
/// Gauged by the time from a sandbox's record to its running.
pub const SANDBOX_RETURN: Lag = Lag::new(6, 450);
/// Gauged by the time from a container's creation to its start.
pub const CONTAINER_REQUEST: Lag = Lag::new(3, 24);
pub const CREATE_RETURN: Lag = Lag::new(6, 36);
/// On CRI-O, the length of `StartContainer`.
pub const OCI_START: Lag = Lag::new(25, 100);
pub const START_RETURN: Lag = Lag::new(8, 70);
pub const EXEC_RETURN: Lag = Lag::new(6, 70);
/// Gauged by the time from a container's record to its log file.
pub const LOG_FILE: Lag = Lag::new(17, 30);

/// Nineteen lags in twenty are at most this many times the median.
const SPREAD: i64 = 3;

#[derive(Clone, Copy)]
pub struct Lag {
    percent: i64,
    most: Micros,
}

impl Lag {
    const fn new(percent: i64, most_millis: i64) -> Self {
        Self { percent, most: Micros::millis(most_millis) }
    }

    pub fn median(self, gauge: Micros) -> Micros {
        Micros(gauge.0 / 100).times(self.percent).min(self.most)
    }

    pub fn longest(self, gauge: Micros) -> Micros {
        self.median(gauge).times(SPREAD) + SIGNAL_MARGIN
    }

    /// An act that the signal follows.
    pub fn before(self, signal: Bounds, gauge: Micros) -> Bounds {
        signal.or_at(signal.best - self.longest(gauge)).moved_to(signal.best - self.median(gauge))
    }

    /// An act that follows the signal.
    pub fn after(self, signal: Bounds, gauge: Micros) -> Bounds {
        signal.or_at(signal.best + self.longest(gauge)).moved_to(signal.best + self.median(gauge))
    }
}
