//! The pods that the cluster's engine remembers, by UID, by workload and by the node that they were preempted from.

use std::collections::{BTreeSet, HashMap};

use super::pod::Pod;
use super::rollouts::Members;
use crate::lifecycle::object::PodObject;
use crate::lifecycle::spec::Workload;

/// `NAMESPACE/KIND/NAME`.
pub type WorkloadKey = Box<str>;

#[derive(Debug, Default)]
pub struct PodTable {
    pods: HashMap<String, Box<Pod>>,
    by_workload: BTreeSet<(WorkloadKey, String)>,
    preempted: BTreeSet<(String, String)>,
}

pub fn key(namespace: &str, workload: &Workload) -> WorkloadKey {
    format!("{namespace}/{}/{}", workload.kind, workload.name).into()
}

pub fn key_of(pod: &PodObject) -> Option<WorkloadKey> {
    pod.workload.as_ref().map(|workload| key(&pod.namespace, workload))
}

impl PodTable {
    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn get(&self, uid: &str) -> Option<&Pod> {
        self.pods.get(uid).map(Box::as_ref)
    }

    /// Its workload, node and preemption must not be changed through this.
    pub fn get_mut(&mut self, uid: &str) -> Option<&mut Pod> {
        self.pods.get_mut(uid).map(Box::as_mut)
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Pod)> {
        self.pods.iter().map(|(uid, pod)| (uid, &**pod))
    }

    pub fn insert(&mut self, uid: &str, pod: Box<Pod>) {
        self.by_workload.extend(key_of(&pod.latest).map(|key| (key, uid.to_owned())));
        self.preempted.extend(pod.latest.preempted.then(|| (pod.latest.node.clone(), uid.to_owned())));
        self.pods.insert(uid.to_owned(), pod);
    }

    pub fn remove(&mut self, uid: &str) -> Option<Box<Pod>> {
        let pod = self.pods.remove(uid)?;
        key_of(&pod.latest).into_iter().for_each(|key| _ = self.by_workload.remove(&(key, uid.to_owned())));
        self.preempted.remove(&(pod.latest.node.clone(), uid.to_owned()));
        Some(pod)
    }

    pub fn uids_of(&self, workload: &str) -> impl Iterator<Item = &String> {
        let onwards = self.by_workload.range((workload.into(), String::new())..);
        onwards.take_while(move |(key, _)| **key == *workload).map(|(_, uid)| uid)
    }

    pub fn members(&self, workload: &str) -> Members<'_> {
        self.uids_of(workload).filter_map(|uid| self.get(uid)).map(|pod| (pod, self.preempted_for(pod))).collect()
    }

    /// Those on its nominated node.
    pub fn preempted_for(&self, pod: &Pod) -> Vec<&Pod> {
        let Some((_, node)) = &pod.nominated else { return Vec::new() };
        let there = self.preempted.range((node.clone(), String::new())..).take_while(|(other, _)| other == node);
        there.filter_map(|(_, uid)| self.get(uid)).collect()
    }
}
