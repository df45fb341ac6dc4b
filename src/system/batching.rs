//! Fewer wake-ups, since waking costs the agent more than the work that it wakes for.
//!
//! Slow polls share one wake-up a second.
//! While many pods are starting or stopping, timers and readers whose data carries its own times wait for a shared tick.
//! What is dated on arrival (the pod watch, the mount table, polls) does not use this module.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

static INTERVAL_MILLIS: AtomicU64 = AtomicU64::new(0);
static FIRST_TICK: LazyLock<Instant> = LazyLock::new(Instant::now);

/// `excess_pods` is the engine's count of the pods that make the node busy.
pub fn set(excess_pods: u32) {
    // Each interval divides the next, so timers that were set before a change still share ticks.
    let millis = match excess_pods {
        0..10 => 0,
        10..30 => 25,
        30..60 => 50,
        60.. => 100,
    };
    INTERVAL_MILLIS.store(millis, Relaxed);
}

/// The time between ticks; zero on a node that is not busy.
pub fn interval() -> Duration {
    Duration::from_millis(INTERVAL_MILLIS.load(Relaxed))
}

/// Sleeps for `duration`, and on a busy node until the tick after that.
pub fn sleep(duration: Duration) -> Sleep {
    let deadline = FIRST_TICK.elapsed() + duration;
    tokio::time::sleep_until(*FIRST_TICK + round_up(deadline, interval()))
}

/// When to poll again: `pause` after `now`, or for a slow poll on the last shared second before that.
pub fn next_poll(now: Instant, pause: Duration) -> Instant {
    let past_second = Duration::from_nanos((now + pause - *FIRST_TICK).subsec_nanos().into());
    now + pause - if pause >= Duration::from_secs(1) { past_second } else { Duration::ZERO }
}

/// Sleeps until [`next_poll`], and on a busy node until the tick after that.
pub fn pause(pause: Duration) -> Sleep {
    let now = Instant::now();
    sleep(next_poll(now, pause) - now)
}

fn round_up(time: Duration, interval: Duration) -> Duration {
    let past_tick = time.as_nanos().checked_rem(interval.as_nanos());
    past_tick.map_or(time, |past_tick| time + interval - Duration::from_nanos(past_tick as u64))
}

#[test]
fn deadlines_between_two_ticks_share_the_later_one() {
    let rounded = |time, interval| round_up(Duration::from_millis(time), Duration::from_millis(interval)).as_millis();
    assert_eq!([100, 101, 149, 151].map(|time| rounded(time, 50)), [150, 150, 150, 200]);
    assert_eq!(rounded(101, 0), 101);
}
