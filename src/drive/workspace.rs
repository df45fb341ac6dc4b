//! What a run owns, and its removal. Everything is written down or labelled before it is made.
//!
//! ```text
//! STATE/RUN/           locked for as long as the run lives
//!     runtime          a link to the runtime's socket
//!     kept             present if only `--clear` may remove it
//!     pods/UID/        the pod's volumes, and the journal of its set-up
//!     logs/UID         a link to the pod's log directory
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;

use super::node::{self, remove_tree};
use super::runtime::{Labels, Runtime, said};

const RUN_LABEL: &str = "podspan.run";
const POD_LABEL: &str = "podspan.run.pod";
/// A runtime refuses to remove a container while a dead run's call is still starting it.
const SWEEP_ATTEMPTS: u32 = 4;
const SWEEP_PAUSE: Duration = Duration::from_millis(500);

pub struct Workspace {
    pub directory: PathBuf,
    id: String,
    _lock: File,
}

impl Workspace {
    pub fn create(state: &Path, socket: &Path, keep: bool) -> Result<Self> {
        let _founding = lock_state(state)?;
        let id = format!("run-{:016x}", rand::random::<u64>());
        let directory = state.join(&id);
        fs::create_dir(&directory)?;
        symlink(socket, directory.join("runtime"))?;
        ["pods", "logs"].iter().try_for_each(|name| fs::create_dir(directory.join(name)))?;
        if keep {
            File::create(directory.join("kept"))?;
        }
        let lock = File::open(&directory)?;
        lock.lock()?;
        Ok(Self { directory, id, _lock: lock })
    }

    /// Takes over what dead runs left on the runtime at `socket`.
    pub fn abandoned(state: &Path, socket: &Path, kept_too: bool) -> Result<Vec<Self>> {
        let _searching = lock_state(state)?;
        let take = |entry: fs::DirEntry| {
            let (directory, id) = (entry.path(), entry.file_name().into_string().ok()?);
            let ours = id.starts_with("run-") && directory.join("runtime").read_link().ok()? == socket;
            let lock =
                File::open(&directory).ok().filter(|_| ours && (kept_too || !directory.join("kept").exists()))?;
            lock.try_lock().ok().map(|()| Self { directory, id, _lock: lock })
        };
        Ok(fs::read_dir(state)?.flatten().filter_map(take).collect())
    }

    /// Those of all of the run's sandboxes and containers, or of one pod's.
    pub fn labels(&self, pod: Option<&str>) -> Labels {
        let pod = pod.map(|uid| (POD_LABEL.to_owned(), uid.to_owned()));
        pod.into_iter().chain([(RUN_LABEL.to_owned(), self.id.clone())]).collect()
    }

    /// Makes a pod's log directory and its own, which it returns.
    pub fn add_pod(&self, uid: &str, logs: &Path) -> Result<PathBuf> {
        let directory = self.directory.join("pods").join(uid);
        fs::create_dir(&directory)?;
        symlink(logs, self.directory.join("logs").join(uid))?;
        fs::create_dir_all(logs).with_context(|| format!("cannot make {}: see --pod-log-root", logs.display()))?;
        Ok(directory)
    }

    /// Volumes and devices are released only once no container can be using them.
    pub async fn remove_pod(&self, runtime: &Runtime, uid: &str) -> Result<()> {
        sweep(runtime, &self.labels(Some(uid))).await?;
        let link = self.directory.join("logs").join(uid);
        if let Ok(logs) = link.read_link() {
            remove_tree(&logs)?;
            fs::remove_file(link)?;
        }
        node::tear_down(&self.directory.join("pods").join(uid)).await
    }

    /// After a failure the rest stays on record, for the next run to try again.
    pub async fn remove(&self, runtime: &Runtime) -> Result<()> {
        let removal = async {
            let pods = self.pods()?;
            join_all(pods.iter().map(|uid| self.remove_pod(runtime, uid))).await.into_iter().collect::<Result<()>>()?;
            // These stop at a mount point, and the link to the runtime outlasts such a refusal.
            remove_tree(&self.directory.join("pods"))?;
            remove_tree(&self.directory)
        };
        removal.await.with_context(|| format!("cannot remove all of {}; `podspan run --clear` tries again", self.id))
    }

    fn pods(&self) -> Result<Vec<String>> {
        let directory = self.directory.join("pods");
        let listed = match fs::read_dir(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing.and_then(|pods| pods.map(|pod| Ok(pod?.file_name().display().to_string())).collect()),
        };
        listed.with_context(|| format!("cannot list {}", directory.display()))
    }
}

async fn sweep(runtime: &Runtime, labels: &Labels) -> Result<()> {
    let attempt = async || {
        for sandbox in runtime.sandboxes(labels).await? {
            runtime.remove_sandbox(&sandbox.id).await?;
        }
        for container in runtime.containers(labels).await? {
            runtime.remove(&container.id).await?;
        }
        Ok(())
    };
    for _ in 1..SWEEP_ATTEMPTS {
        if attempt().await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(SWEEP_PAUSE).await;
    }
    attempt().await.map_err(said)
}

/// Held briefly, so that no run is taken for dead between making its directory and locking it.
fn lock_state(state: &Path) -> Result<File> {
    let lock = DirBuilder::new().recursive(true).mode(0o700).create(state).and_then(|()| File::open(state));
    lock.and_then(|lock| lock.lock().map(|()| lock))
        .with_context(|| format!("cannot use {}: run as root, or set --state-dir", state.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nothing_is_removed_when_the_pods_cannot_be_listed() {
        let state = tempfile::tempdir().unwrap();
        let workspace = Workspace::create(state.path(), Path::new("/a"), false).unwrap();
        let (pods, runtime) = (workspace.directory.join("pods"), Runtime::absent());
        fs::remove_dir(&pods).and_then(|()| symlink("pods", &pods)).unwrap();
        let error = format!("{:#}", workspace.remove(&runtime).await.unwrap_err());
        assert!(error.contains("cannot list") && workspace.directory.join("logs").exists(), "{error}");

        fs::remove_file(pods).unwrap();
        workspace.remove(&runtime).await.unwrap();
        assert!(!workspace.directory.exists());
    }

    #[test]
    fn only_a_dead_run_on_the_same_runtime_is_abandoned_and_a_kept_one_only_on_request() {
        let state = tempfile::tempdir().unwrap();
        let create = |socket: &str, keep| Workspace::create(state.path(), Path::new(socket), keep).unwrap();
        let abandoned = |kept_too| Workspace::abandoned(state.path(), Path::new("/a"), kept_too).unwrap();
        let ids =
            |workspaces: &[Workspace]| workspaces.iter().map(|workspace| workspace.id.clone()).collect::<Vec<_>>();
        // Unlocked by hand, since another test's child may hold the file for a moment.
        let die = |workspace: Workspace| workspace._lock.unlock().map(|()| workspace.id).unwrap();
        let _alive = create("/a", false);
        let [dead, kept, _] = [create("/a", false), create("/a", true), create("/b", false)].map(die);
        fs::create_dir(state.path().join("run-by-a-stranger")).unwrap();

        let taken = abandoned(false);
        assert_eq!(ids(&taken), [dead]);
        assert_eq!(ids(&abandoned(true)), [kept]);
    }
}
