//! The node's directories, through inotify, and its mount table. It never looks inside a volume.

mod dating;
mod documents;
mod mounts;
mod ownership;
mod place;
#[cfg(test)]
mod tests;
mod tree;

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use inotify::Inotify;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Semaphore, watch};

use self::mounts::Awaited;
use self::ownership::{Ownership, STAT_LIMIT};
use self::place::{CSI_DRIVERS, Place};
use self::tree::Tree;
use super::options::Roots;
use super::supervisor::{Failure, Observer, Outlet};
use crate::lifecycle::fact::What;
use crate::lifecycle::time::Time;
use crate::lifecycle::wants::Wants;

const USUAL_KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];
const MOUNT_TABLE: &str = "/proc/self/mountinfo";
/// The most events handled before their facts are sent.
const BATCH: usize = 64;

#[derive(Debug, PartialEq)]
struct Finding {
    at: Time,
    pod: String,
    what: What,
}

pub struct Files {
    roots: Roots,
    wants: watch::Receiver<Wants>,
    stat_slots: Arc<Semaphore>,
}

/// The given root, or else the first usual one that holds the directory `sign`.
pub fn kubelet_root<'a>(given: Option<&'a Path>, sign: &str) -> &'a Path {
    let usual = || USUAL_KUBELET_ROOTS.into_iter().map(Path::new).find(|root| root.join(sign).is_dir());
    given.or_else(usual).unwrap_or(Path::new(USUAL_KUBELET_ROOTS[0]))
}

/// From the CNI results under `root`: the interface, name and end of each of a sandbox's networks but loopback.
#[cfg(feature = "run")]
pub fn networks(root: &Path, sandbox: &str) -> impl Iterator<Item = (String, String, crate::lifecycle::time::Time)> {
    use crate::lifecycle::fact::What;
    let files = root.read_dir().into_iter().flatten().flatten();
    let files = files.filter(move |file| file.file_name().to_string_lossy().contains(sandbox));
    files.filter_map(|file| match documents::network(&file.path()).ok()?? {
        (_, What::NetworkReady { interface, network, .. }) if interface != "lo" => {
            Some((interface, network, dating::born(&file.path())))
        }
        _ => None,
    })
}

impl Files {
    pub fn new(roots: Roots, wants: watch::Receiver<Wants>) -> Self {
        Self { roots, wants, stat_slots: Arc::new(Semaphore::new(STAT_LIMIT)) }
    }

    fn kubelet_root(&self) -> Result<PathBuf, Failure> {
        let root = kubelet_root(self.roots.kubelet_root.as_deref(), "pods");
        let Err(error) = root.join("pods").read_dir() else { return Ok(root.to_owned()) };
        let cure = match error.kind() {
            io::ErrorKind::PermissionDenied => "run as root",
            _ => "mount the kubelet's directory there, or set --kubelet-root",
        };
        Err(Failure::new(format!("cannot read {}: {cure}", root.join("pods").display()), error))
    }
}

impl Observer for Files {
    const LONGEST_PAUSE: Duration = Duration::from_secs(5);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let no_inotify = |error| Failure::new("cannot use inotify: raise fs.inotify.max_user_instances", error);
        let no_table = |error| Failure::new(format!("cannot read {MOUNT_TABLE}: mount /proc"), error);
        let kubelet_root = self.kubelet_root()?;
        let events = Inotify::init().and_then(|inotify| inotify.into_event_stream([0; 4096])).map_err(no_inotify)?;
        #[expect(deprecated, reason = "its successor is unsafe, and the hazard is absent: a File owns its descriptor")]
        let table = File::open(MOUNT_TABLE).and_then(|file| AsyncFd::with_interest(file, Interest::PRIORITY));
        let table = table.map_err(no_table)?;
        let mut ownership = Ownership::new(kubelet_root.join("pods"));
        let mut stats = FuturesUnordered::new();
        let roots = vec![
            (kubelet_root.join("pods"), Place::Pods),
            (kubelet_root.join(CSI_DRIVERS), Place::CsiDrivers),
            (kubelet_root, Place::Kubelet),
            (self.roots.netns_root.clone(), Place::Namespaces),
            (self.roots.cni_results_root.clone(), Place::CniResults),
            (self.roots.pod_log_root.clone(), Place::Logs),
        ];
        let mut tree = Tree::new(events.watches(), roots);
        let mut events = events.ready_chunks(BATCH);
        let mut awaited = Awaited::default();
        let mut table_changed = false;
        outlet.up().await;
        loop {
            let (mut findings, failures) = tree.take();
            failures.iter().for_each(|failure| outlet.report(failure));
            let table_now = || File::open(MOUNT_TABLE).map(io::BufReader::new);
            awaited.settle(&mut findings, std::mem::take(&mut table_changed), table_now).map_err(no_table)?;
            for finding in findings {
                let roots = ownership.roots(&finding, &self.wants.borrow().owned);
                stats.extend(roots.into_iter().map(|root| root.read(self.stat_slots.clone())));
                outlet.send(finding.at, &finding.pod, finding.what).await;
            }
            tokio::select! {
                // After a stall, directories come first: they have times, and set a limit to a mount's.
                biased;
                batch = events.next() => {
                    for event in batch.ok_or_else(|| no_inotify(io::ErrorKind::UnexpectedEof.into()))? {
                        tree.handle(&event.map_err(no_inotify)?);
                    }
                }
                Some(stat) = stats.next() => {
                    if let Some(Finding { at, pod, what }) = stat {
                        outlet.send(at, &pod, what).await;
                    }
                }
                changed = table.ready(Interest::PRIORITY), if !awaited.is_empty() => {
                    changed.map_err(no_table)?.clear_ready();
                    table_changed = true;
                }
            }
        }
    }
}
