//! The findings about what failed: kills, crashes, probes that cannot pass, and any other failed attempt.

use super::findings::{Diagnosis, History};
use super::words::{self, exit_code, times};
use crate::lifecycle::fact::ErrorClass;
use crate::lifecycle::operation::{ExitCause, Operation, Symptom};
use crate::lifecycle::spec::{Check, Container};
use crate::lifecycle::time::Micros;
use crate::lifecycle::{code, key, kind, reason};

/// One finding for each code among a unit's failures, and one for its probe.
pub fn of(history: &History<'_>) -> Vec<Diagnosis> {
    let coded: Vec<_> = history.operations.iter().map(|operation| code_of(operation)).collect();
    let mut found = Vec::new();
    for (last, code) in coded.iter().enumerate().filter_map(|(index, code)| Some((index, (*code)?))) {
        if coded[last + 1..].contains(&Some(code)) {
            continue;
        }
        let alike = (0..=last).filter(|&index| coded[index] == Some(code));
        let count = alike.clone().fold(0_u32, |sum, index| sum.saturating_add(attempts(history.operations[index])));
        let (operation, time) = (history.operations[last], alike.map(|index| time_lost(history, index)).sum());
        let code = if code == reason::EXITED && count > 1 { code::CRASH_LOOP } else { code };
        let diagnosis = history.diagnosis(code, &operation.subject, time, summary(history, operation, code, count));
        let check =
            if let Some(ExitCause::Probe(check)) = operation.exit.map(|it| it.cause) { Some(check) } else { None };
        // A pull that failed no longer matters once one has succeeded, whatever went wrong next.
        let mended =
            |later: &&Operation| later.kind == operation.kind && later.end.is_some() && later.failure.is_none();
        let standing = diagnosis.standing && !history.operations[last + 1..].iter().any(mended);
        found.push(Diagnosis { check, standing, ..diagnosis });
    }
    found.extend(history.container.and_then(|container| of_its_probe(history, container)));
    found
}

fn code_of(operation: &Operation) -> Option<&'static str> {
    let reason = operation.failure.as_ref().map(|it| it.reason).filter(|&reason| reason != reason::INTERRUPTED);
    match (operation.exit.map(|exit| exit.cause), &operation.symptom) {
        _ if operation.resources.is_some_and(|it| it.oom_kills > 0) => Some(code::OUT_OF_MEMORY),
        (_, Some((None, Symptom::Command(_)))) => Some(code::COMMAND_MISSING),
        (Some(ExitCause::Probe(Check::Startup)), _) => Some(code::STARTUP_PROBE_KILL),
        (Some(ExitCause::Probe(_)), _) => Some(code::LIVENESS_KILL),
        _ => reason,
    }
}

fn attempts(operation: &Operation) -> u32 {
    operation.count.max(operation.resources.map_or(0, |it| it.oom_kills))
}

/// The failed operation, and the waits until the next attempt.
fn time_lost(history: &History<'_>, index: usize) -> Micros {
    let (failed, later) = (history.operations[index], &history.operations[index + 1..]);
    let waits = later.iter().take_while(|it| kind::is_wait(&it.kind) || it.kind == kind::TEARDOWN);
    waits.last().unwrap_or(&failed).end_or(history.now).since(failed.start.best)
}

fn summary(history: &History<'_>, operation: &Operation, code: &str, count: u32) -> String {
    let (name, often) = (&operation.subject, times(count));
    let exit = exit_code(operation.exit.and_then(|exit| exit.code));
    let lived = operation.end_or(history.now).since(operation.start.best);
    let lived =
        if lived < Micros::millis(100) { "at once".into() } else { format!("after {} s", words::seconds(lived)) };
    let killed_by = |check: Check| {
        let allowed = history.container.and_then(|container| container.probe(check)).map(|it| it.tolerance());
        let (allowed, check) = (words::seconds(allowed.unwrap_or_default()), check.name());
        format!(
            "The kubelet killed {name} {often} before it was ready, because its {check} probe, which allows about {allowed} s, kept failing ({exit})"
        )
    };
    match (code, &operation.symptom) {
        (code::OUT_OF_MEMORY, _) => out_of_memory(history.container, count, operation.exit.map(|exit| exit.code)),
        (code::COMMAND_MISSING, Some((_, Symptom::Command(class)))) => {
            format!("{name} could not be started {often}: its command {}", cannot_run(*class))
        }
        (code::LIVENESS_KILL, _) => killed_by(Check::Liveness),
        (code::STARTUP_PROBE_KILL, _) => killed_by(Check::Startup),
        (code::CRASH_LOOP, _) => {
            format!("{name} keeps exiting: {often}, last {lived} with {exit}. Its log says why")
        }
        (reason::EXITED, _) => format!("{name} exited {lived} with {exit}. Its log says why"),
        _ => {
            let message = operation.failure.as_ref().map_or("", |failure| &failure.message);
            let (what, why) = (what_failed(operation), why(code));
            format!("{what} failed {often}{why}{}{message}", if message.is_empty() { "" } else { ": " })
        }
    }
}

/// `exit` is unset if the container lived on, so that only one of its processes was killed.
pub fn out_of_memory(container: Option<&Container>, count: u32, exit: Option<Option<i32>>) -> String {
    let (name, often) = (container.map_or("", |container| &container.name), times(count));
    let limit = container.and_then(|container| container.memory_limit).map(words::memory);
    // The kernel counts a kill the same way when it is the node that has run short.
    let limit = limit.map(|limit| format!(", with a limit of {limit}")).unwrap_or_default();
    match exit {
        Some(Some(137)) => format!("{name} was killed {often} for lack of memory{limit} (exit code 137)"),
        Some(code) => {
            format!(
                "A process in {name} was killed {often} for lack of memory{limit}. {name} ended with {}",
                exit_code(code)
            )
        }
        None => format!("A process in {name} was killed {often} for lack of memory{limit}"),
    }
}

fn cannot_run(class: ErrorClass) -> &'static str {
    if class == ErrorClass::NotFound { "is not in the image" } else { "is not a program that this node can run" }
}

fn what_failed(operation: &Operation) -> String {
    let name = &operation.subject;
    match &*operation.kind {
        kind::ADMIT => "Admitting the pod to the node".into(),
        kind::VOLUME => format!("Setting up the volume {name}"),
        kind::DRA => format!("Preparing the devices of {name}"),
        kind::SANDBOX if let Some(network) = operation.parts.iter().find(|part| part.failure.is_some()) => {
            let definition = network.text(key::NETWORK_NAME).unwrap_or_default();
            format!("Adding the network {definition} as {}", network.subject)
        }
        kind::SANDBOX => "Setting up the pod's sandbox and network".into(),
        kind::PULL => format!("Pulling the image of {name}"),
        kind::POST_START => format!("The postStart hook of {name}"),
        _ => format!("Starting {name}"),
    }
}

fn why(reason: &str) -> &'static str {
    match reason {
        reason::SOURCE_MISSING => ", because what it refers to does not exist",
        reason::ATTACH_FAILED => ", because it could not be attached to the node",
        reason::DRIVER_MISSING => ", because its driver is not running on the node",
        reason::NO_ADDRESSES => ", because no IP address was left",
        reason::NETWORK_NOT_READY => ", because the node's network was not ready",
        reason::IMAGE_MISSING => ", because there is no such image or tag",
        reason::IMAGE_DENIED => ", because the registry denied access",
        reason::IMAGE_RATE_LIMITED => ", because of a rate limit",
        reason::IMAGE_INVALID => ", because its name or platform is wrong",
        reason::REGISTRY_UNREACHABLE => ", because the registry could not be reached",
        reason::CONFIG_INVALID => ", because its configuration is incomplete or not allowed",
        reason::TIMEOUT => ", because it took too long",
        _ => "",
    }
}

fn of_its_probe(history: &History<'_>, container: &Container) -> Option<Diagnosis> {
    let (check, symptom, operation) = history.symptom()?;
    let (name, probe, which) = (&container.name, container.probe(check)?, check.name());
    let (its_probe, port) = (format!("The {which} probe of {name}"), probe.handler.port().unwrap_or(0));
    let (code, summary) = match symptom {
        Symptom::PortUndeclared => {
            let port = container.undeclared_port.as_deref().unwrap_or_default();
            (
                code::PROBE_PORT_UNDECLARED,
                format!(
                    "{its_probe} can never pass: it asks the port named {port}, and {name} declares no port of that name"
                ),
            )
        }
        Symptom::LoopbackOnly => (
            code::PROBE_LOOPBACK_ONLY,
            format!(
                "{name} listens on port {port} on loopback only, and its {which} probe asks the pod's IP. Make it listen on 0.0.0.0"
            ),
        ),
        Symptom::WrongPort { open } => {
            let open = open.iter().take(5).map(u16::to_string).collect::<Vec<_>>().join(" and ");
            (
                code::PROBE_WRONG_PORT,
                format!(
                    "{its_probe} asks port {port}, where nothing listens. {name} listens on {open}. Make the two agree"
                ),
            )
        }
        Symptom::TimedOut { count } => {
            let (often, limit) = (times(*count), probe.timeout_seconds);
            (code::PROBE_TIMEOUT, format!("{its_probe} got no answer within its timeout of {limit} s, {often}"))
        }
        Symptom::Status { status, count } => {
            let hint = match status {
                404 => ". Check the probe's path",
                401 | 403 => ". The probe's path must need no login",
                503 => ". The application says that it is not healthy yet",
                _ => "",
            };
            (
                code::PROBE_HTTP_STATUS,
                format!("{its_probe} got HTTP status {status} from port {port}, {}{hint}", times(*count)),
            )
        }
        Symptom::Command(class) => {
            (code::COMMAND_MISSING, format!("{its_probe} can never pass: its command {}", cannot_run(*class)))
        }
    };
    let probed = history.operations.iter().filter(|it| it.kind == operation.kind);
    let time = probed.map(|it| it.end_or(history.now).since(it.start.best)).sum();
    let hopeless = match symptom {
        Symptom::Status { status, .. } => (400..500).contains(status) && ![408, 429].contains(status),
        Symptom::TimedOut { .. } => false,
        _ => true,
    };
    Some(Diagnosis { check: Some(check), hopeless, ..history.diagnosis(code, name, time, summary) })
}
