//! The pod's `/etc/hosts`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PodSpec;

use super::{each, given, spec};
use crate::drive::manifest::Instance;

pub const PATH: &str = "/etc/hosts";
const LOOPBACK: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

/// Running containers share the file, so it is written only when it changes, which takes a new sandbox.
pub fn write(path: &Path, pod: &Instance, pod_ip: &str) -> Result<()> {
    let text = text(pod, pod_ip)?;
    if fs::read(path).ok().as_ref() != Some(&text) {
        let written = fs::write(path, text).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn text(pod: &Instance, pod_ip: &str) -> Result<Vec<u8>> {
    let spec = spec(&pod.manifest)?;
    let mut text = match spec.host_network {
        Some(true) => [fs::read(PATH).context("cannot read the node's /etc/hosts")?, b"\n".into()].concat(),
        _ if pod_ip.is_empty() => LOOPBACK.into(),
        _ => format!("{LOOPBACK}{pod_ip}\t{}\n", names(pod, spec)).into(),
    };
    for alias in each(&spec.host_aliases) {
        text.extend(format!("{}\t{}\n", alias.ip, alias.hostnames.as_deref().unwrap_or_default().join("\t")).bytes());
    }
    Ok(text)
}

fn names(pod: &Instance, spec: &PodSpec) -> String {
    // The sandbox's own name, so that looking it up finds the pod's address.
    let hostname = pod.sandbox_config(0).hostname;
    let namespace = given(&pod.manifest.pod.metadata.namespace).unwrap_or("default");
    match given(&spec.subdomain) {
        Some(subdomain) => {
            let host = hostname.split('.').next().unwrap_or_default();
            format!("{host}.{subdomain}.{namespace}.svc.cluster.local\t{host}")
        }
        None => hostname,
    }
}
