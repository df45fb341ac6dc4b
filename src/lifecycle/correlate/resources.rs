//! Where a container's time went, from the counters of its cgroup.

use crate::lifecycle::evidence::Instance;
use crate::lifecycle::fact::Usage;
use crate::lifecycle::operation::{Operation, Resources};
use crate::lifecycle::rules::delays::CPU_PERIOD;
use crate::lifecycle::spec::Container;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{key, kind};

/// The steps in which the container's own processes are what the pod waits for.
const WORKLOAD_STEPS: [&str; 5] = [kind::POST_START, kind::INIT, kind::STARTUP_PROBE, kind::READINESS_PROBE, kind::RUN];
/// Samples are this far apart at first, and later a tenth of the container's age.
const SAMPLING: Micros = Micros::millis(500);
/// The kernel enforces a limit only at its ticks, so its full use can look like this share.
const NEARLY_ALL: f64 = 0.9;
/// A container that has used less than a twentieth of a core for this long is waiting, not working.
const IDLE: Micros = Micros::seconds(5);

/// Adds what an instance used during one of its operations, if that was sampled.
pub fn describe(container: &Container, instance: &Instance, operation: &mut Operation, now: Time) {
    if !WORKLOAD_STEPS.contains(&&*operation.kind) {
        return;
    }
    // What it does once it may be healthy holds nothing up.
    let waiting = operation.parts.iter().find(|part| part.kind == kind::WAIT_PROBE).map(|wait| wait.start.best);
    let (from, end) = (operation.start.best, operation.end_or(now));
    let until = waiting.unwrap_or(end);
    let started = instance.started.map(|started| started.best).filter(|&started| from.since(started) < SAMPLING);
    let at_its_start = started.and_then(|started| counters_at_start(instance, started));
    let (Some(before), Some(last)) = (at_its_start.or_else(|| counters(instance, from)), counters(instance, end))
    else {
        return;
    };
    let (after, span) = counters(instance, until).map_or((before, Micros::ZERO), |after| (after, until.since(from)));
    let rise = |counter: fn(&Usage) -> Micros| counter(&after) - counter(&before);
    let stall = |counter: fn(&Usage) -> Option<Micros>| {
        Some((counter(&after)? - counter(&before).unwrap_or_default()).min(span))
    };

    let (limit, periods) =
        (container.cpu_limit.unwrap_or(0) as f64 / 1000.0, after.periods.saturating_sub(before.periods));
    let counted = after.period.times(after.throttled_periods.saturating_sub(before.throttled_periods).into());
    // The kernel adds up the throttled time of every core. With the limit, that tells how many cores it tried to use.
    let denied = if counted > Micros::ZERO { rise(|it| it.throttled).as_seconds() / counted.as_seconds() } else { 0.0 };
    let cores = (denied + limit).max(1.0);
    let held = |time: Micros| Micros::from_seconds(time.as_seconds() * (1.0 - limit / cores).max(0.0));
    // The pod's cgroup has the same limit, and takes any share of the throttling without the container's counting it.
    let at_the_limit = time_at_the_limit(instance, limit, from, until);
    let throttled = held(counted).min(rise(|it| it.throttled)).max(held(at_the_limit)).min(span);
    let share = counted.max(at_the_limit).as_seconds() / span.as_seconds().max(f64::EPSILON);
    let throttled_periods = after
        .throttled_periods
        .saturating_sub(before.throttled_periods)
        .max((f64::from(periods) * share.min(1.0)) as u32);
    let resources = Resources {
        span,
        cpu: rise(|it| it.cpu),
        throttled,
        periods,
        throttled_periods,
        cores,
        // Pressure counts the time at its own limit too.
        starved: stall(|it| it.cpu_stall).map(|stalled| stalled - throttled.max(at_the_limit)),
        oom_kills: last.oom_kills.saturating_sub(before.oom_kills),
    };
    operation.set(key::CPU_MEASURED_SECONDS, span.as_seconds());
    operation.set(key::CPU_USED_SECONDS, resources.cpu.as_seconds());
    operation.set(key::CPU_THROTTLED_SECONDS, throttled.as_seconds());
    operation.set_known(key::CPU_STARVED_SECONDS, resources.starved.map(Micros::as_seconds));
    operation.set_known(key::IO_STALLED_SECONDS, stall(|it| it.io_stall).map(Micros::as_seconds));
    operation.set_known(key::MEMORY_STALLED_SECONDS, stall(|it| it.memory_stall).map(Micros::as_seconds));
    operation.set_known("podspan.memory.oom_kills", Some(i64::from(resources.oom_kills)).filter(|&kills| kills > 0));
    operation.resources = Some(resources);
}

/// The runtime works in the container's cgroup before the container starts, for seconds on a busy node. So what the
/// first sample shows beyond the container's age was the runtime's wait.
fn counters_at_start(instance: &Instance, started: Time) -> Option<Usage> {
    let (at, first) = instance.usage.first_key_value()?;
    let age = at.since(started);
    let earlier = |stall: Option<Micros>| stall.map(|stall| stall - age);
    // Its age can touch a period at each end. While their length is unknown, all of them may be its own.
    let whole_periods = age.0.checked_div(first.period.0).and_then(|whole| u32::try_from(whole).ok());
    let periods_since = whole_periods.unwrap_or(u32::MAX).saturating_add(2);
    let throttled_periods = first.throttled_periods.saturating_sub(periods_since);
    let share = f64::from(throttled_periods) / f64::from(first.throttled_periods.max(1));
    Some(Usage {
        throttled: Micros::from_seconds(first.throttled.as_seconds() * share),
        periods: first.periods.saturating_sub(periods_since),
        throttled_periods,
        cpu_stall: earlier(first.cpu_stall),
        io_stall: earlier(first.io_stall),
        memory_stall: earlier(first.memory_stall),
        ..Usage::default()
    })
}

/// How much of this time lay between two samples that show it using all that its limit allows.
fn time_at_the_limit(instance: &Instance, limit: f64, from: Time, until: Time) -> Micros {
    let samples = instance.usage.iter().map(|(at, usage)| (*at, usage.cpu));
    let earlier = instance.started.map(|started| (started.best, Micros::ZERO)).into_iter().chain(samples.clone());
    let intervals = Vec::from_iter(earlier.zip(samples).map(|((begin, before), (end, after))| {
        (begin, end, (after - before).as_seconds() - NEARLY_ALL * limit * end.since(begin).as_seconds())
    }));
    // A period's quota is used in one burst, which can fall on the other side of a sample.
    let burst = |index: usize| intervals.get(index).map_or(0.0, |it| it.2.min(limit * CPU_PERIOD.as_seconds()));
    let full = intervals.iter().enumerate().filter(|&(index, (_, _, surplus))| {
        limit > 0.0 && surplus + index.checked_sub(1).map_or(0.0, burst).max(burst(index + 1)).max(0.0) >= 0.0
    });
    full.map(|(_, &(begin, end, _))| end.min(until).since(begin.max(from))).sum()
}

/// Whether it is known to have done next to nothing just before `at`.
pub fn is_idle(instance: &Instance, at: Time) -> bool {
    let wanted = |at| counters(instance, at).map(|usage| usage.cpu + usage.throttled);
    wanted(at).zip(wanted(at - IDLE)).is_some_and(|(after, before)| (after - before).times(20) < IDLE)
}

/// The counters at this time, if sampling had begun. A sample is sent only if they have risen, so one that is far
/// later tells nothing of it.
fn counters(instance: &Instance, at: Time) -> Option<Usage> {
    let age = at.since(instance.started?.best);
    let next = instance.usage.range(at..=at + SAMPLING.max(Micros(age.0 / 8))).next().filter(|_| age >= SAMPLING);
    next.or(instance.usage.range(..at).next_back()).map(|(_, usage)| *usage)
}
