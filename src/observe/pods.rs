//! The node's pods, through one field-selected watch.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span};

use super::api_watch::ApiWatch;
use super::cluster;
use super::options::Options;
use super::reduced::{Reduce, Reduced};
use super::sight::{WITNESSES, Witness};
use super::supervisor::{Failure, Observer, Outlet};
use crate::convert;
use crate::lifecycle::fact::{PodStatus, What};
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Time;
use crate::system::clock;

/// A list from the cache may be behind what was heard before it. A pod that it lacks is gone only if the watch
/// has not brought it within this long.
const CACHE_LAG: Duration = Duration::from_secs(2);
/// A broken watch that has missed something has resumed, and delivers it, within this long.
const RESUMING: Duration = Duration::from_secs(60);

pub struct Pods {
    node: String,
    kubeconfig: Option<PathBuf>,
    known: Known,
    witnesses: watch::Sender<Vec<Witness>>,
}

impl Pods {
    /// Those of `remembered` that the first list lacks are reported as gone.
    pub fn new(options: &Options, remembered: Vec<String>) -> Self {
        let unlisted = remembered.into_iter().collect();
        let known = Known { unlisted, keep_workload_output: options.keep_workload_output, ..Known::default() };
        Self {
            node: options.node_name(),
            kubeconfig: options.kubeconfig.clone(),
            known,
            witnesses: watch::Sender::default(),
        }
    }

    /// A few pods that run on the node, which the other sources must see too.
    pub fn witnesses(&self) -> watch::Receiver<Vec<Witness>> {
        self.witnesses.subscribe()
    }
}

impl Observer for Pods {
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let (client, server) = cluster::client(cluster::credentials(self.kubeconfig.as_deref()).await?)?;
        let selection = watcher::Config::default().fields(&format!("spec.nodeName={}", self.node)).any_semantic();
        let mut events = ApiWatch::<ReducedPod>::new(client, &server, selection);
        let (mut listing, mut heard, mut broken) = (None, clock::now(), None);
        let mut listed: Option<(Time, Instant)> = None;
        loop {
            let caught_up =
                OptionFuture::from(listed.map(|(at, since)| sleep_until(since + CACHE_LAG).map(move |()| at)));
            let next = match &listing {
                Some(span) => events.next().instrument(Span::clone(span)).await,
                None => tokio::select! {
                    biased;
                    next = events.next() => next,
                    Some(at) = caught_up => {
                        listed = None;
                        for (uid, what) in self.known.forget_unlisted() {
                            outlet.send(at, &uid, what).await;
                        }
                        continue;
                    }
                },
            };
            let at = clock::now();
            if !matches!(next, Ok(Some(_))) {
                outlet.send(at, "", What::Stalled { since: heard }).await;
            }
            let Some(event) = next? else {
                broken = Some(Instant::now());
                listed = listed.map(|(at, _)| (at, Instant::now()));
                continue;
            };
            // A list's first item may come long after its beginning is announced.
            if !matches!(event, Event::Init) {
                let since = std::mem::replace(&mut heard, at);
                if broken.take().is_some_and(|broken| listing.is_some() || broken.elapsed() < RESUMING) {
                    outlet.send(at, "", What::Stalled { since }).await;
                }
            }
            let (begins, completes) = (matches!(event, Event::Init), matches!(event, Event::InitDone));
            for (uid, what) in self.known.changes(event) {
                outlet.send(at, &uid, what).await;
            }
            self.witnesses.send_if_modified(|witnesses| self.known.choose_witnesses(witnesses));
            if begins {
                listing = Some(tracing::debug_span!("list pods", node = self.node));
            } else if completes {
                (listing, listed) = (None, Some((at, Instant::now())));
                if self.known.pods.is_empty() {
                    let advice = format!("node {} has no pods yet; if it should, set --node-name", self.node);
                    outlet.report(&Failure::Absent(advice));
                }
                outlet.up().await;
            }
        }
    }
}

/// The last that was reported of each pod. It outlives a connection, so a fresh list yields only news.
#[derive(Default)]
struct Known {
    pods: HashMap<String, (Arc<PodSpec>, PodStatus)>,
    /// Those that have not been shown since the latest list began.
    unlisted: HashSet<String>,
    keep_workload_output: bool,
}

impl Known {
    fn changes(&mut self, event: Event<ReducedPod>) -> Vec<(String, What)> {
        match event {
            Event::Init => {
                self.unlisted.extend(self.pods.keys().cloned());
                Vec::new()
            }
            Event::InitApply(pod) | Event::Apply(pod) => self.update(pod),
            Event::Delete(pod) => {
                let uid = pod.kept.uid.clone();
                let mut changes = self.update(pod);
                changes.push(self.forget(uid));
                changes
            }
            Event::InitDone => Vec::new(),
        }
    }

    /// Keeps those that still run, so that a busy node seldom has new ones. Tells whether there is a change.
    fn choose_witnesses(&self, witnesses: &mut Vec<Witness>) -> bool {
        let runs = |status: &PodStatus| {
            let mut instances = status.containers.iter().filter_map(|container| container.current.as_ref());
            !status.deleting && instances.any(|run| run.exit.is_none())
        };
        let before = witnesses.len();
        witnesses.retain(|witness| self.pods.get(&witness.uid).is_some_and(|(_, status)| runs(status)));
        let stayed = witnesses.len();
        let is_new = |uid: &String| witnesses.iter().all(|witness| witness.uid != *uid);
        let others = self.pods.iter().filter(|(uid, (_, status))| runs(status) && is_new(uid)).take(WITNESSES - stayed);
        let witness =
            |(uid, (spec, _)): (&String, &(Arc<PodSpec>, _))| Witness { uid: uid.clone(), spec: spec.clone() };
        witnesses.append(&mut others.map(witness).collect());
        stayed < before || stayed < witnesses.len()
    }

    fn forget_unlisted(&mut self) -> Vec<(String, What)> {
        std::mem::take(&mut self.unlisted).into_iter().map(|uid| self.forget(uid)).collect()
    }

    fn update(&mut self, pod: ReducedPod) -> Vec<(String, What)> {
        let Kept { uid, spec, status, status_with_output } = pod.kept;
        let status = if self.keep_workload_output { status_with_output } else { status };
        self.unlisted.remove(&uid);
        let (old_spec, old_status) = self.pods.remove(&uid).unzip();
        let mut changes = Vec::new();
        // An unchanged spec stays the one that the engine shares.
        let spec = old_spec.filter(|old| *old == spec).unwrap_or_else(|| {
            changes.push((uid.clone(), What::Spec(spec.clone())));
            spec
        });
        if old_status.as_ref() != Some(&status) {
            changes.push((uid.clone(), What::Status(status.clone())));
        }
        self.pods.insert(uid, (spec, status));
        changes
    }

    fn forget(&mut self, uid: String) -> (String, What) {
        self.pods.remove(&uid);
        (uid, What::PodGone)
    }
}

type ReducedPod = Reduced<Pod, Kept>;

#[derive(Clone, Debug)]
struct Kept {
    uid: String,
    spec: Arc<PodSpec>,
    status: PodStatus,
    /// Parsing cannot know whether the user has opted in, so it makes both.
    status_with_output: PodStatus,
}

impl Reduce<Pod> for Kept {
    fn reduce(pod: Pod) -> Self {
        let (uid, mut spec, status) = convert::pod(&pod);
        spec.cut_to_limit();
        Self { uid, spec: Arc::new(spec), status, status_with_output: convert::status_with_output(&pod) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(uid: &str, phase: &str) -> ReducedPod {
        serde_json::from_value(serde_json::json!({"metadata": {"uid": uid}, "status": {"phase": phase}})).unwrap()
    }

    #[test]
    fn a_start_error_is_quoted_only_on_request() {
        let waiting = serde_json::json!({"waiting": {"reason": "RunContainerError", "message": "CANARY"}});
        let pod = serde_json::json!({"metadata": {}, "status": {"containerStatuses": [{"state": waiting}]}});
        for keep_workload_output in [false, true] {
            let mut known = Known { keep_workload_output, ..Known::default() };
            let changes = known.changes(Event::Apply(serde_json::from_value(pod.clone()).unwrap()));
            assert_eq!(format!("{changes:?}").contains("CANARY"), keep_workload_output);
        }
    }

    #[test]
    fn a_huge_pod_is_cut_to_what_a_recording_may_hold() {
        let gates = vec![serde_json::json!({"conditionType": "gate"}); 5000];
        let pod = serde_json::json!({"metadata": {}, "spec": {"readinessGates": gates}});
        assert_eq!(serde_json::from_value::<ReducedPod>(pod).unwrap().kept.spec.readiness_gates.len(), 1024);
    }

    #[test]
    fn a_fresh_list_yields_only_what_changed_in_the_gap() {
        let mut known = Known::default();
        let first = known.changes(Event::Apply(pod("same", "Running")));
        assert!(matches!(first[..], [(_, What::Spec(_)), (_, What::Status(_))]));
        known.changes(Event::Apply(pod("changed", "Pending")));
        known.changes(Event::Apply(pod("deleted", "Pending")));
        known.changes(Event::Apply(pod("newer than the cache", "Pending")));

        let (same, changed) = (pod("same", "Running"), pod("changed", "Running"));
        let expected = [("changed".into(), What::Status(changed.kept.status.clone()))];
        let list = [Event::Init, Event::InitApply(same), Event::InitApply(changed), Event::InitDone];
        assert_eq!(list.into_iter().flat_map(|event| known.changes(event)).collect::<Vec<_>>(), expected);
        assert_eq!(known.changes(Event::Apply(pod("newer than the cache", "Pending"))), []);
        assert_eq!(known.forget_unlisted(), [("deleted".into(), What::PodGone)]);
    }
}
