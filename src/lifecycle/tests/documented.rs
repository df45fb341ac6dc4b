//! The manual and the architecture page keep up with the engine.

use std::fs::read_to_string;
use std::path::Path;

use crate::lifecycle::{code, kind, reason};

/// The names that are in the first column of no table on these pages.
fn without_a_row<'a>(names: impl IntoIterator<Item = &'a &'a str>, pages: &[&str]) -> Vec<&'a &'a str> {
    let read = |page: &&str| read_to_string(format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let text: String = pages.iter().map(read).collect();
    let cells: String = text.lines().filter_map(|row| row.split('|').nth(1)).collect();
    names.into_iter().filter(|name| !cells.contains(&format!("`{name}`"))).collect()
}

#[test]
fn every_kind_and_reason_has_a_row_in_the_manual() {
    let lists = [kind::ALL, kind::OF_SCHEDULING, kind::OF_TERMINATIONS, kind::OF_ROLLOUTS, reason::ALL];
    let missing = without_a_row(lists.into_iter().flatten(), &["steps", "stuck-pod"]);
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn every_finding_has_a_row_under_its_symptom() {
    let missing = without_a_row(code::ALL, &["slow-pod", "stuck-pod", "slow-rollout"]);
    assert!(missing.is_empty(), "{missing:?}");
}

/// Each part of the engine in the order of `mod.rs`, with all of its source but the tests.
fn parts() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lifecycle");
    let list = read_to_string(root.join("mod.rs")).unwrap();
    let names = list.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    let source = |name: &str| {
        let inner = root.join(name).read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
        let files = inner.chain([root.join(format!("{name}.rs"))]).filter(|file| !file.ends_with("tests.rs"));
        files.filter_map(|file| read_to_string(file).ok()).collect()
    };
    names.filter(|name| *name != "tests").map(|name| (name.to_owned(), source(name))).collect()
}

#[test]
fn each_part_of_the_engine_uses_only_those_before_it() {
    let parts = parts();
    assert!(parts.iter().all(|(_, source)| !source.is_empty()));
    for (index, (name, source)) in parts.iter().enumerate() {
        let imports = source.split("use ").skip(1).filter_map(|rest| rest.split_once(';')).map(|(path, _)| path);
        let imports = imports.filter_map(|path| path.strip_prefix("crate::").or(path.strip_prefix("super::")));
        for path in imports {
            let mut named =
                path.trim_start_matches("lifecycle::").split("::").next().unwrap().split(['{', ',', ' ', '}']);
            assert!(!named.any(|word| parts[index + 1..].iter().any(|(later, _)| later == word)), "{name} uses {path}");
        }
    }
}

#[test]
fn only_the_correlators_and_the_format_of_facts_know_containerd() {
    let mut parts = parts();
    parts.retain(|(_, source)| source.contains("Containerd") || source.contains("Lease"));
    assert_eq!(parts.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["fact", "correlate"]);
}
