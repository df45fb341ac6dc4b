//! Tells the engine a story of facts about one pod, and prints what it makes of them.
//! Times are milliseconds after the pod's `creationTimestamp`.

use std::fmt::Write;
use std::sync::Arc;

use crate::lifecycle::engine::{Output, Settings};
use crate::lifecycle::fact::*;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::recording::{Entry, Replay};

pub const SETTINGS: Settings = Settings { stuck_after: Micros::seconds(300), progress: false };

pub fn at(millis: i64) -> Time {
    Time(1_800_000_000_000_000) + Micros::millis(millis)
}

#[derive(Clone)]
pub struct Story {
    pub spec: PodSpec,
    facts: Vec<Fact>,
    status: PodStatus,
}

impl Story {
    /// `spec` is a [`PodSpec`] in YAML. Every source is up, and the pod arrives at 100.
    pub fn new(spec: &str) -> Self {
        let mut story = Self::before_arrival(spec);
        story.arrives(100).fact(110, Source::Files, What::PodDirectory);
        story
    }

    pub fn before_arrival(spec: &str) -> Self {
        let mut spec: PodSpec = serde_saphyr::from_str(spec).unwrap();
        (spec.namespace, spec.name, spec.created) = ("shop".into(), "web".into(), at(0));
        for container in spec.containers.iter_mut().filter(|container| container.image.is_empty()) {
            container.image = format!("example.com/{}:1", container.name);
        }
        let mut story = Self { spec, facts: Vec::new(), status: PodStatus::default() };
        for source in [Source::Pods, Source::Cri, Source::Containerd, Source::Files] {
            story.node(-5000, source, What::SourceUp(true));
        }
        story
    }

    pub fn arrives(&mut self, millis: i64) -> &mut Self {
        let unstarted =
            self.spec.containers.iter().map(|c| ContainerStatus { name: c.name.clone(), ..Default::default() });
        self.status = PodStatus { containers: unstarted.collect(), ..PodStatus::default() };
        self.fact(millis, Source::Pods, What::Spec(Arc::new(self.spec.clone()))).status(millis, |_| {})
    }

    pub fn fact(&mut self, millis: i64, source: Source, what: What) -> &mut Self {
        self.facts.push(Fact { at: at(millis), source, pod: "uid".into(), what });
        self
    }

    pub fn node(&mut self, millis: i64, source: Source, what: What) -> &mut Self {
        self.facts.push(Fact { at: at(millis), source, pod: String::new(), what });
        self
    }

    pub fn without(&mut self, sources: &[Source]) -> &mut Self {
        self.facts.retain(|fact| !sources.contains(&fact.source));
        self
    }

    pub fn pod_watch_only(&mut self) -> &mut Self {
        self.without(&[Source::Cri, Source::Containerd, Source::Files])
    }

    /// The story as far as it had come by then.
    pub fn cut_at(&self, millis: i64) -> Self {
        let mut story = self.clone();
        story.until(millis).facts.retain(|fact| fact.at <= at(millis));
        story
    }

    pub fn volume(&mut self, directory: &str, plugin: &str, begin: i64, end: i64) -> &mut Self {
        let stage = |stage| What::Volume { directory: directory.into(), stage };
        self.fact(begin, Source::Files, stage(VolumeStage::Begun { plugin: plugin.into() }));
        self.fact(end, Source::Files, stage(VolumeStage::Mounted))
    }

    pub fn sandbox_attempt(&mut self, id: &str, begin: i64) -> &mut Self {
        self.fact(begin, Source::Files, What::SandboxRequested);
        self.node(begin + 2, Source::Files, What::NamespaceMade { netns: id.into() }).network(id, "lo", begin + 10)
    }

    pub fn network(&mut self, id: &str, interface: &str, millis: i64) -> &mut Self {
        let ready = What::NetworkReady {
            sandbox: id.into(),
            interface: interface.into(),
            network: "net".into(),
            netns: id.into(),
        };
        self.fact(millis, Source::Files, ready)
    }

    pub fn sandbox(&mut self, id: &str, begin: i64, end: i64) -> &mut Self {
        self.sandbox_attempt(id, begin).network(id, "eth0", end - 50);
        self.sandbox_stage(id, end, SandboxStage::Running { slack: Micros::ZERO, pid: Some(7) })
    }

    pub fn sandbox_stage(&mut self, id: &str, millis: i64, stage: SandboxStage) -> &mut Self {
        self.fact(millis, Source::Containerd, What::Sandbox { id: id.into(), stage })
    }

    pub fn pull(&mut self, name: &str, begin: i64, end: i64) -> &mut Self {
        let id = format!("lease-{begin}");
        let pulled =
            What::ImagePulled { image: format!("example.com/{name}:1"), bytes: Some(1000), slack: Micros::ZERO };
        self.node(begin, Source::Containerd, What::LeaseMade { id: id.clone() }).node(end, Source::Containerd, pulled);
        self.node(end + 10, Source::Containerd, What::LeaseGone { id, last_listed: at(end - 20) })
    }

    /// `id` is the container's name, a dash and anything.
    pub fn container(&mut self, id: &str, millis: i64, stage: ContainerStage) -> &mut Self {
        self.fact(millis, Source::Containerd, What::Container { id: id.into(), name: name_of(id).into(), stage })
    }

    /// Creates it in 30 ms and starts it in 70 more.
    pub fn launch(&mut self, id: &str, millis: i64) -> &mut Self {
        self.container(id, millis, ContainerStage::Prepared).container(id, millis + 30, ContainerStage::Created);
        let status = self.shown(id);
        status.previous =
            status.current.replace(Run { id: id.into(), started: Some(second(millis + 100)), exit: None });
        (status.waiting, status.started, status.ready) = (None, false, false);
        self.container(id, millis + 100, ContainerStage::Started)
    }

    pub fn exit(&mut self, id: &str, millis: i64, code: i32) -> &mut Self {
        let status = self.shown(id);
        status.current.as_mut().unwrap().exit = Some(Exit { at: second(millis), code, ..Exit::default() });
        (status.started, status.ready) = (false, false);
        self.container(id, millis, ContainerStage::Exited { code, reason: String::new() })
    }

    pub fn exec(&mut self, id: &str, begin: i64, end: i64, code: i32) -> &mut Self {
        self.container(id, begin, ContainerStage::ExecBegun { exec: begin.to_string() });
        self.container(id, end, ContainerStage::ExecEnded { exec: begin.to_string(), code, failures: 0 })
    }

    fn shown(&mut self, id: &str) -> &mut ContainerStatus {
        self.status.containers.iter_mut().find(|status| status.name == name_of(id)).unwrap()
    }

    /// The watch delivers all that has been told so far, and this change.
    pub fn status(&mut self, millis: i64, change: impl FnOnce(&mut PodStatus)) -> &mut Self {
        change(&mut self.status);
        self.fact(millis, Source::Pods, What::Status(self.status.clone()))
    }

    pub fn noticed(&mut self, millis: i64) -> &mut Self {
        self.status(millis, |_| {})
    }

    pub fn started(&mut self, id: &str, millis: i64) -> &mut Self {
        self.shown(id).started = true;
        self.noticed(millis)
    }

    pub fn waiting(&mut self, id: &str, millis: i64, reason: &str, message: &str) -> &mut Self {
        self.shown(id).waiting = Some(Waiting { reason: reason.into(), message: message.into(), class: None });
        self.noticed(millis)
    }

    pub fn ready(&mut self, millis: i64) -> &mut Self {
        self.ready_late(millis, millis)
    }

    pub fn ready_late(&mut self, decided: i64, delivered: i64) -> &mut Self {
        self.status(delivered, |status| {
            let holds = Some(Condition { holds: true, since: Some(second(decided)) });
            (status.phase, status.ready, status.containers_ready) = (Phase::Running, holds, holds);
            status.containers.iter_mut().for_each(|container| (container.started, container.ready) = (true, true));
        })
    }

    pub fn unready(&mut self, millis: i64, also: impl FnOnce(&mut PodStatus)) -> &mut Self {
        self.status(millis, |status| {
            let fails = Some(Condition { holds: false, since: Some(second(millis)) });
            (status.ready, status.containers_ready) = (fails, fails);
            also(status);
        })
    }

    /// Takes Ready back from the latest status, as a gate would.
    pub fn hold_ready(&mut self) -> &mut Self {
        let delivered = self.facts.pop().unwrap().at.since(at(0)).0 / 1000;
        self.status(delivered, |status| status.ready = None)
    }

    /// Lets time pass with nothing to tell.
    pub fn until(&mut self, millis: i64) -> &mut Self {
        self.node(millis, Source::Inferred, What::SourceUp(true))
    }

    pub fn entries(&self) -> Vec<Entry> {
        let mut entries: Vec<_> = self.facts.iter().map(|fact| Entry { seen: fact.at, fact: fact.clone() }).collect();
        entries.sort_by_key(|entry| entry.seen);
        entries
    }

    pub fn outputs(&self) -> Vec<Output> {
        outputs(self.entries())
    }

    pub fn startups(&self) -> Vec<Arc<Startup>> {
        last_accounts(self.outputs())
    }

    pub fn told(&self) -> String {
        self.startups().iter().map(|startup| outline(startup, at(0))).collect()
    }
}

pub fn outputs(entries: Vec<Entry>) -> Vec<Output> {
    Replay::new(entries.into_iter().map(Ok), SETTINGS).map(Result::unwrap).collect()
}

pub fn last_accounts(outputs: Vec<Output>) -> Vec<Arc<Startup>> {
    let mut startups: Vec<Arc<Startup>> = Vec::new();
    for startup in outputs.iter().filter(|output| !matches!(output, Output::Stuck(_))).map(Output::startup) {
        match startups.iter_mut().find(|known| known.trace_id == startup.trace_id) {
            Some(known) => *known = startup.clone(),
            None => startups.push(startup.clone()),
        }
    }
    startups
}

fn second(millis: i64) -> Time {
    at(millis - millis.rem_euclid(1000))
}

fn name_of(id: &str) -> &str {
    id.split('-').next().unwrap()
}

/// One line a step: its start and end in milliseconds after `origin`, its share of the critical path, its uncertainty
/// and its source. Then one for each piece of advice.
pub fn outline(startup: &Startup, origin: Time) -> String {
    let millis = |time: Time| ((time.0 - origin.0) / 1000).to_string();
    let mut text = format!(
        "{} {} {}..{}",
        startup.subject.spec.name,
        startup.outcome.name(),
        millis(startup.start),
        millis(startup.as_of)
    );
    startup.subject.restart.iter().for_each(|(trigger, _)| write!(text, " after {}", trigger.name()).unwrap());
    startup.subject.sli.iter().for_each(|sli| write!(text, " sli {}", sli.0 / 1000).unwrap());
    for step in &startup.steps {
        let (start, end) = (millis(step.start), step.end.map(millis).unwrap_or_default());
        let indent = if step.parent.is_some() { "  " } else { "" };
        let name = format!("{} {}", step.kind, step.subject);
        let [critical, uncertainty] = [step.critical, step.uncertainty].map(|length| length.0 / 1000);
        let (source, name) = (step.source.name(), name.trim_end());
        write!(text, "\n{start:>7} {end:>7} {critical:>6} ±{uncertainty:<5} {source:<10} {indent}{name}").unwrap();
        if step.attempt > 1 && !step.kind.starts_with("wait.") {
            write!(text, " #{}", step.attempt).unwrap();
        }
        if step.count > 1 {
            write!(text, " x{}", step.count).unwrap();
        }
        step.failure.iter().for_each(|failure| write!(text, " FAILED {}", failure.reason).unwrap());
    }
    for finding in &startup.findings {
        write!(text, "\nfinding {}: {}", finding.code, finding.summary).unwrap();
    }
    for advice in &startup.advice {
        write!(text, "\nadvice {}", advice.field).unwrap();
        advice.saving.iter().for_each(|saving| write!(text, " saves {}", saving.estimate.0 / 1000).unwrap());
    }
    text + "\n"
}
