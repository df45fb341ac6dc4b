//! A pod's termination: each container's hook and exit, and then the sandbox and the volumes.
//!
//! No source shows SIGTERM. Its time follows from the order of stopping, and for a container that was killed also
//! from its exit.

use super::Node;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::{Ended, Evidence, Exec, StopRequest};
use crate::lifecycle::fact::Source;
use crate::lifecycle::object::SIGKILL_EXIT;
use crate::lifecycle::operation::{Exit, ExitCause, Operation};
use crate::lifecycle::rules::{delays, stopping};
use crate::lifecycle::spec::{Container, Handler, PodSpec};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{key, kind, reason};

/// The kubelet's watch and the agent's deliver a deletion up to this far apart, in either order.
const WATCHES_APART: Micros = Micros::millis(50);
/// Measured: from SIGKILL to the exit, and from a container's exit until the kubelet's call to stop it returns.
const EXITING: Micros = Micros::millis(20);
const STOP_RETURNS: Micros = Micros::millis(40);

#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub spec: &'a PodSpec,
    pub pod: &'a Evidence,
    pub node: &'a Node,
    pub request: StopRequest,
    /// The present, or the termination's end.
    pub until: Time,
}

impl Stop<'_> {
    pub fn operations(&self) -> Vec<Operation> {
        let mut operations = Vec::new();
        let mut remaining: Vec<usize> = (0..self.spec.containers.len()).filter(|&it| self.was_running(it)).collect();
        let began = self.began();
        // Each is unset while a container that it waits for still runs.
        let (mut turn, mut all_exited) = (Some(began), Some(began));
        while let batch @ [_, ..] = &stopping::next_to_stop(self.spec, remaining.iter().copied())[..] {
            remaining.retain(|index| !batch.contains(index));
            let this_turn = turn;
            for container in batch.iter().map(|&index| &self.spec.containers[index]) {
                let exit = self.of_container(container, began, this_turn, &mut operations).map(after_the_call);
                let after_it = |latest: Option<Bounds>| Some(latest?.max(exit?));
                all_exited = after_it(all_exited);
                turn = if stopping::holds_back_sidecars(container) { after_it(turn) } else { turn };
            }
        }
        let sandbox = all_exited.filter(|_| !self.pod.sandboxes.all().is_empty()).map(|start| {
            let end = self.sandbox_stopped().map(|end| end.not_before(start.earliest));
            let until = end.map_or(self.until, |end| end.best);
            // Nothing shows when that sync ended, and so neither how much of this time is the sandbox's.
            let was_held = self.pod.stop.was_pending && start == began && until > began.latest + delays::RELIST;
            let start = if was_held { Bounds::inferred(until - STOP_RETURNS).or_at(start.earliest) } else { start };
            Operation::new(kind::SANDBOX_STOP, "", start.not_after(end.map_or(Time::MAX, |end| end.best)), end)
        });
        // Nothing shows an unmount begin: the volume manager takes it up within two passes.
        if let Some(stopped) = sandbox.as_ref().map_or(all_exited, |sandbox| sandbox.end) {
            let start = stopped.or_at(stopped.best + delays::VOLUME_PASS.times(2));
            operations.extend(self.pod.stop.volumes.iter().map(|(directory, removed)| {
                Operation::new(kind::VOLUME_UNMOUNT, directory, start, removed.map(Bounds::file))
            }));
        }
        operations.extend(sandbox);
        // `pod_workers.go`, `podWorkerLoop`.
        let (request, first) = (self.request.at, operations.iter().map(|it| it.start).min());
        let late =
            first.filter(|first| self.pod.stop.was_syncing && first.best > request.best + WATCHES_APART.times(2));
        let waited = late.map(|first| first.not_after(began.latest + delays::RELIST));
        operations.extend(waited.map(|until| Operation::new(kind::WAIT_RELIST, "", request, Some(until))));
        operations
    }

    /// When the sandbox's process had exited and its networks were gone.
    pub fn sandbox_stopped(&self) -> Option<Bounds> {
        sandbox_stopped(self.pod, self.node).filter(|end| end.best > self.request.at.earliest - WATCHES_APART)
    }

    /// A pod's worker first ends the sync that it is in, and waits for a relist if that sync was recent.
    fn began(&self) -> Bounds {
        let at = self.request.at;
        let late = if self.pod.stop.was_syncing { delays::lateness(self.pod.other_pods) } else { WATCHES_APART };
        at.or_at(at.earliest - WATCHES_APART).or_at(at.latest + late)
    }

    fn was_running(&self, index: usize) -> bool {
        let name = &self.spec.containers[index].name;
        let latest = self.pod.containers.get(name).and_then(|known| known.instances.all().last());
        latest.is_some_and(|instance| match &instance.seen.exit {
            Some(exit) => exit.at.latest >= self.request.at.earliest - WATCHES_APART,
            None => instance.seen.started.is_some(),
        })
    }

    fn exit(&self, container: &Container) -> Option<&Ended> {
        self.pod.containers.get(&container.name)?.instances.all().last()?.seen.exit.as_ref()
    }

    /// Adds the container's operations, and returns its exit.
    fn of_container(
        &self,
        container: &Container,
        began: Bounds,
        turn: Option<Bounds>,
        operations: &mut Vec<Operation>,
    ) -> Option<Bounds> {
        let (name, exit) = (&container.name, self.exit(container));
        let exited = exit.map(|exit| exit.at);
        let hook = self.hook(container, began, exited);
        let hook_unseen = container.pre_stop.is_some() && hook.is_none() && self.request.grace > Micros::ZERO;
        let hook_time = hook.as_ref().map_or(Micros::ZERO, |it| it.end_or(self.until).since(it.start.best));
        let hook_end = hook.as_ref().map_or(Some(began), |hook| hook.end);
        operations.extend(hook);
        let hook_end = hook_end?;

        // A sidecar stops waiting for its turn when the grace period is over.
        let deadline = began.moved_to(began.best + self.request.grace).not_before(began.earliest + self.request.grace);
        let turn = turn.into_iter().chain((deadline.best <= self.until).then_some(deadline)).min();
        let signalled = turn.into_iter().chain(exited).min().map(|turn| turn.max(hook_end));
        if signalled.is_none_or(|at| at.best > hook_end.best) {
            operations.push(Operation::new(kind::WAIT_STOP_ORDER, name, hook_end, signalled));
        }
        let signalled = signalled?;

        let allowed = stopping::time_to_exit(self.request.grace, hook_time, signalled.best.since(hook_end.best));
        let mut stop = Operation::new(kind::STOP, name, signalled, exited);
        stop.set_known(key::INCLUDES_PRE_STOP, hook_unseen.then_some(true));
        if let Some(exit) = exit {
            // An exit code of 137 before the time is up is the container's own, or a memory kill.
            let timed_out = exit.code == SIGKILL_EXIT && exit.at.latest >= signalled.earliest + allowed;
            let sent =
                Bounds::around(exit.at.best - allowed - EXITING, exit.at.uncertainty() + EXITING, exit.at.source);
            let agrees = sent.earliest <= signalled.latest && sent.uncertainty() < signalled.uncertainty();
            if timed_out && agrees && !hook_unseen {
                stop.start = sent.moved_to(sent.best.max(signalled.best));
            }
            let cause = if timed_out { ExitCause::PodStopped } else { ExitCause::of(&exit.reason) };
            stop.exit = Some(Exit { code: Some(exit.code), cause, restarts: 0 });
            stop.set("process.exit.code", i64::from(exit.code)).set_known(key::KILLED, timed_out.then_some(true));
        }
        operations.push(stop);
        exited
    }

    /// Nothing for a hook that leaves no sign, as an HTTP request does not.
    fn hook(&self, container: &Container, began: Bounds, exited: Option<Bounds>) -> Option<Operation> {
        let handler = container.pre_stop.filter(|_| self.request.grace > Micros::ZERO)?;
        let after = |start: Bounds, time: Micros| Bounds {
            best: start.best + time,
            earliest: start.earliest + time,
            latest: start.latest + time,
            source: Source::Inferred,
        };
        let (start, end, code) = match handler {
            Handler::Sleep { seconds } => (began, Some(after(began, Micros::seconds(seconds.into()))), 0),
            Handler::Exec => {
                let exec = self.hook_exec(container, began)?;
                (exec.began, exec.ended.map(|(at, _)| at), exec.ended.map_or(0, |(_, code)| code))
            }
            _ => return None,
        };
        let given_up = after(start, self.request.grace);
        let end = [end, Some(given_up)].into_iter().flatten().filter(|end| end.best <= self.until).chain(exited).min();
        let mut hook = Operation::new(kind::PRE_STOP, &container.name, start, end);
        hook.set(key::HANDLER, handler.name());
        if end == Some(given_up) && handler == Handler::Exec {
            hook.fail(reason::TIMEOUT, "the hook was still running at the end of the grace period");
        } else if code != 0 && exited.is_none_or(|exited| end.is_some_and(|end| end.latest < exited.earliest)) {
            hook.fail(reason::HOOK_FAILED, &format!("the hook exited with code {code}"));
        }
        Some(hook)
    }

    /// Exec probes go on beside the hook. Of the execs that began in time, the hook is taken to be the longest.
    fn hook_exec(&self, container: &Container, began: Bounds) -> Option<&Exec> {
        let window = began.earliest..=began.best + delays::lateness(self.pod.other_pods) + delays::RELIST;
        let candidates = self.pod.stop.execs.get(&container.name)?.iter().filter(|it| window.contains(&it.began.best));
        candidates.max_by_key(|exec| exec.ended.map_or(Time::MAX, |(at, _)| at.best).since(exec.began.best))
    }
}

/// When a pod's latest sandbox had stopped. The runtime removes its network namespace last.
pub fn sandbox_stopped(pod: &Evidence, node: &Node) -> Option<Bounds> {
    let sandbox = &pod.sandboxes.all().last()?.seen;
    let removed = sandbox.netns.as_deref().filter(|_| node.coverage.is_up(Source::Files));
    let removed = removed.map(|netns| node.namespace(netns)).filter(|namespace| namespace.made.is_some());
    match removed {
        Some(namespace) => namespace.removed.map(Bounds::file),
        None => sandbox.stopped.map(after_the_call),
    }
}

fn after_the_call(exit: Bounds) -> Bounds {
    exit.or_at(exit.latest + STOP_RETURNS.times(3)).moved_to(exit.best + STOP_RETURNS)
}
