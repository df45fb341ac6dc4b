//! The volumes whose end shows only in the mount table. That table is long and restless on a busy
//! node, so it is read only while one of them is awaited. It has no times: a mount is dated by its discovery if
//! that was prompt, and otherwise by the request for the sandbox, which the engine takes as a mere limit.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

use super::place::volume;
use super::{Finding, LATE};
use crate::lifecycle::fact::{VolumeStage, What};
use crate::lifecycle::time::{Micros, Time};
use crate::observe::volume_path::{is_built_in, mounted_volume};
use crate::{clock, pace};

/// A volume that is mounted already when it is first heard of is dated only if it began this recently.
const FRESH: Micros = Micros::millis(50);

#[derive(Default)]
pub struct Awaited {
    /// By pod and directory.
    volumes: BTreeMap<(String, String), Wait>,
}

struct Wait {
    begun: Time,
    /// If it is found after this, it may have been mounted for a while.
    datable_until: Time,
    mounted: bool,
    /// The kubelet went on to the sandbox, so the volume was ready by then, with or without a mount.
    overtaken: Option<Time>,
}

impl Awaited {
    /// Whether a change of the table could be news.
    pub fn needs_table(&self) -> bool {
        self.volumes.values().any(|wait| !wait.mounted)
    }

    /// Learns from `findings` which volumes to await, and adds to them those now mounted.
    pub fn settle<R: BufRead>(
        &mut self,
        findings: &mut Vec<Finding>,
        table_changed: bool,
        table: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<()> {
        let looked = clock::now();
        let mut worth_reading = table_changed;
        for finding in findings.iter() {
            worth_reading |= self.learn(finding);
        }
        // After a stall, word of a change may still be on its way.
        worth_reading |= self.volumes.values().any(|wait| !wait.mounted && wait.datable_until < looked);
        if worth_reading && self.needs_table() {
            self.read(table()?)?;
        }
        let now = clock::now();
        self.volumes.retain(|(pod, directory), wait| {
            let discovered = (wait.mounted && now <= wait.datable_until).then_some(now);
            let at = wait.overtaken.or(discovered);
            if !wait.mounted {
                wait.datable_until = looked + LATE + pace::delay().into();
            } else if let Some(at) = at {
                findings.push(Finding { at, pod: pod.clone(), what: volume(directory, VolumeStage::Mounted) });
            }
            at.is_none()
        });
        Ok(())
    }

    fn read(&mut self, table: impl BufRead) -> io::Result<()> {
        for line in table.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            // Spaces in a path are escaped, and the names that matter can hold nothing that is.
            let Some((pod, directory)) = line.split(' ').nth(4).and_then(mounted_volume) else { continue };
            if let Some(wait) = self.volumes.get_mut(&(pod.to_owned(), directory.to_owned())) {
                wait.mounted = true;
            }
        }
        Ok(())
    }

    /// Whether the finding calls for a look at the table.
    fn learn(&mut self, Finding { at, pod, what }: &Finding) -> bool {
        match what {
            What::Volume { directory, stage: VolumeStage::Begun { plugin } } if !is_built_in(plugin) => {
                let wait = Wait {
                    begun: *at,
                    datable_until: *at + FRESH + pace::delay().into(),
                    mounted: false,
                    overtaken: None,
                };
                self.volumes.insert((pod.clone(), directory.clone()), wait);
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

    #[cfg(test)]
    pub fn held(&self) -> usize {
        self.volumes.len()
    }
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
    fn the_sandbox_ends_every_wait_and_limits_the_time_of_a_mount_found_late() {
        let mut awaited = Awaited::default();
        let mut findings = vec![begun("data", "csi"), begun("never-mounted", "csi"), about(9, What::SandboxRequested)];
        awaited.settle(&mut findings, false, || Ok(TABLE)).unwrap();
        assert_eq!(findings[3..], [about(9, volume("data", VolumeStage::Mounted))]);
        assert_eq!(awaited.held(), 0);
    }

    #[test]
    fn a_mount_that_appears_in_a_stall_waits_for_the_sandbox_to_date_it() {
        let mut awaited = Awaited::default();
        awaited.settle(&mut vec![begun("data", "csi")], false, || Ok(&b""[..])).unwrap();
        std::thread::sleep((LATE + FRESH).into());
        let mut findings = Vec::new();
        awaited.settle(&mut findings, false, || Ok(TABLE)).unwrap();
        assert!(findings.is_empty() && !awaited.needs_table());
        findings.push(about(9, What::SandboxRequested));
        awaited.settle(&mut findings, false, || Ok(TABLE)).unwrap();
        assert_eq!(findings[1..], [about(9, volume("data", VolumeStage::Mounted))]);
    }
}
