//! ResourceClaims: whose they are, their preparation, and which containers get their devices.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::uri::PathAndQuery;
use k8s_openapi::api::core::v1::{Container, Pod, PodResourceClaim};
use k8s_openapi::api::resource::v1::{DeviceRequest, ResourceClaim};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tonic::Status;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

use super::plugins::{Plugins, bounded};
use super::wire::dra::{Claim, Claims, Device, PrepareResponse, UnprepareResponse};
use super::{each, files, given};
use crate::drive::call::{connect, traced};
use crate::drive::manifest::{Instance, Manifest};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Driver {
    pub name: String,
    pub socket: PathBuf,
    pub version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    V1,
    V1Beta1,
}

impl Version {
    pub fn best(offered: &[String]) -> Option<Self> {
        [Self::V1, Self::V1Beta1].into_iter().find(|version| offered.iter().any(|name| name == version.service()))
    }

    fn service(self) -> &'static str {
        match self {
            Self::V1 => "v1.DRAPlugin",
            Self::V1Beta1 => "v1beta1.DRAPlugin",
        }
    }
}

pub fn claim_name(reference: &PodResourceClaim) -> Result<&str> {
    given(&reference.resource_claim_name).context("give a resourceClaimName, and that ResourceClaim beside the pod")
}

pub fn find<'a>(manifest: &'a Manifest, name: &str) -> Result<&'a ResourceClaim> {
    manifest.claim(name).with_context(|| files::absent("ResourceClaim", name))
}

pub fn drivers<'a>(claim: &ResourceClaim, plugins: &'a Plugins) -> Result<BTreeSet<&'a Driver>> {
    if let Some(allocation) = claim.status.as_ref().and_then(|status| status.allocation.as_ref()) {
        let results = allocation.devices.iter().flat_map(|devices| each(&devices.results));
        return results.map(|result| plugins.dra(&result.driver)).collect();
    }
    let requests = claim.spec.devices.iter().flat_map(|devices| each(&devices.requests));
    requests.map(|request| driver_for(request, plugins)).collect()
}

fn driver_for<'a>(request: &DeviceRequest, plugins: &'a Plugins) -> Result<&'a Driver> {
    let exact = request.exactly.iter().map(|exact| &exact.device_class_name);
    let classes = exact.chain(each(&request.first_available).map(|choice| &choice.device_class_name));
    let first_found = classes.map(|class| plugins.dra_for_class(class)).reduce(Result::or);
    first_found.with_context(|| format!("the request {:?} needs exactly.deviceClassName", request.name))?
}

/// One claim at one driver.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    driver: Driver,
    namespace: String,
    pub name: String,
    uid: String,
    /// The UID is the manifest's, so other pods may hold the same claim.
    pub shared: bool,
}

impl Preparation {
    pub fn new(pod: &Instance, name: &str, claim: &ResourceClaim, driver: &Driver) -> Self {
        let uid = given(&claim.metadata.uid);
        Self {
            driver: driver.clone(),
            namespace: given(&pod.manifest.pod.metadata.namespace).unwrap_or("default").to_owned(),
            name: name.to_owned(),
            uid: uid.map_or_else(|| derived_uid(&pod.uid, name), str::to_owned),
            shared: uid.is_some(),
        }
    }

    pub async fn prepare(&self) -> Result<Vec<Device>> {
        let mut reply: PrepareResponse = self.call("NodePrepareResources").await?;
        let result = reply.claims.remove(&self.uid).context("NodePrepareResources left the claim out of its reply")?;
        ensure!(result.error.is_empty(), "NodePrepareResources failed: {}", result.error);
        Ok(result.devices)
    }

    pub async fn unprepare(&self) -> Result<()> {
        let reply: UnprepareResponse = self.call("NodeUnprepareResources").await?;
        let result = reply.claims.get(&self.uid).context("NodeUnprepareResources left the claim out of its reply")?;
        ensure!(result.error.is_empty(), "NodeUnprepareResources failed: {}", result.error);
        Ok(())
    }

    async fn call<T: prost::Message + Default + 'static>(&self, method: &str) -> Result<T> {
        let path = format!("/k8s.io.kubelet.pkg.apis.dra.{}/{method}", self.driver.version.service());
        let path = PathAndQuery::try_from(path)?;
        let claim = Claim { namespace: self.namespace.clone(), uid: self.uid.clone(), name: self.name.clone() };
        let mut client = Grpc::new(connect(&self.driver.socket).await?);
        let call = traced(method, Claims { claims: vec![claim] }, |request| async move {
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client.unary(request, path, ProstCodec::default()).await
        });
        bounded(method, call).await
    }
}

/// Differs from pod to pod, and is the same at each attempt.
fn derived_uid(pod: &str, claim: &str) -> String {
    let digest = Sha256::digest(format!("{pod}/{claim}"));
    let group =
        |bytes: std::ops::Range<usize>| digest[bytes].iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    [0..4, 4..6, 6..8, 8..10, 10..16].map(group).join("-")
}

/// `prepared` goes by the ResourceClaim's name.
pub fn cdi_devices(pod: &Pod, container: &Container, prepared: &BTreeMap<String, Vec<Device>>) -> Vec<String> {
    let mut ids = Vec::new();
    for wanted in container.resources.iter().flat_map(|resources| each(&resources.claims)) {
        let mut references = pod.spec.iter().flat_map(|spec| each(&spec.resource_claims));
        let reference = references.find(|reference| reference.name == wanted.name);
        let devices = reference.and_then(|reference| prepared.get(claim_name(reference).ok()?));
        let devices = devices.into_iter().flatten().filter(|device| serves(device, given(&wanted.request)));
        for id in devices.flat_map(|device| &device.cdi_device_ids) {
            if !ids.contains(id) {
                ids.push(id.clone());
            }
        }
    }
    ids
}

/// A device that names no request serves all. `gpu/large` is one choice of the request `gpu`.
fn serves(device: &Device, request: Option<&str>) -> bool {
    let names = &device.request_names;
    request.is_none() || names.is_empty() || names.iter().any(|name| name.split('/').next() == request)
}
