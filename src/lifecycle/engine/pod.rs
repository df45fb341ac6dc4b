//! One pod over its life: which of its startups is under way, and when that one is over.

use std::sync::Arc;

use super::pod_wants::Pending;
use crate::lifecycle::analysis;
use crate::lifecycle::bounds::{Bounds, first_of, keep_first};
use crate::lifecycle::correlate::restarts::{self, Restart};
use crate::lifecycle::correlate::{self, EvidenceWindow, Node, stop};
use crate::lifecycle::evidence::{Coverage, Evidence, StatusObservation, ready_until};
use crate::lifecycle::fact::{ContainerStage, Fact, Phase as PodPhase, PodStatus, Source, What};
use crate::lifecycle::layout::{Ending, PodAttempt};
use crate::lifecycle::rules::{Due, Plan, Wait, exits};
use crate::lifecycle::spec::{Container, PodSpec, Probe};
use crate::lifecycle::startup::{PodStartup, Startup};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Outcome, StepId, TraceId};

#[derive(Debug, Default)]
pub struct Pod {
    pub spec: Option<Arc<PodSpec>>,
    pub evidence: Evidence,
    pub state: TrackingState,
    /// When it left the API.
    pub gone: Option<Time>,
    /// Its termination has been reported.
    pub stopped: bool,
    /// When its sandbox stopped, which a static pod's successor asks after the rest is forgotten.
    pub sandbox_stopped: Option<Bounds>,
    /// Of its first startup.
    pub first_trace: Option<TraceId>,
    /// The latest status and its delivery. It may turn out to be of a startup that is not yet known of.
    latest: Option<(Time, PodStatus)>,
}

#[derive(Debug, Default)]
pub enum TrackingState {
    #[default]
    Unknown,
    Starting(OpenStartup),
    /// Its latest startup ended then, or before the engine began.
    Settled {
        since: Time,
    },
}

/// The startup that is under way.
#[derive(Debug, Default)]
pub struct OpenStartup {
    /// What began it, unless it is the pod's first.
    restart: Option<Restart>,
    /// Set once it has been reported as stuck: when, and the steps that had finished by then.
    pub announced: Option<(Time, Vec<StepId>)>,
}

impl Pod {
    /// `stamped` is the fact before its times were converted. Ids are derived from that, as any agent sees it alike.
    pub fn note(&mut self, fact: &Fact, stamped: &Fact, coverage: &Coverage, other_pods: u32) {
        let settled = matches!(self.state, TrackingState::Settled { .. });
        if fact.source == Source::Pods {
            self.evidence.other_pods = self.evidence.other_pods.max(other_pods);
            if let Some(since) = coverage.behind_since(Source::Pods, fact.at) {
                self.evidence.status.note_backlog(since, fact.at);
            }
        }
        match &fact.what {
            What::Settled if matches!(self.state, TrackingState::Unknown) => {
                self.state = TrackingState::Settled { since: fact.at };
            }
            What::Announced(steps) => {
                if let TrackingState::Starting(open) = &mut self.state {
                    open.announced = Some((fact.at, steps.iter().copied().map(StepId).collect()));
                }
            }
            What::Spec(spec) => self.note_spec(spec, stamped),
            What::Status(status) if self.latest.as_ref().is_none_or(|(seen, _)| *seen <= fact.at) => {
                self.latest = Some((fact.at, status.clone()));
            }
            What::PodGone => self.note_gone(fact.at),
            What::Warning(_) | What::Reported(_) | What::PortOpened { .. } | What::Listeners(_) if settled => return,
            What::Container { stage: ContainerStage::Usage(_), .. } if settled => return,
            _ => {}
        }
        self.evidence.note(fact);
        self.judge(coverage);
        if settled
            && matches!(
                fact.what,
                What::Status(_) | What::Sandbox { .. } | What::NetworkReady { .. } | What::Container { .. }
            )
        {
            self.begin_again_if_restarted();
        }
    }

    fn note_spec(&mut self, spec: &Arc<PodSpec>, stamped: &Fact) {
        let What::Spec(as_stamped) = &stamped.what else { return };
        let received = |spec: &PodSpec| spec.mirror.as_ref().and_then(|mirror| mirror.received);
        let trace = || TraceId::of(&stamped.pod, received(as_stamped).unwrap_or(as_stamped.created));
        self.first_trace.get_or_insert_with(trace);
        let Some(known) = self.spec.replace(Arc::clone(spec)) else { return };
        if spec.mirror.is_none() {
            return;
        }
        // The same manifest was put back: a new pod under the old UID.
        let put_back = self.gone.take().is_some() && received(spec) > received(&known);
        if put_back && !matches!(self.state, TrackingState::Starting(_)) {
            (self.state, self.first_trace, self.latest) = (TrackingState::Unknown, Some(trace()), None);
            (self.evidence.stop, self.stopped) = Default::default();
            self.evidence.put_back = true;
        } else {
            self.spec = Some(known);
        }
    }

    fn note_gone(&mut self, at: Time) {
        keep_first(&mut self.gone, at);
        // Anyone may delete a mirror; the static pod goes on, and the kubelet makes another.
        let mirror = self.spec.as_ref().is_some_and(|spec| spec.mirror.is_some());
        if !(mirror && self.evidence.live_sandbox().is_some()) {
            keep_first(&mut self.evidence.status.deleted, at);
        }
    }

    /// Drops the evidence of a pod that is gone, once nothing more is to be reported of it.
    pub fn forget_if_gone(&mut self, node: &Node) {
        if self.gone.is_some() && matches!(self.state, TrackingState::Settled { .. }) && !self.is_stopping() {
            self.sandbox_stopped = stop::sandbox_stopped(&self.evidence, node).or(self.sandbox_stopped);
            // A static pod that is put back may have its directory before its mirror.
            let directory = self.evidence.directory.filter(|&made| Some(made) > self.gone);
            self.evidence = Evidence { directory, ..Evidence::default() };
        }
    }

    pub fn is_stopping(&self) -> bool {
        !self.stopped
            && self.evidence.stop.request.is_some()
            && self.spec.as_ref().is_some_and(|it| it.mirror.is_none())
    }

    /// A static pod that may be starting: its mirror has no status yet.
    pub fn undecided(&self) -> Option<&PodSpec> {
        let waits = matches!(self.state, TrackingState::Unknown) && self.gone.is_none();
        self.spec.as_deref().filter(|spec| waits && spec.mirror.is_some())
    }

    /// Whether it waited long enough to be scheduled for the node's own start to matter, and that is not yet known.
    pub fn awaits_boot(&self, node: &Node) -> bool {
        let waited = |spec: &PodSpec| correlate::arrival(spec, &self.evidence).best.since(spec.created);
        node.boot.is_none()
            && self.spec.as_ref().is_some_and(|spec| spec.mirror.is_none() && waited(spec) > Micros::seconds(3))
    }

    /// Decides whether a pod that is new to the engine is starting, or did so long ago.
    fn judge(&mut self, coverage: &Coverage) {
        let (TrackingState::Unknown, Some(spec), Some((_, status))) = (&self.state, &self.spec, &self.latest) else {
            return;
        };
        let over = status.deleting || matches!(status.phase, PodPhase::Succeeded | PodPhase::Failed);
        if spec.mirror.is_some() && status.containers.is_empty() && !over {
            return;
        }
        let arrival = correlate::arrival(spec, &self.evidence).best;
        let runs = status.containers.iter().filter_map(|container| container.current.as_ref());
        // The first status of a manifest that was put back may still show the containers that stopped with it.
        let runs = runs.filter(|run| !(self.evidence.put_back && run.exit.is_some())).filter_map(|run| run.started);
        let ran_before_it_arrived =
            spec.mirror.is_some() && runs.min().is_some_and(|second| second + Micros::SECOND < arrival);
        let began = coverage.began.unwrap_or(arrival);
        let has_been_ready = status.ready.is_some_and(|ready| ready.holds) || ready_until(status).is_some();
        let too_old = arrival < coverage.horizon.unwrap_or(began) && (over || has_been_ready);
        self.state = if ran_before_it_arrived || too_old {
            TrackingState::Settled { since: began.max(arrival) }
        } else {
            TrackingState::Starting(OpenStartup::default())
        };
    }

    pub fn can_start_again(&self) -> bool {
        self.gone.is_none() && self.evidence.status.deleted.is_none() && self.evidence.status.finished.is_none()
    }

    fn begin_again_if_restarted(&mut self) {
        let (TrackingState::Settled { since, .. }, Some(spec)) = (&self.state, &self.spec) else { return };
        if self.can_start_again()
            && let Some(&restart) = restarts::since(spec, &self.evidence, *since).first()
        {
            self.evidence.begin_again(restart.at.best);
            // After a gap the watch may have told of this startup's end before the runtime told of its beginning.
            if let Some((seen, status)) = self.latest.as_ref().filter(|(seen, _)| *seen > restart.at.best) {
                self.evidence.status.note(*seen, status);
            }
            self.state = TrackingState::Starting(OpenStartup { restart: Some(restart), ..OpenStartup::default() });
        }
    }

    /// When the startup under way began.
    pub fn start(&self) -> Option<Time> {
        let (TrackingState::Starting(open), Some(spec)) = (&self.state, &self.spec) else { return None };
        Some(open.restart.map_or_else(|| correlate::creation(spec, &self.evidence), |restart| restart.at).best)
    }

    /// Whether something has been seen that ends the startup under way.
    pub fn is_over(&self) -> bool {
        let status = &self.evidence.status;
        status.ready.is_some() || status.finished.is_some() || status.deleted.is_some()
    }

    /// The node's last sign of it, if it is Ready, nothing has failed, and the node has shown each container's start and
    /// what each probe waited for.
    pub fn complete_since(&self, node: &Node) -> Option<Time> {
        let (spec, evidence) = (self.spec.as_ref()?, &self.evidence);
        let is_complete = |container: &Container| {
            let Some(known) = evidence.containers.get(&container.name) else { return false };
            let [only] = known.instances.all() else { return false };
            let last_exec = only.seen.execs.all().last().and_then(|exec| exec.seen.as_ref());
            let is_shown = |probe: Probe| match probe.handler.port() {
                Some(port) => evidence.ports.contains_key(&port) || !node.coverage.is_up(Source::Ports),
                None => last_exec.is_some_and(|end| end.code == 0),
            };
            let mut probes = [container.startup_probe, container.readiness_probe].into_iter().flatten();
            only.seen.started_in_cri && known.waiting.all().is_empty() && probes.all(is_shown)
        };
        let went_well = evidence.status.ready.is_some() && evidence.warnings.is_empty() && !self.awaits_boot(node);
        evidence.last_sign.filter(|_| went_well && spec.containers.iter().all(is_complete))
    }

    /// Whether the watch told of the end only after a gap, so that the other sources may be behind too.
    pub fn ended_unheard(&self) -> bool {
        let status = &self.evidence.status;
        let untimed = [status.finished.as_ref().map(|finished| finished.seen), status.deleted];
        let mut endings = untimed.into_iter().flatten().map(StatusObservation::at).chain(status.ready);
        endings.any(|shown| status.overdue_since(shown).is_some())
    }

    fn ending(&self, spec: &PodSpec) -> Option<(Outcome, Bounds)> {
        let status = &self.evidence.status;
        let finished = status.finished.as_ref();
        let first = first_of([status.ready.map(|shown| shown.seen), finished.map(|it| it.seen), status.deleted])?;
        let exactly = |at| Bounds::around(at, Micros::ZERO, Source::Pods);
        if let Some(shown) = status.ready.filter(|shown| shown.seen == first) {
            let end = status.overdue_since(shown).map_or(exactly(first), |_| status.decided(shown));
            return Some((Outcome::Ready, end.or_at(status.ready_by.unwrap_or(end.best))));
        }
        // What has no time of its own, and went unheard, is put at the last that was seen of the pod.
        let delivery = status.overdue_since(StatusObservation::at(first)).map_or(exactly(first), |since| {
            Bounds::inferred(self.evidence.last_sign.unwrap_or(since).within(since, first)).or_at(since).or_at(first)
        });
        let Some(finished) = finished.filter(|_| status.deleted != Some(first)) else {
            return Some((Outcome::Deleted, delivery));
        };
        let last_exit = |index: usize| {
            let last = self.evidence.containers.get(&spec.containers[index].name)?.instances.all().last()?;
            last.seen.exit.as_ref().map(|exit| (exit.at.best, exit.code))
        };
        // The phase says how it ended, and the exits say when, unless the kubelet itself ended it.
        let by_exits = exits::outcome(spec, last_exit).filter(|_| finished.reason.is_empty());
        let end = by_exits.map_or(delivery, |(_, at)| exactly(at.min(first)));
        Some((if finished.succeeded { Outcome::Completed } else { Outcome::Failed }, end))
    }

    /// The startup under way as of `now`, or as it ended, and what is due in it.
    pub fn describe(&self, uid: &str, node: &Node, now: Time) -> Option<(Startup, Pending)> {
        let (TrackingState::Starting(open), Some(spec)) = (&self.state, &self.spec) else { return None };
        let (pod, start, first_trace, plan) = (&self.evidence, self.start()?, self.first_trace?, &Plan::of(spec));
        let (outcome, end) = self.ending(spec).unzip();
        let (outcome, as_of) = (outcome.unwrap_or(Outcome::Starting), end.map_or(now, |end| end.best).max(start));
        let whole = EvidenceWindow { uid, spec, plan, pod, node, from: start, until: as_of, under_way: end.is_none() };
        let attempts = attempts(whole, open.restart, Ending::of(outcome));
        let pending = Pending::of(attempts.last()?);

        let trace_id = open.restart.map_or(first_trace, |restart| TraceId::of(uid, restart.at.best));
        let arrival = open.restart.map_or_else(|| correlate::arrival(spec, pod).best, |_| start);
        let skew = spec.created.since(start);
        let subject = PodStartup {
            uid: uid.to_owned(),
            spec: Arc::clone(spec),
            restart: open.restart.map(|restart| (restart.trigger, first_trace)),
            clock_skew: Some(skew).filter(|&it| open.restart.is_none() && spec.mirror.is_none() && it > Micros::ZERO),
            ..PodStartup::default()
        };
        let mut startup = Startup::new(subject, trace_id, outcome, start, as_of);
        let stalled = node.coverage.stalled(Source::Inferred, arrival, as_of);
        startup.reconstructed = Some(arrival) < node.coverage.began || stalled || self.ended_unheard();
        startup.sources = pod.sources.iter().copied().filter(|&source| source != Source::Inferred).collect();
        // The SLI is defined by the watch, so a status out of a backlog does not count.
        let started = |index: usize| {
            let seen = pod.containers.get(&spec.containers[index].name)?.first_shown_started?;
            pod.status.overdue_since(StatusObservation::at(seen)).is_none().then_some(seen)
        };
        let given_up = pod.status.finished.as_ref().map(|end| (&*end.reason, &*end.message));
        let sources_down = Source::OF_THE_NODE.into_iter().filter(|&it| !node.coverage.is_up(it)).collect();
        let sources_broken =
            Source::OF_THE_NODE.into_iter().filter(|&it| node.coverage.was_broken_by(it, as_of)).collect();
        let around = analysis::Circumstances { given_up, sources_down, sources_broken };
        analysis::complete(&mut startup, plan, attempts, &pod.reported, &around, started);
        for step in startup.steps.iter_mut().filter(|step| step.end == Some(as_of)) {
            step.uncertainty = step.uncertainty.max(end.map_or(Micros::ZERO, Bounds::uncertainty));
        }
        if let Some((at, announced)) = &open.announced {
            startup.mark_announced(*at, announced);
        }
        Some((startup, pending))
    }

    pub fn settle(&mut self, end: Time) {
        self.state = TrackingState::Settled { since: end };
        self.evidence.forget_set_up();
        self.begin_again_if_restarted();
    }
}

/// The attempts in a startup that `trigger` began, or in the pod's first. The window spans all of it.
fn attempts(whole: EvidenceWindow<'_>, trigger: Option<Restart>, ending: Ending) -> Vec<PodAttempt> {
    let EvidenceWindow { spec, plan, pod, .. } = whole;
    let mut later = restarts::since(spec, pod, whole.from);
    later.retain(|restart| restart.at.best < whole.until);
    let begins = [trigger].into_iter().chain(later.iter().copied().map(Some));
    let cuts = later.iter().map(|restart| Some(restart.at.best)).chain([None]);
    let attempt = |(restart, cut): (Option<Restart>, Option<Time>)| {
        let start = restart.map_or_else(|| Due::new(correlate::creation(spec, pod), Wait::None), |it| it.due(pod));
        // The kubelet may have been a little quicker than the watch.
        let from = if restart.is_some() { start.at.best } else { start.at.best - Micros::SECOND };
        let (until, ending) = cut.map_or((whole.until, ending), |cut| (cut, Ending::Interrupts));
        let window = EvidenceWindow { from, until, under_way: ending == Ending::UnderWay, ..whole };
        let placed = PodAttempt::lay_out(plan, start, restart.map(|restart| restart.trigger), &window);
        placed.close(plan, until, ending, pod.other_pods)
    };
    begins.zip(cuts).map(attempt).collect()
}
