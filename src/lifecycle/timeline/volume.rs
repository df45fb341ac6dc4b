//! One volume's set-up: attach, mount and the walk that changes its files' owner.

use super::describe;
use super::lane::{Draft, Handover, Lane};
use super::scene::{Scene, Warned};
use crate::lifecycle::evidence::VolumeEvidence;
use crate::lifecycle::fact::Source;
use crate::lifecycle::moment::Moment;
use crate::lifecycle::spec::{FsGroupPolicy, Volume};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::{kind, reason};

/// Volumes are taken up together. One this much later than the rest has been through a back-off or an attach.
const LATE: Micros = Micros::millis(450);
/// The most by which one that is merely taken up in the volume manager's next pass is later.
const NEXT_PASS: Micros = Micros::millis(110);
const SAME_PASS: Micros = Micros::millis(60);

pub fn draw(lane: &mut Lane, scene: &Scene<'_>, volume: &Volume, later: Option<Time>) {
    let found = directory_of(scene, volume);
    let quoted = format!("\"{}\"", found.map_or(&volume.name, |(directory, _)| directory));
    let warned = scene.warned(|warning| {
        let about_volumes = ["FailedMount", "FailedMapVolume", "FailedAttachVolume"].contains(&&*warning.reason);
        // Until its directory is made, nothing tells the name of a claim's PersistentVolume.
        let unnamed = found.is_none() && volume.claim.is_some() && !names_an_inline_volume(scene, &warning.message);
        about_volumes && (unnamed || warning.message.contains(&quoted))
    });
    match found {
        Some((directory, seen)) => draw_attempts(lane, scene, volume, (directory, seen), warned, later),
        None if lane.handover == Handover::Unobserved && warned.is_none() => lane.pass(),
        None if leaves_no_trace(volume) && (warned.is_none() || later.is_some()) => {
            let at = Moment::inferred(lane.cursor.at, lane.cursor.slack + NEXT_PASS);
            lane.then(kind::VOLUME, &volume.name, Some(at));
            lane.finish(Handover::VolumePoll);
        }
        None if later.is_some() => lane.finish(Handover::Unobserved),
        None => {
            if !failed_before_directory(lane, volume, warned, scene.until) {
                let step = lane.then(kind::VOLUME, &volume.name, None);
                if volume.claim.is_some() && scene.until.since(step.start.at) > LATE {
                    step.part(kind::VOLUME_ATTACH, step.start, None);
                }
            } else {
                lane.wait_until(None);
            }
        }
    }
    for step in lane.steps.iter_mut().filter(|step| step.kind == kind::VOLUME) {
        describe::volume(step, volume, found);
    }
}

fn draw_attempts(
    lane: &mut Lane,
    scene: &Scene<'_>,
    volume: &Volume,
    (_, seen): (&String, &VolumeEvidence),
    warned: Option<Warned<'_>>,
    later: Option<Time>,
) {
    let Some(first) = seen.first_sign() else { return lane.finish(Handover::Unobserved) };
    let staged = seen.staging.as_deref().and_then(|staging| scene.node.staging_begun(staging));
    let staged = staged.filter(|at| (lane.cursor.earliest()..=first).contains(at));
    let mut begun = staged.unwrap_or(first);

    // An attempt that fails removes its directory.
    let begins = seen.begun.all();
    let mut failed = 0;
    for (index, attempt) in begins.iter().enumerate() {
        let next = begins.get(index + 1).map(|next| next.began);
        let before = next.or(seen.mounted).unwrap_or(Time::MAX);
        let Some(removed) = seen.removed.all().iter().find(|end| (attempt.began..before).contains(&end.began)) else {
            break;
        };
        let message = warned.unwrap_or_default().message;
        attempt_step(lane, volume, Moment::file(begun), Some(Moment::file(removed.began)));
        lane.back_off(&volume.name).fail(reason::classify(kind::VOLUME, message), message).count = attempt.count;
        failed += 1;
        match next.or(seen.mounted) {
            Some(next) => begun = next,
            None => return lane.wait_until(None),
        }
    }
    if failed == 0 {
        failed_before_directory(lane, volume, warned, begun);
    }

    // A mount that was found only afterwards is dated by what followed it.
    let mounted = seen
        .mounted
        .filter(|&at| Some(at) != scene.pod.sandbox_requested)
        .map(|at| {
            if found_late(scene, volume, begun, at) { Moment::inferred(at, at.since(begun)) } else { Moment::file(at) }
        })
        .or(later.map(|later| Moment::inferred(later, later.since(begun))));
    let walks = scene.spec.fs_group.is_some() && seen.plugin == "csi";
    let owned = seen.root_changed.filter(|&changed| walks && seen.mounted.is_some_and(|mounted| changed > mounted));
    let owned = owned.map(|changed| Moment::file(changed.min(later.unwrap_or(changed))));
    let walking = walks && owned.is_none() && later.is_none() && seen.root_changed.is_none();
    let step = attempt_step(lane, volume, Moment::file(begun), owned.or(mounted).filter(|_| !walking));
    if owned.is_some() || walking || !step.children.is_empty() {
        step.part(kind::VOLUME_MOUNT, Moment::file(begun), mounted);
    }
    if let Some(mounted) = mounted.filter(|_| owned.is_some() || walking) {
        let policy = if scene.spec.fs_group == Some(FsGroupPolicy::Always) { "Always" } else { "OnRootMismatch" };
        step.part(kind::VOLUME_OWNERSHIP, mounted, owned).set("podspan.volume.fs_group_change_policy", policy);
    }
    if step.end.is_some() {
        lane.finish(Handover::VolumePoll);
    }
}

/// Adds an attempt whose first sign on disk is at `begun`.
fn attempt_step<'a>(lane: &'a mut Lane, volume: &Volume, begun: Moment, end: Option<Moment>) -> &'a mut Draft {
    let delay = begun.at.since(lane.cursor.at);
    if lane.handover != Handover::AtOnce {
        return lane.work(kind::VOLUME, &volume.name, begun, end);
    }
    if volume.claim.is_some() && delay > LATE {
        let step = lane.then(kind::VOLUME, &volume.name, end);
        step.part(kind::VOLUME_ATTACH, step.start, Some(begun));
        return step;
    }
    if fetches_first(volume) {
        // It began with the others, or in a pass that shows nowhere, and made its directory once it had its content.
        lane.cursor = lane.cursor.with_slack(delay.max(NEXT_PASS));
    } else if delay > SAME_PASS {
        lane.handover = Handover::VolumePoll;
        return lane.work(kind::VOLUME, &volume.name, begun, end);
    } else {
        lane.cursor = lane.cursor.with_slack(delay);
    }
    lane.then(kind::VOLUME, &volume.name, end)
}

/// Adds the attempts that failed before they made a directory, if there were any by `until`.
fn failed_before_directory(lane: &mut Lane, volume: &Volume, warned: Option<Warned<'_>>, until: Time) -> bool {
    let late = until.since(lane.cursor.at) > LATE;
    // All but tokens are read from a cache that answers at once or fails, so lateness alone shows a failure.
    let cached = fetches_first(volume) && !volume.token && lane.handover == Handover::AtOnce;
    let failed = late && (warned.is_some() || cached);
    if failed {
        let Warned { count, message } = warned.unwrap_or_default();
        let step = lane.failed_unseen(kind::VOLUME, &volume.name, lane.cursor, NEXT_PASS);
        step.fail(reason::classify(kind::VOLUME, message), message).count = count.max(1);
    }
    failed
}

/// The mount table has no times, so a mount that was made in a gap is dated after it.
fn found_late(scene: &Scene<'_>, volume: &Volume, begun: Time, found: Time) -> bool {
    let leaves_a_marker = fetches_first(volume) || ["emptyDir", "downwardAPI"].contains(&&*volume.kind);
    !leaves_a_marker && scene.missed(Source::Files, begun, found)
}

fn leaves_no_trace(volume: &Volume) -> bool {
    ["hostPath", "image"].contains(&&*volume.kind)
}

fn fetches_first(volume: &Volume) -> bool {
    ["configMap", "secret", "projected"].contains(&&*volume.kind)
}

fn names_an_inline_volume(scene: &Scene<'_>, message: &str) -> bool {
    let mut inline = scene.spec.volumes.iter().filter(|volume| volume.claim.is_none());
    inline.any(|volume| message.contains(&format!("\"{}\"", volume.name)))
}

/// A claimed volume's directory bears the name of its PersistentVolume: found through a container's
/// mounts, or else by pairing off, in order, the claims and directories that are left.
fn directory_of<'a>(scene: &Scene<'a>, volume: &Volume) -> Option<(&'a String, &'a VolumeEvidence)> {
    let Scene { spec, pod, .. } = *scene;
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
        let mut unmatched = spec.volumes.iter().filter(|other| other.claim.is_some() && named(other).is_none());
        let place = unmatched.position(|other| other.name == volume.name)?;
        pod.volumes.iter().filter(|(directory, _)| !taken.contains(directory)).nth(place)
    })
}
