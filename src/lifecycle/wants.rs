//! What the engine would like the sources to look at now. An idle node wants nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::Evidence;
use super::kind;
use super::pod::Pending;
use super::rules::{Phase, Unit};
use super::spec::Container;
use super::startup::{Startup, Step};
use super::time::Micros;

/// A step of the set-up that runs for this long may be failing in a way that only an Event tells.
const STALL: Micros = Micros::seconds(3);
/// Each pod of a crowd adds this: they are slow because they take turns.
const QUEUEING: Micros = Micros::millis(500);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    /// The UIDs of the pods that are starting.
    pub starting: BTreeSet<String>,
    /// The images, as the specs spell them, whose pull is due or under way, less those known to be cached.
    pub images: BTreeSet<String>,
    /// By pod UID: ports whose probe has yet to pass.
    pub ports: BTreeMap<String, Ports>,
    /// By pod UID: pods that have stalled or failed, whose Events are worth reading.
    pub troubled: BTreeMap<String, Troubled>,
    /// The UIDs of starting pods that have an fsGroup, whose mounts are walked.
    pub owned: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ports {
    /// A process in the pod's network namespace.
    pub pid: u32,
    pub ports: BTreeSet<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Troubled {
    pub namespace: String,
    /// Failed attempts so far. When it grows there is more to read.
    pub failures: u32,
}

/// One starting pod's part in [`Wants`].
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct PodWants {
    /// Each with whether it is pulled even if the node has it.
    images: Vec<(String, bool)>,
    ports: Option<Ports>,
    troubled: Option<Troubled>,
    owned: bool,
}

impl PodWants {
    pub(super) fn of(startup: &Startup, pending: &[Pending], evidence: &Evidence, crowd: u32) -> Self {
        let spec = &startup.spec;
        let (mut images, mut ports) = (Vec::new(), BTreeSet::new());
        let image_of = |container: &Container| (container.image.clone(), container.always_pull);
        for Pending { unit, phase, .. } in pending {
            match (*unit, phase) {
                (Unit::ImageVolume(index), _) => {
                    images.extend(spec.volumes[index].image.clone().map(|image| (image, true)))
                }
                (Unit::Container(index), Phase::Pull) => images.push(image_of(&spec.containers[index])),
                (Unit::Container(index), Phase::PostStart | Phase::StartupProbe | Phase::ReadinessProbe) => {
                    let probes = [spec.containers[index].startup_probe, spec.containers[index].readiness_probe];
                    ports.extend(probes.into_iter().filter_map(|probe| probe?.handler.port()));
                    // The container behind this one may begin to pull before any fact says so.
                    images.extend(
                        spec.containers.get(index + 1).filter(|_| *phase != Phase::ReadinessProbe).map(image_of),
                    );
                }
                _ => {}
            }
        }
        let pid = evidence.live_sandbox().and_then(|sandbox| sandbox.pid).filter(|_| !ports.is_empty());
        let failed = startup.steps.iter().filter(|step| step.failure.is_some() && step.kind != kind::PROBE_ATTEMPT);
        let failures = failed.count() as u32;
        let stalled = startup.stuck || startup.current_step().is_some_and(|step| may_be_failing(step, startup, crowd));
        Self {
            images,
            ports: pid.map(|pid| Ports { pid, ports }),
            troubled: (failures > 0 || stalled).then(|| Troubled { namespace: spec.namespace.clone(), failures }),
            owned: spec.fs_group.is_some(),
        }
    }
}

fn may_be_failing(step: &Step, startup: &Startup, crowd: u32) -> bool {
    let silent = [kind::ADMIT, kind::VOLUME, kind::DRA, kind::SANDBOX, kind::WAIT_VOLUME_POLL, kind::WAIT_UNEXPLAINED];
    // Attaching and probing are slow on a healthy node too.
    let patient = [kind::VOLUME_ATTACH, kind::VOLUME_MOUNT, kind::NETWORK, kind::STARTUP_PROBE, kind::READINESS_PROBE];
    let length = step.length(startup.as_of) - QUEUEING.times(crowd.into());
    (silent.contains(&&*step.kind) && length > STALL) || (patient.contains(&&*step.kind) && length > STALL.times(10))
}

impl Wants {
    pub(super) fn gather<'a>(
        pods: impl Iterator<Item = (&'a String, &'a PodWants)>,
        cached: impl Fn(&str) -> bool,
    ) -> Self {
        let mut all = Self::default();
        for (uid, wants) in pods {
            all.starting.insert(uid.clone());
            let pulled = wants.images.iter().filter(|(image, always)| *always || !cached(image));
            all.images.extend(pulled.map(|(image, _)| image.clone()));
            all.ports.extend(wants.ports.clone().map(|ports| (uid.clone(), ports)));
            all.troubled.extend(wants.troubled.clone().map(|troubled| (uid.clone(), troubled)));
            all.owned.extend(wants.owned.then(|| uid.clone()));
        }
        all
    }
}
