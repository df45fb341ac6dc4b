//! The moments at which all of a pod's containers had to start again.

use crate::lifecycle::evidence::{Attempts, Evidence, Shown};
use crate::lifecycle::fact::Source;
use crate::lifecycle::moment::{Moment, SECOND};
use crate::lifecycle::rules::{self, AfterExit, Trigger};
use crate::lifecycle::spec::{PodSpec, RestartPolicy};
use crate::lifecycle::time::{Micros, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Restart {
    pub moment: Moment,
    pub trigger: Trigger,
}

impl Restart {
    /// When a status first showed that the kubelet knew.
    pub fn noticed(&self, pod: &Evidence) -> Option<Moment> {
        let shown = match self.trigger {
            Trigger::SandboxLost => &pod.status.sandbox_losses,
            Trigger::RestartAllContainers => &pod.status.restarts_of_all,
        };
        times(shown).find(|&seen| seen >= self.moment.at).map(|seen| pod.status.decided(Shown::at(seen)))
    }
}

/// Those after `after`, in order.
pub fn since(spec: &PodSpec, pod: &Evidence, after: Time) -> Vec<Restart> {
    let mut restarts = lost_sandboxes(spec, pod);
    restarts.extend(triggering_exits(spec, pod));
    restarts.sort();
    // Containers that die as the pod is being stopped start no further round.
    let mut previous = after;
    restarts.retain(|restart| {
        let mut instances = pod.containers.values().flat_map(|container| container.instances.all());
        let mut sandboxes = pod.sandboxes.all().iter().filter(|sandbox| sandbox.seen.running.is_some());
        let between = |began: Time| previous < began && began <= restart.moment.at;
        let relaunched =
            instances.any(|instance| between(instance.began)) || sandboxes.any(|sandbox| between(sandbox.began));
        let fresh = restart.moment.at > previous && (relaunched || previous == after && !stopping(pod, after));
        previous = if fresh { restart.moment.at } else { previous };
        fresh
    });
    restarts
}

/// Whether `at` is the start of a round in which nothing has been launched yet.
fn stopping(pod: &Evidence, at: Time) -> bool {
    pod.status.epoch == Some(at)
}

fn lost_sandboxes(spec: &PodSpec, pod: &Evidence) -> Vec<Restart> {
    let lost = |moment: Moment| Restart { moment, trigger: Trigger::SandboxLost };
    let sandboxes = pod.sandboxes.all();
    if sandboxes.is_empty() && spec.restart_policy != RestartPolicy::Never {
        return times(&pod.status.sandbox_losses).map(|seen| lost(pod.status.decided(Shown::at(seen)))).collect();
    }
    // A sandbox also stops when its pod is over, so it is lost only once another follows.
    let replaced = sandboxes.iter().enumerate().filter_map(|(index, old)| {
        let new = sandboxes[index + 1..].iter().find(|new| new.was_seen_to_begin())?;
        let unseen_end = Moment::inferred(new.began - SECOND, SECOND);
        // A list finds it stopped only after the next one has begun.
        let end = old.seen.stopped.map_or(unseen_end, |end| Moment { at: end.at.min(new.began - Micros(1)), ..end });
        (old.seen.running.is_some() || !old.was_seen_to_begin()).then_some(end)
    });
    replaced.map(lost).collect()
}

fn triggering_exits(spec: &PodSpec, pod: &Evidence) -> Vec<Restart> {
    let restart = |moment: Moment| Restart { moment, trigger: Trigger::RestartAllContainers };
    let mut exits = Vec::new();
    for container in spec.containers.iter().filter(|container| !container.restart_rules.is_empty()) {
        let instances = pod.containers.get(&container.name).map_or(&[][..], |known| known.instances.all());
        let triggering = instances.iter().filter_map(|instance| instance.seen.exit.as_ref());
        let triggering =
            triggering.filter(|exit| rules::after_exit(spec, container, exit.code) == AfterExit::RestartAll);
        exits.extend(triggering.map(|exit| restart(exit.moment)));
    }
    // The status may skip the exit and show only the restart.
    let shown =
        times(&pod.status.restarts_of_all).map(|seen| restart(Moment::sharp(seen, Source::Pods).with_slack(SECOND)));
    let runtime_shows_exits = pod.sources.contains(&Source::Containerd);
    exits.extend(shown.filter(|_| !runtime_shows_exits));
    exits
}

fn times(sightings: &Attempts<Time, ()>) -> impl Iterator<Item = Time> {
    sightings.all().iter().map(|sighting| sighting.began)
}
