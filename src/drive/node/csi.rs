//! Inline CSI volumes. They are never attached or staged, only published.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::CSIVolumeSource;
use serde::{Deserialize, Serialize};

use super::plugins::{Plugins, bounded};
use super::wire::csi::node_client::NodeClient;
use super::wire::csi::volume_capability::{AccessMode, MountVolume, access_mode};
use super::wire::csi::{NodePublishVolumeRequest, NodeUnpublishVolumeRequest, VolumeCapability};
use super::{files, given, spec};
use crate::drive::call::{connect, traced};
use crate::drive::manifest::{Instance, Manifest};
use crate::lifecycle::fact::hashed_name;

pub struct Volume<'a> {
    source: &'a CSIVolumeSource,
    socket: &'a Path,
    secrets: Vec<(String, String)>,
}

impl<'a> Volume<'a> {
    pub fn new(source: &'a CSIVolumeSource, manifest: &Manifest, plugins: &'a Plugins) -> Result<Self> {
        let secrets = source.node_publish_secret_ref.as_ref().map(|reference| secrets(manifest, &reference.name));
        let secrets = secrets.transpose().context("nodePublishSecretRef")?.unwrap_or_default();
        Ok(Self { source, socket: plugins.csi(&source.driver)?, secrets })
    }

    /// The default `fsGroupPolicy`. A driver's own is in its CSIDriver object, which only a cluster has.
    pub fn takes_fs_group(&self) -> bool {
        given(&self.source.fs_type).is_some() && self.source.read_only != Some(true)
    }
}

fn secrets(manifest: &Manifest, name: &str) -> Result<Vec<(String, String)>> {
    let data = files::secret_data(manifest, name).with_context(|| files::absent("Secret", name))?;
    let text = |(key, value): (&str, &[u8])| {
        let value =
            str::from_utf8(value).with_context(|| format!("CSI takes only text, and the key {key:?} is not"))?;
        Ok((key.to_owned(), value.to_owned()))
    };
    data.into_iter().map(text).collect()
}

/// All that it takes to unpublish a volume. It goes into the journal, so it holds no secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    socket: PathBuf,
    volume_id: String,
    pub target: PathBuf,
}

impl Publication {
    pub fn new(pod: &Instance, name: &str, volume: &Volume, target: PathBuf) -> Self {
        // Drivers expect the form of id that the kubelet makes.
        let digits = hashed_name(&format!("{}{name}", pod.uid));
        Self { socket: volume.socket.to_owned(), volume_id: format!("csi-{digits}"), target }
    }

    pub async fn publish(&self, pod: &Instance, volume: &Volume<'_>) -> Result<()> {
        const METHOD: &str = "NodePublishVolume";
        let about_pod = [
            ("pod.name", pod.name.as_str()),
            ("pod.namespace", given(&pod.manifest.pod.metadata.namespace).unwrap_or("default")),
            ("pod.uid", &pod.uid),
            ("serviceAccount.name", given(&spec(&pod.manifest)?.service_account_name).unwrap_or("default")),
            ("ephemeral", "true"),
        ];
        let about_pod = about_pod.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value.to_owned()));
        let attributes = volume.source.volume_attributes.clone().unwrap_or_default();
        let request = NodePublishVolumeRequest {
            volume_id: self.volume_id.clone(),
            target_path: self.target.display().to_string(),
            volume_capability: Some(VolumeCapability {
                mount: Some(MountVolume { fs_type: volume.source.fs_type.clone().unwrap_or_default() }),
                access_mode: Some(AccessMode { mode: access_mode::Mode::SingleNodeWriter.into() }),
            }),
            readonly: volume.source.read_only.unwrap_or_default(),
            secrets: volume.secrets.iter().cloned().collect(),
            volume_context: attributes.into_iter().chain(about_pod).collect(),
        };
        let mut client = NodeClient::new(connect(&self.socket).await?);
        bounded(METHOD, traced(METHOD, request, |request| client.node_publish_volume(request))).await?;
        Ok(())
    }

    pub async fn unpublish(&self) -> Result<()> {
        const METHOD: &str = "NodeUnpublishVolume";
        let request = NodeUnpublishVolumeRequest {
            volume_id: self.volume_id.clone(),
            target_path: self.target.display().to_string(),
        };
        let mut client = NodeClient::new(connect(&self.socket).await?);
        let call = async {
            match traced(METHOD, request, |request| client.node_unpublish_volume(request)).await {
                // The publishing was refused, or never arrived.
                Err(status) if status.code() == tonic::Code::NotFound => Ok(()),
                reply => reply.map(drop),
            }
        };
        bounded(METHOD, call).await
    }
}
