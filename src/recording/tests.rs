use std::fs;
use std::path::Path;

use super::*;
use crate::lifecycle::fact::{Source, What};

const HEADER: &str = r#"{"format":"podspan-recording","version":4,"node":"node-a","podspan":"0.1.0"}"#;
const LINE: &str = r#"{"seen":1,"fact":{"at":1,"source":"files","pod":"é","what":"pod_directory"}}"#;

fn entry(number: i64) -> Entry {
    let fact = Fact { at: Time(number), source: Source::Files, pod: "é".into(), what: What::PodDirectory };
    Entry { seen: Time(number), fact }
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Entry>, String> {
    Reader::new(bytes.as_ref(), "a.jsonl").and_then(Iterator::collect).map_err(|error| format!("{error:#}"))
}

fn record(path: &Path, max_bytes: u64, entries: &[Entry]) {
    let recorder = Recorder::create(path, "node-a", max_bytes).unwrap();
    entries.iter().for_each(|entry| recorder.record(entry));
    recorder.close();
}

fn replay(path: &Path) -> Vec<Entry> {
    read(fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_recording_is_private_and_has_the_documented_form() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.jsonl");
    record(&path, u64::MAX, &[entry(1)]);
    let text = fs::read_to_string(&path).unwrap();
    assert_eq!(text, format!("{}\n{LINE}\n", HEADER.replace("0.1.0", env!("CARGO_PKG_VERSION"))));
    assert_eq!(Reader::new(text.as_bytes(), "a.jsonl").unwrap().header().node, "node-a");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o777, 0o600);
}

#[test]
fn an_existing_recording_and_a_full_one_are_moved_aside() {
    let directory = tempfile::tempdir().unwrap();
    let (path, previous) = (directory.path().join("a.jsonl"), directory.path().join("a.jsonl.1"));
    record(&path, u64::MAX, &[entry(1)]);
    record(&path, u64::MAX, &[entry(2)]);
    assert_eq!((replay(&previous), replay(&path)), (vec![entry(1)], vec![entry(2)]));

    record(&path, (HEADER.len() + LINE.len() * 5 / 2) as u64, &[3, 4, 5].map(entry));
    assert_eq!((replay(&previous), replay(&path)), (vec![entry(3), entry(4)], vec![entry(5)]));
}

#[test]
fn a_fact_that_could_not_be_read_back_is_left_out() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.jsonl");
    let mut huge = entry(2);
    huge.fact.pod = "a".repeat(LINE_LIMIT);
    record(&path, u64::MAX, &[entry(1), huge, entry(3)]);
    assert_eq!(replay(&path), [entry(1), entry(3)]);
}

#[test]
fn a_path_that_cannot_be_a_recording_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    for path in [directory.path().to_owned(), directory.path().join("missing/a.jsonl")] {
        let error = Recorder::create(&path, "node-a", 1).err().unwrap().to_string();
        assert!(error.contains(path.to_str().unwrap()) && error.contains("--record"), "{error}");
    }
    assert!(directory.path().is_dir());
}

#[test]
fn a_file_as_an_editor_saves_it_reads_like_a_clean_one() {
    assert_eq!(read(format!("\u{feff}{HEADER}\r\n\r\n{LINE}\r\n  \n{LINE}")), Ok(vec![entry(1), entry(1)]));
}

#[test]
fn a_last_line_cut_at_any_byte_ends_the_recording() {
    let whole = format!("{HEADER}\n{LINE}\n");
    for cut in 0..LINE.len() {
        for ending in ["", "\r\n\n"] {
            let bytes = [whole.as_bytes(), &LINE.as_bytes()[..cut], ending.as_bytes()].concat();
            assert_eq!(read(bytes), Ok(vec![entry(1)]), "cut at {cut}");
        }
    }
}

#[test]
fn bad_input_is_refused_by_name() {
    let long = "a".repeat(LINE_LIMIT + 1);
    for (text, expected) in [
        ("\n".to_owned(), "a.jsonl is empty"),
        (r#"{"startups":[]}"#.to_owned(), "a.jsonl is not a podspan recording"),
        ("{\n \"startups\": []\n}".to_owned(), "a.jsonl is not a podspan recording"),
        (long.clone(), "a.jsonl is not a podspan recording"),
        (HEADER.replace(":4,", ":7,"), "a.jsonl is a recording of version 7,"),
        (format!("{HEADER}\n\n{}\n{LINE}", &LINE[..20]), "a.jsonl, line 3: EOF"),
        (format!("{HEADER}\n{}", LINE.replace("files", r"\u001b")), "a.jsonl, line 2: unknown variant `\u{fffd}`"),
        (format!("{HEADER}\n{long}"), "a.jsonl, line 2: longer than"),
        (format!("{HEADER}\n{}", "[".repeat(100_000)), "a.jsonl, line 2: "),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}
