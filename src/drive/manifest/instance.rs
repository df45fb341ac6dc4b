//! One start of a manifest's pod, in the runtime's terms.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;

use super::environment::{limit, request};
use super::{Manifest, credentials, each, security};
use crate::convert;
use crate::drive::cri_wire as cri;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Time;

const CPU_PERIOD_MICROS: u64 = 100_000;
const HOSTNAME_LIMIT: usize = 63;

#[derive(Default)]
pub struct Instance {
    pub manifest: Arc<Manifest>,
    pub uid: String,
    pub name: String,
    pub node: String,
    /// This pod's own, under the state directory.
    pub directory: PathBuf,
    pub log_directory: PathBuf,
    /// Marks the sandbox and the containers as ours.
    pub labels: BTreeMap<String, String>,
}

impl Instance {
    pub fn spec(&self, now: Time) -> PodSpec {
        let (_, spec, _) = convert::pod(&self.manifest.pod);
        let workload = self.manifest.workload.clone();
        PodSpec { name: self.name.clone(), node: self.node.clone(), workload, created: now, ..spec }
    }

    /// Init containers come first, as in the engine's spec.
    pub fn container(&self, index: usize) -> &api::Container {
        self.manifest.containers().nth(index).expect("an index is into this pod's containers")
    }

    pub fn runtime_handler(&self) -> String {
        self.manifest.runtime_handler.clone()
    }

    pub fn sandbox_config(&self, attempt: u32) -> cri::PodSandboxConfig {
        let (metadata, spec) = (&self.manifest.pod.metadata, self.manifest.spec());
        let own_network = spec.host_network != Some(true);
        let ports = self.manifest.containers().flat_map(|container| each(&container.ports));
        let sysctls = spec.security_context.iter().flat_map(|context| each(&context.sysctls));
        cri::PodSandboxConfig {
            metadata: Some(cri::PodSandboxMetadata {
                name: self.name.clone(),
                uid: self.uid.clone(),
                namespace: self.namespace(),
                attempt,
            }),
            hostname: if own_network { self.hostname() } else { String::new() },
            log_directory: self.log_directory.display().to_string(),
            dns_config: spec.dns_config.as_ref().map(|own| match spec.dns_policy.as_deref() {
                Some("None") => dns("", own),
                _ => dns(&fs::read_to_string("/etc/resolv.conf").unwrap_or_default(), own),
            }),
            port_mappings: ports.filter(|_| own_network).filter_map(port_mapping).collect(),
            labels: metadata.labels.clone().into_iter().flatten().chain(self.marks()).collect(),
            annotations: metadata.annotations.clone().into_iter().flatten().collect(),
            linux: Some(cri::LinuxPodSandboxConfig {
                security_context: Some(security::sandbox(&self.manifest)),
                sysctls: sysctls.map(|sysctl| (sysctl.name.clone(), sysctl.value.clone())).collect(),
                ..Default::default()
            }),
        }
    }

    pub fn container_config(
        &self,
        index: usize,
        attempt: u32,
        image: &cri::Image,
        pod_ip: &str,
        mounts: Vec<cri::Mount>,
        cdi_devices: Vec<String>,
    ) -> Result<cri::ContainerConfig> {
        let container = self.container(index);
        let name = &container.name;
        let process = self.process(container, pod_ip)?;
        Ok(cri::ContainerConfig {
            metadata: Some(cri::ContainerMetadata { name: name.clone(), attempt }),
            image: Some(cri::ImageSpec {
                image: image.id.clone(),
                user_specified_image: container.image.clone().unwrap_or_default(),
                ..Default::default()
            }),
            command: process.command,
            args: process.args,
            working_dir: container.working_dir.clone().unwrap_or_default(),
            envs: process.variables.into_iter().map(|(key, value)| cri::KeyValue { key, value }).collect(),
            mounts,
            labels: self.marks().chain([("io.kubernetes.container.name".to_owned(), name.clone())]).collect(),
            annotations: [("io.kubernetes.container.restartCount".to_owned(), attempt.to_string())].into(),
            log_path: format!("{name}/{attempt}.log"),
            stdin: container.stdin.unwrap_or_default(),
            stdin_once: container.stdin_once.unwrap_or_default(),
            tty: container.tty.unwrap_or_default(),
            linux: Some(cri::LinuxContainerConfig {
                resources: Some(resources(container)),
                security_context: Some(security::container(&self.manifest, container, image)?),
            }),
            cdi_devices: cdi_devices.into_iter().map(|name| cri::CdiDevice { name }).collect(),
        })
    }

    /// The logins to try for an image, in order.
    pub fn pull_credentials(&self, image: &str) -> Vec<cri::AuthConfig> {
        let secrets = each(&self.manifest.spec().image_pull_secrets).filter_map(|it| self.manifest.secret(&it.name));
        credentials::for_image(secrets, image)
    }

    pub(super) fn namespace(&self) -> String {
        self.manifest.pod.metadata.namespace.clone().unwrap_or_default()
    }

    fn hostname(&self) -> String {
        let name = self.manifest.spec().hostname.as_ref().unwrap_or(&self.name);
        name[..name.floor_char_boundary(HOSTNAME_LIMIT)].trim_end_matches(['-', '.']).to_owned()
    }

    fn marks(&self) -> impl Iterator<Item = (String, String)> {
        let pod = [("name", self.name.clone()), ("namespace", self.namespace()), ("uid", self.uid.clone())];
        pod.map(|(key, value)| (format!("io.kubernetes.pod.{key}"), value)).into_iter().chain(self.labels.clone())
    }
}

fn port_mapping(port: &api::ContainerPort) -> Option<cri::PortMapping> {
    Some(cri::PortMapping {
        protocol: port.protocol.as_deref().and_then(cri::Protocol::from_str_name).unwrap_or_default().into(),
        container_port: port.container_port,
        host_port: port.host_port.filter(|port| *port > 0)?,
        host_ip: port.host_ip.clone().unwrap_or_default(),
    })
}

/// A `resolv.conf` with the pod's own settings added. Of two options with one name, a resolver takes the later.
pub fn dns(resolv_conf: &str, own: &api::PodDNSConfig) -> cri::DnsConfig {
    let inherited = |keyword: &'static str| {
        let lines = resolv_conf.lines().map(str::split_whitespace);
        lines.filter_map(move |mut words| (words.next()? == keyword).then_some(words)).flatten().map(str::to_owned)
    };
    let options = each(&own.options).map(|option| {
        [&option.name, &option.value].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(":")
    });
    cri::DnsConfig {
        servers: inherited("nameserver").chain(each(&own.nameservers).cloned()).collect(),
        searches: inherited("search").chain(each(&own.searches).cloned()).collect(),
        options: inherited("options").chain(options).collect(),
    }
}

/// The floors and the ceiling are the kernel's.
fn resources(container: &api::Container) -> cri::LinuxContainerResources {
    let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
    let shares = request(container, "cpu").unwrap_or_default().saturating_mul(1024) / 1000;
    let quota = limit(container, "cpu").map(|millis| (millis.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(1000));
    cri::LinuxContainerResources {
        cpu_period: signed(CPU_PERIOD_MICROS),
        cpu_quota: quota.map_or(0, signed),
        cpu_shares: signed(shares.clamp(2, 1 << 18)),
        memory_limit_in_bytes: limit(container, "memory").map_or(0, |millis| signed(millis.div_ceil(1000))),
    }
}
