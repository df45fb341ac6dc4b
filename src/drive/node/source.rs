//! What a volume is made from. Reading it changes nothing, so the check and the set-up share it.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, Volume};

use super::files::Files;
use super::host_path::HostPath;
use super::{Plugins, csi, given};
use crate::drive::manifest::Manifest;

pub enum Source<'a> {
    Empty { in_memory: bool, size: Option<i64> },
    HostPath(HostPath),
    Files(Files<'a>),
    Csi(csi::Volume<'a>),
}

impl<'a> Source<'a> {
    pub fn of(volume: &'a Volume, manifest: &'a Manifest, plugins: &'a Plugins) -> Result<Self> {
        let files = |files: Result<_>, field: &'static str| files.map(Self::Files).context(field);
        match volume {
            Volume { empty_dir: Some(source), .. } => empty(source).context("emptyDir"),
            Volume { host_path: Some(source), .. } => HostPath::new(source).map(Self::HostPath).context("hostPath"),
            Volume { config_map: Some(source), .. } => files(Files::config_map(source, manifest), "configMap"),
            Volume { secret: Some(source), .. } => files(Files::secret(source, manifest), "secret"),
            Volume { downward_api: Some(source), .. } => files(Files::downward(source), "downwardAPI"),
            Volume { projected: Some(source), .. } => files(Files::projected(source, manifest), "projected"),
            Volume { csi: Some(source), .. } => {
                csi::Volume::new(source, manifest, plugins).map(Self::Csi).context("csi")
            }
            _ => {
                bail!("run sets up only emptyDir, hostPath, configMap, secret, downwardAPI, projected and csi volumes")
            }
        }
    }
}

fn empty<'a>(source: &EmptyDirVolumeSource) -> Result<Source<'a>> {
    let in_memory = match given(&source.medium) {
        None => false,
        Some("Memory") => true,
        Some(other) => bail!("the medium {other:?} is not supported: use Memory, or none"),
    };
    // Loading has rewritten quantities as plain numbers.
    let size = source.size_limit.as_ref().map(|limit| limit.0.parse::<i64>());
    let size = size.transpose().context("sizeLimit must be a whole number of bytes, such as 64Mi")?;
    Ok(Source::Empty { in_memory, size: size.filter(|size| *size > 0) })
}
