//! Volumes in memory, and the end of any mount of podspan's own.

use std::ffi::CString;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};

/// Replaces the one that an earlier attempt left. Without a `size` the kernel allows half the memory.
pub fn mount(path: &Path, size: Option<i64>) -> Result<()> {
    unmount(path)?;
    let size = size.map(|bytes| format!("size={bytes},")).unwrap_or_default();
    let mount = |options: String| {
        let options = CString::new(options).map_err(|_| Errno::INVAL)?;
        rustix::mount::mount("tmpfs", path, "tmpfs", MountFlags::empty(), options.as_c_str())
    };
    let mounted = match mount(format!("{size}noswap")) {
        // Linux has the option since 6.4.
        Err(Errno::INVAL) => mount(size),
        other => other,
    };
    mounted.with_context(|| format!("cannot mount a tmpfs at {}, which takes root", path.display()))
}

/// Does nothing where nothing is mounted.
pub fn unmount(path: &Path) -> Result<()> {
    match rustix::mount::unmount(path, UnmountFlags::NOFOLLOW) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot unmount {}", path.display())),
    }
}
