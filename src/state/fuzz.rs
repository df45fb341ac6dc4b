//! A state file, through the engine.

use super::journal::{self, Found, Line};
use super::kept::Kept;
use crate::fuzz::{Target, files, replay};

pub const TARGETS: &[Target] = &[Target::new("state", state, || files("tests/state"))];

fn state(input: &[u8]) -> bool {
    let mut kept = Kept::default();
    let found = journal::read_lines(input, "lab-node", |line| {
        if let Line::Fact(entry) = line {
            kept.note(&entry, &journal::encode(&entry));
        }
    });
    let entries = kept.facts().into_iter().map(|line| Ok(journal::decode(&line).expect("it was just encoded")));
    matches!(found, Ok(Found::Whole { .. })) && replay(entries, 0)
}
