//! Says how a pod stands: on standard error, and to a listener that can never hold the pod back.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{Write, stderr};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::lifecycle::fact::Phase;
use crate::report::printable;

const LISTENER_LIMIT: Duration = Duration::from_secs(10);
/// Announcements beyond this many that wait for one pod's listener are dropped.
const BACKLOG: usize = 16;
/// For the listeners that still run when all else is done.
const LAST_CALL: Duration = Duration::from_secs(1);
const EXIT_POLL: Duration = Duration::from_millis(10);

/// Unlike `eprintln!` it survives a closed pipe, as the tear-down must.
pub fn say(line: impl Display) {
    let _ = stderr().write_all(format!("{}\n", printable(&line.to_string())).as_bytes());
}

pub struct Audience {
    command: Option<String>,
    quiet: bool,
    listeners: RefCell<JoinSet<()>>,
}

/// For one pod.
pub struct Announcer {
    pod: String,
    quiet: bool,
    listener: Option<mpsc::Sender<bool>>,
    ready_to_start: bool,
    phase: Phase,
}

impl Audience {
    pub fn new(command: Option<String>, quiet: bool) -> Self {
        Self { command, quiet, listeners: RefCell::default() }
    }

    pub fn announcer(&self, pod: &str) -> Announcer {
        let listener = self.command.clone().map(|command| {
            let (sender, announcements) = mpsc::channel(BACKLOG);
            self.listeners.borrow_mut().spawn(relay(command, pod.to_owned(), announcements));
            sender
        });
        Announcer { pod: pod.to_owned(), quiet: self.quiet, listener, ready_to_start: false, phase: Phase::Pending }
    }

    /// No listener outlives this.
    pub async fn dismiss(&self) {
        let mut listeners = self.listeners.take();
        let _ = timeout(LAST_CALL, async { while listeners.join_next().await.is_some() {} }).await;
        listeners.shutdown().await;
    }
}

impl Announcer {
    pub fn say(&self, news: impl Display) {
        if !self.quiet {
            say(format_args!("{}: {news}", self.pod));
        }
    }

    /// Announces what has changed.
    pub fn update(&mut self, ready_to_start: bool, phase: Phase) {
        if std::mem::replace(&mut self.ready_to_start, ready_to_start) != ready_to_start {
            self.say(if ready_to_start { "ready to start containers" } else { "no longer ready to start containers" });
            if self.listener.as_ref().is_some_and(|listener| listener.try_send(ready_to_start).is_err()) {
                tracing::warn!(pod = self.pod, "--on-ready-to-start is too far behind, and misses an announcement");
            }
        }
        if std::mem::replace(&mut self.phase, phase) != phase {
            self.say(format_args!("phase {phase:?}"));
        }
    }
}

/// One at a time, so that a withdrawal never overtakes its announcement.
async fn relay(command: String, pod: String, mut announcements: mpsc::Receiver<bool>) {
    while let Some(ready) = announcements.recv().await {
        if let Err(error) = run_listener(&command, &pod, ready).await {
            tracing::warn!(pod, "--on-ready-to-start failed: {error:#}");
        }
    }
}

async fn run_listener(command: &str, pod: &str, ready: bool) -> Result<()> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env("PODSPAN_POD", pod).env("PODSPAN_READY_TO_START", ready.to_string());
    let mut listener = Listener(shell.stdin(Stdio::null()).stdout(stderr()).process_group(0).spawn()?);
    let exit = async {
        while listener.0.try_wait()?.is_none() {
            sleep(EXIT_POLL).await;
        }
        listener.0.wait()
    };
    let status = timeout(LISTENER_LIMIT, exit).await.ok().context(format!("killed after {LISTENER_LIMIT:?}"))??;
    ensure!(status.success(), "{status}");
    Ok(())
}

/// Killed with its children if it is dropped while it runs.
struct Listener(Child);

impl Drop for Listener {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) && kill_process_group(Pid::from_child(&self.0), Signal::KILL).is_ok() {
            let _ = self.0.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_hears_each_change_in_order_though_it_fails() {
        let heard = tempfile::NamedTempFile::new().unwrap();
        let command = format!("echo $PODSPAN_POD $PODSPAN_READY_TO_START >>{}; false", heard.path().display());
        let audience = Audience::new(Some(command), true);
        let mut announcer = audience.announcer("shop");
        for ready in [false, true, true, false] {
            announcer.update(ready, Phase::Pending);
        }
        drop(announcer);
        audience.listeners.take().join_all().await;
        assert_eq!(std::fs::read_to_string(heard).unwrap(), "shop true\nshop false\n");
    }

    #[tokio::test(start_paused = true)]
    async fn a_listener_that_hangs_is_killed() {
        assert_eq!(run_listener("sleep 1000", "shop", true).await.unwrap_err().to_string(), "killed after 10s");
    }
}
