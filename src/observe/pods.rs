//! The node's pods, through one field-selected watch.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span};

use super::cluster;
use super::options::Options;
use super::supervisor::{Failure, Observer, Outlet};
use crate::convert;
use crate::lifecycle::fact::{PodStatus, What};
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Time;
use crate::system::clock;

/// Longer than this for the list, and the API server counts as unreachable.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// A list from the cache may be behind what was heard before it. A pod that it lacks is gone only if the watch
/// has not brought it within this long.
const CACHE_LAG: Duration = Duration::from_secs(2);
/// A broken watch that has missed something has resumed, and delivers it, within this long.
const RESUMING: Duration = Duration::from_secs(60);

pub struct Pods {
    node: String,
    kubeconfig: Option<PathBuf>,
    known: Known,
}

impl Pods {
    /// Those of `remembered` that the first list lacks are reported as gone.
    pub fn new(options: &Options, remembered: Vec<String>) -> Self {
        let unlisted = remembered.into_iter().collect();
        let known = Known { unlisted, keep_workload_output: options.keep_workload_output, ..Known::default() };
        Self { node: options.node_name(), kubeconfig: options.kubeconfig.clone(), known }
    }
}

impl Observer for Pods {
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let (client, server) = cluster::client(cluster::credentials(self.kubeconfig.as_deref()).await?)?;
        let selection = watcher::Config::default().fields(&format!("spec.nodeName={}", self.node)).any_semantic();
        let mut events = pin!(watcher::watcher(Api::<ReducedPod>::all(client), selection).default_backoff());
        let (mut listing, mut heard, mut broken) = (None, clock::now(), None);
        let mut listed: Option<(Time, Instant)> = None;
        loop {
            let caught_up =
                OptionFuture::from(listed.map(|(at, since)| sleep_until(since + CACHE_LAG).map(move |()| at)));
            let next = match &listing {
                Some(span) => tokio::time::timeout(LIST_TIMEOUT, events.next().instrument(Span::clone(span)))
                    .await
                    .map_err(|error| Failure::new(unreachable(&server), error))?,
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
            let event = match next.ok_or_else(|| Failure::new(unreachable(&server), anyhow::anyhow!("watch ended")))? {
                Ok(event) => event,
                Err(error) if mends_itself(&error) => {
                    outlet.send(at, "", What::Stalled { since: heard }).await;
                    broken = Some(Instant::now());
                    listed = listed.map(|(at, _)| (at, Instant::now()));
                    continue;
                }
                Err(error) => return Err(explain(error, &server)),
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

/// The watcher resumes a broken stream, and lists when it is too far behind.
fn mends_itself(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchError(status) => status.code == 410,
        _ => matches!(error, watcher::Error::WatchFailed(_)),
    }
}

fn explain(error: watcher::Error, server: &str) -> Failure {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    let (InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) | WatchError(status)) =
        &error
    else {
        return Failure::new(unreachable(server), error);
    };
    let advice = match status.code {
        401 => format!("{server} rejects the credentials: renew the token or certificate"),
        403 => format!("{server} denies the pod watch: grant `list` and `watch` on `pods` in a ClusterRole"),
        _ => unreachable(server),
    };
    Failure::Broken { advice, cause: convert::cut(&status.message) }
}

fn unreachable(server: &str) -> String {
    format!("cannot watch pods at {server}: check that the API server is up, reachable and trusted")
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
                let uid = pod.uid.clone();
                let mut changes = self.update(pod);
                changes.push(self.forget(uid));
                changes
            }
            Event::InitDone => Vec::new(),
        }
    }

    fn forget_unlisted(&mut self) -> Vec<(String, What)> {
        std::mem::take(&mut self.unlisted).into_iter().map(|uid| self.forget(uid)).collect()
    }

    fn update(&mut self, ReducedPod { uid, spec, status, status_with_output, .. }: ReducedPod) -> Vec<(String, What)> {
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

/// A Pod that is reduced as it is parsed, so that a list never holds more than one whole Pod.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(from = "Pod")]
struct ReducedPod {
    /// Only the resource version, which the watcher resumes from.
    metadata: ObjectMeta,
    uid: String,
    spec: Arc<PodSpec>,
    status: PodStatus,
    /// Parsing cannot know whether the user has opted in, so it makes both.
    status_with_output: PodStatus,
}

impl From<Pod> for ReducedPod {
    fn from(pod: Pod) -> Self {
        let (uid, mut spec, status) = convert::pod(&pod);
        spec.cut_to_limit();
        let status_with_output = convert::status_with_output(&pod);
        let metadata = ObjectMeta { resource_version: pod.metadata.resource_version, ..ObjectMeta::default() };
        Self { metadata, uid, spec: Arc::new(spec), status, status_with_output }
    }
}

impl Resource for ReducedPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(unit: &()) -> Cow<'_, str> {
        Pod::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        Pod::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        Pod::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        Pod::plural(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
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
        assert_eq!(serde_json::from_value::<ReducedPod>(pod).unwrap().spec.readiness_gates.len(), 1024);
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
        let expected = [("changed".into(), What::Status(changed.status.clone()))];
        let list = [Event::Init, Event::InitApply(same), Event::InitApply(changed), Event::InitDone];
        assert_eq!(list.into_iter().flat_map(|event| known.changes(event)).collect::<Vec<_>>(), expected);
        assert_eq!(known.changes(Event::Apply(pod("newer than the cache", "Pending"))), []);
        assert_eq!(known.forget_unlisted(), [("deleted".into(), What::PodGone)]);
    }
}
