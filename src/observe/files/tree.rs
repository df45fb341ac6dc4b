//! Follows every [`Place`], and reports each entry that comes or goes once.
//!
//! An event names an entry but not which incarnation of it, so only fresh events are taken at their word.
//! Stale ones, lost ones and the lack of a watch all lead to a scan, which compares a directory with what is known.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use inotify::{EventMask, Inotify, WatchDescriptor};

use super::Finding;
use super::dating::{TICK, born};
use super::place::Place;
use super::watches::Watches;
use crate::lifecycle::fact::What;
use crate::observe::supervisor::Failure;

/// The most reads of the queue in one go: more than it holds by default.
const READ_LIMIT: usize = 1024;

pub struct Tree {
    watches: Watches,
    roots: Vec<(PathBuf, Place)>,
    directories: BTreeMap<PathBuf, Directory>,
    /// Those of them that have no watch.
    unwatched: BTreeSet<PathBuf>,
    to_scan: BTreeSet<PathBuf>,
    /// The pods whose unmounts are followed.
    stopping: BTreeSet<String>,
    roots_may_have_changed: bool,
    findings: Vec<Finding>,
    failures: Vec<Failure>,
}

struct Directory {
    place: Place,
    pod: String,
    /// Unset while watches have run out.
    watch: Option<WatchDescriptor>,
    /// The entries dealt with. Each has its [`Place::identity`].
    entries: BTreeMap<String, Option<SystemTime>>,
}

impl Tree {
    pub fn new(inotify: &Inotify, roots: Vec<(PathBuf, Place)>) -> Self {
        Self {
            watches: Watches::new(inotify.watches()),
            roots,
            directories: BTreeMap::new(),
            unwatched: BTreeSet::new(),
            to_scan: BTreeSet::new(),
            stopping: BTreeSet::new(),
            roots_may_have_changed: true,
            findings: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// Watches have run out, so some changes show only when [`Self::catch_up`] is called unasked.
    pub fn lacks_watches(&self) -> bool {
        self.watches.lacks_ancestor() || !self.unwatched.is_empty()
    }

    /// A running pod's volumes have no watch, so each gets one again as the pod stops.
    pub fn follow_unmounts(&mut self, stopping: &BTreeSet<String>) {
        let Some(pods) = self.pods_root().filter(|_| *stopping != self.stopping) else { return };
        let before = std::mem::replace(&mut self.stopping, stopping.clone());
        for pod in before.difference(stopping) {
            self.forget(&pods.join(pod).join("volumes"));
        }
        for pod in stopping.difference(&before) {
            self.follow(&pods.join(pod).join("volumes"), Place::Unmounts, pod);
        }
    }

    fn pods_root(&self) -> Option<PathBuf> {
        self.roots.iter().find(|(_, place)| *place == Place::Pods).map(|(root, _)| root.clone())
    }

    /// What has happened, and what has gone wrong, since the last call; `late` if that was not just now.
    pub fn catch_up(&mut self, inotify: &mut Inotify, late: bool) -> io::Result<(Vec<Finding>, Vec<Failure>)> {
        self.read_events(inotify, late)?;
        self.to_scan.extend(self.unwatched.iter().cloned());
        while let Some(path) = self.to_scan.pop_first() {
            self.scan(&path);
        }
        if std::mem::take(&mut self.roots_may_have_changed) || self.watches.lacks_ancestor() {
            self.find_roots();
        }
        let requests: Vec<_> = self.findings.extract_if(.., |it| it.what == What::SandboxRequested).collect();
        requests.iter().for_each(|request| self.retire(request));
        // A request comes last, since it ends all that went before it.
        self.findings.extend(requests);
        Ok((std::mem::take(&mut self.findings), std::mem::take(&mut self.failures)))
    }

    fn read_events(&mut self, inotify: &mut Inotify, late: bool) -> io::Result<()> {
        let mut buffer = [0; 4096];
        for _ in 0..READ_LIMIT {
            match inotify.read_events(&mut buffer) {
                Ok(events) => {
                    events.for_each(|it| self.handle(&it.wd, it.mask, it.name.and_then(|it| it.to_str()), late))
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.lost_events();
        Ok(())
    }

    fn handle(&mut self, watch: &WatchDescriptor, mask: EventMask, name: Option<&str>, late: bool) {
        if mask.contains(EventMask::Q_OVERFLOW) {
            return self.lost_events();
        }
        let about_itself = mask.intersects(EventMask::IGNORED | EventMask::MOVE_SELF);
        self.roots_may_have_changed |=
            (about_itself || mask.contains(EventMask::ISDIR)) && self.watches.is_on_ancestor(watch);
        let Some(path) = self.watches.path(watch).cloned() else { return };
        let Some(Directory { place, .. }) = self.directories.get(&path) else { return };
        let gone = mask.intersects(EventMask::DELETE | EventMask::MOVED_FROM);
        let unwritten = place.holds_documents() && mask.contains(EventMask::CREATE);
        match name {
            _ if about_itself => _ = self.to_scan.insert(path),
            Some(_) if late => _ = self.to_scan.insert(path),
            Some(name) if gone => self.vanished(&path, name),
            Some(name) if !unwritten => {
                // Even within one tick of the clock.
                if place.is_rewritten(name) {
                    self.directories.entry(path.clone()).and_modify(|it| _ = it.entries.remove(name));
                }
                self.appeared(&path, name);
            }
            _ => {}
        }
    }

    fn lost_events(&mut self) {
        tracing::debug!("inotify events were lost, so every directory is listed again");
        self.to_scan.extend(self.directories.keys().cloned());
        self.roots_may_have_changed = true;
    }

    fn find_roots(&mut self) {
        let mut missing = self.roots.clone();
        // The second round gives up the watches on ancestors of what the first has found.
        for _ in 0..2 {
            missing.retain(|(root, _)| !self.directories.contains_key(root));
            self.watches.watch_ancestors_of(&missing.iter().map(|(root, _)| root.as_path()).collect::<Vec<_>>());
            missing.iter().for_each(|(root, place)| self.follow(root, place.clone(), ""));
        }
        self.roots_may_have_changed = false;
    }

    fn follow(&mut self, path: &Path, place: Place, pod: &str) {
        let directory = Directory { place, pod: pod.to_owned(), watch: None, entries: BTreeMap::new() };
        self.directories.entry(path.to_owned()).or_insert(directory);
        self.scan(path);
    }

    /// Renews the watch and then lists, so that an entry made meanwhile is listed, announced or both.
    fn list(&mut self, path: &Path) -> io::Result<BTreeSet<String>> {
        let directory = self.directories.get_mut(path).ok_or(ErrorKind::NotFound)?;
        let watch = self.watches.add(path, directory.place.holds_documents())?;
        _ = if watch.is_some() { self.unwatched.remove(path) } else { self.unwatched.insert(path.to_owned()) };
        if let Some(old) =
            std::mem::replace(&mut directory.watch, watch.clone()).filter(|old| Some(old) != watch.as_ref())
        {
            self.watches.remove(old);
        }
        Ok(path.read_dir()?.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn scan(&mut self, path: &Path) {
        let names = match self.list(path) {
            Ok(names) => names,
            Err(error) => {
                self.failed(path, error);
                return self.lose(path);
            }
        };
        let Some(directory) = self.directories.get(path) else { return };
        let stays = |name: &String, known| names.contains(name) && known == directory.place.identity(path, name);
        let gone = directory.entries.iter().filter(|(name, known)| !stays(name, **known));
        for name in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.vanished(path, &name);
        }
        // In reverse, `volumes` comes before `plugins`: a volume's beginning before its end.
        for name in names.iter().rev() {
            self.appeared(path, name);
        }
    }

    fn appeared(&mut self, path: &Path, name: &str) {
        let Some(directory) = self.directories.get_mut(path).filter(|it| !it.entries.contains_key(name)) else {
            return;
        };
        let pod = directory.place.pod_in(name).unwrap_or(&directory.pod).to_owned();
        let (child, identity) = (directory.place.child(name), directory.place.identity(path, name));
        let findings = match directory.place.appeared(path, name, &pod) {
            Ok(findings) => findings,
            Err(error) => return self.failed(&path.join(name), error),
        };
        if findings.is_empty() && child.is_none() {
            return;
        }
        directory.entries.insert(name.to_owned(), identity);
        if directory.place.is_done_after(name) {
            self.forget(path);
        }
        self.findings.extend(findings);
        if let Some(child) = child {
            self.follow(&path.join(name), child, &pod);
        }
    }

    fn vanished(&mut self, path: &Path, name: &str) {
        let Some(directory) = self.directories.get_mut(path) else { return };
        if directory.entries.remove(name).is_some() {
            self.findings.extend(directory.place.vanished(path, name, &directory.pod));
            self.lose(&path.join(name));
        }
    }

    /// The directory is gone, and with it whatever was not yet known to have gone.
    fn lose(&mut self, top: &Path) {
        for (path, Directory { place, pod, entries, .. }) in self.forget(top) {
            self.findings.extend(entries.keys().filter_map(|name| place.vanished(&path, name, &pod)));
            self.roots_may_have_changed |= pod.is_empty();
        }
    }

    /// Once the kubelet asks for its sandbox, a pod's own directory has nothing more to tell.
    fn retire(&mut self, request: &Finding) {
        let Some(pods) = self.pods_root() else { return };
        let top = pods.join(&request.pod);
        // A log directory can outlive an earlier pod with the same UID.
        if born(&top).is_some_and(|made| made - TICK <= request.at) {
            self.appeared(&pods, &request.pod);
            self.below(&top).iter().for_each(|path| self.scan(path));
            self.forget(&top);
        }
    }

    fn below(&self, top: &Path) -> Vec<PathBuf> {
        let onwards = self.directories.range::<Path, _>((Included(top), Unbounded)).map(|(path, _)| path);
        onwards.take_while(|path| path.starts_with(top)).cloned().collect()
    }

    fn forget(&mut self, top: &Path) -> Vec<(PathBuf, Directory)> {
        let forgotten: Vec<_> = self.below(top).iter().filter_map(|path| self.directories.remove_entry(path)).collect();
        forgotten.iter().filter_map(|(_, it)| it.watch.clone()).for_each(|watch| self.watches.remove(watch));
        self.unwatched.retain(|path| !path.starts_with(top));
        forgotten
    }

    fn failed(&mut self, path: &Path, error: io::Error) {
        // Naming the root makes one warning serve for all the pods below it.
        let mut roots = self.roots.iter().map(|(root, _)| root.as_path());
        let root = roots.find(|root| path.starts_with(root)).unwrap_or(path).display();
        let advice = match error.kind() {
            // Gone already, or still being written.
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory | ErrorKind::UnexpectedEof => {
                return;
            }
            ErrorKind::PermissionDenied => format!("no permission to read in {root}: run as root"),
            _ => format!("cannot make sense of a file in {root}: check that this is the right directory"),
        };
        self.failures.push(Failure::Broken { advice, cause: format!("{}: {error}", path.display()) });
    }

    /// The watches, directories and entries that it remembers.
    #[cfg(test)]
    pub fn held(&self) -> [usize; 3] {
        [self.watches.held(), self.directories.len(), self.directories.values().map(|it| it.entries.len()).sum()]
    }
}
