//! Turns the rounds of a timeline into one flat list of steps, with ids, attempts and shares.

use std::collections::HashMap;
use std::ops::Range;

use sha2::{Digest, Sha256};

use super::analysis::critical_path;
use super::fact::{ReportedStep, Source};
use super::kind;
use super::moment::Moment;
use super::rules::Plan;
use super::startup::{Step, StepId, TraceId, Value};
use super::time::{Micros, Time};
use super::timeline::{Draft, Round, confine};

/// The most steps in one startup. Past it, those that matter least to its length are counted and left out.
pub const STEP_LIMIT: usize = 400;

/// A static pod's UID is the same each time it starts, so the time is part of its identity.
pub fn trace_id(uid: &str, born: Time) -> TraceId {
    let digest = Sha256::new().chain_update(uid).chain_update(born.0.to_be_bytes()).finalize();
    TraceId(std::array::from_fn(|index| digest[index]))
}

/// FNV-1a: ids must be the same in every release, which the standard hasher does not promise.
pub fn step_id(trace: TraceId, kind: &str, subject: &str, attempt: u32) -> StepId {
    let parts: [&[u8]; 5] = [&trace.0, kind.as_bytes(), &[0], subject.as_bytes(), &attempt.to_be_bytes()];
    let hash = parts
        .into_iter()
        .flatten()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
    // Attempts differ in the last byte alone; spread that over the digits that people compare.
    StepId((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).max(1))
}

/// The steps sorted by start, and how many more there were.
pub fn steps(plan: &Plan, trace: TraceId, rounds: Vec<Round>, reported: &[(Time, ReportedStep)]) -> (Vec<Step>, u32) {
    let mut drafts = Vec::new();
    let mut reported = reported.iter().peekable();
    let last = rounds.len().saturating_sub(1);
    for (index, mut round) in rounds.into_iter().enumerate() {
        while let Some((start, step)) = reported.next_if(|(start, _)| *start < round.until || index == last) {
            drafts.extend(adopt(&mut round, *start, step));
        }
        drafts.extend(critical_path::mark(plan, &mut round));
        drafts.extend(round.lanes.into_iter().flatten().flat_map(|lane| lane.steps));
    }
    drafts.sort_by_key(|draft| draft.start.at);
    drop_twin_waits(&mut drafts);
    let omitted = limit(&mut drafts);

    let mut flat = Flattener { trace, attempts: HashMap::new(), steps: Vec::with_capacity(drafts.len() * 2) };
    drafts.into_iter().for_each(|draft| flat.add(draft, None));
    flat.steps.sort_by_key(|step| step.start);
    (flat.steps, omitted)
}

/// Puts a step from outside under the work that encloses it, or hands it back.
fn adopt(round: &mut Round, start: Time, reported: &ReportedStep) -> Option<Draft> {
    let moment = |at: Time| Moment { at, slack: Micros::ZERO, source: Source::Reported };
    let mut step = Draft::new("", &reported.subject, moment(start), Some(moment(reported.end)));
    step.kind = reported.kind.clone().into();
    step.attributes =
        reported.attributes.iter().map(|(key, text)| (key.clone().into(), Value::from(&**text))).collect();
    confine(&mut step, round.from, round.until, false);

    let (until, Range { start, end }) = (round.until, step.start.at..step.end_or(round.until));
    let candidates = round.lanes.iter_mut().flatten().flat_map(|lane| &mut lane.steps);
    let enclosing = candidates.filter(|parent| {
        let about_the_same =
            reported.subject.is_empty() || parent.subject.is_empty() || parent.subject == reported.subject;
        about_the_same && parent.start.at <= start && end <= parent.end_or(until)
    });
    match enclosing.min_by_key(|parent| parent.end_or(until).since(parent.start.at)) {
        Some(parent) => parent.children.push(step),
        None => return Some(step),
    }
    None
}

/// Units that are due together each draw the wait before them; it is one wait.
fn drop_twin_waits(drafts: &mut Vec<Draft>) {
    let shared = |draft: &Draft| kind::is_wait(&draft.kind) && draft.subject.is_empty();
    let mut kept: Vec<Draft> = Vec::with_capacity(drafts.len());
    for draft in drafts.drain(..) {
        let mut together = kept.iter_mut().rev().take_while(|other| other.start.at == draft.start.at);
        match together.find(|other| shared(&draft) && other.kind == draft.kind) {
            Some(twin) => {
                twin.critical = twin.critical + draft.critical;
                twin.end = twin.end.zip(draft.end).map(|(one, other)| one.max(other));
            }
            None => kept.push(draft),
        }
    }
    *drafts = kept;
}

/// Leaves out the least critical steps past the limit. One unexplained wait takes over their shares.
fn limit(drafts: &mut Vec<Draft>) -> u32 {
    let size = |draft: &Draft| 1 + draft.children.len();
    let total: usize = drafts.iter().map(size).sum();
    if total <= STEP_LIMIT {
        return 0;
    }
    let share = |draft: &Draft| draft.critical + draft.children.iter().map(|child| child.critical).sum();
    drafts.sort_by_key(|draft| std::cmp::Reverse((draft.end.is_none(), share(draft))));
    let mut room = STEP_LIMIT - 1;
    let fitting =
        drafts.iter().take_while(|draft| room.checked_sub(size(draft)).map(|left| room = left).is_some()).count();
    let omitted = drafts.split_off(fitting);
    if let Some(start) = omitted.iter().map(|draft| draft.start).min() {
        let end = omitted.iter().map(|draft| draft.end).reduce(|one, other| Some(one?.max(other?))).flatten();
        let critical = omitted.iter().map(share).sum();
        drafts.push(Draft { critical, ..Draft::new(kind::WAIT_UNEXPLAINED, "omitted steps", start, end) });
    }
    drafts.sort_by_key(|draft| draft.start.at);
    omitted.iter().map(size).sum::<usize>() as u32
}

struct Flattener {
    trace: TraceId,
    /// The attempts so far, by the id that stands for a kind and subject.
    attempts: HashMap<StepId, u32>,
    steps: Vec<Step>,
}

impl Flattener {
    fn add(&mut self, draft: Draft, parent: Option<StepId>) {
        let Draft { kind, subject, start, end, failure, count, critical, mut attributes, children } = draft;
        let earlier = self.attempts.entry(step_id(self.trace, &kind, &subject, 0)).or_default();
        let attempt = earlier.saturating_add(1);
        *earlier = earlier.saturating_add(count);
        if count > 1 {
            attributes.push(("podspan.attempts".into(), i64::from(count).into()));
        }
        let id = step_id(self.trace, &kind, &subject, attempt);
        self.steps.push(Step {
            id,
            parent,
            kind,
            subject,
            attempt,
            count,
            start: start.at,
            end: end.map(|end| end.at),
            failure,
            critical,
            source: end.unwrap_or(start).source,
            uncertainty: end.map_or(start.slack, |end| end.slack.max(start.slack)),
            attributes,
        });
        children.into_iter().for_each(|child| self.add(child, Some(id)));
    }
}
