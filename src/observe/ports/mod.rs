//! When a probed port opens, from the socket tables of the pod's network namespace. It never connects.

mod listeners;
pub(super) mod process;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use self::listeners::{Listeners, Look};
use self::process::CounterFiles;
use super::backoff::Backoff;
use super::supervisor::{Failure, Observer, Outlet};
use crate::lifecycle::fact::What;
use crate::lifecycle::wants::Wants;
use crate::system::{batching, clock};

const POLL: Backoff = Backoff { fastest: Duration::from_millis(50), slowest: Duration::from_secs(1), divisor: 50 };
/// When more pods than this need their socket tables read at once, they take turns.
const SIDE_BY_SIDE: u32 = 4;
/// A sandbox that has died is no longer wanted after this long.
const GRACE: Duration = Duration::from_secs(1);

pub struct Ports {
    proc_root: PathBuf,
    wants: watch::Receiver<Wants>,
    /// By pod UID and process.
    sandboxes: BTreeMap<(String, u32), Sandbox>,
    /// Whether the runtime's process ids mean the same here; unset until one has been tried.
    sees_host: Option<bool>,
}

struct Sandbox {
    verified: bool,
    /// Each port, and whether it was open at the last look.
    ports: BTreeMap<u16, bool>,
    listeners: Listeners,
    counters: CounterFiles,
    /// When its newest port came to be awaited, or its listeners last changed.
    since: Instant,
    /// From then on it joins another pod's look, so that waiting pods share their wake-ups.
    joins: Instant,
    due: Instant,
}

impl Ports {
    pub fn new(proc_root: PathBuf, wants: watch::Receiver<Wants>) -> Self {
        Self { proc_root, wants, sandboxes: BTreeMap::new(), sees_host: None }
    }

    fn follow_wants(&mut self, now: Instant) {
        let mut before = std::mem::take(&mut self.sandboxes);
        for (pod, wanted) in &self.wants.borrow_and_update().ports {
            let key = (pod.clone(), wanted.pid);
            let new = Sandbox {
                verified: false,
                ports: BTreeMap::new(),
                listeners: Listeners::default(),
                counters: CounterFiles::default(),
                since: now,
                joins: now,
                due: now,
            };
            let mut sandbox = before.remove(&key).unwrap_or(new);
            sandbox.ports.retain(|port, _| wanted.ports.contains(port));
            for port in &wanted.ports {
                sandbox.ports.entry(*port).or_insert_with(|| {
                    (sandbox.since, sandbox.joins, sandbox.due) = (now, now, now);
                    // It may have been open since before the last look, which then says nothing of its opening.
                    if sandbox.listeners.is_open(*port) {
                        sandbox.listeners = Listeners::default();
                    }
                    false
                });
            }
            self.sandboxes.insert(key, sandbox);
        }
    }

    async fn look(&mut self, now: Instant, outlet: &Outlet) -> Result<(), Failure> {
        if self.sandboxes.values().all(|sandbox| sandbox.due > now) {
            return Ok(());
        }
        // All counters come first, so that one pod's slow table does not delay the look at another.
        let mut looks = Vec::new();
        for ((pod, pid), sandbox) in self.sandboxes.iter_mut().filter(|(_, it)| it.joins.min(it.due) <= now) {
            let process = self.proc_root.join(pid.to_string());
            sandbox.schedule(now, POLL.fastest);
            sandbox.verified = sandbox.verified || belongs_to(&process, pod).await;
            if sandbox.verified {
                self.sees_host = Some(true);
                looks.push((Look::take(&process, &mut sandbox.counters), process, pod, sandbox));
            } else if self.sees_host.is_none() && now - sandbox.since >= GRACE {
                self.sees_host = Some(false);
                return Err(blind(format!("{} is not a process of pod {pod}", process.display())));
            }
        }
        let mut costly = Vec::new();
        for (look, process, pod, sandbox) in looks {
            outlet.up().await;
            match sandbox.report(look, &process, pod, outlet).await {
                Ok(read_table) => costly.extend(read_table.then_some(sandbox)),
                Err(error) => {
                    let root = self.proc_root.display();
                    outlet.report(&Failure::new(format!("cannot read {root}/PID/net/tcp: allow it"), error));
                }
            }
        }
        let turn = POLL.fastest * (costly.len() as u32).div_ceil(SIDE_BY_SIDE);
        costly.into_iter().for_each(|sandbox| sandbox.schedule(now, turn));
        Ok(())
    }
}

impl Sandbox {
    fn schedule(&mut self, now: Instant, at_least: Duration) {
        // Once every awaited port is open, no time is left to find.
        let pause = if self.ports.values().all(|&open| open) { POLL.slowest } else { POLL.pause(now - self.since) };
        (self.joins, self.due) =
            (now + (pause / 2).max(at_least - POLL.fastest), batching::next_poll(now, pause.max(at_least)));
    }

    /// Sends a fact for each port that has opened, and says whether it had to read a table.
    async fn report(&mut self, look: Look, process: &Path, pod: &str, outlet: &Outlet) -> io::Result<bool> {
        let update = self.listeners.update(process, look, self.since.elapsed()).await?;
        if update.changed {
            self.since = update.by;
            outlet.send(clock::now(), pod, What::Listeners(self.listeners.all())).await;
        }
        for (&port, was_open) in &mut self.ports {
            let open = self.listeners.is_open(port);
            if !std::mem::replace(was_open, open) && open {
                let at = clock::now() - update.by.elapsed().into();
                outlet.send(at, pod, What::PortOpened { port, slack: update.slack.into() }).await;
            }
        }
        if update.changed {
            self.schedule(update.by, POLL.fastest);
        }
        Ok(update.read_table)
    }
}

fn blind(cause: String) -> Failure {
    let advice = "cannot see the pods' processes: set `hostPID: true`, or --proc-root to the host's /proc";
    Failure::Broken { advice: advice.into(), cause }
}

/// Off the async thread, because the read waits for a lock that every new container takes.
async fn belongs_to(process: &Path, pod: &str) -> bool {
    let (process, pod) = (process.to_owned(), pod.to_owned());
    tokio::task::spawn_blocking(move || process::belongs_to(&process, &pod)).await.unwrap_or(false)
}

impl Observer for Ports {
    const LONGEST_PAUSE: Duration = Duration::from_secs(5);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        if self.proc_root.join("self").read_link().is_ok_and(|own| own == Path::new("1")) {
            return Err(blind(format!("podspan is process 1 in {}", self.proc_root.display())));
        }
        if self.sees_host != Some(false) {
            outlet.up().await;
        }
        let mut wants_changed = true;
        loop {
            let now = Instant::now();
            if std::mem::take(&mut wants_changed) {
                self.follow_wants(now);
            }
            self.look(now, outlet).await?;
            let due = self.sandboxes.values().map(|sandbox| sandbox.due).min();
            tokio::select! {
                Ok(()) = self.wants.changed() => wants_changed = true,
                Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
                else => std::future::pending().await,
            }
        }
    }
}
