//! The inotify watches: on directories, and on the nearest parents of those that do not exist yet.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use inotify::{WatchDescriptor, WatchMask};

/// `MASK_ADD`, because a directory may be both watched and the nearest parent of a missing one.
const ENTRIES: WatchMask = WatchMask::CREATE
    .union(WatchMask::DELETE)
    .union(WatchMask::MOVE)
    .union(WatchMask::MOVE_SELF)
    .union(WatchMask::ONLYDIR)
    .union(WatchMask::MASK_ADD);

pub struct Watches {
    kernel: inotify::Watches,
    paths: HashMap<WatchDescriptor, PathBuf>,
    ancestors: Vec<WatchDescriptor>,
    lacks_ancestor: bool,
}

impl Watches {
    pub fn new(kernel: inotify::Watches) -> Self {
        Self { kernel, paths: HashMap::new(), ancestors: Vec::new(), lacks_ancestor: false }
    }

    /// Watches whichever directory is now at the path; nothing if watches have run out.
    pub fn add(&mut self, path: &Path, writes_too: bool) -> io::Result<Option<WatchDescriptor>> {
        let watch = match self.kernel.add(path, if writes_too { ENTRIES | WatchMask::CLOSE_WRITE } else { ENTRIES }) {
            Err(error) if error.kind() == ErrorKind::StorageFull => return Ok(None),
            result => result?,
        };
        self.paths.insert(watch.clone(), path.to_owned());
        Ok(Some(watch))
    }

    pub fn remove(&mut self, watch: WatchDescriptor) {
        self.paths.remove(&watch);
        self.release(watch);
    }

    pub fn path(&self, watch: &WatchDescriptor) -> Option<&PathBuf> {
        self.paths.get(watch)
    }

    pub fn is_on_ancestor(&self, watch: &WatchDescriptor) -> bool {
        self.ancestors.contains(watch)
    }

    /// Watches have run out, so a missing directory could appear unannounced.
    pub fn lacks_ancestor(&self) -> bool {
        self.lacks_ancestor
    }

    /// Descends to each of these with a watch on every parent, so that nothing made meanwhile is missed.
    pub fn watch_ancestors_of(&mut self, missing: &[&Path]) {
        let mut spare = std::mem::take(&mut self.ancestors);
        self.lacks_ancestor = false;
        for path in missing {
            let parents: Vec<_> = path.ancestors().skip(1).collect();
            let mut nearest = None;
            for parent in parents.into_iter().rev() {
                match self.kernel.add(parent, ENTRIES) {
                    Ok(watch) => spare.extend(nearest.replace(watch)),
                    Err(error) => self.lacks_ancestor |= error.kind() == ErrorKind::StorageFull,
                }
            }
            self.ancestors.extend(nearest);
        }
        spare.into_iter().for_each(|watch| self.release(watch));
    }

    fn release(&mut self, watch: WatchDescriptor) {
        if !self.is_on_ancestor(&watch) && !self.paths.contains_key(&watch) {
            // The kernel may have dropped it already, with its directory.
            let _ = self.kernel.remove(watch);
        }
    }

    #[cfg(test)]
    pub fn held(&self) -> usize {
        self.paths.len() + self.ancestors.len()
    }
}
