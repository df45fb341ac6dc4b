//! When the node came up. Its Node is read only once a pod has waited to be scheduled, and until it is Ready.

use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

use super::cluster;
use super::files::{born, kubelet_root};
use super::options::Options;
use super::supervisor::{Failure, Outlet};
use crate::lifecycle::fact::{NodeBoot, What};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::wants::Wants;
use crate::system::clock;

const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub fn spawn(options: &Options, mut wants: watch::Receiver<Wants>, outlet: Outlet) {
    let (name, kubeconfig, root) =
        (options.node_name(), options.kubeconfig.clone(), options.roots.kubelet_root.clone());
    tokio::spawn(async move {
        let mut pause = FIRST_PAUSE;
        while wants.wait_for(|wants| wants.node_boot).await.is_ok() {
            match read(&name, kubeconfig.as_deref(), root.clone()).await {
                Ok(Some(boot)) => return outlet.send(clock::now(), "", What::NodeBoot(boot)).await,
                Ok(None) => {}
                Err(failure) => outlet.report(&failure),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    });
}

/// Nothing while the node is not Ready.
async fn read(name: &str, kubeconfig: Option<&Path>, root: Option<PathBuf>) -> Result<Option<NodeBoot>, Failure> {
    let (client, _) = cluster::client(cluster::credentials(kubeconfig).await?)?;
    let advice =
        "cannot read this Node, so a wait for a new node is not split: grant `get` on `nodes` in a ClusterRole";
    let node = tokio::time::timeout(TIMEOUT, Api::<Node>::all(client).get(name)).await;
    let node = node.map_err(|error| Failure::new(advice, error))?.map_err(|error| Failure::new(advice, error))?;
    let mut conditions = node.status.into_iter().flat_map(|status| status.conditions.unwrap_or_default());
    let ready = conditions.find(|it| it.type_ == "Ready" && it.status == "True").and_then(|it| it.last_transition_time);
    let uptime = clock_gettime(ClockId::Boottime);
    let booted = clock::now() - Micros::seconds(uptime.tv_sec) - Micros(uptime.tv_nsec / 1000);
    Ok(ready.zip(node.metadata.creation_timestamp).map(|(ready, registered)| NodeBoot {
        booted,
        kubelet_started: kubelet_started(kubelet_root(root.as_deref(), "pods"), booted),
        registered: registered.0.into(),
        ready: ready.0.into(),
    }))
}

/// The directories may have come with the machine's image, and the socket is made anew at each start.
fn kubelet_started(root: &Path, booted: Time) -> Option<Time> {
    let made = ["pods", "pod-resources", "pod-resources/kubelet.sock"].map(|name| born(&root.join(name)));
    made.into_iter().flatten().filter(|&at| at > booted).min()
}
