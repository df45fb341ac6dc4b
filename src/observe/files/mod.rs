//! The node's directories, through inotify, and its mount table. It never looks inside a volume.

mod dating;
mod documents;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod mounts;
mod ownership;
mod place;
#[cfg(test)]
mod tests;
mod tree;
mod watches;

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use inotify::Inotify;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

pub use self::dating::born;
use self::mounts::Awaited;
use self::ownership::{Ownership, STAT_LIMIT};
use self::place::{CSI_DRIVERS, PULL_INTENTS, Place};
use self::tree::Tree;
use super::backoff::Backoff;
use super::options::Roots;
use super::readiness::{Readable, register};
use super::supervisor::{Failure, Need, Observer, Outlet};
use crate::lifecycle::fact::What;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::wants::Wants;
use crate::system::{batching, clock};

const USUAL_KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];
const MOUNT_TABLE: &str = "/proc/self/mountinfo";
/// While a pod is starting it looks at least this often, since only a missed look reveals that the agent stood still.
/// Files carry their own times, so it can slow down soon.
const HEARTBEAT: Backoff = Backoff { fastest: Duration::from_millis(100), slowest: IDLE_POLL, divisor: 4 };
/// Mounts carry no times, so an awaited one keeps the heartbeat quick for as long as the kubelet waits for a CSI call.
const MOUNT_PATIENCE: Duration = Duration::from_secs(120);
/// A look this long after the last is late: what it finds may have happened at any time since.
const LATE: Micros = Micros::millis(200);
/// The least time between two reads of the mount table on a busy node, where it is long and always changing.
const BUSY_TABLE_PAUSE: Duration = Duration::from_millis(10);
/// How often directories that have no watch are listed while no pod is starting.
const IDLE_POLL: Duration = Duration::from_secs(2);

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
            Some((interface, network, dating::born(&file.path())?))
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
        let mut inotify = Readable::new(Inotify::init().map_err(no_inotify)?);
        let table_now = || File::open(MOUNT_TABLE).map(io::BufReader::new);
        table_now().map_err(no_table)?;
        // Set only while a mount is awaited, since every mount on the node wakes the agent through it.
        let mut table: Option<AsyncFd<File>> = None;
        let mut tree = Tree::new(inotify.file(), places(&kubelet_root, &self.roots));
        let mut ownership = Ownership::new(kubelet_root.join("pods"));
        let mut stats = FuturesUnordered::new();
        let mut awaited = Awaited::default();
        let (mut last_look, mut last_change) = (clock::now(), Instant::now());
        let (mut heartbeat, mut table_changed, mut was_polling) = (None, false, false);
        let mut batching_delay = Duration::ZERO;
        announce_polling(outlet, false).await;
        outlet.up().await;
        loop {
            let before = std::mem::replace(&mut last_look, clock::now());
            let gap = last_look.distance(before) - batching_delay.max(batching::interval()).into();
            let late =
                gap > LATE + heartbeat.map_or(Micros::ZERO, |pause: Duration| (pause - HEARTBEAT.fastest).into());
            tree.follow_unmounts(&self.wants.borrow().stopping);
            let (mut findings, failures) = tree.catch_up(inotify.file(), late).map_err(no_inotify)?;
            failures.iter().for_each(|failure| outlet.report(failure));
            // Asked here too, lest a run of events keep the table from its turn.
            if let Some(changed) = table.as_ref().and_then(|table| table.ready(Interest::PRIORITY).now_or_never()) {
                changed.map_err(no_table)?.clear_ready();
                table_changed = true;
            }
            let (dated, was_awaiting) = (findings.len(), !awaited.is_empty());
            // After a stall, word of a change may still be on its way.
            awaited.settle(&mut findings, std::mem::take(&mut table_changed) || late, table_now).map_err(no_table)?;
            // Between slow heartbeats a stall goes unnoticed, and a mount has no time of its own to reveal it.
            let unsure = (late && heartbeat.is_some()) || (was_awaiting && findings.len() > dated);
            awaited.find_filled(&mut findings, mounts::filled);
            if gap > LATE
                && let Some(since) = stalled_since(before, last_look, unsure, &findings[..dated])
            {
                outlet.send(last_look, "", What::Stalled { since }).await;
            }
            if !findings.is_empty() {
                last_change = Instant::now();
                inotify.note_data();
            }
            for finding in findings {
                let roots = ownership.roots(&finding, &self.wants.borrow().owned);
                stats.extend(roots.into_iter().map(|root| root.read(self.stat_slots.clone())));
                outlet.send(finding.at, &finding.pod, finding.what).await;
            }

            let polling = tree.lacks_watches();
            if std::mem::replace(&mut was_polling, polling) != polling {
                announce_polling(outlet, polling).await;
            }
            let busy = !awaited.is_empty() || !self.wants.borrow().starting.is_empty();
            heartbeat = busy.then(|| heartbeat_pause(last_change.elapsed(), !awaited.is_empty()));
            batching_delay = batching::interval();
            if awaited.is_empty() {
                table = None;
            } else if table.is_none() {
                table =
                    Some(File::open(MOUNT_TABLE).and_then(|it| register(it, Interest::PRIORITY)).map_err(no_table)?);
                // A mount since the last read will not be announced.
                table_changed = true;
                continue;
            }
            let table_event = OptionFuture::from(table.as_ref().map(|table| async move {
                if !batching_delay.is_zero() {
                    tokio::time::sleep(BUSY_TABLE_PAUSE).await;
                }
                table.ready(Interest::PRIORITY).await
            }));
            tokio::select! {
                biased;
                Some(stat) = stats.next() => {
                    if let Some(Finding { at, pod, what }) = stat {
                        outlet.send(at, &pod, what).await;
                    }
                }
                // While it polls, each look is costly, and events can wait for the next.
                ready = inotify.wait(), if !polling => ready.map_err(no_inotify)?,
                Some(changed) = table_event => {
                    changed.map_err(no_table)?.clear_ready();
                    table_changed = true;
                }
                Ok(()) = self.wants.changed() => last_change = Instant::now(),
                () = batching::pause(heartbeat.unwrap_or(IDLE_POLL)), if busy || polling => {}
            }
        }
    }
}

fn heartbeat_pause(since_change: Duration, awaits_mount: bool) -> Duration {
    HEARTBEAT.pause(if awaits_mount { since_change.saturating_sub(MOUNT_PATIENCE) } else { since_change })
}

/// A long pause between two looks was a stall if old news was waiting, or if the caller is `unsure` of it.
fn stalled_since(before: Time, now: Time, unsure: bool, findings: &[Finding]) -> Option<Time> {
    let oldest = findings.iter().map(|finding| finding.at.max(before)).min();
    unsure.then_some(before).or(oldest.filter(|&oldest| now.since(oldest) > LATE))
}

fn places(kubelet_root: &Path, roots: &Roots) -> Vec<(PathBuf, Place)> {
    vec![
        (kubelet_root.join("pods"), Place::Pods),
        (kubelet_root.join(CSI_DRIVERS), Place::CsiDrivers),
        (kubelet_root.to_owned(), Place::Kubelet),
        (roots.netns_root.clone(), Place::Namespaces),
        (roots.cni_results_root.clone(), Place::CniResults),
        (roots.multus_root.clone(), Place::Multus),
        (roots.multus_root.join("results"), Place::CniResults),
        (roots.pod_log_root.clone(), Place::Logs),
        (kubelet_root.join(PULL_INTENTS), Place::PullIntents),
        (roots.crio_pull_root.clone(), Place::CrioPulls),
        (roots.crio_container_root.clone(), Place::CrioContainers),
        (roots.container_log_root.clone(), Place::LogLinks),
    ]
}

/// Polling misses what comes and goes between two looks, so the source counts as down, though it goes on.
async fn announce_polling(outlet: &Outlet, polling: bool) {
    let advice = "out of inotify watches, so directories are polled: raise fs.inotify.max_user_watches";
    outlet.judge(Need::Watches, polling.then(|| Failure::new(advice, io::Error::from(rustix::io::Errno::NOSPC)))).await;
}
