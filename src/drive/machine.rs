//! The node for the length of one run: checked and cleared first, and left as it was found.

use std::path::{self, Path};
use std::sync::Arc;

use anyhow::{Result, bail};
use futures::future::join_all;

use super::announce::{Audience, say};
use super::feed::{Feed, Labelled};
use super::manifest::{Instance, Manifest};
use super::node::{Plugins, SetUp};
use super::pod::Pod;
use super::runtime::{Runtime, said};
use super::workspace::Workspace;
use super::{Interruptions, Options, kubelet};
use crate::lifecycle::startup::Startup;
use crate::lifecycle::trace::TraceId;
use crate::observe;

pub struct Machine {
    pub(super) options: Options,
    pub(super) runtime: Runtime,
    pub(super) plugins: Arc<Plugins>,
    pub(super) feed: Feed,
    pub(super) audience: Audience,
    pub(super) interruptions: Interruptions,
    pub(super) cgroup_parent: &'static str,
    workspace: Workspace,
    manifests: Vec<Arc<Manifest>>,
}

/// Removes what earlier runs kept or left. Returns how many runs that was.
pub async fn clear(options: &Options) -> Result<usize> {
    clear_abandoned(options, &Runtime::connect(options.runtime_socket.as_deref()).await?, true).await
}

async fn clear_abandoned(options: &Options, runtime: &Runtime, kept_too: bool) -> Result<usize> {
    let workspaces = Workspace::abandoned(&path::absolute(&options.state_dir)?, &runtime.socket, kept_too)?;
    let removals = join_all(workspaces.iter().map(|workspace| workspace.remove(runtime))).await;
    removals.into_iter().collect::<Result<()>>().map(|()| workspaces.len())
}

impl Machine {
    /// Refuses what cannot work, before anything starts. `quiet` leaves out each pod's progress.
    pub async fn prepare(
        options: Options,
        manifests: Vec<Manifest>,
        interruptions: Interruptions,
        quiet: bool,
    ) -> Result<Self> {
        let runtime = Runtime::connect(options.runtime_socket.as_deref()).await?;
        let kubelet_root = observe::kubelet_root(options.kubelet_root.as_deref(), "plugins_registry");
        if let Some(evidence) = kubelet::managing(&runtime.socket, kubelet_root, Path::new("/proc")) {
            bail!(
                "a kubelet manages the runtime at {} and would kill these pods ({evidence}): stop it, or set \
                 --runtime-socket to another runtime",
                runtime.socket.display()
            );
        }
        let plugins = Arc::new(Plugins::discover(kubelet_root).await);
        for manifest in &manifests {
            SetUp::check(manifest, &plugins).await?;
        }
        match clear_abandoned(&options, &runtime, false).await {
            Ok(0) => {}
            Ok(_) => say("cleared what an earlier run left"),
            Err(error) => tracing::warn!("{error:#}"),
        }
        // The runtime's own default is a path, which systemd refuses.
        let cgroup_parent = if runtime.uses_systemd().await.map_err(said)? { "system.slice" } else { "" };
        let workspace = Workspace::create(&path::absolute(&options.state_dir)?, &runtime.socket, options.keep)?;
        Ok(Self {
            feed: Feed::start(Labelled(runtime.clone(), workspace.labels(None))),
            audience: Audience::new(options.on_ready_to_start.clone(), quiet),
            manifests: manifests.into_iter().map(Arc::new).collect(),
            options,
            runtime,
            plugins,
            interruptions,
            cgroup_parent,
            workspace,
        })
    }

    /// Starts a pod of each manifest side by side, reports their startups, and only then removes them.
    pub async fn round(
        &self,
        traces: impl Fn(&str, TraceId) -> bool,
        report: impl AsyncFnOnce(Vec<Startup>),
    ) -> Result<()> {
        let instances = self.manifests.iter().map(|manifest| self.instance(manifest)).collect::<Result<Vec<_>>>()?;
        let uids: Vec<_> = instances.iter().map(|instance| instance.uid.clone()).collect();
        let mut pods = instances.into_iter().map(|it| Pod::new(self, it, &traces)).collect::<Result<Vec<_>>>()?;
        report(join_all(pods.iter_mut().map(Pod::start)).await).await;
        if self.options.keep {
            return Ok(());
        }
        let removals = pods.into_iter().zip(&uids).map(async |(pod, uid)| {
            pod.stop().await;
            self.workspace.remove_pod(&self.runtime, uid).await
        });
        join_all(removals).await.into_iter().collect()
    }

    /// Removes whatever the rounds did not.
    pub async fn leave(self) -> Result<()> {
        self.audience.dismiss().await;
        if self.options.keep {
            say(format_args!("kept in {}; `podspan run --clear` removes it all", self.workspace.directory.display()));
            return Ok(());
        }
        self.workspace.remove(&self.runtime).await
    }

    fn instance(&self, manifest: &Arc<Manifest>) -> Result<Instance> {
        let (uid, metadata) = (new_uid(), &manifest.pod.metadata);
        let [namespace, name] = [&metadata.namespace, &metadata.name].map(|it| it.clone().unwrap_or_default());
        // The kubelet's layout, which log collectors know.
        let log_directory = path::absolute(self.options.pod_log_root.join(format!("{namespace}_{name}_{uid}")))?;
        Ok(Instance {
            manifest: manifest.clone(),
            node: observe::hostname(),
            directory: self.workspace.add_pod(&uid, &log_directory)?,
            labels: self.workspace.labels(Some(&uid)),
            log_directory,
            name,
            uid,
        })
    }
}

/// In the form of a version 4 UUID.
fn new_uid() -> String {
    let hex = format!("{:032x}", rand::random::<u128>());
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
