//! The kubelet's pull intents, on any runtime. One lasts from a pod's request for an image until every pod that asked
//! has its answer, so it includes the queue. It names no pod, and it flickers at each sync during a back-off.

use super::EvidenceWindow;
use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN};
use crate::lifecycle::fact::{Source, hashed_name};
use crate::lifecycle::rules::Due;
use crate::lifecycle::time::{Micros, Time};

/// When, whether it ended then, and the image's hash.
pub type Intent = (Time, bool, String);

/// A shorter intent reached no registry.
const FLICKER: Micros = Micros::millis(8);
/// The kubelet looks for the image and for credentials before it writes the intent.
const PREPARING: Micros = Micros::millis(50);

/// One pod's request for an image.
#[derive(Clone, Copy)]
pub struct Asking {
    pub asked: Bounds,
    /// Unset while the intent lasts.
    pub answered: Option<Bounds>,
}

/// The requests for the image since it was due, in order. If it is known about when this pod asked, only that one.
/// Otherwise they may be other pods' too.
pub fn requests(window: &EvidenceWindow<'_>, image: &str, due: Due, until: Time) -> Vec<Asking> {
    let mut intents = window.node.intents.range((due.at.earliest, false, String::new())..).peekable();
    if intents.peek().is_none() || window.missed(Source::Files, due.at.best, until) {
        return Vec::new();
    }
    let (hash, mut all, mut open) = (hashed_name(image), Vec::new(), Vec::new());
    for &(at, ended, _) in intents.take_while(|(at, ..)| *at <= until + SIGNAL_MARGIN).filter(|(.., it)| *it == hash) {
        if ended {
            // With several requests, only the last answer shows.
            let answered = |asked: Time, alone| if alone { Bounds::file(at) } else { Bounds::file(at).or_at(asked) };
            let (alone, lasting) = (open.len() == 1, open.drain(..).filter(|&asked| at.since(asked) >= FLICKER));
            all.extend(
                lasting.map(|asked| Asking { asked: Bounds::file(asked), answered: Some(answered(asked, alone)) }),
            );
        } else {
            open.push(at);
        }
    }
    all.extend(open.into_iter().map(|asked| Asking { asked: Bounds::file(asked), answered: None }));
    let Some(about) = due.resumed() else { return all };
    let near = all.into_iter().filter(|it| (about.earliest..=about.latest + PREPARING).contains(&it.asked.best));
    Vec::from_iter(near.min_by_key(|it| it.asked.best.distance(about.best)))
}
