//! One pod's loop: the engine's orders go out, and their answers and the runtime's events come back.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::{AbortHandle, Abortable, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use opentelemetry::context::FutureExt as _;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Machine;
use super::announce::Announcer;
use super::execute::Executor;
use super::manifest::Instance;
use crate::convert;
use crate::lifecycle::driven::DrivenPod;
use crate::lifecycle::driven::order::{Action, Event, Order};
use crate::lifecycle::kind;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::{Outcome, StepId, TraceId};
use crate::system::clock;

/// How long a hurried stop waits for the calls that are making something.
const HURRIED_PATIENCE: Duration = Duration::from_secs(5);

pub struct Pod<'a> {
    machine: &'a Machine,
    spec: Arc<PodSpec>,
    engine: DrivenPod,
    executor: Rc<Executor<'a>>,
    announcer: Announcer,
    events: mpsc::UnboundedReceiver<Event>,
    answers: FuturesUnordered<Abortable<LocalBoxFuture<'a, Event>>>,
    under_way: HashMap<u64, (Action, AbortHandle)>,
    traced: bool,
    /// The engine has been told to stop.
    stopping: bool,
}

impl<'a> Pod<'a> {
    /// The startup begins here. `traces` says whether a trace is sure to be exported.
    pub fn new(machine: &'a Machine, instance: Instance, traces: impl Fn(&str, TraceId) -> bool) -> Result<Self> {
        let (instance, now) = (Arc::new(instance), clock::now());
        let spec = Arc::new(instance.spec(now));
        let engine = DrivenPod::new(instance.uid.clone(), spec.clone(), machine.options.overlap_pulls, now);
        let (sender, events) = mpsc::unbounded_channel();
        Ok(Self {
            executor: Rc::new(Executor::new(machine, instance, spec.clone(), sender)?),
            announcer: machine.audience.announcer(&spec.name),
            traced: traces(&spec.namespace, engine.trace_id()),
            answers: FuturesUnordered::new(),
            under_way: HashMap::new(),
            stopping: false,
            machine,
            spec,
            engine,
            events,
        })
    }

    /// Runs the pod until its startup has an outcome, takes too long or is interrupted.
    pub async fn start(&mut self) -> Startup {
        let machine = self.machine;
        let unfinished = tokio::select! {
            () = self.run_while(|engine| engine.outcome() == Outcome::Starting) => None,
            () = sleep(machine.options.timeout.into()) => Some((Outcome::Failed, "timed out; see --timeout")),
            () = machine.interruptions.reach(1) => Some((Outcome::Deleted, "interrupted")),
        };
        if let Some((outcome, why)) = unfinished {
            self.announcer.say(why);
            self.engine.stop(clock::now(), outcome);
            self.stopping = true;
        }
        self.engine.describe(clock::now())
    }

    /// Stops the containers in the engine's order. A second interruption leaves them to the sweep.
    pub async fn stop(mut self) {
        self.announcer.say("stopping");
        if !std::mem::replace(&mut self.stopping, true) {
            self.engine.stop(clock::now(), Outcome::Deleted);
        }
        self.executor.begin_termination();
        let hurried = self.machine.interruptions.reach(2);
        tokio::select! {
            () = self.run_while(|engine| !engine.is_stopped()) => {}
            () = hurried => {}
        }
        self.cancel(|_, action| action.makes_nothing() || matches!(action, Action::Stop(..)));
        let _ = timeout(HURRIED_PATIENCE, self.answers.count()).await;
    }

    /// Safe to cancel: nothing is lost between one call and the next.
    async fn run_while(&mut self, wanted: impl Fn(&DrivenPod) -> bool) {
        loop {
            self.engine.due(clock::now()).into_iter().for_each(|order| self.begin(order));
            self.cancel(|awaited, action| !awaited && action.makes_nothing());
            if !self.stopping {
                self.announcer.update(self.engine.ready_to_start_containers(), self.engine.phase());
            }
            if !wanted(&self.engine) {
                return;
            }
            let deadline = self.engine.next_deadline();
            tokio::select! {
                biased;
                Some(event) = self.events.recv() => self.apply(event),
                Some(answer) = self.answers.next() => answer.into_iter().for_each(|answer| self.answered(answer)),
                () = sleep(deadline.unwrap_or(Time::MAX).since(clock::now()).into()) => {}
            }
        }
    }

    fn begin(&mut self, order: Order) {
        tracing::debug!(pod = self.spec.name, ?order);
        let (executor, context) = (self.executor.clone(), self.context(order.span));
        let (handle, registration) = AbortHandle::new_pair();
        self.under_way.insert(order.id, (order.action, handle));
        let answer = async move {
            let result =
                executor.execute(&order).await.map_err(|error| convert::cut_error(kind::PULL, &format!("{error:#}")));
            Event::Done { order: order.id, result }
        };
        self.answers.push(Abortable::new(answer.with_context(context).boxed_local(), registration));
    }

    fn answered(&mut self, answer: Event) {
        // What the order found out on its way comes before its answer.
        while let Ok(event) = self.events.try_recv() {
            self.apply(event);
        }
        if let Event::Done { order, result } = &answer
            && let Some((action, _)) = self.under_way.remove(order)
            && let Err(message) = result
            && !matches!(action, Action::Probe(..))
        {
            self.announcer.say(message);
        }
        self.apply(answer);
    }

    fn apply(&mut self, event: Event) {
        tracing::debug!(pod = self.spec.name, ?event);
        self.engine.apply(clock::now(), event);
    }

    /// Drops the orders that are chosen, by whether the engine awaits them and by their action.
    fn cancel(&mut self, chosen: impl Fn(bool, Action) -> bool) {
        let cancelled = self.under_way.extract_if(|id, (action, _)| chosen(self.engine.awaits(*id), *action));
        cancelled.for_each(|(_, (_, handle))| handle.abort());
    }

    /// The step's span does not exist until the startup ends, so its calls take it as a remote parent.
    fn context(&self, span: StepId) -> opentelemetry::Context {
        let flags = TraceFlags::default().with_sampled(self.traced && self.engine.outcome() == Outcome::Starting);
        let trace = opentelemetry::TraceId::from_bytes(self.engine.trace_id().0);
        let parent = SpanContext::new(trace, span.0.into(), flags, true, TraceState::NONE);
        opentelemetry::Context::new().with_remote_span_context(parent)
    }
}
