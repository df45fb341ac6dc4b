//! One volume's set-up, from its directory and the mount table: attach, mount and the walk that changes its owner.

use super::pairing::{Pairing, pair, takes_its_claim};
use super::window::{Warnings, failed_unseen};
use super::{EvidenceWindow, lags};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::VolumeEvidence;
use crate::lifecycle::fact::{Source, Warning};
use crate::lifecycle::layout::Rest;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::delays::{CACHE_SYNC, VOLUME_BACKOFF, VOLUME_PASS};
use crate::lifecycle::rules::{Due, Wait};
use crate::lifecycle::spec::{FsGroupPolicy, Volume};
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
    let Pairing { directory, seen, stand_in } = pair(window.spec, window.pod, volume);
    let warnings = warnings_about(window, volume, directory);
    // A claim that got no directory is bound to a hostPath.
    let traceless =
        leaves_no_trace(volume) || (volume.claim.is_some() && followed.is_some() && window.is_up(Source::Files));
    let set_up = SetUp { window, volume, due, followed, warnings };
    let from_due = |end| Operation::new(kind::VOLUME, &volume.name, due.at, end);
    let mut operations = match seen.and_then(|seen| Some((seen, first_sign(window, seen)?))) {
        Some((seen, first)) => set_up.attempts(seen, first),
        None if due.wait == Wait::Unobserved && warnings.is_none() => return (Vec::new(), Rest::Nothing),
        None if traceless && (warnings.is_none() || followed.is_some()) => {
            let refused = set_up.failed_before(followed.unwrap_or(Time::MIN));
            let at = followed.filter(|_| refused.is_some()).map_or(due.at.best, |followed| followed - VOLUME_PASS);
            let at = Bounds::inferred(at).or_at(due.at.earliest).or_at(due.at.latest + VOLUME_PASS);
            refused.into_iter().chain([Operation::new(kind::VOLUME, &volume.name, at, Some(at))]).collect()
        }
        None if followed.is_some() => Vec::from_iter(set_up.failed_before(window.until)),
        None if volume.claim.is_some() && warnings.is_none() && is_held_up(window) => {
            return (Vec::new(), Rest::Nothing);
        }
        None => vec![set_up.failed_before(window.until).unwrap_or_else(|| {
            let mut running = from_due(None);
            if set_up.awaited_attach(window.until) {
                running.part(kind::VOLUME_ATTACH, due.at, None);
            }
            running
        })],
    };
    for operation in &mut operations {
        match &stand_in {
            Some(name) => {
                operation.subject.clone_from(name);
                operation.parts.iter_mut().for_each(|part| part.subject.clone_from(name));
            }
            None => _ = operation.describe_volume(volume, seen.and_then(|seen| seen.driver.as_deref())),
        }
        operation.set_known("k8s.persistentvolume.name", directory.filter(|_| volume.claim.is_some()));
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
        // A driver that wants its volume published again and again has the kubelet do so after the mount.
        let retries = seen.retried.all().iter().filter(|retry| seen.mounted.is_none_or(|at| retry.began < at));
        let mut begins: Vec<_> = seen.begun.all().iter().chain(retries).collect();
        begins.sort_by_key(|attempt| attempt.began);
        let mut failures = 0_u32;
        for (index, attempt) in begins.iter().enumerate() {
            let next = begins.get(index + 1).map(|next| next.began);
            failures = failures.saturating_add(attempt.count);
            let Some(end) = self.failure(seen, attempt.began, next, failures) else { break };
            let message = self.warnings.unwrap_or_default().message;
            let mut failed = self.attempt(begun, Some(end), operations.is_empty());
            failed.fail(reason::classify(kind::VOLUME, message), message).count = attempt.count;
            operations.push(failed);
            let Some(next) = next.or(seen.mounted) else { return operations };
            begun = next;
        }
        if operations.is_empty() && self.warnings.is_some_and(|warnings| warnings.latest <= begun) {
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

    /// When the attempt that `began` then failed, if it did, as failure number `count`. The kubelet removes its
    /// directory, unless the call timed out and so may yet succeed. Then only the retry or an Event shows the failure.
    fn failure(&self, seen: &VolumeEvidence, began: Time, next: Option<Time>, count: u32) -> Option<Bounds> {
        let during = began..next.or(seen.mounted).or(self.followed).unwrap_or(self.window.until);
        let removed =
            seen.removed.all().iter().find(|end| during.contains(&end.began)).map(|end| Bounds::file(end.began));
        let retry = next.filter(|next| seen.retried.all().iter().any(|retry| retry.began == *next));
        let backed_off = retry.map(|retry| {
            let failed = retry - VOLUME_BACKOFF.after(count) - Micros(VOLUME_PASS.0 / 2);
            Bounds::around(failed, VOLUME_PASS, Source::Inferred).not_before(began)
        });
        let is_open = next.is_none() && seen.mounted.is_none() && self.followed.is_none();
        let told = self.warnings.filter(|it| is_open && it.count >= count && it.latest > began);
        let half = Micros::millis(500);
        removed
            .or(backed_off)
            .or(told.map(|it| Bounds::around(it.latest + half, half, Source::Events).not_before(began)))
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

fn warnings_about<'a>(window: &EvidenceWindow<'a>, volume: &Volume, directory: Option<&str>) -> Option<Warnings<'a>> {
    let EvidenceWindow { spec, pod, .. } = *window;
    let of_volumes = |it: &Warning| ["FailedMount", "FailedMapVolume", "FailedAttachVolume"].contains(&&*it.reason);
    let names = |warning: &Warning, name: &str| warning.message.contains(&format!("for volume \"{name}\""));
    if let Some(directory) = directory {
        return window.warnings(|it| of_volumes(it) && names(it, directory));
    }
    // The Events that name no known volume go to the first claim that has no name yet, and are counted once.
    let known = || spec.volumes.iter().map(|it| &it.name).chain(pod.volumes.keys()).chain(pod.bindings.values());
    let warnings = window.warnings(|it| of_volumes(it) && !known().any(|name| names(it, name)))?;
    let mut unnamed = spec.volumes.iter().filter(|it| pair(spec, pod, it).directory.is_none());
    (unnamed.next() == Some(volume)).then_some(warnings)
}

/// These take no time either.
fn leaves_no_trace(volume: &Volume) -> bool {
    ["hostPath", "image"].contains(&&*volume.kind)
}

/// Whether some volume is known not to be ready. A claim that has no directory may then be waiting to be attached, or
/// be a hostPath that is long done.
fn is_held_up(EvidenceWindow { spec, pod, .. }: &EvidenceWindow<'_>) -> bool {
    let unseen = |it: &Volume| it.claim.is_none() && !leaves_no_trace(it) && !pod.volumes.contains_key(&it.name);
    pod.volumes.values().any(|seen| seen.mounted.is_none()) || spec.volumes.iter().any(unseen)
}
