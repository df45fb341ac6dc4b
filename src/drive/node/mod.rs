//! What a pod needs from the node before its sandbox: volumes and devices.
//!
//! A pod's directory holds `volumes/NAME`, `subpaths/`, `hosts` and the [`journal`].

mod csi;
mod dra;
mod files;
mod host_path;
mod hosts;
mod journal;
mod mounts;
mod ownership;
mod plugins;
mod source;
mod sub_path;
mod tear_down;
#[cfg(test)]
mod tests;
mod tmpfs;
mod wire;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{PodSpec, Volume};

use self::journal::{Journal, Undo};
use self::ownership::Ownership;
pub use self::plugins::Plugins;
use self::source::Source;
pub use self::tear_down::{remove_tree, tear_down};
use super::manifest::{Instance, Manifest};
use crate::lifecycle::driven::order::Answer;
use crate::lifecycle::key;
use crate::system::sync::lock;

const VOLUMES: &str = "volumes";
const SUB_PATHS: &str = "subpaths";

/// One pod's set-up. Its methods may run side by side, and be called again after a failure.
pub struct SetUp {
    instance: Arc<Instance>,
    plugins: Arc<Plugins>,
    /// Absolute, since the runtime and the plugins are given paths in it.
    directory: PathBuf,
    journal: Journal,
    /// Where each volume that is ready lies.
    volumes: Mutex<BTreeMap<String, PathBuf>>,
    /// Those of each claim that is prepared.
    devices: Mutex<BTreeMap<String, Vec<wire::dra::Device>>>,
}

impl SetUp {
    /// Refuses, by field path, what this node cannot set up. It changes nothing.
    pub async fn check(manifest: &Manifest, plugins: &Plugins) -> Result<()> {
        let spec = spec(manifest)?;
        for (index, volume) in each(&spec.volumes).enumerate().filter(|(_, volume)| mounts::is_used(spec, volume)) {
            Source::of(volume, manifest, plugins).with_context(|| format!("spec.volumes[{index}]"))?;
        }
        for (index, reference) in each(&spec.resource_claims).enumerate() {
            let drivers = || dra::drivers(dra::find(manifest, dra::claim_name(reference)?)?, plugins);
            drivers().with_context(|| format!("spec.resourceClaims[{index}]"))?;
        }
        Ok(())
    }

    pub fn new(instance: Arc<Instance>, plugins: Arc<Plugins>) -> Result<Self> {
        let make = || {
            for part in [VOLUMES, SUB_PATHS] {
                DirBuilder::new().recursive(true).mode(0o700).create(instance.directory.join(part))?;
            }
            let directory = instance.directory.canonicalize()?;
            anyhow::Ok((Journal::create(&directory)?, directory))
        };
        let (journal, directory) = make().with_context(|| {
            format!("cannot make {}: run as root, or set --state-dir", instance.directory.display())
        })?;
        Ok(Self { instance, plugins, directory, journal, volumes: Mutex::default(), devices: Mutex::default() })
    }

    pub async fn volume(&self, name: &str) -> Result<Answer> {
        let manifest = &self.instance.manifest;
        let source = Source::of(find_volume(spec(manifest)?, name)?, manifest, &self.plugins)?;
        let path = self.make(source, name).await?;
        lock(&self.volumes).insert(name.to_owned(), path);
        Ok(Answer::default())
    }

    /// Prepares the ResourceClaim of this name with each of its drivers.
    pub async fn claim(&self, name: &str) -> Result<Answer> {
        let claim = dra::find(&self.instance.manifest, name)?;
        let drivers = dra::drivers(claim, &self.plugins)?;
        let mut devices = Vec::new();
        for driver in &drivers {
            let preparation = dra::Preparation::new(&self.instance, name, claim, driver);
            self.journal.record(Undo::Unprepare(preparation.clone()))?;
            devices.extend(preparation.prepare().await?);
        }
        lock(&self.devices).insert(name.to_owned(), devices);
        let drivers = drivers.iter().map(|driver| driver.name.as_str()).collect::<Vec<_>>().join(",");
        Ok(Answer { attributes: vec![(key::DRA_DRIVER, drivers.into())], ..Answer::default() })
    }

    pub fn cdi_devices(&self, container: usize) -> Vec<String> {
        dra::cdi_devices(&self.instance.manifest.pod, self.instance.container(container), &lock(&self.devices))
    }

    /// Returns the path that containers are to mount.
    async fn make(&self, source: Source<'_>, name: &str) -> Result<PathBuf> {
        let own = self.directory.join(VOLUMES).join(name);
        let ownership = Ownership::of(spec(&self.instance.manifest)?);
        match source {
            Source::HostPath(host) => blocking(host.path.clone(), move |_| host.ensure()).await,
            Source::Empty { in_memory, size } => {
                self.make_directory(&own, 0o777, in_memory, size)?;
                blocking(own, move |path| ownership.apply(path, ownership::WRITABLE)).await
            }
            Source::Files(files) => {
                let in_memory = files.holds_secret;
                let contents = files.render(&self.instance)?;
                self.make_directory(&own, 0o755, in_memory, None)?;
                blocking(own, move |path| {
                    files::write(path, contents)?;
                    ownership.apply(path, ownership::READABLE)
                })
                .await
            }
            Source::Csi(volume) => {
                // The parent is ours to make, and the target the driver's.
                self.make_directory(&own, 0o750, false, None)?;
                let publication = csi::Publication::new(&self.instance, name, &volume, own.join("mount"));
                self.journal.record(Undo::Unpublish(publication.clone()))?;
                publication.publish(&self.instance, &volume).await?;
                let ownership = if volume.takes_fs_group() { ownership } else { Ownership::default() };
                blocking(publication.target, move |path| ownership.apply_by_policy(path)).await
            }
        }
    }

    fn make_directory(&self, path: &Path, mode: u32, in_memory: bool, size: Option<i64>) -> Result<()> {
        fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))?;
        if in_memory {
            self.journal.record(Undo::Unmount(path.to_owned()))?;
            tmpfs::mount(path, size)?;
        }
        Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
    }
}

/// Works on `path` off the runtime's thread, and hands it back.
async fn blocking(path: PathBuf, work: impl FnOnce(&Path) -> Result<()> + Send + 'static) -> Result<PathBuf> {
    tokio::task::spawn_blocking(move || work(&path).map(|()| path)).await?
}

fn spec(manifest: &Manifest) -> Result<&PodSpec> {
    manifest.pod.spec.as_ref().context("the pod has no spec")
}

fn find_volume<'a>(spec: &'a PodSpec, name: &str) -> Result<&'a Volume> {
    each(&spec.volumes).find(|volume| volume.name == name).with_context(|| format!("spec.volumes has no {name:?}"))
}

/// The path without its `.` parts, if it cannot lead out of the directory that it is joined to.
fn within(path: &str) -> Result<PathBuf> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let stays = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    ensure!(stays, "{path:?} would lead out of the volume: give a relative path without \"..\"");
    Ok(parts.collect())
}

fn each<T>(list: &Option<Vec<T>>) -> std::slice::Iter<'_, T> {
    list.as_deref().unwrap_or_default().iter()
}

/// A manifest's empty string means the same as none.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
