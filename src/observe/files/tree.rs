//! Keeps an inotify watch on every [`Place`], and reports each entry that comes or goes once.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use inotify::{EventMask, EventOwned, WatchDescriptor, WatchMask, Watches};

use super::Finding;
use super::place::Place;
use crate::observe::supervisor::Failure;

/// `MASK_ADD`, because a directory may be both a place and the nearest parent of a missing root.
const ENTRIES: WatchMask = WatchMask::CREATE
    .union(WatchMask::DELETE)
    .union(WatchMask::MOVE)
    .union(WatchMask::ONLYDIR)
    .union(WatchMask::MASK_ADD);

pub struct Tree {
    watches: Watches,
    directories: HashMap<WatchDescriptor, Directory>,
    roots: Vec<(PathBuf, Place)>,
    /// Watches on the nearest parents of the roots that do not exist yet.
    lookouts: Vec<WatchDescriptor>,
    findings: Vec<Finding>,
    failures: Vec<Failure>,
}

struct Directory {
    path: PathBuf,
    place: Place,
    pod: String,
    /// The entries dealt with. One made just after the watch is both scanned and announced.
    entries: BTreeSet<String>,
}

impl Tree {
    pub fn new(watches: Watches, roots: Vec<(PathBuf, Place)>) -> Self {
        let (lookouts, findings, failures) = Default::default();
        let mut tree = Self { watches, directories: HashMap::new(), roots, lookouts, findings, failures };
        tree.find_roots();
        tree
    }

    /// What has been found, and what has gone wrong, since the last call.
    pub fn take(&mut self) -> (Vec<Finding>, Vec<Failure>) {
        (std::mem::take(&mut self.findings), std::mem::take(&mut self.failures))
    }

    pub fn handle(&mut self, event: &EventOwned) {
        let (watch, mask) = (&event.wd, event.mask);
        if mask.contains(EventMask::Q_OVERFLOW) {
            return self.rescan();
        }
        if mask.contains(EventMask::IGNORED) {
            // The kernel has dropped the watch with its directory.
            let was_root = self.directories.remove(watch).is_some_and(|directory| directory.pod.is_empty());
            if was_root || self.lookouts.contains(watch) {
                self.find_roots();
            }
            return;
        }
        if mask.contains(EventMask::ISDIR) && self.lookouts.contains(watch) {
            self.find_roots();
        }
        let name = event.name.as_deref().and_then(|name| name.to_str());
        let (Some(name), Some(directory)) = (name, self.directories.get_mut(watch)) else { return };
        if mask.intersects(EventMask::DELETE | EventMask::MOVED_FROM) {
            self.vanished(watch, name);
        } else if !directory.place.holds_documents() {
            self.appeared(watch, name);
        } else if !mask.contains(EventMask::CREATE) {
            if directory.place == Place::Kubelet {
                // Every replacement of the checkpoint is news.
                directory.entries.remove(name);
            }
            self.appeared(watch, name);
        }
    }

    /// Makes up for lost events.
    pub fn rescan(&mut self) {
        for watch in self.directories.keys().cloned().collect::<Vec<_>>() {
            self.scan(&watch);
        }
        self.find_roots();
    }

    /// Descends to each missing root with a watch on every parent, so that nothing made meanwhile is missed.
    fn find_roots(&mut self) {
        let mut spare = std::mem::take(&mut self.lookouts);
        for (root, place) in self.roots.clone() {
            if self.directories.values().any(|directory| directory.place == place) {
                continue;
            }
            let parents: Vec<_> = root.ancestors().skip(1).collect();
            let mut passed: Vec<_> = parents.iter().rev().flat_map(|it| self.watches.add(it, ENTRIES)).collect();
            if !self.watch(root, place, "") {
                self.lookouts.extend(passed.pop());
            }
            spare.extend(passed);
        }
        for watch in spare {
            if !self.lookouts.contains(&watch) && !self.directories.contains_key(&watch) {
                let _ = self.watches.remove(watch);
            }
        }
    }

    fn watch(&mut self, path: PathBuf, place: Place, pod: &str) -> bool {
        let mask = if place.holds_documents() { ENTRIES | WatchMask::CLOSE_WRITE } else { ENTRIES };
        match self.watches.add(&path, mask) {
            Ok(watch) => {
                let directory = Directory { path, place, pod: pod.to_owned(), entries: BTreeSet::new() };
                self.directories.entry(watch.clone()).or_insert(directory);
                self.scan(&watch);
                true
            }
            Err(error) => {
                self.failed(&path, error);
                false
            }
        }
    }

    fn scan(&mut self, watch: &WatchDescriptor) {
        let Some(directory) = self.directories.get(watch) else { return };
        let names: BTreeSet<_> = match directory.path.read_dir() {
            Ok(entries) => entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect(),
            Err(error) => return self.failed(&directory.path.clone(), error),
        };
        for name in &directory.entries - &names {
            self.vanished(watch, &name);
        }
        // In reverse, `volumes` comes before `plugins`: a volume's beginning before its end.
        for name in names.iter().rev() {
            self.appeared(watch, name);
        }
    }

    fn appeared(&mut self, watch: &WatchDescriptor, name: &str) {
        let Some(directory) = self.directories.get_mut(watch).filter(|it| !it.entries.contains(name)) else { return };
        let pod = directory.place.pod_in(name).unwrap_or(&directory.pod).to_owned();
        let (path, child) = (directory.path.join(name), directory.place.child(name));
        let findings = match directory.place.appeared(&directory.path, name, &pod) {
            Ok(findings) => findings,
            Err(error) => return self.failed(&path, error),
        };
        if findings.is_empty() && child.is_none() {
            return;
        }
        directory.entries.insert(name.to_owned());
        if directory.place.tells_once() {
            self.directories.remove(watch);
            let _ = self.watches.remove(watch.clone());
        }
        self.findings.extend(findings);
        if let Some(child) = child {
            self.watch(path, child, &pod);
        }
    }

    fn vanished(&mut self, watch: &WatchDescriptor, name: &str) {
        let Some(directory) = self.directories.get_mut(watch) else { return };
        if !directory.entries.remove(name) {
            return;
        }
        self.findings.extend(directory.place.vanished(&directory.path, name, &directory.pod));
        // The kernel's notice that these watches have ended may be lost in an overflow.
        if let Some(pod) = directory.place.pod_in(name) {
            let gone = directory.path.join(name);
            for (watch, _) in self.directories.extract_if(|_, below| below.pod == pod && below.path.starts_with(&gone))
            {
                let _ = self.watches.remove(watch);
            }
        }
    }

    fn failed(&mut self, path: &Path, error: io::Error) {
        let advice = match error.kind() {
            // Gone already, or still being written.
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory | ErrorKind::UnexpectedEof => {
                return;
            }
            ErrorKind::StorageFull => "out of inotify watches: raise fs.inotify.max_user_watches".to_owned(),
            kind => {
                // Naming the root makes one warning serve for all the pods below it.
                let mut roots = self.roots.iter().map(|(root, _)| root.as_path());
                let root = roots.find(|root| path.starts_with(root)).unwrap_or(path).display();
                match kind {
                    ErrorKind::PermissionDenied => format!("no permission to read in {root}: run as root"),
                    _ => format!("cannot make sense of a file in {root}: check that this is the right directory"),
                }
            }
        };
        self.failures.push(Failure::Broken { advice, cause: format!("{}: {error}", path.display()) });
    }
}
