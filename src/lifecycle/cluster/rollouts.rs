//! A rollout's trace, from its workload and its pods.

use super::path::{Path, is_new};
use super::pod::Pod;
use super::workload::OpenRollout;
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::{Ending, steps};
use crate::lifecycle::object::WorkloadObject;
use crate::lifecycle::rollout::{Rollout, RolloutTrigger, WorkloadRollout};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Outcome;

/// The most steps in a rollout. Those off its critical path fill it only up to the limit of a startup.
const STEP_LIMIT: usize = 4000;

/// Each of the workload's pods, with those that were preempted for it.
pub type Members<'a> = Vec<(&'a Pod, Vec<&'a Pod>)>;

/// The rollout as of `until`, or as it ended then.
pub fn describe(
    open: &OpenRollout,
    object: &WorkloadObject,
    members: Members<'_>,
    outcome: Outcome,
    until: Time,
) -> Rollout {
    let new_pods = || members.iter().map(|(pod, _)| *pod).filter(|pod| is_new(open, pod, open.start));
    let available = |pod: &Pod| pod.ready.map(|ready| ready.best + object.min_ready);
    // The revision that a rollback goes back to is older than the rollback, and a list tells no time of completion.
    let first_pod = new_pods().map(|pod| pod.start.best).filter(|&start| start + Micros::SECOND >= open.start).min();
    // A rebuilt start is a guess within a second, and gives way to a pod that began sooner.
    let is_rollback = open.trigger == RolloutTrigger::Rollback;
    let from = first_pod.filter(|&start| open.rebuilt && (is_rollback || start < open.start)).unwrap_or(open.start);
    let last_pod = new_pods().filter_map(available).max().filter(|_| open.complete.is_some_and(|(_, listed)| listed));
    let until = last_pod.map_or(until, |last| last.min(until)).max(from);

    let serving =
        new_pods().filter(|pod| pod.deleted.is_none() && available(pod).is_some_and(|at| at <= until)).count();
    let rebuilt = open.rebuilt || last_pod.is_some() || new_pods().any(|pod| pod.rebuilt);
    let path = Path::new(open, object, members.into_iter(), (from, until), Ending::of(outcome));
    let waiting_for = || path.waiting_for().replacen("Waiting", "It was waiting", 1);
    let subject = WorkloadRollout {
        namespace: object.namespace.clone(),
        workload: object.workload.clone(),
        revision: open.revision,
        trigger: open.trigger,
        waves: path.waves(),
        desired: object.desired,
        available: if outcome == Outcome::Complete { object.desired } else { serving as u32 },
        message: match outcome {
            Outcome::Progressing => path.waiting_for(),
            Outcome::Failed => format!("It made no progress within its progressDeadlineSeconds. {}", waiting_for()),
            Outcome::Superseded => format!("A later revision took its place. {}", waiting_for()),
            Outcome::Deleted => format!("The workload was deleted. {}", waiting_for()),
            _ => String::new(),
        },
    };
    let stuck = if outcome.is_under_way() { open.stuck } else { open.was_stuck };
    let mut rollout = Rollout::new(subject, open.trace_id, outcome, from, until);
    (rollout.reconstructed, rollout.stuck, rollout.sources) = (rebuilt, stuck, vec![Source::Pods, Source::Workloads]);
    rollout.findings = path.findings();
    rollout.advice = if outcome == Outcome::Complete { path.advice() } else { Vec::new() };

    let (mut kept, mut aside): (Vec<_>, Vec<_>) =
        path.operations.into_iter().partition(|it| it.whole_share() > Micros::ZERO);
    aside.sort_by_key(|operation| (operation.end.is_some(), operation.start.best));
    let omitted = aside.split_off(aside.len().min(steps::STEP_LIMIT.saturating_sub(kept.len())));
    kept.extend(aside);
    rollout.omitted_steps = omitted.len() as u32 + steps::limit(&mut kept, STEP_LIMIT);
    rollout.steps = steps::number(open.trace_id, kept);
    rollout
}
