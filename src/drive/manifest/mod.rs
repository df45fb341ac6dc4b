//! From files to pods, and from a pod to what the runtime is asked for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, ResourceFieldSelector, Secret};
use k8s_openapi::api::resource::v1::ResourceClaim;

use super::cri_wire as cri;
use crate::lifecycle::spec::{PodSpec, Workload};
use crate::lifecycle::time::Time;

pub struct Manifest {
    pub pod: Pod,
    pub workload: Option<Workload>,
}

pub fn load(_files: &[PathBuf]) -> Result<Vec<Manifest>> {
    bail!("manifests cannot be read yet")
}

impl Manifest {
    pub fn config_map(&self, _name: &str) -> Option<&ConfigMap> {
        todo!()
    }
    pub fn secret(&self, _name: &str) -> Option<&Secret> {
        todo!()
    }
    pub fn claim(&self, _name: &str) -> Option<&ResourceClaim> {
        todo!()
    }
}

pub struct Instance {
    pub manifest: Arc<Manifest>,
    pub uid: String,
    pub name: String,
    pub node: String,
    pub directory: PathBuf,
    pub log_directory: PathBuf,
    pub labels: BTreeMap<String, String>,
}

impl Instance {
    pub fn spec(&self, _now: Time) -> PodSpec {
        todo!()
    }
    pub fn container(&self, _index: usize) -> &Container {
        todo!()
    }
    pub fn sandbox_config(&self, _attempt: u32) -> cri::PodSandboxConfig {
        todo!()
    }
    pub fn runtime_handler(&self) -> String {
        todo!()
    }
    pub fn container_config(
        &self,
        _index: usize,
        _attempt: u32,
        _image: &cri::Image,
        _pod_ip: &str,
        _mounts: Vec<cri::Mount>,
        _cdi_devices: Vec<String>,
    ) -> Result<cri::ContainerConfig> {
        todo!()
    }
    pub fn pull_credentials(&self, _image: &str) -> Vec<cri::AuthConfig> {
        todo!()
    }
    pub fn field(&self, _field_path: &str, _pod_ip: &str) -> Result<String> {
        todo!()
    }
    pub fn resource_field(&self, _container: &str, _selector: &ResourceFieldSelector) -> Result<String> {
        todo!()
    }
}
