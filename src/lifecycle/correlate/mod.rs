//! Correlators turn signals into operations with honest bounds. They alone know the sources' quirks, and they report
//! a failure or a queue only on evidence. They name no gap: that is the layout's work.

mod admission;
mod claim;
mod container;
mod containerd;
mod crio;
mod devices;
mod history;
mod intents;
mod lags;
mod launch;
mod leases;
mod multus;
mod node;
mod node_boot;
mod pairing;
mod probe;
mod pull;
mod readiness;
mod resources;
pub mod restarts;
pub mod sandbox;
pub mod stop;
mod symptom;
mod volume;
mod window;

pub use self::admission::{arrival, creation};
pub use self::node::{Node, Pullers};
pub use self::pairing::unmatched_claims;
pub use self::window::EvidenceWindow;
use super::bounds::first_of;
use super::layout::{Operations, Rest};
use super::operation::Operation;
use super::rules::{Due, Unit};
use super::time::Time;

impl Operations for EvidenceWindow<'_> {
    fn first_sign(&self, unit: Unit) -> Option<Time> {
        let within = |at: Option<Time>| at.filter(|&at| self.holds(at));
        match unit {
            Unit::Claim(index) => within(self.pod.claims.get(&self.spec.claims[index])?.listed),
            Unit::Sandbox => {
                first_of([within(self.pod.sandbox_requested), self.sandboxes().next().map(|first| first.began)])
            }
            Unit::Container(index) => {
                let name = &self.spec.containers[index].name;
                let known = self.pod.containers.get(name)?;
                let refusal = known.waiting.all().iter().map(|reason| reason.began).find(|&at| self.holds(at));
                first_of([within(known.requested), self.instances(name).next().map(|first| first.began), refusal])
            }
            Unit::ContainersReady => self.delivered(self.pod.status.containers_ready),
            Unit::Ready => self.delivered(self.pod.status.ready),
            Unit::Admission | Unit::Volume(_) | Unit::Image(_) | Unit::ImageVolume(_) | Unit::Gate(_) => None,
        }
    }

    fn of(&self, unit: Unit, due: Due, followed: Option<Time>) -> (Vec<Operation>, Rest) {
        let (operations, rest) = match unit {
            Unit::Admission => admission::operations(self, due, followed),
            Unit::Volume(index) => volume::operations(self, &self.spec.volumes[index], due, followed),
            Unit::Claim(index) => claim::operations(self, &self.spec.claims[index], due, followed),
            Unit::Sandbox => sandbox::operations(self, due, followed),
            Unit::ImageVolume(index) => pull::of_image_volume(self, &self.spec.volumes[index], due, followed),
            Unit::Container(index) => return container::operations(self, index, due, followed),
            Unit::Image(_) => (Vec::new(), Rest::Nothing),
            Unit::ContainersReady => (Vec::new(), readiness::of_containers(self, due)),
            Unit::Gate(index) => {
                (vec![readiness::of_gate(self, &self.spec.readiness_gates[index], due)], Rest::Awaited)
            }
            Unit::Ready => (Vec::new(), readiness::of_pod(self)),
        };
        // What has been followed is over, whatever was seen of it.
        (operations, if matches!(rest, Rest::Awaited) && followed.is_some() { Rest::Unobserved } else { rest })
    }
}
