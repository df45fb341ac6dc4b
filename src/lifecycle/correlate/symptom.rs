//! Why a probe does not pass, from the pod's listeners, its execs and its Events.

use super::container::ContainerAttempt;
use super::{probe, resources};
use crate::lifecycle::fact::{ErrorClass, Listener};
use crate::lifecycle::kind;
use crate::lifecycle::operation::{ExitCause, Operation, Symptom};
use crate::lifecycle::rules::{Phase, probes};
use crate::lifecycle::spec::{Check, Container, Handler, Probe, Role};
use crate::lifecycle::time::{Micros, Time};

/// Applications open their ports one by one, and some first listen on loopback to set themselves up. So listeners
/// count only once they have stood for this long, with the container idle.
const SETTLED: Micros = Micros::seconds(8);
/// The same for one that is busy, is not known to be idle, or declares both ports.
const SETTLED_IF_IN_DOUBT: Micros = Micros::seconds(60);

/// For a probe that has not passed, or the liveness probe that cut it short.
pub fn of_probe(attempt: &ContainerAttempt<'_>, operation: &Operation) -> Option<(Check, Symptom)> {
    let check = match operation.exit.map(|exit| exit.cause) {
        Some(ExitCause::Probe(killer)) => killer,
        None if operation.end.is_none() => probes::awaited(Phase::of(&operation.kind)?)?,
        _ => return None,
    };
    let probe = attempt.container.probe(check)?;
    let (from, until) = (operation.start.best, operation.end_or(attempt.window.until));
    let symptom = match probe.handler.port() {
        Some(0) => Some(Symptom::PortUndeclared),
        Some(port) => of_listeners(attempt, probe, port, from, until),
        None => of_execs(probe, operation).filter(|_| check != Check::Liveness),
    };
    Some((check, symptom.or_else(|| of_events(attempt, check, probe, from))?))
}

fn of_listeners(attempt: &ContainerAttempt<'_>, probe: Probe, port: u16, from: Time, until: Time) -> Option<Symptom> {
    let ContainerAttempt { window, container, instance, exit, .. } = *attempt;
    // A container that is stopped closes its ports just before it exits.
    let mut changes = window.pod.listeners.range(..=until).rev().peekable();
    let closed = changes.next_if(|(_, open)| exit.is_some() && open.is_empty()).map(|(at, _)| *at);
    let ((&since, open), until) = (changes.next()?, closed.unwrap_or(until));
    let stood = until.since(since.max(from));
    if probe.elsewhere || window.spec.host_network || until.since(from) < probe.initial_delay() || stood < SETTLED {
        return None;
    }
    let (asked, others): (Vec<Listener>, Vec<Listener>) = open.iter().partition(|listener| listener.port == port);
    // Containers share their ports, so beside another one only a port that this one declares is surely its own.
    let is_alone = window.spec.containers.iter().filter(|it| it.role != Role::Init).count() == 1;
    let own = others.iter().filter(|it| !it.loopback && (is_alone || container.ports.contains(&it.port)));
    let mut ports: Vec<u16> = own.map(|listener| listener.port).collect();
    ports.dedup();
    let sure = resources::is_idle(instance, until) && (!asked.is_empty() || !declares_both(container, port, &ports));
    match () {
        () if !sure && stood < SETTLED_IF_IN_DOUBT => None,
        () if asked.is_empty() => (!ports.is_empty()).then_some(Symptom::WrongPort { open: ports }),
        () => asked.iter().all(|listener| listener.loopback).then_some(Symptom::LoopbackOnly),
    }
}

fn declares_both(container: &Container, probed: u16, open: &[u16]) -> bool {
    container.ports.contains(&probed) && open.iter().all(|port| container.ports.contains(port))
}

/// The runtime kills an exec at its timeout.
fn of_execs(probe: Probe, operation: &Operation) -> Option<Symptom> {
    let attempts = operation.parts.iter().rev().filter(|part| part.kind == kind::PROBE_ATTEMPT);
    let late = attempts.take_while(|it| it.end_or(Time::MIN).since(it.start.earliest) >= probe.timeout());
    let count = late.fold(0_u32, |sum, attempt| sum.saturating_add(attempt.count));
    (count > 1).then_some(Symptom::TimedOut { count })
}

/// Goes by the latest Event. An exec's output could pass for any error, so a class must fit the handler.
fn of_events(attempt: &ContainerAttempt<'_>, check: Check, probe: Probe, from: Time) -> Option<Symptom> {
    let ContainerAttempt { window, container, .. } = *attempt;
    let latest = window.warnings(|it| probe::is_about(it, container, check))?;
    let class = latest.class.filter(|_| latest.latest + Micros::SECOND > from)?;
    let count = window.warnings(|it| probe::is_about(it, container, check) && it.class == Some(class))?.count;
    match (class, probe.handler) {
        (ErrorClass::Status(status), Handler::Http { .. }) => Some(Symptom::Status { status, count }),
        (ErrorClass::TimedOut, Handler::Http { .. } | Handler::Grpc { .. })
        | (ErrorClass::CommandTimedOut, Handler::Exec) => Some(Symptom::TimedOut { count }),
        (ErrorClass::NotFound | ErrorClass::NotExecutable, Handler::Exec) => Some(Symptom::Command(class)),
        _ => None,
    }
}
