//! The CSI and DRA drivers that offer themselves in the kubelet's `plugins_registry`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use tonic::Status;

use super::dra;
use super::wire::registration::registration_client::RegistrationClient;
use super::wire::registration::{InfoRequest, PluginInfo};
use crate::drive::call::{connect, traced};

/// For a socket that accepts and stays silent. One that nothing listens on fails at once.
const INFO_TIMEOUT: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Plugins {
    registry: PathBuf,
    /// Each driver's socket.
    csi: BTreeMap<String, PathBuf>,
    dra: BTreeMap<String, dra::Driver>,
}

impl Plugins {
    /// Asks all sockets at once, and skips those that do not answer.
    pub async fn discover(kubelet_root: &Path) -> Self {
        let mut plugins = Self { registry: kubelet_root.join("plugins_registry"), ..Self::default() };
        let sockets = sockets(&plugins.registry);
        let answers = join_all(sockets.iter().map(|socket| info(socket))).await;
        for (socket, answer) in sockets.into_iter().zip(answers) {
            match answer {
                Ok(info) => plugins.add(socket, info),
                Err(error) => tracing::debug!("skipped the plugin at {}: {error:#}", socket.display()),
            }
        }
        plugins
    }

    fn add(&mut self, registration: PathBuf, info: PluginInfo) {
        let endpoint = info.endpoint.strip_prefix("unix://").unwrap_or(&info.endpoint);
        let socket = if endpoint.is_empty() { registration } else { endpoint.into() };
        match (info.r#type.as_str(), dra::Version::best(&info.supported_versions)) {
            ("CSIPlugin", _) => {
                self.csi.insert(info.name, socket);
            }
            ("DRAPlugin", Some(version)) => {
                self.dra.insert(info.name.clone(), dra::Driver { name: info.name, socket, version });
            }
            ("DRAPlugin", None) => tracing::warn!("skipped the DRA driver {:?}: it has no v1 or v1beta1", info.name),
            _ => {}
        }
    }

    pub(super) fn csi(&self, name: &str) -> Result<&Path> {
        let missing = || format!("no CSI driver {name:?} answers: start it; {}", self.offer(&self.csi));
        Ok(self.csi.get(name).with_context(missing)?)
    }

    pub(super) fn dra(&self, name: &str) -> Result<&dra::Driver> {
        self.dra
            .get(name)
            .with_context(|| format!("no DRA driver {name:?} answers: start it; {}", self.offer(&self.dra)))
    }

    /// What a class selects is known only to an API server, so this goes by its name, or by there being no choice.
    pub(super) fn dra_for_class(&self, class: &str) -> Result<&dra::Driver> {
        let only = self.dra.values().next().filter(|_| self.dra.len() == 1);
        self.dra.get(class).or(only).with_context(|| {
            format!(
                "no DRA driver is known for the device class {class:?}: start it, or name it in the claim's \
                 status.allocation; {}",
                self.offer(&self.dra)
            )
        })
    }

    fn offer<T>(&self, drivers: &BTreeMap<String, T>) -> String {
        match drivers.keys().collect::<Vec<_>>().as_slice() {
            [] => format!("{} has none (see --kubelet-root)", self.registry.display()),
            names => format!("{} has {names:?}", self.registry.display()),
        }
    }
}

/// Limits a call to a driver, and words its failure.
pub(super) async fn bounded<T>(method: &str, call: impl Future<Output = Result<T, Status>>) -> Result<T> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(reply) => reply.map_err(|status| anyhow!("{method} failed ({:?}): {}", status.code(), status.message())),
        Err(_) => Err(anyhow!("{method} took over {CALL_TIMEOUT:?}")),
    }
}

/// Like the kubelet, this looks in subdirectories too and passes over hidden names.
fn sockets(registry: &Path) -> Vec<PathBuf> {
    let (mut sockets, mut directories) = (Vec::new(), vec![registry.to_owned()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            match entry.file_type() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                Ok(kind) if kind.is_socket() => sockets.push(entry.path()),
                Ok(kind) if kind.is_dir() => directories.push(entry.path()),
                _ => {}
            }
        }
    }
    sockets.sort();
    sockets
}

async fn info(socket: &Path) -> Result<PluginInfo> {
    let asking = async {
        let mut client = RegistrationClient::new(connect(socket).await?);
        Ok(traced("GetInfo", InfoRequest {}, |request| client.get_info(request)).await?)
    };
    tokio::time::timeout(INFO_TIMEOUT, asking).await?
}
