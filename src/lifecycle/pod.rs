//! One pod over its life: which of its startups is under way, and when that one is over.

use std::sync::Arc;

use super::analysis::{advice, sli};
use super::assemble;
use super::evidence::{Coverage, Evidence, NodeEvidence, Shown, ready_until};
use super::fact::{Fact, Phase as PodPhase, PodStatus, Source, What};
use super::moment::{Moment, SECOND, first_of, keep_first};
use super::rules::{Milestone, Phase, Plan, Unit};
use super::spec::{PodSpec, Role};
use super::startup::{Outcome, Startup, StepId, TraceId};
use super::time::{Micros, Time};
use super::timeline::restarts::{self, Restart};
use super::timeline::{self, Scene};

#[derive(Debug, Default)]
pub struct Pod {
    pub spec: Option<Arc<PodSpec>>,
    pub evidence: Evidence,
    pub standing: Standing,
    /// When it left the API.
    pub gone: Option<Time>,
    /// Of its first startup.
    first_trace: Option<TraceId>,
    /// The latest status and its delivery. It may turn out to be of a startup that is not yet known of.
    latest: Option<(Time, PodStatus)>,
}

#[derive(Debug, Default)]
pub enum Standing {
    #[default]
    Unknown,
    Starting(Episode),
    /// Its latest startup ended then, or before the engine began.
    Settled {
        since: Time,
    },
}

/// The startup that is under way.
#[derive(Debug, Default)]
pub struct Episode {
    /// What began it, unless it is the pod's first.
    restart: Option<Restart>,
    /// Set once it has been reported as stuck: the steps that had finished by then.
    pub announced: Option<Vec<StepId>>,
}

/// A phase of a container, or an image volume's pull, that is due or under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    pub unit: Unit,
    pub phase: Phase,
    pub since: Time,
}

impl Pod {
    /// `stamped` is the fact before its times were converted. Ids are derived from that, as any agent sees it alike.
    pub fn note(&mut self, fact: &Fact, stamped: &Fact, coverage: &Coverage) {
        let settled = matches!(self.standing, Standing::Settled { .. });
        if fact.source == Source::Pods
            && let Some(since) = coverage.behind_since(Source::Pods, fact.at)
        {
            self.evidence.status.note_backlog(since, fact.at);
        }
        match &fact.what {
            What::Settled if matches!(self.standing, Standing::Unknown) => {
                self.standing = Standing::Settled { since: fact.at };
            }
            What::Announced(steps) => {
                if let Standing::Starting(episode) = &mut self.standing {
                    episode.announced = Some(steps.iter().copied().map(StepId).collect());
                }
            }
            What::Spec(spec) => self.note_spec(spec, stamped),
            What::Status(status) if self.latest.as_ref().is_none_or(|(seen, _)| *seen <= fact.at) => {
                self.latest = Some((fact.at, status.clone()));
            }
            What::PodGone => self.note_gone(fact.at),
            What::Warning(_) | What::Reported(_) | What::PortOpened { .. } if settled => return,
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
        let trace = || assemble::trace_id(&stamped.pod, received(as_stamped).unwrap_or(as_stamped.created));
        self.first_trace.get_or_insert_with(trace);
        let Some(known) = self.spec.replace(Arc::clone(spec)) else { return };
        if spec.mirror.is_none() {
            return;
        }
        // The same manifest was put back: a new pod under the old UID.
        let put_back = self.gone.take().is_some() && received(spec) > received(&known);
        if put_back && !matches!(self.standing, Standing::Starting(_)) {
            (self.standing, self.first_trace, self.latest) = (Standing::Unknown, Some(trace()), None);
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
        if matches!(self.standing, Standing::Settled { .. }) {
            self.evidence = Evidence::default();
        }
    }

    /// Decides whether a pod that is new to the engine is starting, or did so long ago.
    fn judge(&mut self, coverage: &Coverage) {
        let (Standing::Unknown, Some(spec), Some((_, status))) = (&self.standing, &self.spec, &self.latest) else {
            return;
        };
        let over = status.deleting || matches!(status.phase, PodPhase::Succeeded | PodPhase::Failed);
        if spec.mirror.is_some() && status.containers.is_empty() && !over {
            return;
        }
        let arrival = timeline::arrival(spec, &self.evidence).at;
        let runs = status.containers.iter().filter_map(|container| container.current.as_ref()?.started);
        let ran_before_it_arrived = spec.mirror.is_some() && runs.min().is_some_and(|second| second + SECOND < arrival);
        let began = coverage.began.unwrap_or(arrival);
        let has_been_ready = status.ready.is_some_and(|ready| ready.holds) || ready_until(status).is_some();
        let too_old = arrival < coverage.horizon.unwrap_or(began) && (over || has_been_ready);
        self.standing = if ran_before_it_arrived || too_old {
            Standing::Settled { since: began.max(arrival) }
        } else {
            Standing::Starting(Episode::default())
        };
    }

    pub fn can_start_again(&self) -> bool {
        self.gone.is_none() && self.evidence.status.deleted.is_none() && self.evidence.status.finished.is_none()
    }

    fn begin_again_if_restarted(&mut self) {
        let (Standing::Settled { since, .. }, Some(spec)) = (&self.standing, &self.spec) else { return };
        if self.can_start_again()
            && let Some(&restart) = restarts::since(spec, &self.evidence, *since).first()
        {
            self.evidence.begin_again(restart.moment.at);
            // After a gap the watch may have told of this startup's end before the runtime told of its beginning.
            if let Some((seen, status)) = self.latest.as_ref().filter(|(seen, _)| *seen > restart.moment.at) {
                self.evidence.status.note(*seen, status);
            }
            self.standing = Standing::Starting(Episode { restart: Some(restart), ..Episode::default() });
        }
    }

    /// When the startup under way began.
    pub fn start(&self) -> Option<Time> {
        let (Standing::Starting(episode), Some(spec)) = (&self.standing, &self.spec) else { return None };
        Some(episode.restart.map_or_else(|| timeline::creation(spec, &self.evidence), |restart| restart.moment).at)
    }

    /// Whether something has been seen that ends the startup under way.
    pub fn is_over(&self) -> bool {
        let status = &self.evidence.status;
        status.ready.is_some() || status.finished.is_some() || status.deleted.is_some()
    }

    /// Whether the watch told of the end only after a gap, so that the other sources may be behind too.
    pub fn ended_unheard(&self) -> bool {
        let status = &self.evidence.status;
        let untimed = [status.finished.as_ref().map(|finished| finished.0), status.deleted];
        let mut endings = untimed.into_iter().flatten().map(Shown::at).chain(status.ready);
        endings.any(|shown| status.overdue_since(shown).is_some())
    }

    fn ending(&self, spec: &PodSpec) -> Option<(Outcome, Moment)> {
        let status = &self.evidence.status;
        let ready = status.ready.map(|shown| shown.seen);
        let finished = status.finished.as_ref();
        let first = first_of([ready, finished.map(|finished| finished.0), status.deleted])?;
        let exactly = |at| Moment { at, slack: Micros::ZERO, source: Source::Pods };
        if let Some(shown) = status.ready.filter(|shown| shown.seen == first) {
            let end = status.overdue_since(shown).map_or(exactly(first), |_| status.decided(shown));
            return Some((Outcome::Ready, end.with_slack(status.ready_by.map_or(Micros::ZERO, |by| by.since(end.at)))));
        }
        // What has no time of its own, and went unheard, is put at the last that was seen of the pod.
        let delivery = status.overdue_since(Shown::at(first)).map_or(exactly(first), |since| {
            let at = self.evidence.last_sign.unwrap_or(since).within(since, first);
            Moment::inferred(at, first.since(at).max(at.since(since)))
        });
        let Some((_, succeeded, kubelets_reason, _)) = finished.filter(|_| status.deleted != Some(first)) else {
            return Some((Outcome::Deleted, delivery));
        };
        // Sidecars are stopped once the pod is over.
        let deciding =
            spec.containers.iter().filter(|container| container.role != Role::Sidecar && kubelets_reason.is_empty());
        let instances =
            deciding.filter_map(|container| self.evidence.containers.get(&container.name)?.instances.all().last());
        let exit = instances.filter_map(|instance| Some(instance.seen.exit.as_ref()?.moment.at)).max();
        let end = exit.map_or(delivery, |exit| exactly(exit.min(first)));
        Some((if *succeeded { Outcome::Completed } else { Outcome::Failed }, end))
    }

    /// The startup under way as of `now`, or as it ended, and what is due in it.
    pub fn describe(&self, uid: &str, node: &NodeEvidence, now: Time) -> Option<(Startup, Vec<Pending>)> {
        let (Standing::Starting(episode), Some(spec)) = (&self.standing, &self.spec) else { return None };
        let (pod, start) = (&self.evidence, self.start()?);
        let ending = self.ending(spec);
        let as_of = ending.map_or(now, |(_, end)| end.at).max(start);
        let plan = Plan::of(spec);
        let scene = Scene { uid, spec, pod, node, from: start, until: as_of, under_way: ending.is_none() };
        let rounds = timeline::rounds(&plan, &scene, episode.restart);

        let lanes = || plan.stages.iter().zip(rounds.last().map_or(&[][..], |round| &round.lanes));
        let pending = lanes().filter_map(|(stage, lane)| {
            lane.as_ref()?.pending.map(|(phase, since)| Pending { unit: stage.unit, phase, since })
        });
        let pending = pending.collect();
        let sandbox = lanes().find(|(stage, _)| stage.unit == Unit::Sandbox).and_then(|(_, lane)| lane.as_ref());
        let sandbox = sandbox.filter(|lane| !lane.steps.is_empty()).and_then(|lane| lane.reached(Milestone::Done));
        let sandbox_ready = sandbox.filter(|due| due.handover == timeline::Handover::AtOnce).map(|due| due.moment.at);

        let first_trace = self.first_trace?;
        let trace_id = episode.restart.map_or(first_trace, |restart| assemble::trace_id(uid, restart.moment.at));
        let outcome = ending.map_or(Outcome::Starting, |(outcome, _)| outcome);
        let advice = advice::give(spec, &plan, &rounds, outcome);
        let (mut steps, omitted_steps) = assemble::steps(&plan, trace_id, rounds, &pod.reported);
        if let Some((_, end)) = ending {
            let last = steps.iter_mut().filter(|step| step.end == Some(as_of));
            last.for_each(|step| step.uncertainty = step.uncertainty.max(end.slack));
        }
        let first = episode.restart.is_none();
        let measured = first && outcome == Outcome::Ready && sli::is_eligible(spec);
        let all_started = pod.status.all_started.filter(|&seen| pod.status.overdue_since(Shown::at(seen)).is_none());
        let sli = all_started.filter(|_| measured).map(|end| sli::measure(spec.created.min(start), end, &steps));
        let arrival = if first { timeline::arrival(spec, pod).at } else { start };
        let skew = spec.created.since(start);
        let startup = Startup {
            restart: episode.restart.map(|restart| (restart.trigger, first_trace)),
            ready_to_start_containers: sandbox_ready.map(|at| at.within(start, as_of)),
            sli,
            clock_skew: Some(skew).filter(|&skew| first && spec.mirror.is_none() && skew > Micros::ZERO),
            reconstructed: Some(arrival) < node.coverage.began || self.ended_unheard(),
            stuck: episode.announced.is_some(),
            announced: episode.announced.clone().unwrap_or_default(),
            sources: pod.sources.iter().copied().filter(|&source| source != Source::Inferred).collect(),
            steps,
            omitted_steps,
            advice,
            ..Startup::new(trace_id, uid, spec, outcome, start, as_of)
        };
        Some((startup, pending))
    }

    pub fn settle(&mut self, end: Time) {
        self.standing = Standing::Settled { since: end };
        self.evidence.forget_set_up();
        if self.gone.is_some() {
            self.evidence = Evidence::default();
        }
        self.begin_again_if_restarted();
    }
}
