//! Joins what `podspan cluster` and the agents each know, by trace id. They never talk to each other.

use std::collections::{BTreeMap, HashMap};

use crate::api::{Advice, Cause, Finding, Rollout, Startup, Step};
use crate::lifecycle::time::Time;
use crate::lifecycle::{code, key, kind};

const ADVICE_LIMIT: usize = 5;

/// Whether it is `podspan cluster`'s account, which ends where the pod gets its node.
fn is_only_a_wait(startup: &Startup) -> bool {
    startup.outcome == "scheduled" || startup.pod.as_ref().is_none_or(|pod| pod.node.is_empty())
}

/// Each agent's startup with the cluster's account of its wait, and the waits that no agent has.
pub fn one_for_each_trace(accounts: Vec<Startup>) -> Vec<Startup> {
    let (waits, mut startups): (Vec<_>, Vec<_>) = accounts.into_iter().partition(is_only_a_wait);
    let mut waits: BTreeMap<_, _> = waits.into_iter().map(|wait| (wait.trace_id.clone(), wait)).collect();
    for startup in &mut startups {
        waits.remove(&startup.trace_id).into_iter().for_each(|wait| add_wait(startup, wait));
    }
    startups.extend(waits.into_values().filter(|wait| wait.outcome != "scheduled"));
    startups.sort_by_key(|startup| startup.start.map(Time::from));
    startups
}

/// Puts the parts of `schedule` under the agent's step of that kind, and shares its time out again.
fn add_wait(startup: &mut Startup, wait: Startup) {
    let is_of_the_node = |step: &Step| [kind::NODE_BOOT, kind::NODE_KUBELET, kind::NODE_NETWORK].contains(&&*step.kind);
    let gated_until = wait.steps.iter().filter(|it| it.kind == kind::SCHEDULE_GATED).map(|it| interval(it).1).max();
    // The agent cannot know that a pod was held by a gate while its node came up.
    if startup.steps.iter().rfind(|it| is_of_the_node(it)).is_some_and(|last| gated_until >= Some(interval(last).1)) {
        startup.steps.retain(|step| !is_of_the_node(step));
        startup.findings.retain(|finding| finding.code != code::NODE_BOOT);
    }
    let on_a_new_node = startup.findings.iter().any(|finding| finding.code == code::NODE_BOOT);
    let standing = if startup.outcome == "ready" { 0 } else { startup.findings.len() };
    startup.findings.extend(wait.findings);
    // A pod that a new node took had no node to fit, which is no second cause.
    let order = |it: &Finding| if on_a_new_node && it.code == code::UNSCHEDULABLE { 0.0 } else { it.seconds };
    startup.findings[standing..].sort_by(|one, other| order(other).total_cmp(&order(one)));

    let Some(place) = startup.steps.iter().position(|step| step.kind == kind::SCHEDULE) else { return };
    let (from, until) = interval(&startup.steps[place]);
    let parts = wait.steps.into_iter().filter(|step| !step.parent_id.is_empty()).map(|step| {
        let (start, end) = interval(&step);
        Step { start: Some(start.within(from, until).into()), end: Some(end.within(from, until).into()), ..step }
    });
    let after = place + 1 + startup.steps[place + 1..].iter().take_while(|it| interval(it).0 < until).count();
    let mut within: Vec<Step> = startup.steps.drain(place..after).chain(parts).collect();
    within.sort_by_key(|step| interval(step).0);
    // The more particular step has the time that it shares with another.
    let rank = |step: &Step| match &*step.kind {
        _ if is_of_the_node(step) => 0,
        kind::SCHEDULE_SCALE_UP => 1,
        kind::SCHEDULE => 4,
        other => 2 + u8::from(!kind::OF_SCHEDULING.contains(&other)),
    };
    let mut cuts: Vec<Time> =
        within.iter().flat_map(|it| <[Time; 2]>::from(interval(it))).map(|it| it.within(from, until)).collect();
    cuts.sort();
    within.iter_mut().for_each(|step| step.critical_seconds = 0.0);
    for cut in cuts.windows(2) {
        let covering = within.iter_mut().filter(|it| interval(it).0 <= cut[0] && cut[1] <= interval(it).1);
        let owner = covering.min_by_key(|step| (rank(step), std::cmp::Reverse(interval(step).1)));
        owner.into_iter().for_each(|step| step.critical_seconds += cut[1].since(cut[0]).as_seconds());
    }
    startup.steps.splice(place..place, within);
}

fn interval(step: &Step) -> (Time, Time) {
    (step.start.map_or(Time::MIN, Time::from), step.end.map_or(Time::MAX, Time::from))
}

/// Adds what the pods' own startups and terminations show: where their time went, their findings and their advice.
pub fn add_pods(rollout: &mut Rollout, traces: &[&Startup]) {
    let by_id: HashMap<&str, &Startup> = traces.iter().map(|it| (&*it.trace_id, *it)).collect();
    let critical = rollout.steps.iter().filter(|step| step.critical_seconds > 0.0 && step.parent_id.is_empty());
    let linked: Vec<_> =
        critical.filter_map(|it| Some((it, *by_id.get(&**it.attributes.get(key::LINKED_TRACE)?)?))).collect();
    for cause in &mut rollout.causes {
        let of_the_kind = linked.iter().filter(|(step, _)| step.kind == cause.kind);
        cause.parts = Cause::add_up(of_the_kind.flat_map(|(step, trace)| shares(trace, step.critical_seconds)));
    }

    let holder =
        linked.iter().find(|(step, _)| step.end.is_none() || step.end == rollout.end && rollout.outcome != "complete");
    let cause = holder
        .filter(|(step, _)| step.kind == kind::POD_STARTUP)
        .and_then(|(step, it)| Some((step, it.findings.first()?)));
    if let Some((step, finding)) = cause.filter(|(_, finding)| !is_about_scheduling(finding)) {
        rollout.findings.retain(|known| known.subject != step.subject);
        rollout.findings.insert(0, of_pod(step, finding));
    } else {
        let startups = linked.iter().filter(|(step, _)| step.kind == kind::POD_STARTUP);
        let found = startups.flat_map(|(step, it)| it.findings.iter().map(move |finding| (step, finding)));
        let is_new = |finding: &Finding| rollout.findings.iter().all(|known| known.code != finding.code);
        let found = found.filter(|(_, finding)| !is_about_scheduling(finding) && is_new(finding));
        let costliest = found.max_by(|(_, one), (_, other)| one.seconds.total_cmp(&other.seconds));
        rollout.findings.extend(costliest.map(|(step, finding)| of_pod(step, finding)));
    }
    let remedies = holder.into_iter().flat_map(|(_, trace)| &trace.advice).filter(|advice| advice.unblocks).cloned();
    let multiplied = multiplied_advice(&linked);
    // Only the agents see how long a hook took, but they may not have seen every pod.
    let sees_all = |kind: &str| {
        let critical = rollout.steps.iter().filter(|step| step.kind == kind && step.critical_seconds > 0.0);
        critical.count() == linked.iter().filter(|(step, _)| step.kind == kind).count()
    };
    let stops_seen = sees_all(kind::POD_TERMINATION) && linked.iter().all(|(_, trace)| trace.sources.len() > 1);
    let mut all = std::mem::take(&mut rollout.advice);
    all.retain(|own| !(stops_seen && multiplied.iter().any(|advice| advice.change == own.change)));
    let own: Vec<String> = all.iter().map(|advice| advice.change.clone()).collect();
    all.extend(multiplied.into_iter().filter(|advice| !own.contains(&advice.change)));
    all.sort_by(|one, other| other.saving_seconds.total_cmp(&one.saving_seconds));
    rollout.advice = remedies.chain(all).take(ADVICE_LIMIT).collect();
}

fn of_pod(step: &Step, finding: &Finding) -> Finding {
    Finding { summary: format!("Pod {}: {}", step.subject, finding.summary), ..finding.clone() }
}

fn is_about_scheduling(finding: &Finding) -> bool {
    [code::SCHEDULING_GATED, code::UNSCHEDULABLE, code::PREEMPTION, code::SOURCE_DOWN].contains(&&*finding.code)
}

/// The trace's critical path, as far as it lies within the rollout's `share`. What a rollout leaves out of a startup
/// is its wait for a node.
fn shares(trace: &Startup, mut share: f64) -> impl Iterator<Item = (&str, &str, f64)> {
    let is_scheduling = |step: &&Step| step.kind.starts_with(kind::SCHEDULE) || step.kind.starts_with("node.");
    let (scheduling, on_the_node): (Vec<_>, Vec<_>) = trace.steps.iter().partition(is_scheduling);
    on_the_node.into_iter().chain(scheduling.into_iter().filter(|it| it.kind == kind::SCHEDULE)).map(move |step| {
        let seconds = step.critical_seconds.min(share);
        share -= seconds;
        // A token's volume has another name in each pod.
        (&*step.kind, if step.kind.starts_with(kind::VOLUME) { "" } else { &*step.subject }, seconds)
    })
}

/// A pod's advice saves its time once for each pod on the critical path that has it.
fn multiplied_advice(linked: &[(&Step, &Startup)]) -> Vec<Advice> {
    let mut sums = BTreeMap::<_, (Advice, u32)>::new();
    for (step, advice) in linked.iter().flat_map(|(step, it)| it.advice.iter().map(move |advice| (step, advice))) {
        let zero =
            || (Advice { saving_seconds: 0.0, saving_low_seconds: 0.0, saving_high_seconds: 0.0, ..advice.clone() }, 0);
        let (sum, pods) = sums.entry((&advice.change, &advice.field)).or_insert_with(zero);
        sum.saving_seconds += advice.saving_seconds.min(step.critical_seconds);
        sum.saving_low_seconds += advice.saving_low_seconds.min(step.critical_seconds);
        sum.saving_high_seconds += advice.saving_high_seconds.min(step.critical_seconds);
        *pods += 1;
    }
    let worded = |(sum, pods): (Advice, u32)| match pods {
        1 => sum,
        _ => Advice { summary: format!("{} (in each of {pods} waves)", sum.summary), ..sum },
    };
    sums.into_values().filter(|(sum, _)| sum.saving_seconds > 0.0).map(worded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complete_rollout_names_what_slowed_its_pod() {
        let finding = |code: &str, seconds| Finding { code: code.into(), seconds, ..Finding::default() };
        let findings = vec![finding(code::UNSCHEDULABLE, 30.0), finding(code::CPU_THROTTLED, 9.0)];
        let pod = Startup { trace_id: "1".into(), findings, ..Startup::default() };
        let step = Step {
            kind: kind::POD_STARTUP.into(),
            end: Some(Time(1).into()),
            critical_seconds: 40.0,
            attributes: [(key::LINKED_TRACE.to_owned(), pod.trace_id.clone())].into(),
            ..Step::default()
        };
        let mut rollout = Rollout { outcome: "complete".into(), steps: vec![step], ..Rollout::default() };
        add_pods(&mut rollout, &[&pod]);
        assert_eq!(Vec::from_iter(rollout.findings.iter().map(|it| &*it.code)), [code::CPU_THROTTLED]);
    }
}
