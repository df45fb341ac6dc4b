//! What `tests/fuzz/run` drives. A target panics at a fault, and says whether its input was accepted.
//! One that needs a module's private parts is in that module's `fuzz.rs`.

mod edits;
mod startups;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) use startups::{SAMPLE, check_drawing, replay};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]) -> bool,
    /// Inputs to begin from. The first is accepted.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub(crate) const fn new(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Self {
        Self { name, run, seeds }
    }
}

pub fn targets() -> impl Iterator<Item = &'static Target> {
    let groups: &[&[Target]] = &[
        startups::TARGETS,
        text::TARGETS,
        crate::client::fuzz::TARGETS,
        #[cfg(all(feature = "run", target_os = "linux"))]
        crate::drive::manifest::fuzz::TARGETS,
        crate::export::fuzz::TARGETS,
        #[cfg(target_os = "linux")]
        crate::observe::fuzz::TARGETS,
        crate::serve::fuzz::TARGETS,
        crate::state::fuzz::TARGETS,
    ];
    groups.iter().copied().flatten()
}

/// Makes a folder for each target.
pub fn write_seeds(root: &Path) {
    for target in targets() {
        let folder = root.join(target.name);
        fs::create_dir_all(&folder).unwrap();
        for (number, seed) in (target.seeds)().into_iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

pub(crate) fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// The files in a folder of the repository, by name.
pub(crate) fn files(folder: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// The first `N` lines, with empty ones for those that are missing. The last holds all the rest.
pub(crate) fn lines<const N: usize>(input: &[u8]) -> [String; N] {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.splitn(N, '\n');
    std::array::from_fn(|_| lines.next().unwrap_or_default().to_owned())
}

pub(crate) fn flags<T: clap::Args>(arguments: &[&str]) -> Option<T> {
    let command = T::augment_args(clap::Command::new("fuzz").no_binary_name(true));
    T::from_arg_matches(&command.try_get_matches_from(arguments).ok()?).ok()
}

/// Its runtime has no I/O driver, so no target can open a socket.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

#[test]
fn every_target_accepts_its_first_seed_and_refuses_noise() {
    let root = tempfile::tempdir().unwrap();
    write_seeds(root.path());
    for Target { name, run, .. } in targets() {
        assert!(run(&fs::read(root.path().join(name).join("seed-0")).unwrap()), "{name}");
        assert!(!run(b"\xff\n\xff"), "{name}");
    }
}
