//! What the API has shown of one pod that is starting or stopping.

use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::fact::Source;
use crate::lifecycle::object::{PodObject, Refusal};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::TraceId;
use crate::lifecycle::unschedulable;

/// The most gates, and the most changes of the scheduler's reason, that are kept for a pod.
const HISTORY: usize = 8;

#[derive(Debug)]
pub struct Pod {
    pub latest: PodObject,
    pub trace_id: TraceId,
    /// The latest time at which it can have been created, as an agent takes it.
    pub start: Bounds,
    /// How much longer than a second it took to appear. Validating webhooks run after `creationTimestamp` is set.
    pub admission: Micros,
    /// It was first seen in a list.
    pub rebuilt: bool,
    /// It was seen with no node, and that wait has yet to be reported.
    pub unreported: bool,
    pub stuck: bool,
    /// Each gate, and when it was lifted.
    pub gates: Vec<(String, Option<Bounds>)>,
    /// Each new reason for which no node fitted, with its latest sentence.
    pub refusals: Vec<(Bounds, Refusal)>,
    pub nominated: Option<(Time, String)>,
    /// When an autoscaler asked for a node for it, which one did, and what it asked for.
    pub scale_up: Option<(Time, String, String)>,
    pub bound: Option<Bounds>,
    pub ready: Option<Bounds>,
    /// With its grace period.
    pub deleted: Option<(Bounds, Micros)>,
    pub stopped: Option<Bounds>,
    pub gone: Option<Bounds>,
    pub changed: Time,
}

impl Pod {
    pub fn new(uid: &str, object: &PodObject, seen: Time, listed: bool) -> Self {
        let end_of_second = object.created + Micros::SECOND;
        let is_news = !listed && object.node.is_empty();
        let start = Bounds::signal(seen.min(end_of_second), Source::Pods).or_at(object.created);
        Self {
            latest: PodObject::default(),
            trace_id: TraceId::of(uid, object.created),
            // One that was Ready within its first second would otherwise begin after its end.
            start: if object.ready == Some(object.created) { start.moved_to(object.created) } else { start },
            admission: if is_news { seen.since(end_of_second) } else { Micros::ZERO },
            rebuilt: listed,
            unreported: object.node.is_empty(),
            stuck: false,
            gates: object.gates.iter().take(HISTORY).map(|gate| (gate.clone(), None)).collect(),
            refusals: Vec::new(),
            nominated: None,
            scale_up: None,
            bound: None,
            ready: None,
            deleted: None,
            stopped: None,
            gone: None,
            changed: seen,
        }
    }

    /// A pod that ceases to be Ready within `min_ready` has to begin that wait again.
    pub fn note(&mut self, object: &PodObject, seen: Time, listed: bool, min_ready: Micros) {
        // A change that has no time of its own happened, if it comes from a list, at some time since the last.
        let now = Bounds::signal(seen, Source::Pods).or_at(if listed { self.changed } else { seen });
        let dated = |second: Option<Time>| second.map_or(now, |second| Bounds::shown(second, seen));
        for (gate, lifted) in &mut self.gates {
            *lifted = lifted.or((!object.gates.contains(gate)).then_some(now));
        }
        if let Some(refusal) = object.unschedulable.as_ref().filter(|_| object.node.is_empty()) {
            let full = self.refusals.len() >= HISTORY;
            match self.refusals.last_mut() {
                Some((_, last)) if last.reason == refusal.reason || full => last.clone_from(refusal),
                // The condition keeps its time when only its reason changes, as it does when the last gate is lifted.
                None if listed && self.gates.is_empty() => {
                    self.refusals.push((dated(object.scheduled), refusal.clone()))
                }
                _ => self.refusals.push((now, refusal.clone())),
            }
        }
        if !object.nominated_node.is_empty() && self.nominated.as_ref().is_none_or(|it| it.1 != object.nominated_node) {
            self.nominated = Some((if listed { self.start.best } else { seen }, object.nominated_node.clone()));
        }
        if !object.node.is_empty() {
            self.bound.get_or_insert(dated(object.scheduled.or(Some(object.created))).not_before(self.start.best));
        }
        if object.ready.is_some() {
            self.ready.get_or_insert(dated(object.ready));
        } else if object.deletion.is_none() {
            self.ready.take_if(|ready| seen < ready.best + min_ready);
        }
        if let Some((requested, grace)) = object.deletion {
            self.deleted.get_or_insert((dated(Some(requested)), grace));
        }
        if object.finished || object.gone {
            self.stopped.get_or_insert(now);
        }
        if object.gone {
            self.deleted.get_or_insert((now, Micros::ZERO));
            self.gone.get_or_insert(now);
        }
        (self.latest, self.changed) = (object.clone(), seen);
    }

    pub fn has_no_node(&self) -> bool {
        self.bound.is_none() && self.deleted.is_none() && self.stopped.is_none()
    }

    pub fn is_stopping(&self) -> bool {
        self.deleted.is_some() && self.stopped.is_none()
    }

    /// When it ceased to wait for a node.
    pub fn wait_ended(&self) -> Option<Bounds> {
        self.bound.or(self.deleted.map(|(at, _)| at)).or(self.stopped)
    }

    /// Why it has no node, from [`unschedulable::all`].
    pub fn reason(&self) -> &'static str {
        match self.refusals.last() {
            _ if !self.latest.gates.is_empty() => unschedulable::GATED,
            Some((_, last)) => unschedulable::all().find(|it| *it == last.reason).unwrap_or(unschedulable::OTHER),
            None => unschedulable::UNTRIED,
        }
    }
}
