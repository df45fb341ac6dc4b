//! Which directory is which claimed volume's. A directory bears the name of the PersistentVolume, and the pod's spec
//! only that of the claim.

use crate::lifecycle::evidence::{Evidence, VolumeEvidence};
use crate::lifecycle::spec::{PodSpec, Volume};

pub struct Pairing<'a> {
    /// What the kubelet calls the volume, if that is known.
    pub directory: Option<&'a str>,
    pub seen: Option<&'a VolumeEvidence>,
    /// If it could as well be another of the pod's claims: what to call it instead.
    pub stand_in: Option<String>,
}

pub fn pair<'a>(spec: &'a PodSpec, pod: &'a Evidence, volume: &'a Volume) -> Pairing<'a> {
    let named = |directory: Option<&'a str>, stand_in| Pairing {
        directory,
        seen: directory.and_then(|it| pod.volumes.get(it)),
        stand_in,
    };
    if let Some(directory) = known_directory(spec, pod, volume) {
        return named(Some(directory), None);
    }
    let unmatched = unmatched_claims(spec, pod);
    let Some(place) = unmatched.iter().position(|other| other.name == volume.name) else { return named(None, None) };
    let taken: Vec<_> = spec.volumes.iter().filter_map(|other| known_directory(spec, pod, other)).collect();
    let free: Vec<_> = pod.volumes.keys().map(String::as_str).filter(|directory| !taken.contains(directory)).collect();
    let directory = free.get(place).copied();
    let any_of_them = || Vec::from_iter(unmatched.iter().map(|it| &*it.name)).join(" or ");
    named(
        directory,
        (unmatched.len() > 1 && !free.is_empty()).then(|| directory.map_or_else(any_of_them, String::from)),
    )
}

/// The claimed volumes whose PersistentVolume is not known.
pub fn unmatched_claims<'a>(spec: &'a PodSpec, pod: &Evidence) -> Vec<&'a Volume> {
    spec.volumes.iter().filter(|it| takes_its_claim(spec, it) && known_directory(spec, pod, it).is_none()).collect()
}

/// A claim that several volumes name is set up once, under the last name.
pub fn takes_its_claim(spec: &PodSpec, volume: &Volume) -> bool {
    volume.claim.is_some() && spec.volumes.iter().rfind(|other| other.claim == volume.claim) == Some(volume)
}

/// A claimed volume's is known from a container's mounts, or from a look at the claim.
fn known_directory<'a>(spec: &PodSpec, pod: &'a Evidence, volume: &'a Volume) -> Option<&'a str> {
    let Some(claim) = &volume.claim else { return Some(&volume.name) };
    let by_mount = spec.containers.iter().find_map(|container| {
        let path = &container.claimed_mounts.iter().find(|mount| mount.volume == volume.name)?.path;
        let same = |other: &str| other.trim_end_matches('/') == path.trim_end_matches('/');
        Some(&pod.containers.get(&container.name)?.mounts.iter().find(|mount| same(&mount.path))?.volume)
    });
    by_mount.or(pod.bindings.get(claim).filter(|_| takes_its_claim(spec, volume))).map(String::as_str)
}
