//! The manual keeps up with the engine.

use crate::lifecycle::{kind, reason};

#[test]
fn every_kind_and_reason_has_a_row_in_the_manual() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/steps.md")).unwrap();
    let has_row = |name: &str| {
        page.lines().filter_map(|row| row.split('|').nth(1)).any(|cell| cell.contains(&format!("`{name}`")))
    };
    let missing: Vec<_> = kind::ALL.iter().chain(reason::ALL).filter(|name| !has_row(name)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
