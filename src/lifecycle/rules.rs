//! The order of a pod's lifecycle, and its restart rules. Nothing else knows either.

use std::collections::BTreeMap;

use super::kind;
use super::spec::{Container, PodSpec, RestartPolicy, Role};

/// A part of a startup whose steps follow one another. Numbers index the spec's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Admission,
    /// A container's image, if it is pulled ahead of its turn.
    Image(usize),
    Volume(usize),
    Claim(usize),
    Sandbox,
    ImageVolume(usize),
    Container(usize),
    ContainersReady,
    Gate(usize),
    Ready,
}

/// How far a unit has come. Only containers reach these at different moments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// It has been launched once, or that has failed.
    Attempted,
    /// An init container has succeeded; any other runs and has passed its startup probe.
    Cleared,
    Done,
}

/// A milestone of an earlier stage, by its place in the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub stage: usize,
    pub milestone: Milestone,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub unit: Unit,
    /// It is due once all of these are reached.
    pub needs: Vec<Need>,
    /// The kubelet probes no container until the sync that launched it has tried the last one too.
    pub probes_need: Option<Need>,
}

/// What is done for one instance of a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Pull,
    Create,
    Start,
    PostStart,
    Init,
    StartupProbe,
    ReadinessProbe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterExit {
    Stay,
    Restart,
    RestartAll,
}

/// Why all of a pod's containers start again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    SandboxLost,
    RestartAllContainers,
}

/// A pod's stages; each comes after all that it needs.
#[derive(Clone, Debug)]
pub struct Plan {
    pub stages: Vec<Stage>,
}

impl Plan {
    /// The kubelet's order.
    pub fn of(spec: &PodSpec) -> Self {
        Self::build(spec, false)
    }

    /// The same, but every image is pulled from the start, beside the set-up.
    #[cfg_attr(not(all(feature = "run", target_os = "linux")), expect(dead_code))]
    pub fn with_early_pulls(spec: &PodSpec) -> Self {
        Self::build(spec, true)
    }

    fn build(spec: &PodSpec, early_pulls: bool) -> Self {
        let mut plan = Self { stages: Vec::new() };
        let mut needs = plan.side_by_side([Unit::Admission], Vec::new());
        let mut images = BTreeMap::new();
        for (index, container) in spec.containers.iter().enumerate().filter(|_| early_pulls) {
            images.entry(&container.image).or_insert_with(|| plan.side_by_side([Unit::Image(index)], needs.clone()));
        }
        needs = plan.side_by_side((0..spec.volumes.len()).map(Unit::Volume), needs);
        needs = plan.side_by_side((0..spec.claims.len()).map(Unit::Claim), needs);
        needs = plan.side_by_side([Unit::Sandbox], needs);
        for (index, _) in spec.volumes.iter().enumerate().filter(|(_, volume)| volume.image.is_some()) {
            needs = plan.side_by_side([Unit::ImageVolume(index)], needs);
        }

        let last_container = plan.stages.len() + spec.containers.len().saturating_sub(1);
        let mut serving = Vec::new();
        for (index, container) in spec.containers.iter().enumerate() {
            let stage = plan.stages.len();
            let regular = container.role == Role::Regular;
            let probes_need = (regular && stage < last_container)
                .then_some(Need { stage: last_container, milestone: Milestone::Attempted });
            needs.extend(images.get(&container.image).into_iter().flatten());
            plan.stages.push(Stage { unit: Unit::Container(index), needs, probes_need });
            // A regular container that fails does not hold back the next; an init container or sidecar does.
            needs = vec![Need { stage, milestone: if regular { Milestone::Attempted } else { Milestone::Cleared } }];
            if container.role != Role::Init {
                serving.push(Need { stage, milestone: Milestone::Done });
            }
        }

        needs = plan.side_by_side([Unit::ContainersReady], if serving.is_empty() { needs } else { serving });
        needs = plan.side_by_side((0..spec.readiness_gates.len()).map(Unit::Gate), needs);
        plan.side_by_side([Unit::Ready], needs);
        plan
    }

    /// Adds units that share their needs, and returns what the next one needs.
    fn side_by_side(&mut self, units: impl IntoIterator<Item = Unit>, needs: Vec<Need>) -> Vec<Need> {
        let first = self.stages.len();
        self.stages.extend(units.into_iter().map(|unit| Stage { unit, needs: needs.clone(), probes_need: None }));
        if self.stages.len() == first {
            return needs;
        }
        (first..self.stages.len()).map(|stage| Need { stage, milestone: Milestone::Done }).collect()
    }
}

impl Stage {
    /// If the stage is due: the need that was reached last, and when. The first stage has none.
    pub fn released_by<T: Ord>(&self, reached: impl Fn(Need) -> Option<T>) -> Option<(Need, T)> {
        let mut last: Option<(Need, T)> = None;
        for &need in &self.needs {
            let when = reached(need)?;
            if last.as_ref().is_none_or(|(_, latest)| when >= *latest) {
                last = Some((need, when));
            }
        }
        last
    }
}

impl Unit {
    /// Whether its work still stands when the containers start again.
    pub fn survives(self, trigger: Trigger) -> bool {
        match self {
            Self::Admission | Self::Image(_) | Self::Volume(_) | Self::Claim(_) => true,
            Self::Sandbox | Self::ImageVolume(_) => trigger == Trigger::RestartAllContainers,
            Self::Container(_) | Self::ContainersReady | Self::Gate(_) | Self::Ready => false,
        }
    }
}

impl Phase {
    /// The milestone that a container has reached once this phase and those before it are over.
    pub fn completes(self) -> Option<Milestone> {
        match self {
            Self::PostStart => Some(Milestone::Attempted),
            Self::StartupProbe => Some(Milestone::Cleared),
            Self::ReadinessProbe => Some(Milestone::Done),
            Self::Pull | Self::Create | Self::Start | Self::Init => None,
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Pull => kind::PULL,
            Self::Create => kind::CREATE,
            Self::Start => kind::START,
            Self::PostStart => kind::POST_START,
            Self::Init => kind::INIT,
            Self::StartupProbe => kind::STARTUP_PROBE,
            Self::ReadinessProbe => kind::READINESS_PROBE,
        }
    }

    pub fn applies_to(self, container: &Container) -> bool {
        let init = container.role == Role::Init;
        match self {
            Self::Pull | Self::Create | Self::Start => true,
            Self::PostStart => container.post_start.is_some(),
            Self::Init => init,
            Self::StartupProbe => !init && container.startup_probe.is_some(),
            Self::ReadinessProbe => !init && container.readiness_probe.is_some(),
        }
    }
}

/// The phases of every instance, in order. One that does not apply is over at once.
pub const PHASES: [Phase; 7] = [
    Phase::Pull,
    Phase::Create,
    Phase::Start,
    Phase::PostStart,
    Phase::Init,
    Phase::StartupProbe,
    Phase::ReadinessProbe,
];

pub fn after_exit(pod: &PodSpec, container: &Container, code: i32) -> AfterExit {
    let rule = container.restart_rules.iter().find(|rule| rule.exit_codes.contains(&code) != rule.negated);
    let policy = container.restart_policy.unwrap_or(pod.restart_policy);
    match (rule, container.role, policy) {
        (Some(rule), ..) if rule.all_containers => AfterExit::RestartAll,
        (_, Role::Init, _) if code == 0 => AfterExit::Stay,
        (Some(_), ..) | (_, Role::Sidecar, _) | (.., RestartPolicy::Always) => AfterExit::Restart,
        (.., RestartPolicy::OnFailure) if code != 0 => AfterExit::Restart,
        _ => AfterExit::Stay,
    }
}

impl Trigger {
    pub fn name(self) -> &'static str {
        match self {
            Self::SandboxLost => "sandbox_lost",
            Self::RestartAllContainers => "restart_all_containers",
        }
    }
}

/// How soon the kubelet tries again. A watched pod's waits are measured instead.
#[cfg(all(feature = "run", target_os = "linux"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Volume,
    Pull,
    /// A container that exited.
    Crash,
    /// Anything else.
    Sync,
}

#[cfg(all(feature = "run", target_os = "linux"))]
impl Retry {
    /// The wait after this many failures in a row.
    pub fn back_off(self, failures: u32) -> super::time::Micros {
        let doubled = |first: i64, times: u32, most: i64| (first << times.min(16)).min(most);
        super::time::Micros::millis(match (self, failures) {
            (_, 0) | (Self::Crash, 1) => 0,
            (Self::Volume, _) => doubled(500, failures - 1, 122_000),
            (Self::Pull, _) => doubled(10_000, failures - 1, 300_000),
            (Self::Crash, _) => doubled(10_000, failures - 2, 300_000),
            (Self::Sync, _) => 10_000,
        })
    }
}
