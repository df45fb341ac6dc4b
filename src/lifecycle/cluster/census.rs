//! What is under way in the cluster, for the gauges and for the Events to ask for.

use std::collections::BTreeMap;

use super::pod::Pod;
use super::{ClusterEngine, scheduling};
use crate::lifecycle::object::DEPLOYMENT;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::unschedulable;
use crate::lifecycle::wants::{Troubled, Wants};

/// A rollout in which nothing is under way for this long may have had a pod refused.
const STALL: Micros = Micros::seconds(2);
/// The most objects whose Events are asked for at once, the oldest first.
const TROUBLED_LIMIT: usize = 100;

#[derive(Debug, Default)]
pub struct Census {
    /// By reason: how many pods have no node, and the longest wait among them.
    pub unscheduled: BTreeMap<&'static str, (u32, Micros)>,
    /// By the workload's kind: how many rollouts there are, and how many of them are stuck.
    pub rollouts: BTreeMap<String, (u32, u32)>,
    pub pods: usize,
    /// Changes to pods that were left out for lack of room, since the start.
    pub overflow: u64,
    pub wants: Wants,
}

impl ClusterEngine {
    pub fn census(&self) -> Census {
        let mut census = Census { pods: self.pods.len(), overflow: self.overflow, ..Census::default() };
        let mut troubled = Vec::new();
        for (uid, pod) in self.pods.all().filter(|(_, pod)| pod.has_no_node()) {
            let (reason, age) = (pod.reason(), self.now.since(pod.start.best));
            if reason != unschedulable::UNTRIED || age >= scheduling::UNTRIED {
                let (count, oldest) = census.unscheduled.entry(reason).or_default();
                (*count, *oldest) = (*count + 1, age.max(*oldest));
            }
            if !pod.refusals.is_empty() && pod.scale_up.is_none() && pod.nominated.is_none() {
                troubled.push((pod.start.best, &**uid, &pod.latest.namespace));
            }
        }
        for (key, workload) in self.rolling.iter().filter_map(|key| self.workloads.get_key_value(key)) {
            let Some((rollout, object)) = workload.rollout.as_ref().zip(workload.object.as_ref()) else { continue };
            let (count, stuck) = census.rollouts.entry(object.workload.kind.clone()).or_default();
            (*count, *stuck) = (*count + 1, *stuck + u32::from(rollout.stuck));
            let quiet = |pod: &Pod| (pod.ready.is_some() || pod.stopped.is_some()) && !pod.is_stopping();
            let mut pods = self.pods.uids_of(key).filter_map(|uid| self.pods.get(uid));
            let lacks_pods = object.workload.kind != DEPLOYMENT && object.total < object.desired;
            if lacks_pods
                && self.now.since(rollout.start) > STALL
                && pods.all(|it| quiet(it) && self.now.since(it.changed) > STALL)
            {
                troubled.push((Time::MIN, &*workload.uid, &object.namespace));
            }
        }
        troubled.sort();
        for (_, uid, namespace) in troubled.into_iter().take(TROUBLED_LIMIT) {
            census.wants.starting.insert(uid.to_owned());
            census
                .wants
                .troubled
                .insert(uid.to_owned(), Troubled { namespace: namespace.clone(), ..Troubled::default() });
        }
        census
    }
}
