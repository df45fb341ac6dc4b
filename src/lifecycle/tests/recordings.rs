//! Recordings of the lab, in `tests/recordings`.

use std::fs::{File, read_dir};
use std::io::BufReader;
use std::path::Path;

use super::story::{outline, outputs};
use crate::lifecycle::engine::Output;
use crate::recording::{Entry, Reader};

/// Each recording's name and entries.
pub fn all() -> Vec<(String, Vec<Entry>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    let mut paths: Vec<_> = read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    assert!(!paths.is_empty());
    let read = |path: &Path| {
        Reader::new(BufReader::new(File::open(path).unwrap()), path.display()).unwrap().map(Result::unwrap).collect()
    };
    paths.iter().map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), read(path))).collect()
}

#[test]
fn each_gives_the_timelines_that_were_checked_against_the_lab() {
    for (name, entries) in all() {
        let outputs = outputs(entries);
        let startups = outputs.iter().filter(|output| !matches!(output, Output::Stuck(_))).map(Output::startup);
        let outlines: Vec<_> = startups.map(|startup| outline(startup, startup.start)).collect();
        insta::assert_snapshot!(name, outlines.join("\n"));
    }
}
