//! The CPU time, throttling, pressure and memory kills of containers that a startup is waiting for.

pub(super) mod files;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use self::files::Hierarchy;
use super::backoff::Backoff;
use super::supervisor::{Failure, Observer, Outlet};
use crate::lifecycle::fact::{ContainerStage, Usage, What};
use crate::lifecycle::time::Micros;
use crate::lifecycle::wants::{Running, Wants};
use crate::system::{batching, clock};

/// A cgroup goes with its container, so up to the last tenth of an init container's run may be missed.
const POLL: Backoff = Backoff { fastest: Duration::from_millis(500), slowest: Duration::from_secs(5), divisor: 10 };
/// A smaller rise is not worth a fact, so a container that only waits makes none.
const NOTABLE: Micros = Micros::millis(50);
/// A container that is still awaited after this long must have a cgroup.
const GRACE: Duration = Duration::from_secs(3);

pub struct Cgroups {
    root: PathBuf,
    wants: watch::Receiver<Wants>,
    /// By the runtime's id.
    containers: BTreeMap<String, Container>,
    /// Whether the pods' cgroups are under the root; unset until one has been looked for.
    sees_pods: Option<bool>,
}

struct Container {
    running: Running,
    path: Option<PathBuf>,
    latest: Option<Usage>,
    reported: Option<Usage>,
    since: Instant,
    /// It doubles while the container uses no CPU at all.
    pause: Duration,
    due: Instant,
    /// Once it is no longer awaited it is read one last time.
    awaited: bool,
}

impl Cgroups {
    pub fn new(root: PathBuf, wants: watch::Receiver<Wants>) -> Self {
        Self { root, wants, containers: BTreeMap::new(), sees_pods: None }
    }

    fn follow_wants(&mut self, now: Instant) {
        let wants = self.wants.borrow_and_update();
        self.containers.retain(|id, container| {
            container.awaited = wants.running.contains_key(id);
            container.due = if container.awaited { container.due } else { now };
            container.awaited || container.path.is_some()
        });
        for (id, running) in &wants.running {
            self.containers.entry(id.clone()).or_insert_with(|| Container {
                running: running.clone(),
                path: None,
                latest: None,
                reported: None,
                pause: POLL.fastest,
                since: now,
                due: now + POLL.fastest,
                awaited: true,
            });
        }
    }

    async fn look(&mut self, hierarchy: &Hierarchy, now: Instant, outlet: &Outlet) -> Result<(), Failure> {
        if self.containers.values().all(|container| container.due > now) {
            return Ok(());
        }
        // Those that are nearly due join in, so that containers share their wake-ups.
        let joins = |it: &Container| it.due <= now + it.pause / 2;
        let due = self.containers.iter().filter(|(_, container)| joins(container));
        let used = |it: &Container| it.latest.filter(|_| it.awaited).map(|usage| usage.cpu);
        let due: Vec<_> = due.map(|(id, it)| (id.clone(), it.running.pod.clone(), it.path.clone(), used(it))).collect();
        let hierarchy = hierarchy.clone();
        let sample = move |(id, pod, path, used): (String, String, Option<PathBuf>, Option<Micros>)| {
            let path = path.or_else(|| hierarchy.find(&pod, &id));
            let active = path.as_ref().filter(|path| used.is_none() || hierarchy.cpu(path) != used);
            (id, active.and_then(|path| hierarchy.read(path)), clock::now(), path)
        };
        // Off the async thread, because these reads wait for a lock that every new container takes.
        let samples = tokio::task::spawn_blocking(move || Vec::from_iter(due.into_iter().map(sample))).await;
        for (id, usage, at, path) in samples.unwrap_or_default() {
            let Some(container) = self.containers.get_mut(&id) else { continue };
            let asleep = usage.is_none() && container.latest.is_some();
            container.pause =
                if asleep { (container.pause * 2).min(POLL.slowest) } else { POLL.pause(now - container.since) };
            (container.path, container.due, container.latest) =
                (path, batching::next_poll(now, container.pause), usage.or(container.latest));
            let Running { pod, name } = &container.running;
            if let Some(usage) = usage.filter(|usage| container.reported.is_none_or(|before| is_news(&before, usage))) {
                (container.reported, self.sees_pods) = (Some(usage), Some(true));
                outlet.up().await;
                outlet
                    .send(at, pod, What::Container { id, name: name.clone(), stage: ContainerStage::Usage(usage) })
                    .await;
            } else if self.sees_pods.is_none() && container.path.is_none() && now - container.since >= GRACE {
                self.sees_pods = Some(false);
                return Err(self.blind(format!("it has no cgroup for the container {id}")));
            }
        }
        self.containers.retain(|_, container| container.awaited);
        Ok(())
    }

    fn blind(&self, cause: String) -> Failure {
        let root = self.root.display();
        let advice = format!(
            "cannot find the pods' cgroups in {root}: mount the host's /sys/fs/cgroup there, or set --cgroup-root"
        );
        Failure::Broken { advice, cause }
    }
}

pub fn has_pod(root: &Path, pod: &str) -> bool {
    Hierarchy::at(root).is_some_and(|hierarchy| hierarchy.find_pod(pod).is_some())
}

fn is_news(before: &Usage, now: &Usage) -> bool {
    let times = |it: &Usage| [Some(it.cpu), Some(it.throttled), it.cpu_stall, it.io_stall, it.memory_stall];
    let total = |usage: &Usage| times(usage).into_iter().flatten().sum::<Micros>();
    total(now) - total(before) >= NOTABLE || now.oom_kills > before.oom_kills
}

impl Observer for Cgroups {
    const LONGEST_PAUSE: Duration = Duration::from_secs(5);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let hierarchy = Hierarchy::at(&self.root).ok_or_else(|| self.blind("it is not a cgroup filesystem".into()))?;
        if self.sees_pods != Some(false) {
            outlet.up().await;
        }
        loop {
            let now = Instant::now();
            self.follow_wants(now);
            self.look(&hierarchy, now, outlet).await?;
            let due = self.containers.values().map(|container| container.due).min();
            tokio::select! {
                Ok(()) = self.wants.changed() => {}
                Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
                else => std::future::pending().await,
            }
        }
    }
}
