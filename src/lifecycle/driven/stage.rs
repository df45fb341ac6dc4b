//! One stage of a pod that `run` starts: the calls that were made for it, and what the runtime holds.

use std::collections::HashMap;

use super::order::{Action, Answer, Grace};
use super::probing::Probes;
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::correlate::sandbox::networks;
use crate::lifecycle::fact::Source;
use crate::lifecycle::operation::{Exit, ExitCause, Operation};
use crate::lifecycle::rules::Phase;
use crate::lifecycle::spec::Check;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{StepId, TraceId};
use crate::lifecycle::{key, reason};

#[derive(Default)]
pub struct StageState {
    /// Those of the present pod attempt.
    pub operations: Vec<Operation>,
    /// An order other than a probe is unanswered.
    pub busy: bool,
    /// The id that its latest step will have.
    pub span: Option<StepId>,
    /// Whether its image is present, once that has been asked.
    pub image_present: Option<bool>,
    /// When that was asked, until the step that follows takes it for its start.
    pub asked: Option<Time>,
    pub container: ContainerState,
    sandboxes: u32,
}

#[derive(Default)]
pub struct ContainerState {
    /// The latest instance.
    pub id: Option<String>,
    /// Every instance that the runtime holds.
    pub held: Vec<String>,
    pub instances: u32,
    pub running: bool,
    /// When the first instance started, and the latest.
    pub first_started: Option<Time>,
    pub started: Time,
    pub probes: Probes,
    /// Why it must be stopped, until it has exited.
    pub kill_reason: Option<Grace>,
    /// An exit that no operation has ended with yet: when it was reported, when it happened, and how.
    exit: Option<(Time, Time, i32, ExitCause)>,
    exits: u32,
}

/// Knows the ids of steps before the startup is laid out, so that live spans can name their parents.
pub struct StepIds {
    pub trace: TraceId,
    pub attempts: HashMap<(&'static str, String), u32>,
}

/// The driver reads the clock around its own calls.
pub fn clocked(at: Time) -> Bounds {
    Bounds::around(at, Micros::millis(1), Source::Cri)
}

impl StageState {
    pub fn begin(&mut self, ids: &mut StepIds, kind: &'static str, subject: &str, now: Time) -> &mut Operation {
        let attempt = ids.attempts.entry((kind, subject.to_owned())).or_default();
        *attempt += 1;
        self.span = Some(ids.trace.step_id(kind, subject, *attempt));
        self.operations.push_mut(Operation::new(kind, subject, clocked(self.asked.take().unwrap_or(now)), None))
    }

    pub fn running(&mut self) -> Option<&mut Operation> {
        self.operations.last_mut().filter(|operation| operation.end.is_none())
    }

    /// Ends the running operation, if there is one.
    pub fn end(&mut self, now: Time) -> Option<&mut Operation> {
        self.running()?.end = Some(clocked(now));
        self.span = None;
        self.operations.last_mut()
    }

    /// Ends the running operation with the answer to its call.
    pub fn answered(&mut self, action: Action, result: Result<Answer, String>, now: Time) {
        // A start that fails is an exit, with the code that runtimes give it.
        if matches!((action, &result), (Action::Start(_), Err(_))) {
            self.container.exit = Some((now, now, 128, ExitCause::Itself));
        }
        let Some(operation) = self.end(now) else { return };
        match result {
            Ok(answer) => {
                // The runtime does not tell when it turned to the networks.
                let begin = operation.start.or_at(operation.start.best + Micros::millis(50));
                let ends = answer.networks.iter().map(|it| (&*it.interface, &*it.name, Bounds::file(it.ready)));
                operation.parts = networks(begin, ends, false);
                operation.set_known(key::SANDBOX_ID, (action == Action::RunSandbox).then_some(&*answer.id));
                operation.attributes.extend(answer.attributes.into_iter().map(|(key, value)| (key.into(), value)));
            }
            Err(message) => _ = operation.fail(reason::classify(&operation.kind.clone(), &message), &message),
        }
    }

    /// Ends the instance's last operation with its exit, once that is reported and no call about it is under way.
    /// Returns the exit's code.
    pub fn take_exit(&mut self, ids: &mut StepIds, phase: Phase, name: &str) -> Option<i32> {
        let (reported, happened, code, cause) = self.container.exit.take_if(|_| !self.busy)?;
        let last = self.operations.last()?;
        let failed_to_start = last.kind == Phase::Start.kind() && last.failure.is_some();
        if let Some(since) = last.end.filter(|_| !failed_to_start) {
            self.begin(ids, phase.kind(), name, since.best);
        }
        self.end(reported);
        let cause = match self.container.kill_reason.take() {
            Some(Grace::Probe(check)) => ExitCause::Probe(check),
            _ => cause,
        };
        let last = self.operations.last_mut()?;
        // The runtime reports an exit once it has cleaned up after it, and nothing can follow before that.
        last.end = Some(clocked(reported).or_at(happened));
        last.exit = Some(Exit { code: Some(code), cause, restarts: self.container.exits });
        last.set("podspan.exit_reported_after_seconds", reported.since(happened).as_seconds());
        self.container.exits += 1;
        self.forget_instance();
        Some(code)
    }

    pub fn note_exit(&mut self, id: &str, at: Time, now: Time, code: i32, reason: &str) {
        if self.container.id.as_deref() == Some(id) {
            self.container.exit.get_or_insert((now, at, code, ExitCause::of(reason)));
            self.container.running = false;
        }
    }

    pub fn forget_instance(&mut self) {
        let ContainerState { id, exit, kill_reason, probes, .. } = &mut self.container;
        (*id, *exit, *kill_reason, *probes, self.image_present) = Default::default();
    }

    /// Returns the order's container and attempt.
    pub fn note_order(&mut self, action: Action) -> (String, u32) {
        self.busy |= !matches!(action, Action::Probe(..));
        match action {
            Action::RunSandbox => {
                self.sandboxes += 1;
                (String::new(), self.sandboxes - 1)
            }
            Action::Create(_) => (String::new(), self.container.instances),
            Action::Remove(_) => (self.container.held.pop().unwrap_or_default(), 0),
            _ => (self.container.id.clone().unwrap_or_default(), self.container.instances.saturating_sub(1)),
        }
    }

    /// Keeps track of what exists in the runtime, whatever the pod is doing.
    pub fn note_answer(&mut self, action: Action, answer: Option<&Answer>, now: Time) {
        self.busy &= matches!(action, Action::Probe(..));
        let container = &mut self.container;
        match (action, answer) {
            (Action::FindImage(_) | Action::Pull(_), _) => {
                self.image_present =
                    Some(answer.is_some_and(|it| it.image_present || matches!(action, Action::Pull(_))));
            }
            (Action::Create(_), Some(answer)) => {
                container.instances += 1;
                container.held.push(answer.id.clone());
                container.id = Some(answer.id.clone());
            }
            // A very short process can be reported as exited before its start returns.
            (Action::Start(_), Some(_)) => {
                (container.started, container.running) = (now, container.exit.is_none());
                container.first_started.get_or_insert(now);
            }
            // If stopping failed, the sandbox's removal will kill it.
            (Action::Stop(..), _) => container.running = false,
            _ => {}
        }
    }

    /// The span that a call belongs under, if it is part of the running step.
    pub fn span_of(&self, action: Action) -> Option<StepId> {
        self.span.filter(|_| !matches!(action, Action::FindImage(_) | Action::Probe(_, Check::Liveness)))
    }
}
