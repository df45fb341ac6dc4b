//! From what is due in a startup to what the sources should look at.

use std::collections::{BTreeMap, BTreeSet};

use crate::lifecycle::correlate::{Node, unmatched_claims};
use crate::lifecycle::evidence::Evidence;
use crate::lifecycle::kind;
use crate::lifecycle::layout::PodAttempt;
use crate::lifecycle::rules::{Phase, Unit, delays, probes};
use crate::lifecycle::spec::{Container, Handler, PodSpec};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Step;
use crate::lifecycle::wants::{Ports, Running, Troubled, Wants};

/// A step of the set-up that runs for this long may be failing in a way that only an Event tells.
const STALL: Micros = Micros::seconds(3);
/// Each starting pod that makes the node busy adds this: they are slow because they take turns.
const QUEUEING: Micros = Micros::millis(500);

/// A server that has listened for this long has been probed, and its answer is worth knowing.
const ANSWERING: Micros = Micros::seconds(6);

/// What is due or under way in a pod attempt.
pub struct Pending {
    /// By the container's place in the spec.
    phases: Vec<(usize, Phase)>,
    /// If a container awaits its image: when the kubelet first asked for it, or the end of time if that is not known.
    pub pull_asked: Option<Time>,
}

/// One starting pod's part in [`Wants`].
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PodWants {
    /// Each with whether it is pulled even if the node has it.
    images: Vec<(String, bool)>,
    ports: Option<Ports>,
    troubled: Option<Troubled>,
    owned: bool,
    /// The id and name of each container whose work is awaited.
    running: Vec<(String, String)>,
}

impl Pending {
    pub fn of(attempt: &PodAttempt) -> Self {
        let mut pending = Self { phases: Vec::new(), pull_asked: None };
        for stage in attempt.stages.iter().flatten() {
            let (Unit::Container(index), Some(phase)) = (stage.unit, stage.progress.phase) else { continue };
            pending.phases.push((index, phase));
            if phase == Phase::Pull {
                let asked = stage.released.resumed().filter(|_| stage.progress.reached.is_none());
                pending.pull_asked =
                    Some(asked.map_or(Time::MAX, |at| at.best).min(pending.pull_asked.unwrap_or(Time::MAX)));
            }
        }
        pending
    }
}

impl PodWants {
    pub fn of(
        startup: &Startup,
        pending: &Pending,
        evidence: &Evidence,
        node: &Node,
        excess_starting_pods: u32,
    ) -> Self {
        let spec = &startup.subject.spec;
        let (mut images, mut ports, mut awaited) = (Vec::new(), BTreeSet::new(), Vec::new());
        // Image volumes are pulled just before the first container's image.
        if evidence.live_sandbox().is_some() && pending.phases.iter().all(|&(_, phase)| phase == Phase::Pull) {
            images.extend(spec.volumes.iter().filter_map(|volume| Some((volume.image.clone()?, true))));
        }
        // A poll shows a pull only if it found the image absent before.
        if node.polls_images() {
            let is_unborn =
                |it: &&Container| evidence.containers.get(&it.name).is_none_or(|it| it.instances.all().is_empty());
            images.extend(spec.containers.iter().filter(is_unborn).map(image_of));
        }
        for &(index, phase) in &pending.phases {
            let container = &spec.containers[index];
            images.extend((phase == Phase::Pull).then(|| image_of(container)));
            if matches!(phase, Phase::PostStart | Phase::StartupProbe | Phase::ReadinessProbe) {
                let probes = [container.startup_probe, container.readiness_probe];
                ports.extend(probes.into_iter().filter_map(|probe| probe?.handler.port()));
            }
            if (Phase::PostStart..Phase::Run).contains(&phase) {
                let latest = evidence.containers.get(&container.name).and_then(|known| known.instances.all().last());
                awaited.extend(latest.map(|instance| (instance.key.clone(), container.name.clone())));
            }
            // The next container may begin to pull before any fact says so.
            let holds_the_next = matches!(phase, Phase::Start | Phase::PostStart | Phase::StartupProbe);
            images.extend(spec.containers.get(index + 1).filter(|_| holds_the_next).map(image_of));
        }
        let pid = evidence.process().filter(|_| !ports.is_empty());
        let failed = startup.steps.iter().filter(|step| step.failure.is_some() && step.kind != kind::PROBE_ATTEMPT);
        let failures = failed.count() as u32;
        let mut running = startup.steps.iter().filter(|step| step.end.is_none());
        let stalled = startup.stuck
            || running.any(|step| {
                may_be_failing(step, startup, excess_starting_pods) || probe_is_suspect(step, startup, evidence)
            });
        Self {
            images,
            ports: pid.map(|pid| Ports { pid, ports }),
            troubled: (failures > 0 || stalled).then(|| {
                let unmatched = unmatched_claims(spec, evidence);
                let claims =
                    unmatched.iter().filter(|_| unmatched.len() > 1).filter_map(|it| it.claim.clone()).collect();
                Troubled { namespace: spec.namespace.clone(), failures, claims }
            }),
            owned: spec.fs_group.is_some(),
            running: awaited,
        }
    }

    /// A runtime that is polled would otherwise not be asked about it until it had started.
    pub fn of_undecided(spec: &PodSpec) -> Self {
        Self { images: spec.containers.iter().map(image_of).collect(), ..Self::default() }
    }

    pub fn gather<'a>(pods: impl Iterator<Item = (&'a String, &'a Self)>, cached: impl Fn(&str) -> bool) -> Wants {
        let (mut all, mut is_cached) = (Wants::default(), BTreeMap::new());
        for (uid, wants) in pods {
            all.starting.insert(uid.clone());
            let mut cached = |image: &'a str| *is_cached.entry(image).or_insert_with(|| cached(image));
            let pulled = wants.images.iter().filter(|(image, always)| *always || !cached(image));
            all.images.extend(pulled.map(|(image, _)| image.clone()));
            all.ports.extend(wants.ports.clone().map(|ports| (uid.clone(), ports)));
            all.troubled.extend(wants.troubled.clone().map(|troubled| (uid.clone(), troubled)));
            all.owned.extend(wants.owned.then(|| uid.clone()));
            let running =
                |(id, name): &(String, String)| (id.clone(), Running { pod: uid.clone(), name: name.clone() });
            all.running.extend(wants.running.iter().map(running));
        }
        all
    }
}

fn may_be_failing(step: &Step, startup: &Startup, excess_starting_pods: u32) -> bool {
    let length = step.length(startup.as_of) - QUEUEING.times(excess_starting_pods.into());
    let volumes = || startup.subject.spec.volumes.iter();
    length
        > match &*step.kind {
            // A missing ConfigMap or Secret leaves no trace but its Event.
            kind::VOLUME if volumes().any(|it| it.name == step.subject && it.is_from_the_cache()) => delays::CACHE_SYNC,
            // It goes by another name until its claim has been looked up, which is done with the Events.
            kind::VOLUME if volumes().all(|it| it.name != step.subject) => STALL,
            kind::VOLUME if startup.steps.iter().any(|part| part.parent == Some(step.id)) => STALL.times(10),
            kind::ADMIT | kind::VOLUME | kind::DRA | kind::WAIT_UNEXPLAINED => STALL,
            kind::SANDBOX if !startup.steps.iter().any(|it| it.kind == kind::NETWORK && it.end.is_none()) => STALL,
            // Attaching, networks and probes are slow on a healthy node too.
            kind::NETWORK | kind::STARTUP_PROBE | kind::READINESS_PROBE => STALL.times(10),
            _ => return false,
        }
}

/// Whether a probe fails although its port is open, or for so long that the liveness probe may kill the container.
fn probe_is_suspect(step: &Step, startup: &Startup, evidence: &Evidence) -> bool {
    let container = startup.subject.spec.containers.iter().find(|container| container.name == step.subject);
    let Some((container, phase)) = container.zip(Phase::of(&step.kind)) else { return false };
    let Some(probe) = probes::awaited(phase).and_then(|check| container.probe(check)) else { return false };
    let listens = |since: Time| startup.as_of.since(since.max(step.start + probe.initial_delay())) > ANSWERING;
    let port = probe.handler.port().filter(|_| !matches!(probe.handler, Handler::Tcp { .. }));
    let opened = port.and_then(|port| evidence.ports.get(&port)?.last());
    let liveness = container.liveness_probe.filter(|_| phase == Phase::ReadinessProbe);
    opened.is_some_and(|opened| listens(opened.best))
        || liveness.is_some_and(|it| step.length(startup.as_of) > it.tolerance().max(probes::longest_wait(probe)))
}

fn image_of(container: &Container) -> (String, bool) {
    (container.image.clone(), container.always_pull)
}
