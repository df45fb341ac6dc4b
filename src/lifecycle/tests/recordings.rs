//! Recordings of the lab, in `tests/recordings`.

use std::fs::{File, read_dir};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::story::{last_accounts, outline, outputs};
use crate::lifecycle::engine::Output;
use crate::recording::{Entry, Reader};

/// Each recording's name and entries.
pub fn all() -> Vec<(String, Vec<Entry>)> {
    let mut paths: Vec<_> = read_dir(folder()).unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    assert!(!paths.is_empty());

    paths.iter().map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), read(path))).collect()
}

pub fn named(name: &str) -> Vec<Entry> {
    read(&folder().join(format!("{name}.jsonl")))
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings")
}

pub fn read(path: &Path) -> Vec<Entry> {
    Reader::new(BufReader::new(File::open(path).unwrap()), path.display()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn each_gives_the_timelines_that_were_checked_against_the_lab() {
    for (name, entries) in all() {
        let outlines: Vec<_> =
            last_accounts(outputs(entries)).iter().map(|startup| outline(startup, startup.start)).collect();
        insta::assert_snapshot!(name, outlines.join("\n"));
    }
}

/// Stored traces, exemplars and links to a step all hold these ids.
#[test]
fn the_ids_are_those_of_the_first_release() {
    let outputs = outputs(named("shop"));
    let startup = outputs.iter().map(Output::startup).find(|it| it.subject.spec.name == "shop-cni900").unwrap();
    assert_eq!(startup.trace_id.to_string(), "f53785995a9ff8e71dd2820023163d80");
    for (kind, subject, id) in [
        ("schedule", "", "bdb0359d59638eec"),
        ("volume", "data", "c292a3a27be2f096"),
        ("sandbox", "", "0c737a32552892a9"),
        ("create", "migrate", "4e6d7fc6dee0c614"),
        ("pull", "proxy", "ce45d86ed0361091"),
        ("wait.probe", "proxy", "e5e2f981bfc88cab"),
        ("start", "app", "b99e6517fed8488a"),
    ] {
        let step = startup.steps.iter().find(|step| step.kind == kind && step.subject == subject).unwrap();
        assert_eq!(step.id.to_string(), id, "{kind} {subject}");
    }
}

#[test]
fn a_manifest_that_is_put_back_is_a_new_startup_with_no_time_unexplained() {
    for name in ["kubelet-1.36-identity", "crio-identity-put-back-early"] {
        let mut startups = last_accounts(outputs(named(name)));
        startups.retain(|startup| startup.subject.spec.name == "fixed-lab-node");
        assert_eq!(Vec::from_iter(startups.iter().map(|startup| startup.outcome.name())), ["ready"; 3], "{name}");
        let mut steps = startups.iter().flat_map(|startup| &startup.steps);
        assert_eq!(steps.find(|step| step.kind == "wait.unexplained" || step.failure.is_some()), None, "{name}");
    }
}
