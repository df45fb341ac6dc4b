//! When a pod's termination is over, and its trace.

use std::sync::Arc;

use super::pod::Pod;
use crate::lifecycle::analysis::stopping;
use crate::lifecycle::correlate::Node;
use crate::lifecycle::correlate::stop::Stop;
use crate::lifecycle::fact::Source;
use crate::lifecycle::rules::delays;
use crate::lifecycle::termination::{PodTermination, Termination};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::Outcome;

/// After a forced deletion the API tells no more, so the node is given this long beyond the grace period.
const AFTER_FORCE: Micros = Micros::seconds(30);

/// The termination as of `now`, or as it ended.
pub fn describe(uid: &str, pod: &Pod, node: &Node, now: Time) -> Option<Termination> {
    let (spec, startup, evidence) = (pod.spec.as_ref()?, pod.first_trace?, &pod.evidence);
    let (request, released) = (evidence.stop.request?, evidence.stop.released);
    let start = request.at.best;
    let stop = Stop { spec, pod: evidence, node, request, until: now };
    let done = || stop.operations().iter().try_fold(start, |last, it| Some(last.max(it.end?.best)));
    let end = if request.forced && evidence.stop.finished.is_none() {
        let given_up = now > start + request.grace + delays::MINIMAL_GRACE + AFTER_FORCE;
        let seen = if node.coverage.sees_runtime() { done() } else { released };
        seen.or(given_up.then(|| evidence.last_sign.unwrap_or(start)))
    } else {
        // What the watch tells after a gap has no time of its own, so the node's last step stands for it.
        let unheard = |at| node.coverage.behind_since(Source::Pods, at).is_some() && node.coverage.sees_runtime();
        released.map(|at| unheard(at).then(done).flatten().filter(|&done| done > start).map_or(at, |it| it.min(at)))
    };
    let until = end.unwrap_or(now).max(start);
    let outcome = if end.is_some() { Outcome::Stopped } else { Outcome::Stopping };
    let subject = PodTermination { uid: uid.to_owned(), spec: Arc::clone(spec), startup };
    let mut termination = Termination::new(subject, startup.of_termination(), outcome, start, until);
    termination.reconstructed = Some(start) < node.coverage.began
        || node.coverage.missed(Source::Pods, start, until.max(released.unwrap_or(until)));
    termination.sources = evidence.sources.iter().copied().filter(|&it| it != Source::Inferred).collect();
    let reporting = !request.forced && !termination.reconstructed && node.coverage.sees_runtime();
    stopping::complete(&mut termination, Stop { until, ..stop }.operations(), request.grace, reporting);
    Some(termination)
}
