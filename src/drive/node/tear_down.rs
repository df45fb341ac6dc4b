//! Undoes a pod's set-up from its directory alone, so it serves a killed run too.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::journal::{self, Undo};
use super::{SUB_PATHS, VOLUMES, blocking, tmpfs};

/// Undoes the journal in reverse, then removes the pod's directory. Its containers must be gone.
///
/// What fails stays in the journal, and then nothing is deleted.
pub async fn tear_down(directory: &Path) -> Result<()> {
    let kept = || format!("{} is kept, and the next run tries again", directory.display());
    let mut failures = Vec::new();
    for entry in journal::entries(directory).with_context(kept)? {
        let undone = undo(directory, &entry).await.and_then(|()| Ok(fs::remove_file(&entry)?));
        failures.extend(undone.err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), "{} with its journal: {}", kept(), failures.join("; "));
    // Where mounts may linger comes first, so that the pod's other files outlast a refusal.
    let remove = |pod: &Path| [&pod.join(SUB_PATHS), &pod.join(VOLUMES), pod].into_iter().try_for_each(remove_tree);
    blocking(directory.to_owned(), remove).await.map(drop).with_context(kept)
}

async fn undo(pod: &Path, entry: &Path) -> Result<()> {
    let Some(undo) = journal::read(entry)? else { return Ok(()) };
    match &undo {
        Undo::Unmount(path) => blocking(path.clone(), tmpfs::unmount).await.map(drop),
        Undo::Unpublish(volume) => {
            volume.unpublish().await.with_context(|| format!("cannot unpublish {}", volume.target.display()))
        }
        // Nothing is awaited between this look and the entry's removal, so one of the pods is the last.
        Undo::Unprepare(claim) if claim.shared && is_left_to_another(pod, &undo) => Ok(()),
        Undo::Unprepare(claim) => {
            claim.unprepare().await.with_context(|| format!("cannot unprepare the claim {:?}", claim.name))
        }
    }
}

fn is_left_to_another(pod: &Path, undo: &Undo) -> bool {
    let neighbours = pod.parent().and_then(|pods| fs::read_dir(pods).ok()).into_iter().flatten().flatten();
    neighbours
        .filter(|other| Some(other.file_name().as_os_str()) != pod.file_name())
        .flat_map(|other| journal::entries(&other.path()).unwrap_or_default())
        .any(|entry| journal::read(&entry).is_ok_and(|other| other.as_ref() == Some(undo)))
}

/// Follows no symlink, and stops at a mount point.
///
/// A directory is entered only once `rmdir` has called it not empty. Of a mount point the kernel
/// says "busy" instead, even of a bind mount, which its device number would not give away.
pub fn remove_tree(root: &Path) -> Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let removed = match fs::remove_dir(&path) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(&path),
            removed => removed,
        };
        let Err(error) = removed else { continue };
        match error.kind() {
            ErrorKind::NotFound => {}
            ErrorKind::ResourceBusy => bail!("something is still mounted at {path:?}: unmount it"),
            ErrorKind::DirectoryNotEmpty => {
                let inside = fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
                ensure!(!inside.is_empty(), "cannot remove {path:?}: {error}");
                pending.push(path);
                pending.extend(inside);
            }
            _ => bail!("cannot remove {path:?}: {error}"),
        }
    }
    Ok(())
}
