//! Whose pull it was. The runtime names only the image.

use super::pod::Pod;
use super::table::{PodTable, Tracked};
use crate::lifecycle::correlate::Pullers;
use crate::lifecycle::image;
use crate::lifecycle::spec::{Container, Role};
use crate::lifecycle::time::Time;

/// `image` is canonical, and its pull ended `at`.
pub fn of(pods: &PodTable, image: &str, at: Time) -> Pullers {
    let has_it = |container: &&Container| image::canonical(&container.image) == image;
    let waiting = pods.starting().filter_map(|(_, Tracked { pod, .. })| {
        let spec = pod.spec.as_ref()?;
        let created = |name: &str| pod.evidence.containers.get(name).and_then(|known| known.instances.all().first());
        let mut unborn = spec.containers.iter().filter(|it| created(&it.name).is_none_or(|first| first.began > at));
        let since = pod.evidence.live_sandbox()?.running?.best;
        unborn.find(has_it).map(|_| (since, spec))
    });
    let mut repeating = pods.all().filter(|(_, it)| it.pod.gone.is_none()).flat_map(|(uid, Tracked { pod, .. })| {
        let always = pod.spec.iter().flat_map(|spec| &spec.containers).filter(|it| it.always_pull);
        always.filter(has_it).filter(|container| may_be_launched(pod, container, at)).map(move |_| uid)
    });
    Pullers {
        longest_waiting: waiting.min_by_key(|(since, _)| *since).map(|(_, it)| format!("{}/{}", it.namespace, it.name)),
        only_repeating: repeating.next().filter(|_| repeating.next().is_none()).cloned(),
    }
}

fn may_be_launched(pod: &Pod, container: &Container, at: Time) -> bool {
    let known = pod.evidence.containers.get(&container.name);
    let latest = known.and_then(|known| known.instances.all().iter().rfind(|instance| instance.began <= at));
    latest.is_none_or(|it| it.seen.exit.as_ref().is_some_and(|exit| exit.code != 0 || container.role != Role::Init))
}
