//! hostPath volumes. They never enter the journal: what the `OrCreate` types make stays, as under the kubelet.

use std::fs::{self, DirBuilder, FileType, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::HostPathVolumeSource;

use super::given;

pub struct HostPath {
    pub path: PathBuf,
    /// The type as it was written.
    kind: String,
    /// None if any path will do, even a missing one.
    is_right: Option<fn(&FileType) -> bool>,
}

impl HostPath {
    pub fn new(source: &HostPathVolumeSource) -> Result<Self> {
        let path = PathBuf::from(&source.path);
        let kind = given(&source.type_).unwrap_or_default();
        let is_right: Option<fn(&FileType) -> bool> = match kind {
            "" => None,
            "Directory" | "DirectoryOrCreate" => Some(FileType::is_dir),
            "File" | "FileOrCreate" => Some(FileType::is_file),
            "Socket" => Some(FileType::is_socket),
            "CharDevice" => Some(FileType::is_char_device),
            "BlockDevice" => Some(FileType::is_block_device),
            _ => bail!(
                "the type {kind:?} is not Directory, DirectoryOrCreate, File, FileOrCreate, Socket, CharDevice or \
                 BlockDevice"
            ),
        };
        Ok(Self { path, kind: kind.to_owned(), is_right })
    }

    pub fn ensure(&self) -> Result<()> {
        let Self { path, kind, is_right: Some(is_right) } = self else { return Ok(()) };
        let made = match kind.as_str() {
            _ if path.exists() => Ok(()),
            "DirectoryOrCreate" => DirBuilder::new().recursive(true).mode(0o755).create(path),
            "FileOrCreate" => OpenOptions::new().append(true).create(true).mode(0o644).open(path).map(drop),
            _ => Ok(()),
        };
        let failed = || format!("hostPath type check failed: {path:?} is not of the type {kind}");
        let found = made.and_then(|()| fs::metadata(path)).with_context(failed)?;
        ensure!(is_right(&found.file_type()), failed());
        Ok(())
    }
}
