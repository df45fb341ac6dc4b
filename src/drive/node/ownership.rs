//! `fsGroup`: a volume's files go to that group, and the group may use them.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PodSpec;

pub const READABLE: u32 = 0o440;
pub const WRITABLE: u32 = 0o660;
/// Searchable, and what is made in it inherits the group.
const DIRECTORY: u32 = 0o2110;

/// The default changes nothing.
#[derive(Clone, Copy, Default)]
pub struct Ownership {
    group: Option<i64>,
    only_on_root_mismatch: bool,
}

impl Ownership {
    pub fn of(spec: &PodSpec) -> Self {
        spec.security_context.as_ref().map_or_else(Self::default, |context| Self {
            group: context.fs_group,
            only_on_root_mismatch: context.fs_group_change_policy.as_deref() == Some("OnRootMismatch"),
        })
    }

    /// For a driver's volume, which may have been handed over before.
    pub fn apply_by_policy(self, root: &Path) -> Result<()> {
        let wanted = WRITABLE | DIRECTORY;
        let is_done = |root: fs::Metadata| Some(root.gid().into()) == self.group && root.mode() & wanted == wanted;
        if self.only_on_root_mismatch && fs::metadata(root).is_ok_and(is_done) {
            return Ok(());
        }
        self.apply(root, WRITABLE)
    }

    /// The root comes last, so that a walk that was cut short does not pass for a whole one.
    pub fn apply(self, root: &Path, access: u32) -> Result<()> {
        let Some(group) = self.group else { return Ok(()) };
        let group = u32::try_from(group).with_context(|| format!("fsGroup {group} is no group id"))?;
        let walk = || {
            let mut directories = vec![root.to_owned()];
            while let Some(directory) = directories.pop() {
                for entry in fs::read_dir(directory)? {
                    let entry = entry?;
                    hand_over(&entry.path(), group, access)?;
                    directories.extend(entry.file_type()?.is_dir().then(|| entry.path()));
                }
            }
            hand_over(root, group, access)
        };
        walk().with_context(|| format!("cannot give {} to the fsGroup {group}", root.display()))
    }
}

fn hand_over(path: &Path, group: u32, access: u32) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    lchown(path, None, Some(group))?;
    // A change of mode would reach the link's target, which may be anywhere.
    if found.is_symlink() {
        return Ok(());
    }
    let added = if found.is_dir() { access | DIRECTORY } else { access };
    fs::set_permissions(path, Permissions::from_mode(found.mode() | added))
}
