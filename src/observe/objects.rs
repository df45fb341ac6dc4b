//! The sources of `podspan cluster`: every pod, and every workload with its revisions. They list in pages and keep
//! nothing themselves.

use std::convert::Infallible;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::api_watch::ApiWatch;
use super::cluster;
use super::reduced::{Reduce, Reduced};
use super::supervisor::{Failure, Observer, Outlet};
use crate::convert::object as convert;
use crate::lifecycle::fact::What;
use crate::lifecycle::object::Object;
use crate::system::clock;

/// A page of pods is a few megabytes, and is held whole while it is parsed.
const PAGE_SIZE: u32 = 500;
/// After an outage the workloads' source may try again this much later than the pods'.
const WORKLOADS_FIRST: Duration = Duration::from_secs(30);

pub struct AllPods {
    pub kubeconfig: Option<PathBuf>,
    /// Which pods matter depends on the workloads, so those are listed first.
    pub workloads_up: watch::Receiver<Option<bool>>,
}

pub struct Workloads {
    pub kubeconfig: Option<PathBuf>,
}

/// Nothing for a revision of some other kind of workload.
type Kept = Option<Object>;

macro_rules! reduce {
    ($($kind:ty => $convert:expr,)*) => {
        $(impl Reduce<$kind> for Kept {
            fn reduce(object: $kind) -> Self {
                $convert(object)
            }
        })*
    };
}

reduce! {
    Pod => |it| Some(Object::Pod(convert::pod(&it))),
    Deployment => |it| Some(Object::Workload(convert::deployment(it))),
    StatefulSet => |it| Some(Object::Workload(convert::stateful_set(it))),
    DaemonSet => |it| Some(Object::Workload(convert::daemon_set(it))),
    PartialObjectMeta<ReplicaSet> => |it| convert::replica_set(it).map(Object::Revision),
    ControllerRevision => |it| convert::controller_revision(it).map(Object::Revision),
}

impl Observer for AllPods {
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let _ = self.workloads_up.wait_for(Option::is_some).await;
        if *outlet.state().borrow() == Some(false) {
            let _ = tokio::time::timeout(WORKLOADS_FIRST, self.workloads_up.wait_for(|up| *up == Some(true))).await;
        }
        Watches::new(self.kubeconfig.clone(), outlet, 1).await?.follow::<Pod>().await
    }
}

impl Observer for Workloads {
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let watches = Watches::new(self.kubeconfig.clone(), outlet, 5).await?;
        let (never, ..) = tokio::try_join!(
            watches.follow::<Deployment>(),
            watches.follow::<StatefulSet>(),
            watches.follow::<DaemonSet>(),
            watches.follow::<PartialObjectMeta<ReplicaSet>>(),
            watches.follow::<ControllerRevision>(),
        )?;
        Ok(never)
    }
}

struct Watches<'a> {
    client: Client,
    server: String,
    outlet: &'a Outlet,
    /// The source is up once this many kinds have been listed.
    unlisted: AtomicUsize,
}

impl<'a> Watches<'a> {
    async fn new(kubeconfig: Option<PathBuf>, outlet: &'a Outlet, kinds: usize) -> Result<Self, Failure> {
        let (client, server) = cluster::client(cluster::credentials(kubeconfig.as_deref()).await?)?;
        Ok(Self { client, server, outlet, unlisted: kinds.into() })
    }

    async fn follow<K>(&self) -> Result<Infallible, Failure>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + 'static,
        Kept: Reduce<K>,
    {
        let (kind, pages) = (K::kind(&()), watcher::Config::default().page_size(PAGE_SIZE));
        let mut events = ApiWatch::<Reduced<K, Kept>>::new(self.client.clone(), &self.server, pages);
        let mut listed = false;
        loop {
            let (uid, object) = match events.next().await? {
                Some(Event::Init) => (None, Some(Object::Listing(kind.to_string()))),
                Some(Event::InitDone) => (None, Some(Object::Listed(kind.to_string()))),
                Some(Event::InitApply(it) | Event::Apply(it)) => (it.metadata.uid, it.kept),
                Some(Event::Delete(it)) => (it.metadata.uid, it.kept.and_then(gone)),
                None => continue,
            };
            let Some(object) = object else { continue };
            let done = matches!(object, Object::Listed(_));
            self.outlet.send(clock::now(), &uid.unwrap_or_default(), What::Object(object.into())).await;
            if done && !std::mem::replace(&mut listed, true) && self.unlisted.fetch_sub(1, Relaxed) == 1 {
                self.outlet.up().await;
            }
        }
    }
}

/// A revision that is deleted changes no rollout.
fn gone(mut object: Object) -> Option<Object> {
    match &mut object {
        Object::Pod(pod) => pod.gone = true,
        Object::Workload(workload) => workload.gone = true,
        _ => return None,
    }
    Some(object)
}
