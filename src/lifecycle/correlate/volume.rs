//! One volume's set-up, from its directory and the mount table: attach, mount and the walk that changes its owner.

use super::window::{Warnings, failed_unseen};
use super::{EvidenceWindow, lags};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::VolumeEvidence;
use crate::lifecycle::fact::{Source, Warning};
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::delays::{CACHE_SYNC, VOLUME_BACKOFF, VOLUME_PASS};
use crate::lifecycle::rules::{Due, Wait};
use crate::lifecycle::spec::{FsGroupPolicy, PodSpec, Volume};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// A directory within this long of the first was made in the same pass of the volume manager.
const SAME_PASS: Micros = Micros::millis(60);

struct SetUp<'a> {
    window: &'a EvidenceWindow<'a>,
    volume: &'a Volume,
    /// When the pod's first volume was taken up, or, if no source shows volumes, when the pod arrived.
    due: Due,
    followed: Option<Time>,
    warnings: Option<Warnings<'a>>,
}

pub fn operations(
    window: &EvidenceWindow<'_>,
    volume: &Volume,
    due: Due,
    followed: Option<Time>,
) -> (Vec<Operation>, Rest) {
    let found = directory_of(window, volume);
    let warnings = warnings_about(window, volume, found.map(|(directory, _)| directory));
    let set_up = SetUp { window, volume, due, followed, warnings };
    let from_due = |end| Operation::new(kind::VOLUME, &volume.name, due.at, end);
    let mut operations = match found.and_then(|(_, seen)| Some((seen, first_sign(window, seen)?))) {
        Some((seen, first)) => set_up.attempts(seen, first),
        None if due.wait == Wait::Unobserved && warnings.is_none() => return (Vec::new(), Rest::Nothing),
        // These leave no trace, and take no time.
        None if ["hostPath", "image"].contains(&&*volume.kind) && (warnings.is_none() || followed.is_some()) => {
            let refused = set_up.failed_before(followed.unwrap_or(Time::MIN));
            let at = followed.filter(|_| refused.is_some()).map_or(due.at.best, |followed| followed - VOLUME_PASS);
            let at = Bounds::inferred(at).or_at(due.at.earliest).or_at(due.at.latest + VOLUME_PASS);
            refused.into_iter().chain([Operation::new(kind::VOLUME, &volume.name, at, Some(at))]).collect()
        }
        None if followed.is_some() => Vec::from_iter(set_up.failed_before(window.until)),
        None => vec![set_up.failed_before(window.until).unwrap_or_else(|| {
            let mut running = from_due(None);
            if set_up.awaited_attach(window.until) {
                running.part(kind::VOLUME_ATTACH, due.at, None);
            }
            running
        })],
    };
    for operation in &mut operations {
        let persistent = found.filter(|_| volume.claim.is_some()).map(|(directory, _)| directory.as_str());
        operation.describe_volume(volume, found.and_then(|(_, seen)| seen.driver.as_deref()));
        operation.set_known("k8s.persistentvolume.name", persistent);
    }
    (operations, Rest::Awaited)
}

/// A volume's own directory, or the staging directory that came before it.
pub fn first_sign(window: &EvidenceWindow<'_>, seen: &VolumeEvidence) -> Option<Time> {
    let first = seen.first_sign()?;
    let staged = seen.staging.as_deref().and_then(|staging| *window.node.stagings.get(staging)?);
    Some(staged.filter(|at| (window.pod.directory.unwrap_or(window.from)..first).contains(at)).unwrap_or(first))
}

impl SetUp<'_> {
    fn attempts(&self, seen: &VolumeEvidence, first: Time) -> Vec<Operation> {
        let (mut operations, mut begun) = (Vec::new(), first);
        // An attempt that fails removes its directory.
        let begins = seen.begun.all();
        for (index, attempt) in begins.iter().enumerate() {
            let next = begins.get(index + 1).map(|next| next.began).or(seen.mounted);
            let during = attempt.began..next.or(self.followed).unwrap_or(self.window.until);
            let Some(removed) = seen.removed.all().iter().find(|end| during.contains(&end.began)) else { break };
            let message = self.warnings.unwrap_or_default().message;
            let mut failed = self.attempt(begun, Some(Bounds::file(removed.began)), operations.is_empty());
            failed.fail(reason::classify(kind::VOLUME, message), message).count = attempt.count;
            operations.push(failed);
            let Some(next) = next else { return operations };
            begun = next;
        }
        if operations.is_empty() {
            operations.extend(self.failed_before(begun));
        }

        let EvidenceWindow { spec, pod, .. } = *self.window;
        // A mount that was found only afterwards is dated by what followed it.
        let sometime = |by: Time| Bounds::inferred(by).or_at(begun);
        let has_a_marker =
            self.volume.is_from_the_cache() || ["emptyDir", "downwardAPI", "projected"].contains(&&*self.volume.kind);
        let mounted = seen.mounted.filter(|&at| Some(at) != pod.sandbox_requested).map(|at| match has_a_marker {
            true => Bounds::file(at),
            false if self.window.missed(Source::Files, begun, at) => sometime(at),
            false => Bounds::file(at).or_at(at + lags::PLUGIN_START.longest(self.window.set_up_gauge())),
        });
        let mounted = mounted.or(self.followed.map(sometime));
        let walks = spec.fs_group.is_some() && seen.plugin == "csi";
        let owned = seen.root_changed.filter(|&changed| walks && seen.mounted.is_some_and(|at| changed > at));
        let owned = owned.map(|changed| Bounds::file(changed.min(self.followed.unwrap_or(changed))));
        let walked = owned.is_some() || (walks && self.followed.is_none() && seen.root_changed.is_none());
        let mut last = self.attempt(begun, if walked { owned } else { mounted }, operations.is_empty());
        if walked || !last.parts.is_empty() {
            last.part(kind::VOLUME_MOUNT, Bounds::file(begun), mounted);
        }
        if let Some(mounted) = mounted.filter(|_| walked) {
            let policy = if spec.fs_group == Some(FsGroupPolicy::Always) { "Always" } else { "OnRootMismatch" };
            last.part(kind::VOLUME_OWNERSHIP, mounted, owned).set("podspan.volume.fs_group_change_policy", policy);
        }
        operations.push(last);
        operations
    }

    /// An attempt whose first sign on disk is at `begun`.
    fn attempt(&self, begun: Time, end: Option<Bounds>, first: bool) -> Operation {
        let (due, gauge) = (self.due.at, self.window.set_up_gauge());
        let own = lags::VOLUME_DIRECTORY.before(Bounds::file(begun), gauge);
        let delay = begun.since(due.best);
        let attached = first && self.awaited_attach(begun);
        let start = match () {
            // A token is requested before its directory is made, and an API server that is coming back is slow.
            () if !first && self.volume.token => own.or_at(due.earliest),
            () if !first || self.due.wait == Wait::Unobserved => own,
            // The kubelet reads each claim before it takes up the volumes that follow.
            () if self.volume.token && self.window.spec.volumes.iter().any(|it| it.claim.is_some()) => due.or_at(begun),
            // A request that takes this long may have been several, whose Events were not read.
            () if self.volume.token && delay > self.window.lateness() => due.or_at(begun),
            () if attached || self.volume.token => due,
            // It fetches its content before it makes its directory. Past that limit, it cannot have been one attempt.
            () if self.volume.is_from_the_cache() && delay < CACHE_SYNC + self.window.lateness() => {
                if delay > SAME_PASS { due.or_at(begun) } else { due }
            }
            () if self.volume.is_from_the_cache() => own.or_at(due.earliest),
            () if delay < SAME_PASS => due.or_at(own.best),
            () => own,
        };
        let mut attempt = Operation::new(kind::VOLUME, &self.volume.name, start, end);
        if attached {
            attempt.part(kind::VOLUME_ATTACH, due, Some(Bounds::file(begun)));
        }
        attempt
    }

    /// A claimed volume is taken up once the kubelet has read its claim, and a later one waited to be attached.
    fn awaited_attach(&self, until: Time) -> bool {
        takes_its_claim(self.window.spec, self.volume) && until.since(self.due.at.best) > self.window.lateness()
    }

    /// The attempts that an Event shows to have failed by `until`, before they made a directory.
    fn failed_before(&self, until: Time) -> Option<Operation> {
        let had_time = until.since(self.due.at.earliest) > VOLUME_BACKOFF.after(1);
        let Warnings { count, message, .. } = self.warnings.filter(|_| had_time)?;
        let mut failed = failed_unseen(kind::VOLUME, &self.volume.name, self.due.at, self.due.at.latest + VOLUME_PASS);
        failed.fail(reason::classify(kind::VOLUME, message), message).count = count;
        Some(failed)
    }
}

/// A claim that several volumes name is set up once, under the last name.
fn takes_its_claim(spec: &PodSpec, volume: &Volume) -> bool {
    volume.claim.is_some() && spec.volumes.iter().rfind(|other| other.claim == volume.claim) == Some(volume)
}

fn warnings_about<'a>(
    window: &EvidenceWindow<'a>,
    volume: &Volume,
    directory: Option<&String>,
) -> Option<Warnings<'a>> {
    let of_volumes = |it: &Warning| ["FailedMount", "FailedMapVolume", "FailedAttachVolume"].contains(&&*it.reason);
    let names = |warning: &Warning, name: &str| warning.message.contains(&format!("for volume \"{name}\""));
    if directory.is_some() || volume.claim.is_none() {
        return window.warnings(|it| of_volumes(it) && names(it, directory.unwrap_or(&volume.name)));
    }
    // Until its directory is made, nothing tells the name of a claim's PersistentVolume. So the Events that name no
    // known volume go to the first such claim, and are counted once.
    let known = || window.spec.volumes.iter().map(|it| &it.name).chain(window.pod.volumes.keys());
    let warnings = window.warnings(|it| of_volumes(it) && !known().any(|name| names(it, name)))?;
    let mut unnamed = window.spec.volumes.iter().filter(|it| it.claim.is_some() && directory_of(window, it).is_none());
    (unnamed.next() == Some(volume)).then_some(warnings)
}

/// A claimed volume's directory bears the name of its PersistentVolume: found through a container's
/// mounts, or else by pairing off, in order, the claims and directories that are left.
fn directory_of<'a>(window: &EvidenceWindow<'a>, volume: &Volume) -> Option<(&'a String, &'a VolumeEvidence)> {
    let EvidenceWindow { spec, pod, .. } = *window;
    if volume.claim.is_none() {
        return pod.volumes.get_key_value(&volume.name);
    }
    let by_mount = |volume: &Volume| {
        spec.containers.iter().find_map(|container| {
            let path = &container.claimed_mounts.iter().find(|mount| mount.volume == volume.name)?.path;
            let same = |other: &str| other.trim_end_matches('/') == path.trim_end_matches('/');
            let mount = pod.containers.get(&container.name)?.mounts.iter().find(|mount| same(&mount.path))?;
            pod.volumes.get_key_value(&mount.volume)
        })
    };
    by_mount(volume).or_else(|| {
        let named = |volume: &Volume| by_mount(volume).map(|(directory, _)| directory);
        let taken: Vec<&String> = spec
            .volumes
            .iter()
            .filter_map(|other| other.claim.as_ref().map_or(Some(&other.name), |_| named(other)))
            .collect();
        let mut unmatched = spec.volumes.iter().filter(|other| takes_its_claim(spec, other) && named(other).is_none());
        let place = unmatched.position(|other| other.name == volume.name)?;
        pod.volumes.iter().filter(|(directory, _)| !taken.contains(directory)).nth(place)
    })
}
