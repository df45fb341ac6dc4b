//! The engine: routes facts to pods, keeps their deadlines, and hands out startups.
//!
//! Call [`Engine::handle`] for each fact and [`Engine::advance`] at each [`Engine::next_deadline`], then drain
//! [`Engine::poll_output`]. Deadlines fire at their own time however late the call, so the same facts at the
//! same times always give the same startups.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::evidence::{NodeEvidence, Pull};
use super::fact::{Fact, Source, What};
use super::image;
use super::moment::{Moment, SECOND, first_of};
use super::pod::{Pending, Pod, Standing};
use super::rules::Phase;
use super::startup::Startup;
use super::time::{Micros, Time};
use super::wants::{PodWants, Wants};

/// How long after a startup's end its sources get to deliver what they still have.
const SETTLING: Micros = Micros::millis(500);
/// How long facts are gathered before a startup under way is described again.
const BATCHING: Micros = Micros::millis(50);
/// How long a pod that is not in the API is remembered: it may be yet to come, or its last facts may.
const MEMORY: Micros = Micros::seconds(600);
/// The most pods that are remembered. Past it, those that are not in the API are forgotten first.
const POD_LIMIT: usize = 2048;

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
    /// Once for a startup, and last.
    Finished(Arc<Startup>),
}

impl Output {
    pub fn startup(&self) -> &Arc<Startup> {
        let (Self::Progress(startup) | Self::Stuck(startup) | Self::Finished(startup)) = self;
        startup
    }
}

#[derive(Debug)]
pub struct Engine {
    settings: Settings,
    began: Option<Time>,
    now: Time,
    node: NodeEvidence,
    pods: BTreeMap<String, Tracked>,
    deadlines: BTreeSet<(Time, String)>,
    outputs: VecDeque<Output>,
}

#[derive(Debug, Default)]
struct Tracked {
    pod: Pod,
    refresh: Option<Time>,
    finish: Option<Time>,
    forget: Option<Time>,
    /// Its entry among the engine's deadlines.
    deadline: Option<Time>,
    wants: Option<PodWants>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            began: None,
            now: Time::MIN,
            node: NodeEvidence::default(),
            pods: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            outputs: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, now: Time, fact: &Fact) {
        self.advance(now);
        let began = *self.began.get_or_insert(now);
        self.node.note(fact);
        match &fact.what {
            What::ImagePulled { image, bytes, slack } => {
                let image = image::canonical(image);
                let end = Moment::sharp(fact.at, fact.source).with_slack(*slack);
                self.node.note_pull(Pull { end, pod: self.longest_waiting_for(&image, fact.at), image, bytes: *bytes });
            }
            What::Claims(claims) => {
                for claim in claims {
                    for uid in &claim.pods {
                        self.update(uid, |pod| pod.evidence.note_claim(fact.at, claim));
                    }
                }
            }
            _ if !fact.pod.is_empty() => {
                let watching = self.node.is_up(Source::Pods);
                self.update(&fact.pod, |pod| pod.note(fact, began, watching));
            }
            _ => {}
        }
        if matches!(fact.what, What::ImagePulled { .. } | What::LeaseMade { .. } | What::LeaseGone { .. }) {
            for uid in self.node.awaiting_pull.keys().cloned().collect::<Vec<_>>() {
                self.update(&uid, |_| {});
            }
        }
    }

    /// Acts on every deadline up to `now`.
    pub fn advance(&mut self, now: Time) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now)
            && let Some((deadline, uid)) = self.deadlines.pop_first()
        {
            self.now = self.now.max(deadline);
            self.wake(&uid, now);
        }
        self.now = self.now.max(now);
    }

    /// Ends the input: finishes the startups that are over, and describes the rest as they stand.
    pub fn close(&mut self) {
        for uid in self.pods.keys().cloned().collect::<Vec<_>>() {
            if let Some(tracked) = self.pods.get_mut(&uid) {
                tracked.finish = tracked.finish.map(|_| self.now);
                tracked.refresh = Some(self.now);
            }
            self.wake(&uid, self.now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// What is due, as things for the sources to look at.
    pub fn wants(&self) -> Wants {
        Wants::gather(self.pods.iter().filter_map(|(uid, tracked)| Some((uid, tracked.wants.as_ref()?))))
    }

    /// The pods that it remembers.
    #[cfg(test)]
    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    fn update(&mut self, uid: &str, change: impl FnOnce(&mut Pod)) {
        if !self.pods.contains_key(uid) {
            if self.pods.len() >= POD_LIMIT && !self.make_room() {
                return;
            }
            self.pods.insert(uid.to_owned(), Tracked::default());
        }
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        change(&mut tracked.pod);
        let in_the_api = tracked.pod.spec.is_some() && tracked.pod.gone.is_none();
        tracked.forget = if in_the_api { None } else { tracked.forget.or(Some(self.now + MEMORY)) };
        if matches!(tracked.pod.standing, Standing::Starting(_)) {
            if tracked.pod.is_over() {
                tracked.finish.get_or_insert(self.now + SETTLING);
            } else if self.settings.progress {
                tracked.refresh = first_of([tracked.refresh, Some(self.now + BATCHING)]);
            }
        }
        self.schedule(uid);
    }

    fn make_room(&mut self) -> bool {
        let forgettable = |uid: &str| {
            self.pods.get(uid).is_some_and(|tracked| tracked.forget.is_some() && tracked.pod.start().is_none())
        };
        let oldest = self.deadlines.iter().find(|(_, uid)| forgettable(uid)).cloned();
        oldest.is_some_and(|entry| self.deadlines.remove(&entry) && self.pods.remove(&entry.1).is_some())
    }

    fn schedule(&mut self, uid: &str) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        let deadline = first_of([tracked.refresh, tracked.finish, tracked.forget, tracked.stuck_at(self.settings)]);
        if deadline != tracked.deadline {
            if let Some(old) = std::mem::replace(&mut tracked.deadline, deadline) {
                self.deadlines.remove(&(old, uid.to_owned()));
            }
            self.deadlines.extend(deadline.map(|deadline| (deadline, uid.to_owned())));
        }
    }

    /// `horizon` is the time that the engine is being advanced to.
    fn wake(&mut self, uid: &str, horizon: Time) {
        let Some(tracked) = self.pods.get_mut(uid) else { return };
        if let Some(old) = tracked.deadline.take() {
            self.deadlines.remove(&(old, uid.to_owned()));
        }
        let now = self.now;
        let reached = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        let forget = reached(tracked.forget);
        if forget && tracked.pod.start().is_some() {
            // A static pod whose mirror never came back.
            tracked.pod.evidence.status.deleted = first_of([tracked.pod.evidence.status.deleted, tracked.pod.gone]);
        }
        let (finish, stuck) = (reached(tracked.finish) || forget, reached(tracked.stuck_at(self.settings)));
        let refresh = reached(tracked.refresh) && !tracked.pod.is_over();
        tracked.refresh.take_if(|refresh| *refresh <= now);
        tracked.finish.take_if(|finish| *finish <= now);

        if let Some((mut startup, pending)) =
            (finish || stuck || refresh).then(|| tracked.pod.describe(uid, &self.node, now)).flatten()
        {
            self.node.awaiting_pull.remove(uid);
            if let Some(end) = startup.end {
                tracked.pod.settle(end);
                tracked.wants = None;
                self.outputs.push_back(Output::Finished(Arc::new(startup)));
            } else {
                if self.settings.progress {
                    tracked.wants = Some(PodWants::of(&startup, &pending, &tracked.pod.evidence));
                    self.node.awaiting_pull.extend(pull_requested(&pending).map(|since| (uid.to_owned(), since)));
                    // Running steps grow with no fact to say so; an old startup is in less of a hurry.
                    tracked.refresh = Some(horizon + Micros(startup.duration().0 / 20).clamp(SECOND, SECOND.times(10)));
                }
                if let (true, Standing::Starting(episode)) = (stuck, &mut tracked.pod.standing) {
                    startup.stuck = true;
                    startup.announced =
                        startup.steps.iter().filter(|step| step.end.is_some()).map(|step| step.id).collect();
                    episode.announced = Some(startup.announced.clone());
                }
                self.outputs.push_back(if stuck { Output::Stuck } else { Output::Progress }(Arc::new(startup)));
            }
        }
        if forget {
            self.pods.remove(uid);
        } else if finish {
            // Settling may have begun another startup.
            self.update(uid, |_| {});
        } else {
            self.schedule(uid);
        }
    }

    /// `namespace/name` of the pod whose pull of this image it most likely was.
    fn longest_waiting_for(&self, image: &str, at: Time) -> Option<String> {
        let starting = self.pods.values().filter(|tracked| matches!(tracked.pod.standing, Standing::Starting(_)));
        let waiting = starting.filter_map(|Tracked { pod, .. }| {
            let spec = pod.spec.as_ref()?;
            let created =
                |name: &str| pod.evidence.containers.get(name).and_then(|known| known.instances.all().first());
            let mut unborn = spec
                .containers
                .iter()
                .filter(|container| created(&container.name).is_none_or(|first| first.began > at));
            let since = pod.evidence.live_sandbox()?.running?.at;
            unborn.any(|container| image::canonical(&container.image) == image).then_some((since, spec))
        });
        waiting.min_by_key(|(since, _)| *since).map(|(_, spec)| format!("{}/{}", spec.namespace, spec.name))
    }
}

impl Tracked {
    fn stuck_at(&self, settings: Settings) -> Option<Time> {
        let Standing::Starting(episode) = &self.pod.standing else { return None };
        self.pod
            .start()
            .filter(|_| episode.announced.is_none() && !self.pod.is_over())
            .map(|start| start + settings.stuck_after)
    }
}

fn pull_requested(pending: &[Pending]) -> Option<Time> {
    pending.iter().filter(|pending| pending.phase == Phase::Pull).map(|pending| pending.since).min()
}
