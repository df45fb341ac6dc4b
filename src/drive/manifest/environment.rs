//! A container's variables and command line, and the downward API.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1 as api;

use super::{Instance, Manifest, Refusals, each, indexed, validate};
use crate::convert::quantity;

/// For one container's variables and command line together. References can double the size at each step.
const SIZE_LIMIT: usize = 1 << 20;

/// What a container's first process is given.
#[derive(Default)]
pub struct Process {
    pub variables: BTreeMap<String, String>,
    pub command: Vec<String>,
    pub args: Vec<String>,
    size: usize,
}

impl Process {
    fn set(&mut self, name: String, value: &[u8]) -> Result<()> {
        ensure!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} cannot be a variable's name");
        // A runtime would refuse such a value too, but quote it.
        let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
        let text = text.with_context(|| format!("the value of {name:?} is not text; mount it as a file"))?;
        self.grow(name.len() + text.len())?;
        self.variables.insert(name, text.to_owned());
        Ok(())
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.size += bytes;
        self.check_room(0)
    }

    fn check_room(&self, bytes: usize) -> Result<()> {
        ensure!(self.size + bytes <= SIZE_LIMIT, "its variables and command line are over the limit of 1 MiB");
        Ok(())
    }

    /// Replaces `$(NAME)` where the variable is set, and `$$` by `$`.
    fn expand(&self, mut text: &str) -> Result<String> {
        let mut expanded = String::new();
        let tail = text.len() - text.rfind(')').unwrap_or(0);
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            let reference = after.strip_prefix('(').filter(|rest| rest.len() >= tail);
            text = if let Some((name, rest)) = reference.and_then(|rest| rest.split_once(')')) {
                expanded.push_str(self.variables.get(name).unwrap_or(&format!("$({name})")));
                rest
            } else {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            };
            self.check_room(expanded.len())?;
        }
        Ok(expanded + text)
    }

    fn expand_all(&mut self, words: &Option<Vec<String>>) -> Result<Vec<String>> {
        let expand = |word: &String| self.expand(word).and_then(|word| self.grow(word.len()).map(|()| word));
        each(words).map(expand).collect()
    }
}

impl Instance {
    pub(super) fn process(&self, container: &api::Container, pod_ip: &str) -> Result<Process> {
        let mut process = Process::default();
        for source in each(&container.env_from) {
            let config_map = source.config_map_ref.as_ref().and_then(|from| self.manifest.config_map(&from.name));
            let secret = source.secret_ref.as_ref().and_then(|from| self.manifest.secret(&from.name));
            let plain = config_map.iter().flat_map(|map| &map.data).flatten().map(|(key, text)| (key, text.as_bytes()));
            let hidden = secret.iter().flat_map(|secret| &secret.data).flatten().map(|(key, bytes)| (key, &*bytes.0));
            for (key, value) in plain.chain(hidden) {
                process.set(format!("{}{key}", source.prefix.as_deref().unwrap_or_default()), value)?;
            }
        }
        for (path, variable) in indexed("env".to_owned(), each(&container.env)) {
            let value = match &variable.value_from {
                Some(source) => self.value(source, container, pod_ip).with_context(|| format!("{path}.valueFrom"))?,
                None => Some(process.expand(variable.value.as_deref().unwrap_or_default())?.into_bytes()),
            };
            if let Some(value) = value {
                process.set(variable.name.clone(), &value).context(path)?;
            }
        }
        process.command = process.expand_all(&container.command)?;
        process.args = process.expand_all(&container.args)?;
        Ok(process)
    }

    /// An exec probe's command. As in the kubelet, only variables whose values are written in the spec are expanded.
    pub fn probe_command(&self, index: usize, exec: &api::ExecAction) -> Result<Vec<String>> {
        let mut process = Process::default();
        for variable in each(&self.container(index).env) {
            process.set(variable.name.clone(), variable.value.as_deref().unwrap_or_default().as_bytes())?;
        }
        process.expand_all(&exec.command)
    }

    /// Nothing if an optional object or key is absent.
    fn value(&self, source: &api::EnvVarSource, container: &api::Container, pod_ip: &str) -> Result<Option<Vec<u8>>> {
        let manifest = &self.manifest;
        Ok(match (&source.config_map_key_ref, &source.secret_key_ref, &source.field_ref, &source.resource_field_ref) {
            (Some(from), None, None, None) => {
                let text = manifest.config_map(&from.name).and_then(|map| map.data.as_ref()?.get(&from.key));
                text.map(|text| text.clone().into_bytes())
            }
            (None, Some(from), None, None) => {
                let bytes = manifest.secret(&from.name).and_then(|secret| secret.data.as_ref()?.get(&from.key));
                bytes.map(|bytes| bytes.0.clone())
            }
            (None, None, Some(from), None) => Some(self.field(&from.field_path, pod_ip)?.into_bytes()),
            (None, None, None, Some(from)) => Some(self.resource_field(&container.name, from)?.into_bytes()),
            _ => bail!("must have exactly one supported source"),
        })
    }

    /// A field of the pod, as the downward API gives it.
    pub fn field(&self, field_path: &str, pod_ip: &str) -> Result<String> {
        let metadata = &self.manifest.pod.metadata;
        let subscript = field_path.strip_suffix("']").and_then(|rest| rest.split_once("['"));
        let entries = |map: &Option<BTreeMap<String, String>>| match subscript {
            Some((_, key)) => map.as_ref().and_then(|map| map.get(key)).cloned().unwrap_or_default(),
            None => map.iter().flatten().map(|(key, value)| format!("{key}={value:?}")).collect::<Vec<_>>().join("\n"),
        };
        Ok(match subscript.map_or((field_path, false), |(field, _)| (field, true)) {
            ("metadata.labels", _) => entries(&metadata.labels),
            ("metadata.annotations", _) => entries(&metadata.annotations),
            ("metadata.name", false) => self.name.clone(),
            ("metadata.namespace", false) => self.namespace(),
            ("metadata.uid", false) => self.uid.clone(),
            ("spec.nodeName", false) => self.node.clone(),
            ("spec.serviceAccountName", false) => self.manifest.spec().service_account_name.clone().unwrap_or_default(),
            ("status.podIP" | "status.podIPs", false) => pod_ip.to_owned(),
            ("status.hostIP" | "status.hostIPs", false) => {
                host_ip(pod_ip).context("cannot find this machine's address")?
            }
            _ => bail!("the field {field_path:?} is not supported; give the value itself"),
        })
    }

    /// A request or limit of the selector's container, or else of `container`. An absent limit is the node's capacity.
    pub fn resource_field(&self, container: &str, selector: &api::ResourceFieldSelector) -> Result<String> {
        let name = selector.container_name.as_deref().unwrap_or(container);
        let container = self.manifest.containers().find(|container| container.name == name);
        let container = container.with_context(|| format!("containerName: no container is named {name:?}"))?;
        let millis = match selector.resource.split_once('.') {
            Some(("requests", resource @ ("cpu" | "memory"))) => request(container, resource).unwrap_or_default(),
            Some(("limits", resource @ ("cpu" | "memory"))) => {
                limit(container, resource).map_or_else(|| capacity(resource), Ok)?
            }
            _ => bail!("the resource {:?} is not supported; only cpu and memory are", selector.resource),
        };
        let divisor = selector.divisor.as_ref().map(quantity::millis).filter(|divisor| *divisor > 0);
        Ok(millis.div_ceil(divisor.unwrap_or(1000)).to_string())
    }
}

/// In thousandths.
pub fn request(container: &api::Container, resource: &str) -> Option<u64> {
    container.resources.as_ref()?.requests.as_ref()?.get(resource).map(quantity::millis)
}

/// In thousandths. A limit of zero is none.
pub fn limit(container: &api::Container, resource: &str) -> Option<u64> {
    container.resources.as_ref()?.limits.as_ref()?.get(resource).map(quantity::millis).filter(|limit| *limit > 0)
}

/// The address from which this machine reaches the pod. Connecting a UDP socket only asks the routing table.
fn host_ip(pod_ip: &str) -> std::io::Result<String> {
    let Ok(pod_ip) = pod_ip.parse::<IpAddr>() else { return Ok(Ipv4Addr::LOCALHOST.to_string()) };
    let socket = UdpSocket::bind(if pod_ip.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect((pod_ip, 1))?;
    Ok(socket.local_addr()?.ip().to_string())
}

fn capacity(resource: &str) -> Result<u64> {
    if resource == "cpu" {
        return Ok(thread::available_parallelism()?.get() as u64 * 1000);
    }
    let memory = fs::read_to_string("/proc/meminfo").context("cannot read /proc/meminfo")?;
    let total = memory.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
    Ok(total.context("/proc/meminfo has no MemTotal")?.trim().parse::<u64>()? * 1024 * 1000)
}

/// Works out every variable and downward API file once, so that what cannot be is refused before anything starts.
pub fn rehearse(manifest: &Arc<Manifest>, path: &str, refusals: &mut Refusals) {
    let instance = Instance { manifest: Arc::clone(manifest), ..Instance::default() };
    for (path, container) in manifest.containers_at(path) {
        let before = refusals.refused.len();
        for (path, variable) in indexed(format!("{path}.env"), each(&container.env)) {
            let Some(source) = &variable.value_from else { continue };
            refusals.require(variable.value.is_none(), &path, "has both value and valueFrom");
            if let Err(error) = instance.value(source, container, "") {
                refusals.add(format_args!("{path}.valueFrom"), error);
            }
        }
        if refusals.refused.len() == before
            && let Err(error) = instance.process(container, "")
        {
            refusals.add(path, format_args!("{error:#}"));
        }
    }
    for (path, file) in downward_files(manifest.spec(), path) {
        validate::file(&file.path, file.mode, &path, refusals);
        let content = match (&file.field_ref, &file.resource_field_ref) {
            (Some(from), None) => instance.field(&from.field_path, ""),
            (None, Some(from)) => instance.resource_field("", from),
            _ => Err(anyhow::anyhow!("needs either fieldRef or resourceFieldRef")),
        };
        if let Err(error) = content {
            refusals.add(path, error);
        }
    }
}

fn downward_files<'a>(spec: &'a api::PodSpec, path: &str) -> Vec<(String, &'a api::DownwardAPIVolumeFile)> {
    let mut files = Vec::new();
    for (path, volume) in indexed(format!("{path}.volumes"), each(&spec.volumes)) {
        let items = volume.downward_api.iter().flat_map(|source| each(&source.items));
        files.extend(indexed(format!("{path}.downwardAPI.items"), items));
        let sources = volume.projected.iter().flat_map(|projected| each(&projected.sources));
        for (path, projection) in indexed(format!("{path}.projected.sources"), sources) {
            let items = projection.downward_api.iter().flat_map(|source| each(&source.items));
            files.extend(indexed(format!("{path}.downwardAPI.items"), items));
        }
    }
    files
}
