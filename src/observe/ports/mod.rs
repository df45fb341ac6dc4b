//! When a probed port opens, from the socket tables of the pod's network namespace. It never connects.

pub(super) mod process;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::supervisor::{Failure, Observer, Outlet};
use crate::lifecycle::fact::What;
use crate::lifecycle::wants::Wants;
use crate::system::clock;

const FASTEST: Duration = Duration::from_millis(50);
const SLOWEST: Duration = Duration::from_secs(1);
/// Between those, the pause is the time waited so far divided by this.
const PRECISION: u32 = 50;
/// More pods than this take turns, since each look makes the kernel walk a large table.
const SIDE_BY_SIDE: usize = 4;
/// A port that is open at the first look may have been so for any length of time.
const UNKNOWN: Duration = Duration::from_secs(3600);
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
    /// When its newest port came to be awaited.
    since: Instant,
    last_look: Option<Instant>,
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
            let new = Sandbox { verified: false, ports: BTreeMap::new(), since: now, last_look: None, due: now };
            let mut sandbox = before.remove(&key).unwrap_or(new);
            sandbox.ports.retain(|port, _| wanted.ports.contains(port));
            for port in &wanted.ports {
                sandbox.ports.entry(*port).or_insert_with(|| {
                    (sandbox.since, sandbox.due) = (now, now);
                    false
                });
            }
            self.sandboxes.insert(key, sandbox);
        }
    }

    async fn look(&mut self, now: Instant, outlet: &Outlet) -> Result<(), Failure> {
        let fastest = FASTEST * self.sandboxes.len().div_ceil(SIDE_BY_SIDE).try_into().unwrap_or(1);
        for ((pod, pid), sandbox) in self.sandboxes.iter_mut().filter(|(_, sandbox)| sandbox.due <= now) {
            let process = self.proc_root.join(pid.to_string());
            let waited = now - sandbox.since;
            sandbox.due = now + (waited / PRECISION).min(SLOWEST).max(fastest);
            sandbox.verified = sandbox.verified || process::belongs_to(&process, pod);
            if !sandbox.verified {
                if self.sees_host.is_none() && waited >= GRACE {
                    self.sees_host = Some(false);
                    let advice =
                        "cannot see the pods' processes: set `hostPID: true`, or --proc-root to the host's /proc";
                    let cause = format!("{} is not a process of pod {pod}", process.display());
                    return Err(Failure::Broken { advice: advice.into(), cause });
                }
                continue;
            }
            self.sees_host = Some(true);
            outlet.up().await;
            let listening = match process::listening(&process) {
                Ok(listening) => listening,
                Err(error) => {
                    let root = self.proc_root.display();
                    outlet.report(&Failure::new(format!("cannot read {root}/PID/net/tcp: allow it"), error));
                    continue;
                }
            };
            let slack = sandbox.last_look.replace(now).map_or(UNKNOWN, |last| now - last).into();
            for (&port, was_open) in &mut sandbox.ports {
                let open = listening.contains(&port);
                match (std::mem::replace(was_open, open), open) {
                    (false, true) => outlet.send(clock::now(), pod, What::PortOpened { port, slack }).await,
                    (true, false) => sandbox.since = now,
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl Observer for Ports {
    const LONGEST_PAUSE: Duration = Duration::from_secs(5);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        if self.sees_host != Some(false) {
            outlet.up().await;
        }
        loop {
            let now = Instant::now();
            self.follow_wants(now);
            self.look(now, outlet).await?;
            let due = self.sandboxes.values().map(|sandbox| sandbox.due).min();
            tokio::select! {
                Ok(()) = self.wants.changed() => {}
                Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
                else => std::future::pending().await,
            }
        }
    }
}
