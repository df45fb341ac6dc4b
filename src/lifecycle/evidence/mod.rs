//! All that is known about one pod. Every list is bounded. The node's signals may come in any order and more than
//! once; statuses are taken in the order of the watch.

mod attempts;
mod container;
mod coverage;
mod status;
mod stop;

use std::collections::{BTreeMap, BTreeSet};

pub use attempts::{Alike, Attempt, Attempts};
pub use container::{ContainerEvidence, Ended, Instance, has_failed};
pub use coverage::{CATCHING_UP, Coverage};
pub use status::{StatusEvidence, StatusObservation, ready_until};
pub use stop::{Exec, StopEvidence, StopRequest};

use super::bounds::{Bounds, keep_best, keep_first};
use super::fact::{
    Claim, Fact, Listener, REPORTED_STEP_LIMIT, ReportedStep, SandboxStage, Source, VolumeStage, Warning, What,
};
use super::time::Time;

/// The most volumes, claims, containers, networks or warnings that are followed for one pod.
pub const NAME_LIMIT: usize = 128;

#[derive(Debug, Default)]
pub struct Evidence {
    pub sources: BTreeSet<Source>,
    /// When the watch first delivered the pod.
    pub sighted: Option<Time>,
    /// When the kubelet received it.
    pub received: Option<Time>,
    pub directory: Option<Time>,
    /// The latest thing that the node itself showed.
    pub last_sign: Option<Time>,
    /// The most other pods that were starting while this one was.
    pub other_pods: u32,
    /// By directory name.
    pub volumes: BTreeMap<String, VolumeEvidence>,
    /// By PersistentVolumeClaim: its PersistentVolume, if that was looked up.
    pub bindings: BTreeMap<String, String>,
    pub claims: BTreeMap<String, ClaimEvidence>,
    pub sandbox_requested: Option<Time>,
    pub sandboxes: Attempts<String, Sandbox>,
    pub containers: BTreeMap<String, ContainerEvidence>,
    /// When each port was first found open.
    pub ports: BTreeMap<u16, BTreeSet<Bounds>>,
    /// The latest few changes of its listeners.
    pub listeners: BTreeMap<Time, Vec<Listener>>,
    pub status: StatusEvidence,
    pub stop: StopEvidence,
    /// For a static pod: the UID of its earlier version, and when the last of that stopped.
    pub predecessor: Option<(String, Bounds)>,
    /// It is a static pod whose manifest was removed and put back unchanged, so it has the same UID.
    pub put_back: bool,
    /// The latest account of each Event, oldest first.
    pub warnings: Vec<(Time, Warning)>,
    pub reported: Vec<(Time, ReportedStep)>,
}

#[derive(Debug, Default)]
pub struct VolumeEvidence {
    pub plugin: String,
    pub driver: Option<String>,
    /// Names the volume's staging directory.
    pub staging: Option<String>,
    pub begun: Attempts<Time, ()>,
    /// Attempts that found the directory there.
    pub retried: Attempts<Time, ()>,
    pub removed: Attempts<Time, ()>,
    pub mounted: Option<Time>,
    /// When the root of its mount last changed, as read before any container ran.
    pub root_changed: Option<Time>,
}

#[derive(Debug, Default)]
pub struct ClaimEvidence {
    pub listed: Option<Time>,
    pub drivers: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Sandbox {
    pub created: Option<Bounds>,
    pub running: Option<Bounds>,
    pub listed: Option<Bounds>,
    pub stopped: Option<Bounds>,
    pub pid: Option<u32>,
    pub netns: Option<String>,
    /// When its loopback interface was ready.
    pub loopback: Option<Time>,
    /// By interface, loopback left out: when it was ready, and the network's name.
    pub networks: BTreeMap<String, (Time, String)>,
}

impl Evidence {
    pub fn note(&mut self, fact: &Fact) {
        let at = fact.at;
        self.sources.insert(fact.source);
        if fact.source.is_runtime() || fact.source == Source::Files {
            self.last_sign = self.last_sign.max(Some(at));
        }
        self.stop.note(fact);
        match &fact.what {
            What::Spec(_) => keep_first(&mut self.sighted, at),
            What::Status(status) => {
                self.status.note(at, status);
                for shown in &status.containers {
                    if let Some(container) = named(&mut self.containers, &shown.name) {
                        container.note_status(at, status, shown);
                    }
                }
            }
            What::PodDirectory => keep_first(&mut self.directory, at),
            // Once the pod is being stopped, a volume that goes has not failed.
            What::Volume { .. } if self.stop.request.is_some_and(|request| request.at.best <= at) => {}
            What::Volume { directory, stage } => {
                if let Some(volume) = named(&mut self.volumes, directory) {
                    volume.note(at, stage);
                }
            }
            What::ClaimBound { claim, volume } => {
                named(&mut self.bindings, claim).into_iter().for_each(|it| it.clone_from(volume))
            }
            What::SandboxRequested => keep_first(&mut self.sandbox_requested, at),
            What::NetworkReady { sandbox, interface, network, netns } => self.sandboxes.note(sandbox, at, |sandbox| {
                if !netns.is_empty() {
                    sandbox.netns = Some(netns.clone());
                }
                if interface == "lo" {
                    keep_first(&mut sandbox.loopback, at);
                } else if sandbox.networks.len() < NAME_LIMIT {
                    let ready = sandbox.networks.entry(interface.clone()).or_insert_with(|| (at, network.clone()));
                    ready.0 = ready.0.min(at);
                }
            }),
            What::Sandbox { stage: SandboxStage::PodReceived, .. } => keep_first(&mut self.received, at),
            What::Sandbox { id, stage } => {
                self.sandboxes.note(id, at, |sandbox| sandbox.note(Bounds::signal(at, fact.source), stage));
            }
            What::ContainerRequested { name } => {
                if let Some(container) = named(&mut self.containers, name) {
                    keep_first(&mut container.requested, at);
                }
            }
            What::ContainerLogMade { name } => {
                if let Some(container) = named(&mut self.containers, name) {
                    container.logs.note(&at, at, |()| {});
                }
            }
            What::Container { id, name, stage } => {
                if let Some(container) = named(&mut self.containers, name) {
                    container.note(id, Bounds::signal(at, fact.source), stage);
                }
            }
            What::PortOpened { port, slack } if self.ports.len() < NAME_LIMIT => {
                let openings = self.ports.entry(*port).or_default();
                openings.insert(Bounds::signal(at, fact.source).or_at(at - *slack));
                if openings.len() > 4 {
                    openings.pop_first();
                }
            }
            What::Listeners(open) => {
                self.listeners.insert(at, open.iter().take(NAME_LIMIT).copied().collect());
                if self.listeners.len() > 8 {
                    self.listeners.pop_first();
                }
            }
            What::Warning(warning) => self.note_warning(at, warning),
            What::Reported(step) if self.reported.len() < REPORTED_STEP_LIMIT => {
                let report = (at, step.clone());
                if let Err(place) = self.reported.binary_search(&report) {
                    self.reported.insert(place, report);
                }
            }
            _ => {}
        }
    }

    pub fn note_claim(&mut self, at: Time, claim: &Claim) {
        if let Some(known) = named(&mut self.claims, &claim.name) {
            keep_first(&mut known.listed, at);
            known.drivers.extend(claim.drivers.iter().take(NAME_LIMIT - known.drivers.len()).cloned());
        }
    }

    fn note_warning(&mut self, at: Time, warning: &Warning) {
        match self.warnings.iter_mut().find(|(_, known)| known.id == warning.id) {
            Some(known) if known.1.count < warning.count => *known = (at, warning.clone()),
            Some(_) => {}
            None => self.warnings.push((at, warning.clone())),
        }
        self.warnings.sort_by(|a, b| (a.0, &a.1.id).cmp(&(b.0, &b.1.id)));
        if self.warnings.len() > NAME_LIMIT / 4 {
            self.warnings.remove(0);
        }
    }

    /// Drops the set-up, which no later startup repeats.
    pub fn forget_set_up(&mut self) {
        (self.volumes, self.claims, self.ports, self.listeners, self.warnings, self.reported) = Default::default();
        self.containers.values_mut().for_each(|known| known.instances.each(|instance| instance.usage.clear()));
    }

    /// Drops what belongs to earlier startups of the same pod.
    pub fn begin_again(&mut self, from: Time) {
        self.status.begin_again(from);
        self.sandboxes.retain(|sandbox| sandbox.began >= from || sandbox.seen.stopped.is_none());
        for container in self.containers.values_mut() {
            container.instances.retain(|instance| instance.began >= from);
            container.waiting.retain(|reason| reason.began >= from);
        }
        self.warnings.clear();
        self.reported.clear();
    }

    /// A process in the pod's network namespace: the sandbox's, or else that of the container that has run longest.
    pub fn process(&self) -> Option<u32> {
        let latest = self.containers.values().filter_map(|known| known.instances.all().last());
        let running = latest.filter(|it| it.seen.exit.is_none()).filter_map(|it| Some((it.began, it.seen.pid?)));
        self.live_sandbox()?.pid.or(running.min().map(|(_, pid)| pid))
    }

    pub fn live_sandbox(&self) -> Option<&Sandbox> {
        let latest =
            self.sandboxes.all().iter().rfind(|sandbox| sandbox.was_seen_to_begin()).map(|sandbox| &sandbox.seen);
        latest.filter(|sandbox| sandbox.running.is_some() && sandbox.stopped.is_none())
    }
}

impl VolumeEvidence {
    fn note(&mut self, at: Time, stage: &VolumeStage) {
        match stage {
            VolumeStage::Begun { plugin } => {
                self.plugin.clone_from(plugin);
                self.begun.note(&at, at, |()| {});
            }
            VolumeStage::Described { driver } => self.driver = Some(driver.clone()),
            VolumeStage::StagedAs { staging } => self.staging = Some(staging.clone()),
            VolumeStage::Mounted => keep_first(&mut self.mounted, at),
            VolumeStage::RootChanged => keep_first(&mut self.root_changed, at),
            VolumeStage::Retried => self.retried.note(&at, at, |()| {}),
            VolumeStage::Held => {}
            VolumeStage::Removed => self.removed.note(&at, at, |()| {}),
        }
    }

    pub fn first_sign(&self) -> Option<Time> {
        self.begun.all().first().map(|attempt| attempt.began).or(self.mounted)
    }
}

impl Attempt<String, Sandbox> {
    /// One that is known only by its end is from before the agent, or from an earlier attempt or pod.
    pub fn was_seen_to_begin(&self) -> bool {
        self.seen.stopped.is_none_or(|end| end.best > self.began)
    }
}

impl Alike for Sandbox {}

impl Sandbox {
    fn note(&mut self, at: Bounds, stage: &SandboxStage) {
        match stage {
            SandboxStage::PodReceived => {}
            SandboxStage::Created => keep_best(&mut self.created, at),
            SandboxStage::Running { slack, pid } => {
                keep_best(&mut self.running, at.or_at(at.best - *slack));
                self.pid = self.pid.max(*pid);
            }
            SandboxStage::Listed { slack } => keep_best(&mut self.listed, at.or_at(at.best - *slack)),
            SandboxStage::Stopped => keep_best(&mut self.stopped, at),
        }
    }
}

fn named<'a, V: Default>(map: &'a mut BTreeMap<String, V>, name: &str) -> Option<&'a mut V> {
    if map.len() < NAME_LIMIT && !map.contains_key(name) {
        map.insert(name.to_owned(), V::default());
    }
    map.get_mut(name)
}
