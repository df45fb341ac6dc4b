//! Reads bytes as edits to a real recording. Random changes to JSON seldom leave it valid, and these always do.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::lifecycle::fact::{Fact, What};
use crate::lifecycle::time::Micros;
use crate::recording::{self, Entry, Reader};

const NUMBERS: [i64; 10] = [0, 1, -1, 137, 65_535, i32::MAX as i64, u32::MAX as i64, i64::MAX - 1, i64::MAX, i64::MIN];
const WORDS: [&str; 8] = [
    "",
    "app",
    "\u{1b}[2J\n\u{202e}",
    "界界界界界界界界界界界界界界界界界界界界界界界界",
    "never",
    "init",
    "sidecar",
    "failed",
];

pub static RECORDINGS: LazyLock<Vec<Vec<Entry>>> = LazyLock::new(|| {
    let read = |file: Vec<u8>| Reader::new(&file[..], "").unwrap().map(Result::unwrap).collect();
    let rollout = include_bytes!("../cli/demo-rollout.jsonl").to_vec();
    super::files("tests/recordings").into_iter().chain([rollout]).map(read).collect()
});

/// An edit is what to do, to which entry, and three bytes that say how.
pub fn apply(original: &[Entry], edits: &[[u8; 5]]) -> Vec<Entry> {
    let mut entries = original.to_vec();
    for &[action, place, which, how, much] in edits {
        let Some(place) = usize::from(place).checked_rem(entries.len()) else { break };
        let here = entries[place].clone();
        match action % 16 {
            0 => drop(entries.remove(place)),
            1 => entries.truncate(place + 1),
            2 => entries.retain(|entry| entry.fact.source != here.fact.source),
            3 => {
                let late = entries.remove(usize::from(which) % entries.len());
                entries.insert(place.min(entries.len()), Entry { seen: here.seen, ..late });
            }
            4 | 5 => {
                let donor = if action % 16 == 4 { &entries } else { choose(&RECORDINGS, how) };
                let mut copy = here;
                let fact = &choose(donor, which).fact;
                (copy.fact.source, copy.fact.what) = (fact.source, fact.what.clone());
                entries.insert(place, copy);
            }
            6 => entries[place].fact.at = here.fact.at + shift(how, much),
            7 => {
                for entry in &mut entries[place..] {
                    (entry.seen, entry.fact.at) = (entry.seen + shift(how, much), entry.fact.at + shift(how, much));
                }
            }
            8 => {
                let (at, by) = (here.seen, shift(how, much));
                let gaps =
                    [What::Began { horizon: at + by }, What::Stalled { since: at + by }, What::ClockStepped { by }];
                let marks = [What::Settled, What::Announced(Vec::new()), What::SourceUp(false)];
                let what = choose(&[gaps, marks].concat(), which).clone();
                entries.insert(place, Entry { seen: at, fact: Fact { at, what, ..here.fact } });
            }
            action => {
                let [mut value, mut other] = [&here, choose(&entries, much)].map(|entry| serde_json::json!(entry));
                let (mut leaves, others) = (leaves(&mut value), leaves(&mut other));
                let leaf = leaves.swap_remove(usize::from(which) % leaves.len());
                *leaf = match (&*leaf, action % 2) {
                    (Value::Bool(holds), _) => (!holds).into(),
                    (Value::Number(_), 0) => (*choose(&NUMBERS, how)).into(),
                    (Value::Number(number), _) => (Micros(number.as_i64().unwrap_or(0)) + shift(how, much)).0.into(),
                    (_, 0) => (*choose(&WORDS, how)).into(),
                    _ => (**choose(&others, how)).clone(),
                };
                entries[place] = Entry::deserialize(value).unwrap_or(here);
            }
        }
    }
    entries.retain(|entry| recording::check(entry).is_ok());
    entries
}

fn choose<T>(items: &[T], choice: u8) -> &T {
    &items[usize::from(choice) % items.len()]
}

/// From a microsecond to years, either way.
fn shift(size: u8, factor: u8) -> Micros {
    Micros(i64::from(factor.cast_signed()) << (size % 44))
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}
