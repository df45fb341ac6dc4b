//! Folds the attempts of a pod that keeps failing, so that each kind of step has one row.

use std::collections::{HashMap, HashSet};

use crate::api::Step;

/// What fails this often is folded.
const OFTEN: usize = 3;

pub struct Folded {
    /// Each with the count, the share of the critical path and the latest message of all that it stands for.
    pub steps: Vec<Step>,
    /// By the id of a step that stands for several: all of them.
    pub members: HashMap<String, Vec<Step>>,
}

pub fn fold(steps: &[Step]) -> Folded {
    let mut failures = HashMap::<_, Vec<usize>>::new();
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.outcome == "error") {
        failures.entry((&step.kind, &step.subject)).or_default().push(index);
    }
    failures.retain(|_, places| places.len() >= OFTEN);
    let subjects: HashSet<&String> = failures.keys().map(|(_, subject)| *subject).collect();
    let first = failures.values().map(|places| places[0]).min().unwrap_or(usize::MAX);

    let mut folded = Folded { steps: Vec::new(), members: HashMap::new() };
    let (mut rows, mut shown_as) = (HashMap::new(), HashMap::<&str, String>::new());
    for (index, step) in steps.iter().enumerate() {
        let parent_id = shown_as.get(&*step.parent_id).unwrap_or(&step.parent_id).clone();
        // The waits between attempts have no subject, or name the sandbox.
        let between = index >= first && ["", "sandbox"].contains(&&*step.subject);
        let repeats = step.end.is_some() && (between || (!step.subject.is_empty() && subjects.contains(&step.subject)));
        let key = (parent_id.clone(), &step.kind, &step.subject, &step.reason, (!repeats).then_some(index));
        let place = *rows.entry(key).or_insert(folded.steps.len());
        let Some(row) = folded.steps.get_mut(place) else {
            folded.steps.push(Step { parent_id, ..step.clone() });
            continue;
        };
        folded.members.entry(row.id.clone()).or_insert_with(|| vec![row.clone()]).push(step.clone());
        shown_as.insert(&step.id, row.id.clone());
        (row.count, row.attempt) = (row.count.max(1).saturating_add(step.count.max(1)), 1);
        row.critical_seconds += step.critical_seconds;
        row.message.clone_from(&step.message);
    }
    folded
}
