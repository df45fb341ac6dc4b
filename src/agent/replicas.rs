//! Which replica of `podspan cluster` exports: the oldest that is Ready. Each sees the others in its own pod watch,
//! so no Lease is written.

use std::collections::BTreeMap;

use crate::lifecycle::object::{Object, POD};
use crate::lifecycle::spec::Workload;
use crate::lifecycle::time::Time;

#[derive(Debug)]
pub struct Replicas {
    namespace: String,
    name: String,
    workload: Option<Workload>,
    /// The Ready pods of workloads in the namespace, by name.
    ready: BTreeMap<String, (Time, Workload)>,
    /// What a list under way has shown. It takes the place of `ready` when it is whole.
    listed: Option<BTreeMap<String, (Time, Workload)>>,
}

impl Replicas {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            workload: None,
            ready: BTreeMap::new(),
            listed: None,
        }
    }

    pub fn note(&mut self, object: &Object) {
        match object {
            Object::Listing(kind) if kind == POD => self.listed = Some(BTreeMap::new()),
            Object::Listed(kind) if kind == POD => self.ready = self.listed.take().unwrap_or_default(),
            Object::Pod(pod) if pod.namespace == self.namespace => {
                if pod.name == self.name {
                    self.workload.clone_from(&pod.workload);
                }
                let ready = self.listed.as_mut().unwrap_or(&mut self.ready);
                match pod.workload.clone().filter(|_| pod.ready.is_some() && pod.deletion.is_none() && !pod.gone) {
                    Some(workload) => ready.insert(pod.name.clone(), (pod.created, workload)),
                    None => ready.remove(&pod.name),
                };
            }
            _ => {}
        }
    }

    /// With no replica Ready, each goes on, since nothing would be exported otherwise.
    pub fn leads(&self) -> bool {
        let replicas = self.ready.iter().filter(|(_, (_, workload))| Some(workload) == self.workload.as_ref());
        replicas.min_by_key(|(name, (created, _))| (*created, *name)).is_none_or(|(name, _)| *name == self.name)
    }
}

#[test]
fn the_oldest_ready_replica_leads_and_the_next_takes_over() {
    use crate::lifecycle::object::PodObject;
    let pod = |name: &str, owner: &str, created, ready: bool| {
        let workload = Some(Workload { kind: "Deployment".into(), name: owner.into() });
        let (namespace, ready) = ("ns".into(), ready.then_some(Time(created)));
        Object::Pod(PodObject {
            namespace,
            name: name.into(),
            workload,
            created: Time(created),
            ready,
            ..PodObject::default()
        })
    };
    let mut replicas = ["a", "b"].map(|name| Replicas::new("ns", name));
    let mut leaders_after = |change: Object| replicas.each_mut().map(|it| (it.note(&change), it.leads()).1);
    leaders_after(pod("stranger", "other", 0, true));
    leaders_after(pod("b", "cluster", 1, true));
    assert_eq!(leaders_after(pod("a", "cluster", 2, true)), [false, true]);
    assert_eq!(leaders_after(pod("b", "cluster", 1, false)), [true, false]);
}
