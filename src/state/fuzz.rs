//! A state file, as far as the facts that the engine would be given.

use super::journal::{self, Found, Line};
use super::kept::Kept;
use crate::recording::Entry;

pub fn entries(input: &[u8]) -> Option<Vec<Entry>> {
    let mut kept = Kept::default();
    let found = journal::read_lines(input, "lab-node", |line| {
        if let Line::Fact(entry) = line {
            kept.note(&entry, &journal::encode(&entry));
        }
    });
    let entries = kept.facts().into_iter().map(|line| journal::decode(&line).expect("it was just encoded"));
    matches!(found, Ok(Found::Whole { .. })).then(|| entries.collect())
}
