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
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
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
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::wants::Wants;
use crate::system::{clock, pace};

const USUAL_KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];
const MOUNT_TABLE: &str = "/proc/self/mountinfo";
/// While a pod is starting it looks at least this often, since only a missed look reveals that the agent stood still.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A look this long after the last is late: what it finds may have happened at any time since.
const LATE: Micros = Micros::millis(200);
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
        let mut inotify = Inotify::init().and_then(|it| pollable(it, Interest::READABLE)).map_err(no_inotify)?;
        let table = File::open(MOUNT_TABLE).and_then(|it| pollable(it, Interest::PRIORITY)).map_err(no_table)?;
        let mut tree = Tree::new(inotify.get_ref(), places(&kubelet_root, &self.roots));
        let mut ownership = Ownership::new(kubelet_root.join("pods"));
        let mut stats = FuturesUnordered::new();
        let mut awaited = Awaited::default();
        let mut last_look = clock::now();
        let (mut busy, mut table_changed, mut was_polling) = (false, false, false);
        outlet.up().await;
        loop {
            let before = std::mem::replace(&mut last_look, clock::now());
            let late = last_look.distance(before) > LATE + pace::delay().into();
            let (mut findings, failures) = tree.catch_up(inotify.get_mut(), late).map_err(no_inotify)?;
            failures.iter().for_each(|failure| outlet.report(failure));
            if late && let Some(since) = stalled_since(before, last_look, busy, &findings) {
                outlet.send(last_look, "", What::Stalled { since }).await;
            }
            // Asked here too, lest a run of events keep the table from its turn.
            if let Some(changed) = table.ready(Interest::PRIORITY).now_or_never() {
                changed.map_err(no_table)?.clear_ready();
                table_changed = true;
            }
            let table_now = || File::open(MOUNT_TABLE).map(io::BufReader::new);
            // After a stall, word of a change may still be on its way.
            awaited.settle(&mut findings, std::mem::take(&mut table_changed) || late, table_now).map_err(no_table)?;
            for finding in findings {
                let roots = ownership.roots(&finding, &self.wants.borrow().owned);
                stats.extend(roots.into_iter().map(|root| root.read(self.stat_slots.clone())));
                outlet.send(finding.at, &finding.pod, finding.what).await;
            }

            let polling = tree.lacks_watches();
            if std::mem::replace(&mut was_polling, polling) != polling {
                announce_polling(outlet, polling).await;
            }
            busy = !awaited.is_empty() || !self.wants.borrow_and_update().starting.is_empty();
            tokio::select! {
                biased;
                Some(stat) = stats.next() => {
                    if let Some(Finding { at, pod, what }) = stat {
                        outlet.send(at, &pod, what).await;
                    }
                }
                // While it polls, each look is costly, and events can wait for the next.
                events = inotify.readable(), if !polling => events.map_err(no_inotify)?.clear_ready(),
                changed = table.ready(Interest::PRIORITY), if !awaited.is_empty() => {
                    changed.map_err(no_table)?.clear_ready();
                    table_changed = true;
                }
                Ok(()) = self.wants.changed(), if !busy => {}
                () = tokio::time::sleep(if busy { HEARTBEAT } else { IDLE_POLL }), if busy || polling => {}
            }
        }
    }
}

/// A long pause between two looks was a stall if a heartbeat was due in it, or if old news was waiting.
fn stalled_since(before: Time, now: Time, heartbeat: bool, findings: &[Finding]) -> Option<Time> {
    let oldest = findings.iter().map(|finding| finding.at.max(before)).min();
    heartbeat.then_some(before).or(oldest.filter(|&oldest| now.since(oldest) > LATE))
}

fn places(kubelet_root: &Path, roots: &Roots) -> Vec<(PathBuf, Place)> {
    vec![
        (kubelet_root.join("pods"), Place::Pods),
        (kubelet_root.join(CSI_DRIVERS), Place::CsiDrivers),
        (kubelet_root.to_owned(), Place::Kubelet),
        (roots.netns_root.clone(), Place::Namespaces),
        (roots.cni_results_root.clone(), Place::CniResults),
        (roots.pod_log_root.clone(), Place::Logs),
    ]
}

#[expect(deprecated, reason = "its successor is unsafe, and the hazard is absent: both files own their descriptors")]
fn pollable<T: AsRawFd>(file: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(file, interest)
}

/// Polling misses what comes and goes between two looks, so the source counts as down, though it goes on.
async fn announce_polling(outlet: &Outlet, polling: bool) {
    if polling {
        let advice = "out of inotify watches, so directories are polled: raise fs.inotify.max_user_watches";
        outlet.report(&Failure::new(advice, io::Error::from(rustix::io::Errno::NOSPC)));
    }
    outlet.send(clock::now(), "", What::SourceUp(!polling)).await;
}
