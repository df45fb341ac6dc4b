//! The engine: routes facts to pods, keeps their deadlines, and hands out startups.
//!
//! Call [`Engine::handle`] for each fact and [`Engine::advance`] at each [`Engine::next_deadline`], then drain
//! [`Engine::poll_output`]. Deadlines fire at their own time however late the call, so the same facts at the
//! same times always give the same startups. Only when a pod is called stuck after a gap depends on the calls.

mod pod;
mod pod_wants;
mod pullers;
mod stopping;
mod table;
mod timescale;

use std::collections::VecDeque;
use std::sync::Arc;

use self::pod::{Pod, TrackingState};
use self::pod_wants::PodWants;
use self::table::{PodTable, Tracked};
use self::timescale::Timescale;
use super::analysis::after_ready;
use super::bounds::first_of;
use super::correlate::{Node, stop};
use super::evidence::{CATCHING_UP, Instance};
use super::fact::{Fact, Source, What};
use super::startup::Startup;
use super::termination::Termination;
use super::time::{Micros, Time};
use super::trace::Outcome;
use super::wants::Wants;

/// How long after a startup's end its sources get to deliver what they still have.
const SETTLING: Micros = Micros::millis(500);
/// The same once every fact that can be foreseen has come, and the node has been quiet for that long. A busy node's
/// sources are read in batches, which adds as much again.
const PROMPT_SETTLING: Micros = Micros::millis(150);
/// How long facts are gathered before a startup under way is described again.
const BATCHING: Micros = Micros::millis(50);
/// An older startup is refreshed on coarser ticks, which it shares with the others.
const SETTING_UP: Micros = Micros::seconds(3);
/// Up to this many pods start side by side without making the node busy.
const FEW: usize = 10;
/// What each further pod adds to those two: a busy node tells later, and should be spared the work.
const PER_POD: Micros = Micros::millis(30);
/// How long a pod that is not in the API is remembered: it may be yet to come, or its last facts may.
const MEMORY: Micros = Micros::seconds(600);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// A startup that takes longer is reported as stuck.
    pub stuck_after: Micros,
    /// Whether startups are described while they are under way. Nothing is wanted without it.
    pub progress: bool,
}

#[derive(Clone, Debug)]
pub enum Output {
    Progress(Arc<Startup>),
    /// Once for a startup, as it passes the deadline.
    Stuck(Arc<Startup>),
    /// Once for a startup, when it has ended.
    Finished(Arc<Startup>),
    /// At most once after that: the same startup, with the findings about a crash soon after Ready.
    Amended(Arc<Startup>),
}

impl Output {
    pub fn startup(&self) -> &Arc<Startup> {
        let (Self::Progress(startup) | Self::Stuck(startup) | Self::Finished(startup) | Self::Amended(startup)) = self;
        startup
    }
}

#[derive(Debug)]
pub struct Engine {
    settings: Settings,
    timescale: Timescale,
    now: Time,
    /// Until then the runtime is taken to be still telling of the past.
    backlog_until: Time,
    node: Node,
    pods: PodTable,
    outputs: VecDeque<Output>,
    terminations: VecDeque<Termination>,

    wants_changed: bool,
    closed: bool,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            timescale: Timescale::default(),
            now: Time::MIN,
            backlog_until: Time::MIN,
            node: Node::default(),
            pods: PodTable::new(settings.stuck_after),
            outputs: VecDeque::new(),
            terminations: VecDeque::new(),

            wants_changed: false,
            closed: false,
        }
    }

    pub fn handle(&mut self, now: Time, fact: &Fact) {
        match fact.what {
            What::ClockStepped { by } => return self.timescale.step(fact.at, by),
            What::Object(_) => return,
            _ => {}
        }
        let now = self.timescale.now(now);
        let (stamped, converted) = (fact, self.timescale.inward(fact, now));
        let fact = converted.as_ref().unwrap_or(fact);
        // A deadline that fell in a gap must be acted on knowing of the gap.
        let tells_of_a_gap = matches!(fact.what, What::Began { .. } | What::Stalled { .. });
        if !tells_of_a_gap {
            self.act_until(now);
        }
        self.node.coverage.note(fact, self.now, now);
        self.act_until(now);
        let bears_on_pulls = self.node.note(fact, now, |image| pullers::of(&self.pods, image, fact.at));
        if fact.source.is_runtime() && now.since(fact.at) > CATCHING_UP {
            self.backlog_until = now + Micros::SECOND;
        }
        if let What::Claims(claims) = &fact.what {
            for (claim, uid) in claims.iter().flat_map(|claim| claim.pods.iter().map(move |uid| (claim, uid))) {
                self.update(uid, |pod, _| pod.evidence.note_claim(fact.at, claim));
            }
        } else if !fact.pod.is_empty() {
            let other_pods = self.pods.on_time().saturating_sub(1) as u32;
            self.update(&fact.pod, |pod, node| pod.note(fact, stamped, &node.coverage, other_pods));
        }
        match &fact.what {
            What::Spec(spec) if spec.mirror.is_some() => self.find_predecessor(&fact.pod),
            What::NodeBoot(_) => self.wants_changed = true,
            _ => {}
        }
        if bears_on_pulls {
            for uid in self.node.awaiting_pull.keys().cloned().collect::<Vec<_>>() {
                self.update(&uid, |_, _| {});
            }
        }
    }

    /// Acts on every deadline up to `now`.
    pub fn advance(&mut self, now: Time) {
        self.act_until(self.timescale.now(now));
    }

    fn act_until(&mut self, now: Time) {
        while let Some((deadline, uid)) = self.pods.next_deadline().filter(|(deadline, _)| *deadline <= now).cloned() {
            self.now = self.now.max(deadline);
            self.wake(&uid, now);
        }
        self.now = self.now.max(now);
    }

    /// Ends the input: finishes the startups that are over, and describes the rest as they stand.
    pub fn close(&mut self) {
        (self.backlog_until, self.closed) = (Time::MIN, true);
        for uid in self.pods.all().map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            if let Some(tracked) = self.pods.get_mut(&uid) {
                tracked.finish = tracked.finish.map(|_| self.now);
                tracked.refresh = Some(self.now);
                tracked.stop_due = tracked.stop_due.map(|_| self.now);
            }
            self.wake(&uid, self.now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.pods.next_deadline().map(|(deadline, _)| *deadline + self.timescale.offset())
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// A termination under way, again and again, and then once as it ended.
    pub fn poll_termination(&mut self) -> Option<Termination> {
        self.terminations.pop_front()
    }

    /// What is due, as things for the sources to look at, if that has changed.
    pub fn poll_wants(&mut self) -> Option<Wants> {
        let pods = self.pods.all().filter_map(|(uid, tracked)| Some((uid, tracked.wants.as_ref()?)));
        std::mem::take(&mut self.wants_changed).then(|| Wants {
            stopping: self.pods.all().filter(|(_, it)| it.stop_due.is_some()).map(|(uid, _)| uid.clone()).collect(),
            node_boot: self.pods.starting().any(|(_, it)| it.pod.awaits_boot(&self.node)),
            ..PodWants::gather(pods, |image| self.is_in_use(image))
        })
    }

    /// How many more pods are starting than a node can start without slowing down.
    fn excess_starting_pods(&self) -> u32 {
        self.pods.on_time().saturating_sub(FEW) as u32
    }

    /// The same, with the pods that are stopping.
    pub fn excess_changing_pods(&self) -> u32 {
        (self.pods.on_time() + self.pods.stopping()).saturating_sub(FEW) as u32
    }

    /// The end of the pod's latest startup, if none is under way.
    pub fn settled_since(&self, uid: &str) -> Option<Time> {
        let TrackingState::Settled { since } = self.pods.get(uid)?.pod.state else { return None };
        Some(since + self.timescale.offset())
    }

    /// The latest time that it has been told, by the node's clock.
    pub fn clock(&self) -> Time {
        self.now + self.timescale.offset()
    }

    /// A pod that arrived before this is no news.
    pub fn horizon(&self) -> Option<Time> {
        self.node.coverage.horizon.map(|horizon| horizon + self.timescale.offset())
    }

    /// How many execs in this instance of a container have failed.
    pub fn failed_execs(&self, uid: &str, container: &str, id: &str) -> u32 {
        let known = self.pods.get(uid).and_then(|tracked| tracked.pod.evidence.containers.get(container));
        let instance = known.and_then(|known| known.instances.all().iter().find(|instance| instance.key == id));
        instance.map(|instance| &instance.seen).map_or(0, Instance::failed_execs)
    }

    pub fn remembers(&self, uid: &str) -> bool {
        self.pods.get(uid).is_some()
    }

    #[cfg(test)]
    pub fn pod_count(&self) -> usize {
        self.pods.all().count()
    }

    fn update(&mut self, uid: &str, change: impl FnOnce(&mut Pod, &Node)) {
        let delay = busy_delay(self.excess_starting_pods());
        let Some(tracked) = self.pods.admit(uid, &mut self.node.coverage.horizon) else { return };
        let was_undecided = tracked.pod.undecided().is_some();
        change(&mut tracked.pod, &self.node);
        if let Some(spec) = tracked.pod.undecided().filter(|_| self.settings.progress && !was_undecided) {
            (tracked.wants, self.wants_changed) = (Some(PodWants::of_undecided(spec)), true);
        } else if was_undecided && tracked.pod.undecided().is_none() && tracked.pod.start().is_none() {
            (tracked.wants, self.wants_changed) = (None, true);
        }
        let in_the_api = tracked.pod.spec.is_some() && tracked.pod.gone.is_none();
        tracked.forget = if in_the_api { None } else { tracked.forget.or(Some(self.now + MEMORY)) };
        if matches!(tracked.pod.state, TrackingState::Starting(_)) {
            if tracked.pod.is_over() {
                // A runtime that is polled slowly takes this as its cue for a last look.
                self.wants_changed |= tracked.finish.is_none() && tracked.wants.is_some() && self.node.polls_images();
                tracked.finish = finish_time(tracked, &self.node, self.now, delay);
                let lacks_evidence = tracked.pod.ended_unheard() || tracked.pod.awaits_boot(&self.node);
                if lacks_evidence && self.settings.progress && tracked.wants.is_none() {
                    tracked.wants = Some(PodWants::default());
                    self.wants_changed = true;
                }
            } else if self.settings.progress {
                let batching = if tracked.wants.is_some() { BATCHING + delay } else { BATCHING };
                tracked.refresh = first_of([tracked.refresh, Some(next_tick(self.now, batching))]);
            }
            tracked.just_ready = None;
        } else if let Some(amended) =
            tracked.just_ready.as_ref().and_then(|it| after_ready::amend(it, &tracked.pod.evidence))
        {
            tracked.just_ready = None;
            self.outputs.push_back(Output::Amended(self.timescale.outward(Arc::new(amended))));
        }
        if tracked.pod.is_stopping() {
            self.wants_changed |= tracked.stop_due.is_none();
            tracked.stop_due = first_of([tracked.stop_due, Some(next_tick(self.now, SETTLING))]);
        }
        tracked.pod.forget_if_gone(&self.node);
        self.pods.reindex(uid);
    }

    /// A static pod's new version has its name and another UID.
    fn find_predecessor(&mut self, uid: &str) {
        let Some(spec) = self.pods.get(uid).and_then(|tracked| tracked.pod.spec.clone()) else { return };
        let earlier = self.pods.all().filter_map(|(other, Tracked { pod, .. })| {
            let known = pod.spec.as_ref().filter(|it| it.mirror.is_some() && other != uid)?;
            let stopped = stop::sandbox_stopped(&pod.evidence, &self.node).or(pod.sandbox_stopped)?;
            (known.namespace == spec.namespace && known.name == spec.name).then_some((other.clone(), stopped))
        });
        let latest = earlier.max_by_key(|(_, stopped)| *stopped);
        self.update(uid, |pod, _| pod.evidence.predecessor = latest);
    }

    fn wake_termination(&mut self, uid: &str, until: Time) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        if tracked.stop_due.take_if(|due| *due <= self.now).is_none() {
            return;
        }
        let Some(mut termination) = stopping::describe(uid, &tracked.pod, &self.node, self.now) else { return };
        self.timescale.move_outward(&mut termination);
        match termination.end.map(|end| end - self.timescale.offset()) {
            Some(end) if self.now < end + SETTLING && !self.closed => tracked.stop_due = Some(end + SETTLING),
            Some(end) => {
                let known = Some(end).max(tracked.pod.evidence.stop.released);
                tracked.pod.stopped = true;
                tracked.pod.forget_if_gone(&self.node);
                self.wants_changed = true;
                // One whose end was known before the agent began was the last agent's to report.
                self.terminations.extend((known > self.node.coverage.began).then_some(termination));
            }
            None => {
                let pause = Micros(termination.duration().0 / 20).clamp(Micros::SECOND, Micros::seconds(8));
                tracked.stop_due = Some(next_tick(until + pause, SETTLING));
                termination.stuck = termination.duration() > self.settings.stuck_after;
                self.terminations.extend((self.settings.progress || self.closed).then_some(termination));
            }
        }
    }

    /// `until` is the time that the engine is being advanced to.
    fn wake(&mut self, uid: &str, until: Time) {
        self.wake_termination(uid, until);
        let excess = self.excess_starting_pods();
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        let now = self.now;
        let reached = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        if reached(tracked.stuck_at(self.settings.stuck_after))
            && self.node.coverage.missed(Source::Pods, now - CATCHING_UP, now)
        {
            // It may have become Ready unheard, and nobody should be paged for that.
            tracked.stuck_not_before = Some(until + CATCHING_UP);
        }
        if reached(tracked.finish) && now < self.backlog_until && tracked.pod.ended_unheard() {
            tracked.finish = Some(self.backlog_until);
        }
        let forget = reached(tracked.forget);
        if forget && tracked.pod.start().is_some() {
            // A static pod whose mirror never came back.
            tracked.pod.evidence.status.deleted = first_of([tracked.pod.evidence.status.deleted, tracked.pod.gone]);
        }
        let (finish, stuck) = (reached(tracked.finish) || forget, reached(tracked.stuck_at(self.settings.stuck_after)));
        let refresh = reached(tracked.refresh) && !tracked.pod.is_over();
        tracked.refresh.take_if(|refresh| *refresh <= now);
        tracked.finish.take_if(|finish| *finish <= now);
        if reached(tracked.probation_ends()) {
            tracked.just_ready = None;
        }

        if let Some((mut startup, due)) =
            (finish || stuck || refresh).then(|| tracked.pod.describe(uid, &self.node, now)).flatten()
        {
            self.node.awaiting_pull.remove(uid);
            self.node.pulling.remove(uid);
            if let Some(end) = startup.end {
                tracked.pod.settle(end);
                tracked.pod.forget_if_gone(&self.node);
                self.wants_changed |= tracked.wants.take().is_some();
                let startup = Arc::new(startup);
                tracked.just_ready = (startup.outcome == Outcome::Ready).then(|| Arc::clone(&startup));
                self.outputs.push_back(Output::Finished(self.timescale.outward(startup)));
            } else {
                if self.settings.progress {
                    let wants = Some(PodWants::of(&startup, &due, &tracked.pod.evidence, &self.node, excess));
                    self.wants_changed |= std::mem::replace(&mut tracked.wants, wants) != tracked.wants;
                    self.node.awaiting_pull.extend(due.pull_asked.map(|since| (uid.to_owned(), since)));
                    self.node.pulling.extend(pull_under_way(&startup).map(|pull| (uid.to_owned(), pull)));
                    // Running steps grow with no fact to say so; an old startup is in less of a hurry.
                    let pause = Micros(startup.duration().0 / 10).max(Micros::SECOND + busy_delay(excess).times(4));
                    let tick = if startup.duration() > SETTING_UP { pause.min(Micros::SECOND) } else { BATCHING };
                    tracked.refresh =
                        Some(next_tick(until + pause.min(Micros::SECOND.times(8)), tick + busy_delay(excess)));
                }
                if let (true, TrackingState::Starting(open)) = (stuck, &mut tracked.pod.state) {
                    startup.stuck = true;
                    startup.announced =
                        startup.steps.iter().filter(|step| step.end.is_some()).map(|step| step.id).collect();
                    open.announced = Some((now, startup.announced.clone()));
                }
                let output = if stuck { Output::Stuck } else { Output::Progress };
                self.outputs.push_back(output(self.timescale.outward(Arc::new(startup))));
            }
        }
        if forget {
            self.pods.remove(uid);
        } else if finish {
            // Settling may have begun another startup.
            self.update(uid, |_, _| {});
        } else {
            self.pods.reindex(uid);
        }
    }

    /// The kubelet removes no image that a container has been made from.
    fn is_in_use(&self, image: &str) -> bool {
        self.pods.all().any(|(_, Tracked { pod, .. })| {
            let made = |name| pod.evidence.containers.get(name).is_some_and(|known| !known.instances.all().is_empty());
            pod.spec.iter().flat_map(|spec| &spec.containers).any(|it| it.image == image && made(&it.name))
        })
    }
}

fn busy_delay(excess: u32) -> Micros {
    PER_POD.times(excess.into()).min(Micros::SECOND.times(2))
}

/// Pods that are described on the same ticks share one wake-up.
fn next_tick(after: Time, period: Micros) -> Time {
    let period = BATCHING.times(1 << (period.0 / BATCHING.0).max(1).ilog2());
    after + period - Micros(after.0.rem_euclid(period.0))
}

/// The pod as `namespace/name`, and the image that it is pulling.
fn pull_under_way(startup: &Startup) -> Option<(String, String)> {
    let pull = startup.steps.iter().find(|step| step.kind == super::kind::PULL && step.end.is_none())?;
    let spec = &startup.subject.spec;
    let image = &spec.containers.iter().find(|container| container.name == pull.subject)?.image;
    Some((format!("{}/{}", spec.namespace, spec.name), super::image::canonical(image)))
}

/// When to report a startup that is over. A later fact can only bring that forward. `delay` is the busy node's.
fn finish_time(tracked: &Tracked, node: &Node, now: Time, delay: Micros) -> Option<Time> {
    if tracked.pod.ended_unheard() {
        return tracked.finish.or(Some(now + CATCHING_UP));
    }
    let prompt = tracked.pod.complete_since(node).map(|since| (since + SETTLING).max(now + PROMPT_SETTLING));
    first_of([tracked.finish.or(Some(now + SETTLING + delay)), prompt.map(|at| at + delay.min(PROMPT_SETTLING))])
}
