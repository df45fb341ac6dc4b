//! A part of a volume that a container mounts alone.
//!
//! Other containers write to the volume, and could swap a directory for a symlink at any moment.
//! So each step is opened first and checked second, and what is bound is the open file, not its name.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, fchmod, fstat, mkdirat, openat};
use rustix::io::Errno;

use super::{tear_down, tmpfs};

/// Directories that are missing are made, with the volume's own mode.
pub fn open(volume: &Path, sub_path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let mut current = openat(CWD, volume, flags, Mode::empty())?;
    let root = fs::read_link(handle(&current))?;
    let mode = Mode::from_raw_mode(fstat(&current)?.st_mode);
    for name in sub_path {
        current = match openat(&current, name, flags, Mode::empty()) {
            Err(Errno::NOENT) => {
                mkdirat(&current, name, mode).context("it is missing or a broken symlink, and cannot be made")?;
                let made =
                    openat(&current, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
                // The umask took its share.
                fchmod(&made, mode)?;
                made
            }
            found => found?,
        };
        ensure!(fs::read_link(handle(&current))?.starts_with(&root), "a symlink leads out of the volume");
    }
    Ok(current)
}

pub fn bind(source: &OwnedFd, target: &Path) -> Result<()> {
    tmpfs::unmount(target)?;
    tear_down::remove_tree(target)?;
    let source = handle(source);
    let made = if source.is_dir() { fs::create_dir(target) } else { File::create_new(target).map(drop) };
    let bound = made.and_then(|()| Ok(rustix::mount::mount_bind(&source, target)?));
    bound.with_context(|| format!("cannot bind a subPath at {}", target.display()))
}

fn handle(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
