//! Steps in the order of their rows: each parent, then its children.

use std::collections::HashMap;

use crate::api::Step;

/// Deeper steps are indented no further.
const DEPTH_LIMIT: usize = 3;

pub struct Row<'a> {
    pub step: &'a Step,
    /// The lines that tie it to its parent.
    pub branch: String,
    /// It or a step within it has a share of the critical path.
    pub critical: bool,
}

pub fn rows(steps: &[Step]) -> Vec<Row<'_>> {
    // Only an earlier step counts as a parent, so not even a damaged document makes a cycle.
    let mut index_of = HashMap::new();
    let mut children = vec![Vec::new(); steps.len()];
    let mut top = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        match index_of.get(&*step.parent_id).filter(|_| !step.parent_id.is_empty()) {
            Some(&parent) => Vec::push(&mut children[parent], index),
            None => top.push(index),
        }
        index_of.insert(&*step.id, index);
    }

    let mut critical = vec![false; steps.len()];
    for (index, step) in steps.iter().enumerate().rev() {
        critical[index] = step.critical_seconds > 0.0 || children[index].iter().any(|&child| critical[child]);
    }

    let mut rows = Vec::with_capacity(steps.len());
    let mut pending: Vec<_> = top.into_iter().rev().map(|index| (index, String::new(), String::new())).collect();
    while let Some((index, branch, trunk)) = pending.pop() {
        rows.push(Row { step: &steps[index], branch, critical: critical[index] });
        let trunk: String = trunk.chars().take(2 * (DEPTH_LIMIT - 1)).collect();
        for (from_last, &child) in children[index].iter().rev().enumerate() {
            let (fork, below) = if from_last == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
            pending.push((child, format!("{trunk}{fork}"), format!("{trunk}{below}")));
        }
    }
    rows
}
