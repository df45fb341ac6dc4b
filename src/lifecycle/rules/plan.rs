//! The order of a pod's startup: its stages, and what each needs. `kubelet.go`, `SyncPod`, and then
//! `kuberuntime/kuberuntime_manager.go`, `SyncPod`.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::lifecycle::spec::{PodSpec, Role};
use crate::lifecycle::startup::Trigger;

/// A part of a startup whose operations follow one another. Numbers index the spec's lists.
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

/// How far a unit has come. Only containers reach these at different times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// It has been launched once, or that has failed.
    Attempted,
    /// An init container has succeeded; any other runs and has passed its startup probe.
    Initialized,
    Done,
}

/// A milestone of another stage, by its place in the plan.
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
    /// Probes go by the published status, and a sync publishes none until it has tried its last container.
    /// `prober/worker.go`, `doProbe`.
    pub probes_need: Option<Need>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub spec: Arc<PodSpec>,
    /// Each comes after all that it needs.
    pub stages: Vec<Stage>,
    /// Whether changes are found by polling, as the kubelet finds them.
    pub(super) polls: bool,
}

impl Plan {
    /// The kubelet's plan.
    pub fn of(spec: &Arc<PodSpec>) -> Self {
        Self::build(spec, true, false, 0..spec.containers.len())
    }

    /// The plan of `run`. With `early_pulls`, every image is pulled from the start, beside the set-up.
    #[cfg(all(feature = "run", target_os = "linux"))]
    pub fn without_kubelet(spec: &Arc<PodSpec>, early_pulls: bool) -> Self {
        Self::build(spec, false, early_pulls, 0..spec.containers.len())
    }

    /// The same plan, had this container been listed last.
    pub fn with_last(&self, last: usize) -> Self {
        let others = (0..self.spec.containers.len()).filter(|&index| index != last);
        Self::build(&self.spec, self.polls, self.pulls_early(), others.chain([last]))
    }

    fn build(spec: &Arc<PodSpec>, polls: bool, early_pulls: bool, order: impl Iterator<Item = usize>) -> Self {
        let mut plan = Self { spec: Arc::clone(spec), stages: Vec::new(), polls };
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
        for (index, container) in order.map(|index| (index, &spec.containers[index])) {
            let stage = plan.stages.len();
            let regular = container.role == Role::Regular;
            let probes_need = (polls && regular && stage < last_container)
                .then_some(Need { stage: last_container, milestone: Milestone::Attempted });
            needs.extend(images.get(&container.image).into_iter().flatten());
            plan.stages.push(Stage { unit: Unit::Container(index), needs, probes_need });
            // Only an init container or a sidecar holds back the next while it fails.
            // `kuberuntime/kuberuntime_container.go`, `computeInitContainerActions`.
            let milestone = if regular { Milestone::Attempted } else { Milestone::Initialized };
            needs = vec![Need { stage, milestone }];
            if container.role != Role::Init {
                serving.push(Need { stage, milestone: Milestone::Done });
            }
        }

        // `status/generate.go`, `GeneratePodReadyCondition`.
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

    pub fn pulls_early(&self) -> bool {
        self.stages.get(1).is_some_and(|stage| matches!(stage.unit, Unit::Image(_)))
    }
}

impl Unit {
    /// Whether its work still stands when the containers start again.
    pub fn survives(self, trigger: Trigger) -> bool {
        match self {
            Self::Admission | Self::Volume(_) | Self::Claim(_) => true,
            Self::Sandbox | Self::ImageVolume(_) => trigger == Trigger::RestartAllContainers,
            Self::Image(_) | Self::Container(_) | Self::ContainersReady | Self::Gate(_) | Self::Ready => false,
        }
    }
}
