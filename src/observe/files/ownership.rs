//! When the fsGroup walk of a CSI volume ended. The walk changes the volume's root last, so the
//! root's ctime tells, until a container runs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use tokio::sync::{Semaphore, oneshot};

use super::Finding;
use super::place::volume;
use crate::lifecycle::fact::{VolumeStage, What};
use crate::lifecycle::time::Time;
use crate::system::clock;

/// This node made the change, so its cache knows. Asking a server that hangs would keep the volume busy, and with
/// FUSE keep even a killed agent from ending.
const FROM_CACHE: AtFlags = AtFlags::STATX_DONT_SYNC.union(AtFlags::NO_AUTOMOUNT).union(AtFlags::SYMLINK_NOFOLLOW);
/// A filesystem may ask its server all the same. If that hangs, the stat keeps its thread and its slot.
pub const STAT_LIMIT: usize = 2;
/// Any later than this, and a container may have changed the root.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Ownership {
    pods: PathBuf,
    /// The pods in the latest DRA checkpoint.
    claimants: BTreeSet<String>,
}

pub struct Root {
    pod: String,
    directory: String,
    path: PathBuf,
}

impl Ownership {
    pub fn new(pods: PathBuf) -> Self {
        Self { pods, claimants: BTreeSet::new() }
    }

    /// The roots to read now: those of the `owned` pods that this finding is the first to show past their volumes.
    pub fn roots(&mut self, finding: &Finding, owned: &BTreeSet<String>) -> Vec<Root> {
        let past = match &finding.what {
            What::SandboxRequested if !self.claimants.contains(&finding.pod) => [finding.pod.clone()].into(),
            What::Claims(claims) => {
                let listed = claims.iter().flat_map(|claim| claim.pods.clone()).collect();
                let before = std::mem::replace(&mut self.claimants, listed);
                &self.claimants - &before
            }
            _ => return Vec::new(),
        };
        if clock::now().since(finding.at) > PATIENCE.into() {
            return Vec::new();
        }
        past.intersection(owned).flat_map(|pod| self.roots_of(pod)).collect()
    }

    fn roots_of(&self, pod: &str) -> Vec<Root> {
        let volumes = self.pods.join(pod).join("volumes/kubernetes.io~csi").read_dir().into_iter().flatten().flatten();
        let root = |entry: std::fs::DirEntry| {
            let directory = entry.file_name().into_string().ok()?;
            Some(Root { pod: pod.to_owned(), directory, path: entry.path().join("mount") })
        };
        volumes.filter_map(root).collect()
    }
}

impl Root {
    /// The thread is not one of the runtime's, which would wait for it at shutdown.
    pub async fn read(self, slots: Arc<Semaphore>) -> Option<Finding> {
        let Self { pod, directory, path } = self;
        let stat = async {
            let slot = slots.acquire_owned().await.ok()?;
            let (sender, answer) = oneshot::channel();
            let work = move || drop((sender.send(statx(CWD, &path, FROM_CACHE, StatxFlags::CTIME)), slot));
            std::thread::Builder::new().name("stat".into()).spawn(work).ok()?;
            answer.await.ok()?.ok()
        };
        let root = tokio::time::timeout(PATIENCE, stat).await.ok()??;
        let changed =
            StatxFlags::from_bits_retain(root.stx_mask).contains(StatxFlags::CTIME).then_some(root.stx_ctime)?;
        let at = Time::from(jiff::Timestamp::new(changed.tv_sec, changed.tv_nsec.try_into().ok()?).ok()?);
        Some(Finding { at: at.min(clock::now()), pod, what: volume(&directory, VolumeStage::RootChanged) })
    }
}
