//! The volumes whose end shows only in the mount table. That table is long and restless on a busy
//! node, so it is read only while one of them is awaited. It has no times, so a mount is dated by its discovery,
//! which the engine takes as a mere limit if the source stalled meanwhile.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use super::Finding;
use super::dating::changed;
use super::place::volume;
use crate::lifecycle::fact::{VolumeStage, What};
use crate::lifecycle::time::Time;
use crate::observe::volume_path::{is_built_in, mounted_volume};
use crate::system::clock;

/// The size that a tmpfs gives a directory with no entries.
const EMPTY_TMPFS: u64 = 40;
/// Its magic number. A driver that fails unmounts it, and leaves a plain directory.
const TMPFS: rustix::fs::FsWord = 0x0102_1994;

#[derive(Default)]
pub struct Awaited {
    /// By pod and directory.
    volumes: BTreeMap<(String, String), Wait>,
}

struct Wait {
    begun: Time,
    /// The kubelet went on to the sandbox, so the volume was ready by then, with or without a mount.
    overtaken: Option<Time>,
    /// Its mount point, if a new tmpfs is mounted there. The driver has yet to fetch what goes into that.
    tmpfs: Option<PathBuf>,
}

impl Awaited {
    pub fn is_empty(&self) -> bool {
        self.volumes.is_empty()
    }

    /// Learns from `findings` which volumes to await, and adds to them those now mounted.
    pub fn settle<R: BufRead>(
        &mut self,
        findings: &mut Vec<Finding>,
        table_changed: bool,
        table: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<()> {
        let mut worth_reading = table_changed;
        for finding in findings.iter() {
            worth_reading |= self.learn(finding);
        }
        if !worth_reading || self.is_empty() {
            return Ok(());
        }
        for line in table()?.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            // Spaces in a path are escaped, and the names that matter can hold nothing that is.
            let mut paths = line.split(' ').skip(3);
            let Some((root, point)) = paths.next().zip(paths.next()) else { continue };
            let Some(key) = mounted_volume(point).map(|(pod, name)| (pod.to_owned(), name.to_owned())) else {
                continue;
            };
            let Some(wait) = self.volumes.get_mut(&key) else { continue };
            if root == "/" && line.contains(" - tmpfs ") {
                wait.tmpfs = Some(point.into());
            } else {
                findings.push(mounted(&key, wait.overtaken.unwrap_or_else(clock::now)));
                self.volumes.remove(&key);
            }
        }
        self.volumes.retain(|_, wait| wait.overtaken.is_none() || wait.tmpfs.is_some());
        Ok(())
    }

    /// Adds each new tmpfs that has been `filled`, or that the kubelet has taken as it is.
    pub fn find_filled(&mut self, findings: &mut Vec<Finding>, filled: impl Fn(&Path) -> Option<Time>) {
        self.volumes.retain(|key, wait| {
            let ready = wait.tmpfs.as_deref().and_then(|root| filled(root).into_iter().chain(wait.overtaken).min());
            findings.extend(ready.map(|at| mounted(key, at)));
            ready.is_none()
        });
    }

    /// Whether the finding calls for a look at the table.
    fn learn(&mut self, Finding { at, pod, what }: &Finding) -> bool {
        match what {
            What::Volume { directory, stage: VolumeStage::Begun { plugin } } if !is_built_in(plugin) => {
                self.volumes
                    .insert((pod.clone(), directory.clone()), Wait { begun: *at, overtaken: None, tmpfs: None });
                true
            }
            What::Volume { directory, stage: VolumeStage::Mounted | VolumeStage::Removed } => {
                self.volumes.remove(&(pod.clone(), directory.clone()));
                false
            }
            What::SandboxRequested => {
                let mut any = false;
                for (_, wait) in self.volumes.iter_mut().filter(|((owner, _), wait)| owner == pod && wait.begun <= *at)
                {
                    wait.overtaken = Some(*at);
                    any = true;
                }
                any
            }
            _ => false,
        }
    }
}

/// When the root of a tmpfs last changed, if it holds anything. That takes a `stat`, which a tmpfs answers at once.
pub fn filled(root: &Path) -> Option<Time> {
    let is_a_tmpfs = rustix::fs::statfs(root).is_ok_and(|it| it.f_type == TMPFS);
    (is_a_tmpfs && root.metadata().ok()?.len() > EMPTY_TMPFS).then(|| changed(root))
}

fn mounted((pod, directory): &(String, String), at: Time) -> Finding {
    Finding { at, pod: pod.clone(), what: volume(directory, VolumeStage::Mounted) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"1 0 8:1 / /caf\xe9 rw - ext4 /dev/a rw\n\
        2 1 8:2 / /k/pods/u/volumes/kubernetes.io~csi/data/mount rw - ext4 /dev/b rw\n";

    fn about(at: i64, what: What) -> Finding {
        Finding { at: Time(at), pod: "u".into(), what }
    }

    fn begun(directory: &str, plugin: &str) -> Finding {
        about(1, volume(directory, VolumeStage::Begun { plugin: plugin.into() }))
    }

    #[test]
    fn the_table_is_not_read_for_a_built_in_volume() {
        let unread = || Err::<&[u8], _>(io::Error::other("the table was read"));
        assert!(Awaited::default().settle(&mut vec![begun("token", "projected")], true, unread).is_ok());
    }

    #[test]
    fn a_new_tmpfs_is_ready_once_it_is_filled_and_a_bind_from_one_at_once() {
        let table = b"1 0 0:1 / /k/pods/u/volumes/kubernetes.io~csi/fetched/mount rw - tmpfs tmpfs rw\n\
            2 0 0:2 /run/x /k/pods/u/volumes/kubernetes.io~csi/bound/mount rw - tmpfs tmpfs rw\n";
        let (mut awaited, mut findings) = (Awaited::default(), vec![begun("fetched", "csi"), begun("bound", "csi")]);
        awaited.settle(&mut findings, false, || Ok(&table[..])).unwrap();
        awaited.find_filled(&mut findings, |_| None);
        assert_eq!(findings.drain(2..).map(|it| it.what).collect::<Vec<_>>(), [volume("bound", VolumeStage::Mounted)]);
        awaited.find_filled(&mut findings, |_| Some(Time(7)));
        assert_eq!(findings[2..], [about(7, volume("fetched", VolumeStage::Mounted))]);
    }

    #[test]
    fn the_sandbox_ends_every_wait_and_limits_the_time_of_a_mount_found_late() {
        let mut awaited = Awaited::default();
        let mut findings = vec![begun("data", "csi"), begun("never-mounted", "csi"), about(9, What::SandboxRequested)];
        awaited.settle(&mut findings, false, || Ok(TABLE)).unwrap();
        assert_eq!(findings[3..], [about(9, volume("data", VolumeStage::Mounted))]);
        assert!(awaited.is_empty());
    }
}
