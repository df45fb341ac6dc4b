//! A pod's wait for a node: the parts of its `schedule` step, and their findings.

use std::cmp::Reverse;
use std::sync::Arc;

use super::pod::Pod;
use crate::lifecycle::analysis::words;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::{Ending, confine, critical_path, steps};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::startup::{PodStartup, Startup};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Finding, Outcome};
use crate::lifecycle::{code, key, kind, unschedulable};

pub const REASON: &str = "podspan.unschedulable.reason";
const AUTOSCALER: &str = "podspan.autoscaler";
const GRACE: &str = "podspan.grace_period_seconds";
/// A scheduler says something about a pod well within this.
pub const UNTRIED: Micros = Micros::seconds(5);
/// A shorter wait that is over needs no explaining.
const BRIEF: Micros = Micros::seconds(1);
/// The scheduler evicts its victims and nominates their node in either order, and binds this soon after they go.
const PREEMPTING: Micros = Micros::seconds(2);

/// `preempted` are the pods that the scheduler has lately evicted from the pod's nominated node.
pub fn parts(pod: &Pod, preempted: &[&Pod]) -> Vec<Operation> {
    let ended = pod.wait_ended();
    let gate =
        |(name, lifted): &(String, Option<Bounds>)| Operation::new(kind::SCHEDULE_GATED, name, pod.start, *lifted);
    let mut parts: Vec<_> = pod.gates.iter().map(gate).collect();
    let preemption = preemption(pod, preempted);
    let (evicting, evicted) = (preemption.iter().map(|it| it.start).min(), preemption.iter().map(|it| it.end));
    let evicted = evicted.reduce(|one, other| Some(one?.max(other?))).flatten();
    for (index, (since, refusal)) in pod.refusals.iter().enumerate() {
        let until = pod.refusals.get(index + 1).map(|(next, _)| *next).or(ended);
        let mut add = |start: Bounds, end: Option<Bounds>, least: Micros| {
            if end.is_none_or(|end| end.best.since(start.best) > least) {
                let part = parts.push_mut(Operation::new(kind::SCHEDULE_UNSCHEDULABLE, "", start, end));
                part.set(REASON, &*refusal.reason).set(key::UNSCHEDULABLE_MESSAGE, &*refusal.message);
            }
        };
        let Some(evicting) = evicting else {
            add(*since, until, Micros::ZERO);
            continue;
        };
        add(*since, until.into_iter().chain([evicting]).min(), Micros::millis(100));
        evicted.into_iter().for_each(|evicted| add(evicted.max(*since), until, PREEMPTING));
    }
    let last_refusal = parts.iter_mut().rfind(|part| part.kind == kind::SCHEDULE_UNSCHEDULABLE);
    if let Some(((asked, autoscaler, target), refused)) = pod.scale_up.as_ref().zip(last_refusal) {
        let asked = Bounds::around(*asked + Micros::millis(500), Micros::millis(500), Source::Events);
        let scale_up = refused.parts.push_mut(Operation::new(kind::SCHEDULE_SCALE_UP, target, asked, refused.end));
        scale_up.set(AUTOSCALER, &**autoscaler);
    }
    parts.extend(preemption);
    parts
}

/// A nominated node alone proves nothing, as the scheduler also nominates one while it binds volumes.
fn preemption(pod: &Pod, preempted: &[&Pod]) -> Vec<Operation> {
    let Some(((nominated, _), (refused, _))) = pod.nominated.as_ref().zip(pod.refusals.first()) else {
        return Vec::new();
    };
    let until = pod.wait_ended().map_or(Time::MAX, |end| end.best);
    let wait_for = |victim: &&Pod| {
        let (deleted, grace) = victim.deleted.filter(|(at, _)| at.best < until)?;
        let start = deleted.max(*refused).not_before(*nominated - PREEMPTING);
        let mut wait = Operation::new(kind::SCHEDULE_PREEMPTION, &victim.latest.name, start, victim.stopped);
        wait.set("podspan.victim.namespace", &*victim.latest.namespace).set(GRACE, grace.0 / Micros::SECOND.0);
        wait.set(key::LINKED_TRACE, victim.trace_id.of_termination().to_string());
        victim.stopped.is_none_or(|stopped| stopped.best > start.best).then_some(wait)
    };
    preempted.iter().filter_map(wait_for).take(16).collect()
}

/// Nothing for a pod that got its node at once.
pub fn describe(uid: &str, pod: &Pod, preempted: &[&Pod], now: Time) -> Option<Startup> {
    let (ended, start) = (pod.wait_ended(), pod.start.best);
    let until = ended.map_or(now, |end| end.best).max(start);
    let parts = parts(pod, preempted);
    if parts.is_empty() && until.since(start) < UNTRIED {
        return None;
    }
    let outcome = match ended {
        None => Outcome::Starting,
        Some(_) if pod.bound.is_some() => Outcome::Scheduled,
        Some(_) => Outcome::Deleted,
    };
    let object = pod.latest.clone();
    let spec = PodSpec {
        namespace: object.namespace,
        name: object.name,
        node: object.node,
        workload: object.workload,
        created: object.created,
        ..PodSpec::default()
    };
    let subject = PodStartup { uid: uid.to_owned(), spec: Arc::new(spec), ..PodStartup::default() };
    let mut startup = Startup::new(subject, pod.trace_id, outcome, start, until);
    (startup.reconstructed, startup.stuck, startup.sources) = (pod.rebuilt, pod.stuck, vec![Source::Pods]);
    startup.sources.extend(pod.scale_up.as_ref().map(|_| Source::Events));

    let mut schedule = [Operation { parts, ..Operation::new(kind::SCHEDULE, "", pod.start, ended) }];
    let admission = Some(pod.admission).filter(|&it| it > Micros::ZERO);
    schedule[0].set_known("podspan.admission_seconds", admission.map(Micros::as_seconds));
    schedule[0].parts.iter_mut().for_each(|part| part.end = part.end.or(ended));
    confine(&mut schedule[0], start, until, Ending::of(outcome));
    critical_path::mark_by_time(&mut schedule, start, until);
    let standing = outcome != Outcome::Scheduled;
    startup.findings = findings("The pod", &schedule[0].parts, until, standing);
    if schedule[0].parts.is_empty() && ended.is_none() && until.since(start + pod.admission) >= UNTRIED {
        let waited = until.since(start + pod.admission);
        let summary = format!(
            "No scheduler has said anything about the pod for {} s. Check its schedulerName, and that the scheduler runs",
            words::seconds(waited)
        );
        startup.findings.push(Finding::new(code::UNSCHEDULABLE, "", waited, summary));
    }
    startup.steps = steps::number(pod.trace_id, schedule.into());
    Some(startup)
}

/// One for each cause with a share of the critical path. While the wait is `standing`, the latest leads.
pub fn findings(who: &str, parts: &[Operation], until: Time, standing: bool) -> Vec<Finding> {
    let mut found = Vec::new();
    for kind in [kind::SCHEDULE_GATED, kind::SCHEDULE_UNSCHEDULABLE, kind::SCHEDULE_PREEMPTION] {
        let all = || parts.iter().filter(|part| part.kind == kind);
        let time: Micros = all().map(Operation::whole_share).sum();
        let Some(last) = all().max_by_key(|part| part.end_or(Time::MAX)) else { continue };
        let lasts = standing && last.end_or(until) >= until;
        if time < BRIEF && !lasts {
            continue;
        }
        let (seconds, has) = (words::seconds(time), if lasts && last.end.is_none() { "has waited" } else { "waited" });
        let text = |key| last.attribute(key).map(ToString::to_string).unwrap_or_default();
        let names = || all().filter(|it| it.end_or(until) >= last.end_or(until)).map(|it| &*it.subject);
        let names = names().collect::<Vec<_>>().join(" and ");
        let (code, subject, summary) = match (kind, last.parts.first()) {
            (kind::SCHEDULE_GATED, _) => (
                code::SCHEDULING_GATED,
                last.subject.clone(),
                format!("{who} {has} {seconds} s for the scheduling gate {names} to be removed"),
            ),
            (kind::SCHEDULE_PREEMPTION, _) => (
                code::PREEMPTION,
                last.subject.clone(),
                format!(
                    "{who} {has} {seconds} s for the preempted pod {names} to stop, whose grace period is {} s",
                    text(GRACE)
                ),
            ),
            (_, Some(scale_up)) => {
                let autoscaler = scale_up.text(AUTOSCALER).unwrap_or_default();
                let (target, since) = (&scale_up.subject, words::seconds(scale_up.critical));
                let summary = format!(
                    "{who} {has} {seconds} s because no node fitted, {since} s of it after {autoscaler} asked for a new one \
                     ({target}). The scheduler said: {}",
                    text(key::UNSCHEDULABLE_MESSAGE)
                );
                (code::NODE_BOOT, target.clone(), summary)
            }
            (_, None) => {
                let failed = text(REASON) == unschedulable::SCHEDULER_ERROR;
                let why = if failed { "scheduling it failed" } else { "no node fitted" };
                let summary = format!(
                    "{who} {has} {seconds} s because {why}. The scheduler said: {}",
                    text(key::UNSCHEDULABLE_MESSAGE)
                );
                (code::UNSCHEDULABLE, text(REASON), summary)
            }
        };
        found.push((!lasts, Finding::new(code, &subject, time, summary)));
    }
    found.sort_by_key(|(over, finding)| (*over, Reverse(finding.time)));
    found.into_iter().map(|(_, finding)| finding).collect()
}
