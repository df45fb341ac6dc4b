//! A container's `volumeMounts`, as the runtime wants them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{PodSpec, Volume, VolumeMount};

use super::journal::Undo;
use super::{SUB_PATHS, SetUp, each, find_volume, given, hosts, lock, spec, sub_path, within};
use crate::drive::cri_wire::{Mount, MountPropagation};

impl SetUp {
    /// For a new instance of the container. An earlier instance's subPaths are bound afresh.
    pub fn mounts(&self, container: usize, pod_ip: &str) -> Result<Vec<Mount>> {
        let wanted = each(&self.instance.container(container).volume_mounts).enumerate();
        let mut mounts =
            wanted.map(|(index, mount)| self.mount(container, index, mount)).collect::<Result<Vec<_>>>()?;
        if !mounts.iter().any(|mount| Path::new(&mount.container_path) == Path::new(hosts::PATH)) {
            let path = self.directory.join("hosts");
            hosts::write(&path, &self.instance, pod_ip)?;
            mounts.push(Mount {
                container_path: hosts::PATH.to_owned(),
                host_path: path.display().to_string(),
                selinux_relabel: true,
                ..Mount::default()
            });
        }
        Ok(mounts)
    }

    fn mount(&self, container: usize, index: usize, mount: &VolumeMount) -> Result<Mount> {
        let volume = find_volume(spec(&self.instance.manifest)?, &mount.name)?;
        let root = lock(&self.volumes).get(&mount.name).cloned();
        let mut path = root.with_context(|| format!("the volume {:?} is not set up", mount.name))?;
        if let Some(sub_path) = wanted_sub_path(mount)? {
            let target = self.directory.join(SUB_PATHS).join(format!("{container}-{index}"));
            let found = sub_path::open(&path, &sub_path);
            let found = found.with_context(|| format!("subPath {sub_path:?} of the volume {:?}", mount.name))?;
            self.journal.record(Undo::Unmount(target.clone()))?;
            sub_path::bind(&found, &target)?;
            path = target;
        }
        Ok(Mount {
            container_path: Path::new("/").join(&mount.mount_path).display().to_string(),
            host_path: path.display().to_string(),
            readonly: mount.read_only == Some(true) || is_read_only(volume),
            // Only what podspan made is its to relabel.
            selinux_relabel: volume.host_path.is_none() && volume.csi.is_none(),
            propagation: propagation(mount)?.into(),
        })
    }
}

pub fn is_used(spec: &PodSpec, volume: &Volume) -> bool {
    let containers = each(&spec.init_containers).chain(&spec.containers);
    containers.flat_map(|container| each(&container.volume_mounts)).any(|mount| mount.name == volume.name)
}

fn wanted_sub_path(mount: &VolumeMount) -> Result<Option<PathBuf>> {
    let path = given(&mount.sub_path).map(within).transpose().context("subPath")?;
    Ok(path.filter(|path| path.file_name().is_some()))
}

fn is_read_only(volume: &Volume) -> bool {
    let Volume { config_map, secret, downward_api, projected, csi, .. } = volume;
    let is_from_manifest = config_map.is_some() || secret.is_some() || downward_api.is_some() || projected.is_some();
    is_from_manifest || csi.as_ref().is_some_and(|csi| csi.read_only == Some(true))
}

fn propagation(mount: &VolumeMount) -> Result<MountPropagation> {
    Ok(match given(&mount.mount_propagation) {
        None | Some("None") => MountPropagation::PropagationPrivate,
        Some("HostToContainer") => MountPropagation::PropagationHostToContainer,
        Some("Bidirectional") => MountPropagation::PropagationBidirectional,
        Some(other) => bail!("mountPropagation is {other:?}: use None, HostToContainer or Bidirectional"),
    })
}
