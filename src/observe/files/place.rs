//! The layout of the node's directories: which are watched, and what an entry in each means.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::dating::{birth, born, changed};
use super::{Finding, documents};
use crate::lifecycle::fact::{BundleStage, VolumeStage, What};
use crate::lifecycle::time::{Micros, Time};
use crate::observe::volume_path::{is_built_in, plugin_name};

pub const CSI_DRIVERS: &str = "plugins/kubernetes.io/csi";
pub const PULL_INTENTS: &str = "image_manager/pulling";
const CHECKPOINT: &str = "dra_manager_state";
const VOLUME_DATA: &str = "vol_data.json";
/// Begins the name of the directory that CRI-O's image library makes for a pull.
const PULL_DIRECTORY: &str = "container_images_storage";
/// The kubelet's shortest back-off lies between two attempts at a volume, so an earlier write is the first one's.
const REWRITTEN: Micros = Micros::millis(400);

/// A watched directory. None is a volume or lies inside one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Kubelet,
    /// `pods`
    Pods,
    /// `pods/UID`
    Pod,
    /// `pods/UID/volumes`
    Volumes,
    /// `pods/UID/volumes/PLUGIN`
    VolumesOf(String),
    /// The last two again, for a pod that is stopping.
    Unmounts,
    UnmountsOf,
    /// `pods/UID/volumes/kubernetes.io~csi/NAME`, which holds the volume's mount point.
    CsiVolume(String),
    /// `pods/UID/volumeDevices`
    Devices,
    /// `pods/UID/volumeDevices/PLUGIN`
    DevicesOf(String),
    /// `pods/UID/plugins`
    Plugins,
    /// `pods/UID/plugins/kubernetes.io~empty-dir`
    Markers,
    /// `pods/UID/plugins/kubernetes.io~empty-dir/[wrapped_]NAME`
    Marker(String),
    /// `plugins/kubernetes.io/csi`
    CsiDrivers,
    /// `plugins/kubernetes.io/csi/DRIVER`, which holds a directory for each staged volume.
    CsiDriver,
    Logs,
    /// `NAMESPACE_NAME_UID` under the log root.
    PodLogs,
    /// A container's directory in that, which holds a log for each instance.
    ContainerLogs(String),
    /// The links to all containers' logs, named `POD_NAMESPACE_CONTAINER-ID.log`.
    LogLinks,
    Namespaces,
    CniResults,
    /// Holds a file for each sandbox, which lists its attachments.
    Multus,
    /// `image_manager/pulling`
    PullIntents,
    CrioPulls,
    /// CRI-O's `overlay-containers`, a directory in that by its id, and that one's `userdata`.
    CrioContainers,
    CrioContainer(String),
    Bundle(String),
}

impl Place {
    /// Its entries of interest are files with contents, which count once they have been written.
    pub fn holds_documents(&self) -> bool {
        matches!(self, Self::Kubelet | Self::CsiVolume(_) | Self::CniResults | Self::Multus)
    }

    /// After this entry it has nothing more to tell, and needs no watch.
    pub fn is_done_after(&self, name: &str) -> bool {
        matches!((self, name), (Self::Marker(_), _) | (Self::Bundle(_), "pidfile"))
    }

    /// The entry is news each time that it is written or replaced.
    pub fn is_rewritten(&self, name: &str) -> bool {
        matches!((self, name), (Self::Kubelet, CHECKPOINT) | (Self::CsiVolume(_), VOLUME_DATA) | (Self::PullIntents, _))
    }

    /// The pod that an entry belongs to, if its name says so.
    pub fn pod_in<'a>(&self, name: &'a str) -> Option<&'a str> {
        match self {
            Self::Pods => Some(name),
            Self::Logs => name.splitn(3, '_').nth(2),
            _ => None,
        }
    }

    /// What an entry is, if it is to be watched too.
    pub fn child(&self, name: &str) -> Option<Self> {
        Some(match (self, name) {
            (Self::Pods, _) => Self::Pod,
            (Self::Pod, "volumes") => Self::Volumes,
            (Self::Pod, "volumeDevices") => Self::Devices,
            (Self::Pod, "plugins") => Self::Plugins,
            (Self::Volumes, _) => Self::VolumesOf(plugin_name(name).to_owned()),
            (Self::VolumesOf(plugin), _) if plugin == "csi" => Self::CsiVolume(name.to_owned()),
            (Self::Unmounts, _) => Self::UnmountsOf,
            (Self::Devices, _) => Self::DevicesOf(plugin_name(name).to_owned()),
            (Self::Plugins, "kubernetes.io~empty-dir") => Self::Markers,
            (Self::Markers, _) => Self::Marker(name.strip_prefix("wrapped_").unwrap_or(name).to_owned()),
            (Self::CsiDrivers, _) if name != "volumeDevices" => Self::CsiDriver,
            (Self::Logs, _) if self.pod_in(name).is_some() => Self::PodLogs,
            (Self::PodLogs, _) => Self::ContainerLogs(name.to_owned()),
            (Self::CrioContainers, _) if is_an_id(name) => Self::CrioContainer(name.to_owned()),
            (Self::CrioContainer(id), "userdata") => Self::Bundle(id.clone()),
            _ => return None,
        })
    }

    /// What tells an entry from a later one of its name. Most have nothing, as a volume may be mounted on them.
    pub fn identity(&self, directory: &Path, name: &str) -> Option<SystemTime> {
        let file = || directory.join(name).symlink_metadata().ok();
        if self.is_rewritten(name) { file()?.modified().ok() } else { self.child(name).and_then(|_| birth(&file()?)) }
    }

    pub fn appeared(&self, directory: &Path, name: &str, pod: &str) -> io::Result<Vec<Finding>> {
        let path = &directory.join(name);
        let made = || born(path).unwrap_or_else(|| changed(directory));
        let found = |at, what| Finding { at, pod: pod.to_owned(), what };
        let begun = |plugin: &str| volume(name, VolumeStage::Begun { plugin: plugin.to_owned() });
        let what = match (self, name) {
            (Self::Kubelet, CHECKPOINT) => What::Claims(documents::claims(path)?),
            (Self::Pods, _) => What::PodDirectory,
            (Self::VolumesOf(plugin), _) if plugin == "csi" || is_built_in(plugin) => begun(plugin),
            // Remote storage is mounted on this very entry, where even a stat can hang.
            (Self::VolumesOf(plugin), _) => return Ok(vec![found(changed(directory), begun(plugin))]),
            // The kubelet renames a directory that it is about to empty.
            (Self::UnmountsOf, _) if !name.contains('~') => {
                return Ok(vec![found(changed(directory), volume(name, VolumeStage::Held))]);
            }
            (Self::CsiVolume(name), VOLUME_DATA) => {
                let (first, stages, latest) = (made(), documents::csi_volume(path)?, changed(path));
                let retried = (latest.since(first) > REWRITTEN).then_some((latest, VolumeStage::Retried));
                let stages = stages.into_iter().map(|stage| (first, stage)).chain(retried);
                return Ok(stages.map(|(at, stage)| found(at, volume(name, stage))).collect());
            }
            (Self::DevicesOf(plugin), _) => {
                let linked = made();
                let began = mapping_began(directory, name).map_or(linked, |began| began.min(linked));
                return Ok(vec![found(began, begun(plugin)), found(linked, volume(name, VolumeStage::Mounted))]);
            }
            (Self::Marker(name), "ready") => volume(name, VolumeStage::Mounted),
            (Self::CsiDriver, _) => What::StagingBegun { staging: name.to_owned() },
            (Self::Logs, _) if !pod.is_empty() => What::SandboxRequested,
            (Self::PodLogs, _) => What::ContainerRequested { name: name.to_owned() },
            // A rotated log has a time after `.log`.
            (Self::ContainerLogs(container), _) if name.ends_with(".log") => {
                What::ContainerLogMade { name: container.clone() }
            }
            (Self::LogLinks, _) if let Some((_, id)) = name.trim_end_matches(".log").rsplit_once('-') => {
                What::ContainerLogLinked { id: id.to_owned() }
            }
            (Self::Namespaces, _) => What::NamespaceMade { netns: name.to_owned() },
            (Self::CniResults, _) => {
                let network = documents::network(path)?;
                return Ok(network.map(|(pod, what)| Finding { at: made(), pod, what }).into_iter().collect());
            }
            (Self::Multus, _) if is_an_id(name) => {
                What::Attachments { sandbox: name.to_owned(), attachments: documents::attachments(path)? }
            }
            (Self::PullIntents, _) if let Some(intent) = pull_intent(name, false) => intent,
            (Self::CrioPulls, _) if name.starts_with(PULL_DIRECTORY) => {
                What::PullDirectory { name: name.to_owned(), removed: false }
            }
            (Self::CrioContainers, _) if is_an_id(name) => bundle(name, BundleStage::Made),
            (Self::Bundle(id), "config.json") => bundle(id, BundleStage::Configured),
            (Self::Bundle(id), "pidfile") => bundle(id, BundleStage::Created),
            _ => return Ok(Vec::new()),
        };
        Ok(vec![found(made(), what)])
    }

    pub fn vanished(&self, directory: &Path, name: &str, pod: &str) -> Option<Finding> {
        let what = match self {
            Self::VolumesOf(_) | Self::DevicesOf(_) | Self::UnmountsOf => volume(name, VolumeStage::Removed),
            Self::Namespaces => What::NamespaceRemoved { netns: name.to_owned() },
            // One that has been replaced is another pod's request, and has not ended.
            Self::PullIntents if !directory.join(name).exists() => pull_intent(name, true)?,
            Self::CrioPulls => What::PullDirectory { name: name.to_owned(), removed: true },
            _ => return None,
        };
        // A namesake that has taken its place is a better limit, and leaves the two in their order.
        let namesake = self.child(name).and_then(|_| born(&directory.join(name)));
        let at = namesake.map_or_else(|| changed(directory), |made| made - Micros(1));
        Some(Finding { at, pod: pod.to_owned(), what })
    }
}

/// A CSI block volume has a directory of its own from before it is staged, but only its link in
/// `devices` names the pod. A directory much older than the pod's was made for another pod.
fn mapping_began(devices: &Path, name: &str) -> Option<Time> {
    let (pod, kubelet) = (devices.ancestors().nth(2)?, devices.ancestors().nth(4)?);
    let made = born(&kubelet.join(CSI_DRIVERS).join("volumeDevices").join(name))?;
    (made >= born(pod)? - Micros::seconds(1)).then_some(made)
}

fn is_an_id(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn pull_intent(name: &str, ended: bool) -> Option<What> {
    Some(What::PullIntent { image: name.strip_prefix("sha256-").filter(|hash| is_an_id(hash))?.to_owned(), ended })
}

fn bundle(id: &str, stage: BundleStage) -> What {
    What::Bundle { id: id.to_owned(), stage }
}

pub fn volume(directory: &str, stage: VolumeStage) -> What {
    What::Volume { directory: directory.to_owned(), stage }
}
