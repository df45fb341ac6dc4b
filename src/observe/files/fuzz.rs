//! The three documents and the mount table.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, memfd_create};

use super::mounts::Awaited;
use super::place::volume;
use super::{Finding, documents};
use crate::lifecycle::fact::{VolumeStage, What};
use crate::lifecycle::time::Time;
use crate::observe::volume_path::persistent_volume;

pub fn document(input: &[u8]) -> bool {
    let mut file = File::from(memfd_create("document", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(input).unwrap();
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    documents::csi_volume(&path).is_ok() | documents::claims(&path).is_ok() | documents::network(&path).is_ok()
}

pub fn mounts(input: &[u8]) -> bool {
    let path = String::from_utf8_lossy(input);
    assert!(persistent_volume(&path, "u").is_none_or(|name| !name.contains('/')));
    let begun = volume("data", VolumeStage::Begun { plugin: "csi".into() });
    let mut findings =
        Vec::from([begun, What::SandboxRequested].map(|what| Finding { at: Time(1), pod: "u".into(), what }));
    Awaited::default().settle(&mut findings, true, || Ok(input)).unwrap();
    findings.last().is_some_and(|last| last.what == volume("data", VolumeStage::Mounted))
}
