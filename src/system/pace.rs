//! Waking up costs the agent more than the work that it wakes for. So while many pods are starting it naps
//! before each sleep, and finds several things to do at once. Most sources carry their own times.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const MICROS_PER_POD: u64 = 1000;
const LONGEST_MICROS: u64 = 80_000;

static NAP_MICROS: AtomicU64 = AtomicU64::new(0);

/// `crowd` is the engine's count of the pods that make the node busy.
pub fn set(crowd: u32) {
    NAP_MICROS.store((u64::from(crowd) * MICROS_PER_POD).min(LONGEST_MICROS), Relaxed);
}

/// How much later than usual things are heard of.
pub fn delay() -> Duration {
    Duration::from_micros(NAP_MICROS.load(Relaxed))
}

/// For the runtime to call when no task is ready. Sleeping for no time makes no system call.
pub fn nap() {
    std::thread::sleep(delay());
}
