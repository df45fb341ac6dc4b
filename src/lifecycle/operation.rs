//! One thing that was done, as a correlator or the driver of `run` reports it. The layout makes steps of these.

use std::borrow::Cow;

use super::bounds::Bounds;
use super::fact::ErrorClass;
use super::kind;
use super::spec::{Check, PodSpec, Probe, Volume};
use super::time::{Micros, Time};
use super::trace::{Failure, Value};
use crate::lifecycle::key;

#[derive(Clone, Debug)]
pub struct Operation {
    pub kind: Cow<'static, str>,
    pub subject: String,
    pub start: Bounds,
    /// Unset while it runs.
    pub end: Option<Bounds>,
    pub failure: Option<Failure>,
    /// The attempts that it stands for.
    pub count: u32,
    /// Further attempts may have failed unseen, so the back-off after it has no known limit.
    pub retried_unseen: bool,
    /// Set if its container's exit is what ended it.
    pub exit: Option<Exit>,
    /// When a status showed that the kubelet knew of its end.
    pub noticed: Option<Bounds>,
    /// Why it cannot succeed, with the probe that this is about.
    pub symptom: Option<(Option<Check>, Symptom)>,
    pub resources: Option<Resources>,
    pub attributes: Vec<(Cow<'static, str>, Value)>,
    pub parts: Vec<Operation>,
    /// Its own share of the critical path, which the layout fills in.
    pub critical: Micros,
}

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// Unset if only the next instance shows that this one ended.
    pub code: Option<i32>,
    pub cause: ExitCause,
    /// How often the container had been restarted before.
    pub restarts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitCause {
    /// Nothing is known to have killed it.
    Itself,
    OutOfMemory,
    Probe(Check),
    /// The kubelet was stopping the whole pod, as in an eviction.
    PodStopped,
}

#[derive(Clone, Debug)]
pub enum Symptom {
    /// The command does not exist or cannot be run.
    Command(ErrorClass),
    PortUndeclared,
    LoopbackOnly,
    WrongPort {
        open: Vec<u16>,
    },
    TimedOut {
        count: u32,
    },
    Status {
        status: u16,
        count: u32,
    },
}

/// What a container used in the `span` of an operation in which the pod waited for its work.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub span: Micros,
    pub cpu: Micros,
    /// How long it stood still at its CPU limit, in how many of its periods, and how many cores it tried to use.
    pub throttled: Micros,
    pub periods: u32,
    pub throttled_periods: u32,
    pub cores: f64,
    /// How long it waited for a core that others had.
    pub starved: Option<Micros>,
    pub oom_kills: u32,
}

impl Operation {
    pub fn new(kind: &'static str, subject: &str, start: Bounds, end: Option<Bounds>) -> Self {
        Self {
            kind: kind.into(),
            subject: subject.to_owned(),
            start,
            end,
            failure: None,
            count: 1,
            retried_unseen: false,
            exit: None,
            noticed: None,
            symptom: None,
            resources: None,
            attributes: Vec::new(),
            parts: Vec::new(),
            critical: Micros::ZERO,
        }
    }

    /// Work that must have been done, and that no source showed.
    pub fn unobserved(start: Bounds, end: Option<Bounds>) -> Self {
        let mut operation = Self::new(kind::WAIT_UNEXPLAINED, "", start, end);
        operation.set("podspan.unobserved", true);
        operation
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) -> &mut Self {
        self.set_known(key, Some(value))
    }

    pub fn set_known(&mut self, key: &'static str, value: Option<impl Into<Value>>) -> &mut Self {
        self.attributes.extend(value.map(|value| (key.into(), value.into())));
        self
    }

    pub fn fail(&mut self, reason: &'static str, message: &str) -> &mut Self {
        self.failure = Some(Failure { reason, message: message.to_owned() });
        self
    }

    /// Adds a part with the same subject.
    pub fn part(&mut self, kind: &'static str, start: Bounds, end: Option<Bounds>) -> &mut Self {
        self.parts.push_mut(Self::new(kind, &self.subject, start, end))
    }

    pub fn attribute(&self, key: &str) -> Option<&Value> {
        self.attributes.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        if let Value::Text(text) = self.attribute(key)? { Some(text) } else { None }
    }

    /// Its share of the critical path with that of its parts.
    pub fn whole_share(&self) -> Micros {
        self.critical + self.parts.iter().map(Self::whole_share).sum()
    }

    pub fn end_or(&self, now: Time) -> Time {
        self.end.map_or(now, |end| end.best)
    }

    /// Passes each of its ends, and its parts' ends, through `change`.
    pub fn retime(&mut self, change: &impl Fn(Bounds) -> Bounds) {
        (self.start, self.end) = (change(self.start), self.end.map(change));
        self.parts.iter_mut().for_each(|part| part.retime(change));
    }

    pub fn describe_volume(&mut self, volume: &Volume, driver: Option<&str>) -> &mut Self {
        self.set("k8s.volume.name", &*volume.name).set("k8s.volume.type", &*volume.kind);
        self.set_known("container.csi.plugin.name", driver.or(volume.driver.as_deref()));
        self.set_known("k8s.persistentvolumeclaim.name", volume.claim.as_deref())
    }

    pub fn describe_sandbox(&mut self, spec: &PodSpec) {
        self.set_known("podspan.runtime_class", spec.runtime_class.as_deref());
        self.set_known("podspan.host_network", spec.host_network.then_some(true));
    }

    pub fn describe_probe(&mut self, probe: Probe) {
        self.set(key::HANDLER, probe.handler.name());
        self.set_known(key::PROBE_PORT, probe.handler.port().map(i64::from));
        self.set("podspan.probe.initial_delay_seconds", i64::from(probe.initial_delay_seconds));
        self.set("podspan.probe.period_seconds", i64::from(probe.period_seconds));
        self.set("podspan.probe.timeout_seconds", i64::from(probe.timeout_seconds));
        self.set("podspan.probe.success_threshold", i64::from(probe.success_threshold));
        self.set("podspan.probe.failure_threshold", i64::from(probe.failure_threshold));
    }
}

impl ExitCause {
    /// From the runtime's word for an exit.
    pub fn of(reason: &str) -> Self {
        if reason == "OOMKilled" { Self::OutOfMemory } else { Self::Itself }
    }
}
