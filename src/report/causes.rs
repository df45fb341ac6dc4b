//! Where the critical path's time went.

use std::collections::BTreeMap;

use crate::api::Step;

/// All attempts at one thing.
pub struct Cause<'a> {
    pub kind: &'a str,
    pub subject: &'a str,
    pub seconds: f64,
}

pub fn largest_first(steps: &[Step]) -> Vec<Cause<'_>> {
    let mut totals = BTreeMap::<_, f64>::new();
    for step in steps.iter().filter(|step| step.critical_seconds > 0.0) {
        *totals.entry((&*step.kind, &*step.subject)).or_default() += step.critical_seconds;
    }
    let mut causes: Vec<_> =
        totals.into_iter().map(|((kind, subject), seconds)| Cause { kind, subject, seconds }).collect();
    causes.sort_by(|first, second| second.seconds.total_cmp(&first.seconds));
    causes
}
