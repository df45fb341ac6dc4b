//! The times at which all of a pod's containers had to start again.

use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::{Attempts, Evidence, StatusObservation};
use crate::lifecycle::fact::Source;
use crate::lifecycle::rules::exits::{AfterExit, after_exit};
use crate::lifecycle::rules::{Due, Wait, stopping};
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::startup::Trigger;
use crate::lifecycle::time::{Micros, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Restart {
    pub at: Bounds,
    pub trigger: Trigger,
}

impl Restart {
    /// The start of the pod attempt that it begins.
    pub fn due(&self, pod: &Evidence) -> Due {
        let shown = match self.trigger {
            Trigger::SandboxLost => &pod.status.sandbox_losses,
            Trigger::RestartAllContainers => &pod.status.restarts_of_all,
        };
        let noticed = times(shown).find(|&seen| seen >= self.at.best).map(StatusObservation::at);
        Due { noticed: noticed.map(|shown| pod.status.decided(shown)), ..Due::new(self.at, Wait::Teardown) }
    }
}

/// Those after `after`, in order.
pub fn since(spec: &PodSpec, pod: &Evidence, after: Time) -> Vec<Restart> {
    let mut restarts = lost_sandboxes(spec, pod);
    restarts.extend(triggering_exits(spec, pod));
    restarts.sort();
    // Containers that die as the pod is being stopped start no further attempt.
    let mut previous = after;
    restarts.retain(|restart| {
        let mut instances = pod.containers.values().flat_map(|container| container.instances.all());
        let mut sandboxes = pod.sandboxes.all().iter().filter(|sandbox| sandbox.seen.running.is_some());
        let between = |began: Time| previous < began && began <= restart.at.best;
        let relaunched =
            instances.any(|instance| between(instance.began)) || sandboxes.any(|sandbox| between(sandbox.began));
        let fresh =
            restart.at.best > previous && (relaunched || previous == after && !nothing_launched_since(pod, after));
        previous = if fresh { restart.at.best } else { previous };
        fresh
    });
    restarts
}

/// Whether `at` is the start of a pod attempt in which nothing has been launched yet.
fn nothing_launched_since(pod: &Evidence, at: Time) -> bool {
    pod.status.epoch == Some(at)
}

fn lost_sandboxes(spec: &PodSpec, pod: &Evidence) -> Vec<Restart> {
    let lost = |at: Bounds| Restart { at, trigger: Trigger::SandboxLost };
    let sandboxes = pod.sandboxes.all();
    if sandboxes.is_empty() && stopping::replaces_a_lost_sandbox(spec, true) {
        // A static pod's status also lacks a sandbox once its manifest is removed, and shows no deletion until later.
        let is_replaced = spec.mirror.is_none() || pod.status.shows_a_sandbox();
        return times(&pod.status.sandbox_losses)
            .filter(|_| is_replaced)
            .map(|seen| lost(pod.status.decided(StatusObservation::at(seen))))
            .collect();
    }
    // A sandbox also stops when its pod is over, so it is lost only once another follows.
    let replaced = sandboxes.iter().enumerate().filter_map(|(index, old)| {
        let new = sandboxes[index + 1..].iter().find(|new| new.was_seen_to_begin())?;
        let unseen_end = Bounds::around(new.began - Micros::SECOND, Micros::SECOND, Source::Inferred);
        // A list finds it stopped only after the next one has begun.
        let end = old.seen.stopped.map_or(unseen_end, |end| end.not_after(new.began - Micros(1)));
        (old.seen.running.is_some() || !old.was_seen_to_begin()).then_some(end)
    });
    replaced.map(lost).collect()
}

fn triggering_exits(spec: &PodSpec, pod: &Evidence) -> Vec<Restart> {
    let restart = |at: Bounds| Restart { at, trigger: Trigger::RestartAllContainers };
    let mut exits = Vec::new();
    for container in spec.containers.iter().filter(|container| !container.restart_rules.is_empty()) {
        let instances = pod.containers.get(&container.name).map_or(&[][..], |known| known.instances.all());
        let triggering = instances.iter().filter_map(|instance| instance.seen.exit.as_ref());
        let triggering =
            triggering.filter(|exit| after_exit(spec, container, Some(exit.code)) == AfterExit::RestartAll);
        exits.extend(triggering.map(|exit| restart(exit.at)));
    }
    // The status may skip the exit and show only the restart.
    let shown = times(&pod.status.restarts_of_all)
        .map(|seen| restart(Bounds::signal(seen, Source::Pods).or_at(seen - Micros::SECOND)));
    let runtime_shows_exits = pod.sources.contains(&Source::Containerd);
    exits.extend(shown.filter(|_| !runtime_shows_exits));
    exits
}

fn times(sightings: &Attempts<Time, ()>) -> impl Iterator<Item = Time> {
    sightings.all().iter().map(|sighting| sighting.began)
}
