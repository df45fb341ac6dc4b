//! What `tests/fuzz/run` drives. A target panics at a fault, and says whether its input was accepted.
//! A module's private parts are reached through its own `fuzz.rs`, which imports nothing from here.

mod cluster;
mod edits;
mod interfaces;
#[cfg(all(feature = "run", target_os = "linux"))]
mod manifests;
#[cfg(target_os = "linux")]
mod node;
mod startups;
mod stored;
mod text;

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]) -> bool,
    /// Inputs to begin from. The first is accepted.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    const fn new(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Self {
        Self { name, run, seeds }
    }
}

pub fn targets() -> impl Iterator<Item = &'static Target> {
    let groups: &[&[Target]] = &[
        startups::TARGETS,
        text::TARGETS,
        cluster::TARGETS,
        stored::TARGETS,
        interfaces::TARGETS,
        #[cfg(all(feature = "run", target_os = "linux"))]
        manifests::TARGETS,
        #[cfg(target_os = "linux")]
        node::TARGETS,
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

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// The files in a folder of the repository, by name.
fn files(folder: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn text(input: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(input)
}

/// The first `N` lines, with empty ones for those that are missing. The last holds all the rest.
fn lines<const N: usize>(input: &[u8]) -> [String; N] {
    let text = text(input);
    let mut lines = text.splitn(N, '\n');
    std::array::from_fn(|_| lines.next().unwrap_or_default().to_owned())
}

fn flags<T: clap::Args>(arguments: &[&str]) -> Option<T> {
    let command = T::augment_args(clap::Command::new("fuzz").no_binary_name(true));
    T::from_arg_matches(&command.try_get_matches_from(arguments).ok()?).ok()
}

/// Its runtime has no I/O driver, so no target can open a socket.
fn block_on<T>(future: impl Future<Output = T>) -> T {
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
