//! A rollout's operations, and its critical path: back from its end, always through what was waited for.

use std::collections::HashMap;

use super::pod::Pod;
use super::scheduling;
use super::workload::OpenRollout;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::fact::Source;
use crate::lifecycle::layout::{Ending, confine, critical_path};
use crate::lifecycle::object::WorkloadObject;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{controllers, delays};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{key, kind, reason, unschedulable};

/// Two watches deliver a cause and its effect up to this far apart, in either order. A shorter gap gets no step.
const SLACK: Micros = Micros::millis(100);

pub struct Path<'a> {
    pub object: &'a WorkloadObject,
    pub operations: Vec<Operation>,
    /// The pod that each of the first operations is about.
    pub pods: Vec<&'a Pod>,
    /// The operation that it was waiting for at its end, unless it completed.
    pub holder: Option<usize>,
    pub from: Time,
    pub until: Time,
}

impl<'a> Path<'a> {
    /// `members` are the workload's pods, each with the parts of its wait for a node.
    pub fn new(
        rollout: &OpenRollout,
        object: &'a WorkloadObject,
        members: impl Iterator<Item = (&'a Pod, Vec<&'a Pod>)>,
        (from, until): (Time, Time),
        ending: Ending,
    ) -> Self {
        let mut path = Self { object, operations: Vec::new(), pods: Vec::new(), holder: None, from, until };
        for (pod, preempted) in members.filter(|(pod, _)| pod.start.best <= until) {
            if is_new(rollout, pod, from) {
                path.add_new(pod, &preempted);
            } else if let Some((deleted, _)) = pod.deleted.filter(|(at, _)| at.best < until) {
                path.add_old(pod, deleted);
            }
        }
        let at = |time: Time| Bounds::signal(time, Source::Workloads);
        for (since, end, refusal) in &rollout.refusals {
            let wait = path.operations.push_mut(Operation::new(kind::WAIT_CREATE, "", at(*since), end.map(at)));
            wait.set(key::REFUSAL_REASON, &*refusal.reason).set(key::REFUSAL_MESSAGE, &*refusal.message);
        }
        let pauses = rollout.pauses.iter();
        path.operations
            .extend(pauses.map(|(since, end)| Operation::new(kind::WAIT_PAUSED, "", at(*since), end.map(at))));
        path.operations.iter_mut().for_each(|operation| operation.end = operation.end.filter(|end| end.best <= until));
        path.holder = path.find_holder().filter(|_| ending != Ending::Completes);
        // Pods go on starting and stopping whatever becomes of the rollout.
        let ending = if ending == Ending::UnderWay { ending } else { Ending::Completes };
        path.operations.iter_mut().for_each(|operation| confine(operation, from, until, ending));
        path.mark();
        path
    }

    fn add(&mut self, kind: &'static str, pod: &'a Pod, start: Bounds, end: Option<Bounds>) -> &mut Operation {
        self.pods.push(pod);
        let operation = self.operations.push_mut(Operation::new(kind, &pod.latest.name, start, end));
        operation.set_known("k8s.node.name", Some(&*pod.latest.node).filter(|node| !node.is_empty()))
    }

    fn add_new(&mut self, pod: &'a Pod, preempted: &[&Pod]) {
        let cut_short =
            pod.deleted.map(|(at, _)| at).or(pod.stopped).filter(|it| pod.ready.is_none() && it.best <= self.until);
        let startup = self.add(kind::POD_STARTUP, pod, pod.start, pod.ready.or(cut_short));
        startup.set(key::LINKED_TRACE, pod.trace_id.to_string());
        startup.parts = scheduling::parts(pod, preempted);
        for part in &mut startup.parts {
            part.end = part.end.or(pod.wait_ended());
            if part.subject.is_empty() {
                part.subject.clone_from(&pod.latest.name);
            }
        }
        if cut_short.is_some() {
            startup.fail(reason::INTERRUPTED, "the pod ended before it was Ready");
        }
        let min_ready = self.object.min_ready;
        if let Some(ready) = pod.ready.filter(|ready| min_ready > Micros::ZERO && ready.best + SLACK < self.until) {
            // The controller counts from the whole second of the condition.
            let available =
                Bounds::around(ready.best + min_ready, ready.uncertainty() + Micros::SECOND, Source::Inferred);
            self.add(kind::WAIT_MIN_READY, pod, ready, Some(available));
        }
    }

    fn add_old(&mut self, pod: &'a Pod, deleted: Bounds) {
        let end = pod.gone.or(pod.stopped).map(|end| end.or_at(pod.stopped.unwrap_or(end).best));
        if end.is_none_or(|end| end.best > self.from) {
            let termination = self.add(kind::POD_TERMINATION, pod, deleted, end);
            termination.set_known(key::LINKED_TRACE, pod.bound.map(|_| pod.trace_id.of_termination().to_string()));
        }
    }

    /// The new pod that has been starting for longest, or else whatever else keeps the controller from going on.
    fn find_holder(&self) -> Option<usize> {
        let waits_for_old_pods = controllers::waits_for_old_pods(self.object);
        let kinds =
            [kind::POD_STARTUP, kind::WAIT_CREATE, kind::WAIT_MIN_READY, kind::POD_TERMINATION, kind::WAIT_PAUSED];
        let running =
            self.operations.iter().enumerate().filter(|(_, it)| it.end.is_none() && it.start.best < self.until);
        let running = running.filter(|(_, it)| it.kind != kind::POD_TERMINATION || waits_for_old_pods);
        running
            .min_by_key(|(_, it)| (kinds.iter().position(|kind| it.kind == *kind), it.start.best))
            .map(|(index, _)| index)
    }

    fn mark(&mut self) {
        let until = self.until;
        let mut causes: Vec<(Time, usize)> =
            self.operations.iter().enumerate().filter_map(|(index, it)| Some((it.end?.earliest, index))).collect();
        causes.sort();
        let is_an_act = |it: &&Operation| it.kind == kind::POD_STARTUP || it.kind == kind::POD_TERMINATION;
        let mut acts: Vec<Time> = self.operations.iter().filter(is_an_act).map(|it| it.start.best).collect();
        acts.sort();
        let stops = self.stops();

        let (mut cursor, mut next, mut effect, mut gaps) = (until, self.holder, None, Vec::new());
        while cursor > self.from {
            let popped = std::iter::from_fn(|| causes.pop());
            let mut earlier =
                popped.filter(|&(end, index)| end <= cursor + SLACK && self.releases(index, effect, cursor));
            let cause = next.take().or_else(|| earlier.next().map(|(_, index)| index));
            let end = cause.map_or(self.from, |index| self.operations[index].end_or(until).min(cursor));
            match effect.map(|index: usize| &mut self.operations[index]) {
                Some(effect) if cursor.since(end) < SLACK && effect.start.best == cursor => {
                    (effect.start, effect.critical) = (effect.start.moved_to(end), effect.critical + cursor.since(end));
                }
                _ => gaps.extend(name_gap(end, cursor, &acts)),
            }
            let Some(index) = cause else { break };
            // What the controller did next shows when it took the pod for available.
            let operation = &mut self.operations[index];
            if operation.kind == kind::WAIT_MIN_READY {
                operation.end = operation.end.map(|available| available.moved_to(end));
            }
            let held = self.held_by(index, &stops).filter(|&(_, stopped)| stopped < end);
            let start = self.operations[index].start.best.min(end);
            cursor = held.map_or(start, |(_, stopped)| stopped.max(start));
            critical_path::mark_by_time(&mut self.operations[index..=index], cursor, end);
            let own_startup = (self.operations[index].kind == kind::WAIT_MIN_READY).then(|| index - 1);
            (effect, next) = (Some(index), held.map(|(termination, _)| termination).or(own_startup));
        }
        self.operations.extend(gaps);
    }

    /// Whether the end of an operation can be what let the controller go on, at `cursor`, to `effect`.
    fn releases(&self, cause: usize, effect: Option<usize>, cursor: Time) -> bool {
        let (cause, effect) = (&self.operations[cause], effect.map(|index| &self.operations[index].kind));
        let possible = match &*cause.kind {
            kind::POD_TERMINATION => {
                effect.is_some_and(|kind| kind != kind::POD_TERMINATION) && controllers::waits_for_old_pods(self.object)
            }
            kind::POD_STARTUP => self.object.min_ready == Micros::ZERO || cause.failure.is_some() || effect.is_none(),
            _ => true,
        };
        possible && cause.start.best < cursor && cause.attribute(key::UNFINISHED).is_none()
    }

    /// By node: the terminations there, in the order in which their pods stopped. Those of all nodes are under "".
    fn stops(&self) -> HashMap<&'a str, Vec<(Time, usize)>> {
        let mut stops = HashMap::<_, Vec<_>>::new();
        for (index, pod) in
            self.pods.iter().enumerate().filter(|(it, _)| self.operations[*it].kind == kind::POD_TERMINATION)
        {
            for node in ["", &*pod.latest.node].into_iter().filter(|_| pod.bound.is_some()) {
                stops.entry(node).or_default().extend(pod.stopped.map(|stopped| (stopped.best, index)));
            }
        }
        stops.values_mut().for_each(|stops| stops.sort());
        stops
    }

    /// The old pod whose stop made room for a new one that no node had fitted, and when it stopped.
    fn held_by(&self, index: usize, stops: &HashMap<&str, Vec<(Time, usize)>>) -> Option<(usize, Time)> {
        let pod = self.pods.get(index).filter(|_| self.operations[index].kind == kind::POD_STARTUP)?;
        let (bound, (refused, refusal)) = (pod.bound?.best, pod.refusals.last()?);
        let last_before = |node: &str, same_node: bool| {
            let stops = stops.get(node).filter(|_| unschedulable::is_cured_by_a_stop(&refusal.reason, same_node))?;
            let &(stopped, termination) = stops[..stops.partition_point(|(at, _)| *at <= bound + SLACK)].last()?;
            let made_room = refused.best < stopped && bound.since(stopped) <= delays::SCHEDULER_BACKOFF;
            made_room.then_some((termination, stopped))
        };
        last_before(&pod.latest.node, true).or_else(|| last_before("", false))
    }
}

/// Whether the rollout made the pod, or waits for it. Pods of its revision may also have been Ready before it.
pub fn is_new(rollout: &OpenRollout, pod: &Pod, from: Time) -> bool {
    let ended = pod.ready.or(pod.deleted.map(|(at, _)| at)).or(pod.stopped);
    pod.latest.hash == rollout.hash && ended.is_none_or(|ended| ended.best >= from)
}

/// The controller is at work for as long as its acts follow one another. The rest has no explanation.
fn name_gap(from: Time, until: Time, acts: &[Time]) -> impl Iterator<Item = Operation> + use<> {
    let within = acts[acts.partition_point(|&act| act <= from)..].iter().copied().take_while(|&act| act < until);
    let mut busy_until = from;
    for act in within.chain([until]) {
        if act.since(busy_until) > delays::CONTROLLER {
            break;
        }
        busy_until = act;
    }
    let working = Operation { kind: kind::WAIT_CONTROLLER.into(), ..critical_path::unexplained(from, busy_until) };
    [working, critical_path::unexplained(busy_until, until)].into_iter().filter(|gap| gap.critical > Micros::ZERO)
}
