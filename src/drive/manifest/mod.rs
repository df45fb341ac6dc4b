//! From files to pods that can be run, and from such a pod to what the runtime is asked for.

mod allowed;
mod credentials;
mod documents;
mod environment;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod instance;
mod objects;
mod pod;
mod references;
mod security;
mod stand_ins;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::resource::v1::ResourceClaim;

use self::documents::Document;
pub use self::instance::Instance;
use self::objects::Objects;
use crate::lifecycle::spec::Workload;

const POD_LIMIT: usize = 256;
const LISTED_REFUSALS: usize = 100;

/// A pod that was found fit to run, with the objects that it uses.
#[derive(Default, PartialEq)]
pub struct Manifest {
    /// With the API server's defaults, and without what only a cluster cares about.
    pub pod: api::Pod,
    pub workload: Option<Workload>,
    runtime_handler: String,
    config_maps: BTreeMap<String, Arc<api::ConfigMap>>,
    secrets: BTreeMap<String, Arc<api::Secret>>,
    claims: BTreeMap<String, Arc<ResourceClaim>>,
}

/// The pods in these files, of which `-` is standard input. The error lists all that is refused, and `warnings` gets
/// all that will not be as in a cluster.
pub fn load(files: &[PathBuf], warnings: &mut Vec<String>) -> Result<Vec<Manifest>> {
    assemble(&documents::read(files, warnings)?, warnings)
}

fn assemble(documents: &[Document], warnings: &mut Vec<String>) -> Result<Vec<Manifest>> {
    let pods: Vec<_> = documents.iter().filter(|document| pod::template_path(document).is_some()).collect();
    ensure!(!pods.is_empty(), "the input holds no Pod, and no workload with a pod template");
    ensure!(pods.len() <= POD_LIMIT, "the input holds {} pods, and the limit is {POD_LIMIT}", pods.len());

    let objects = Objects::new(documents)?;
    let (mut manifests, mut refused, mut names) = (Vec::new(), Vec::new(), BTreeSet::new());
    for &document in &pods {
        let mut refusals = Refusals::default();
        // Workloads of different kinds may share a name, and their pods may not.
        let is_shared = |other: &Document| other.name() == document.name() && other.kind != document.kind;
        let name = match document.kind != "Pod" && pods.iter().copied().any(is_shared) {
            true => format!("{}-{}", document.name(), document.kind.to_lowercase()),
            false => document.name().to_owned(),
        };
        if !names.insert((document.namespace(), name.clone())) {
            refusals.add("metadata.name", "another pod in the input has this name");
        }
        manifests.extend(pod::manifest(document, name, &objects, &mut refusals));
        warnings.extend(refusals.warnings.iter().map(|warning| format!("{document}: {warning}")));
        refused.extend(refusals.refused.iter().map(|refusal| format!("\n  {document}: {refusal}")));
        if refused.len() > LISTED_REFUSALS {
            refused.truncate(LISTED_REFUSALS);
            refused.push("\n  and more".to_owned());
            break;
        }
    }
    ensure!(refused.is_empty(), "the input cannot be run as it is:{}", refused.concat());
    Ok(manifests)
}

impl Manifest {
    pub fn config_map(&self, name: &str) -> Option<&api::ConfigMap> {
        self.config_maps.get(name).map(Arc::as_ref)
    }

    /// Its `stringData` is merged into its `data`.
    pub fn secret(&self, name: &str) -> Option<&api::Secret> {
        self.secrets.get(name).map(Arc::as_ref)
    }

    pub fn claim(&self, name: &str) -> Option<&ResourceClaim> {
        self.claims.get(name).map(Arc::as_ref)
    }

    fn spec(&self) -> &api::PodSpec {
        self.pod.spec.as_ref().expect("a pod is loaded with its spec")
    }

    fn containers(&self) -> impl Iterator<Item = &api::Container> {
        each(&self.spec().init_containers).chain(&self.spec().containers)
    }

    /// The containers, each with its field path under the spec at `path`.
    fn containers_at(&self, path: &str) -> impl Iterator<Item = (String, &api::Container)> {
        let init = indexed(format!("{path}.initContainers"), each(&self.spec().init_containers));
        init.chain(indexed(format!("{path}.containers"), &self.spec().containers))
    }
}

/// Leaves the Secrets out.
impl fmt::Debug for Manifest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Manifest").field("pod", &self.pod).finish_non_exhaustive()
    }
}

/// What is wrong with one document, and what is changed in it, by field path.
#[derive(Default)]
struct Refusals {
    refused: Vec<String>,
    warnings: Vec<String>,
}

impl Refusals {
    fn add(&mut self, path: impl Display, why: impl Display) {
        if self.refused.len() <= LISTED_REFUSALS {
            self.refused.push(format!("{path}: {why}"));
        }
    }

    fn warn(&mut self, path: impl Display, what: impl Display) {
        match self.warnings.len() {
            ..LISTED_REFUSALS => self.warnings.push(format!("{path}: {what}")),
            LISTED_REFUSALS => self.warnings.push("more stand-ins are not listed".to_owned()),
            _ => {}
        }
    }

    fn require(&mut self, holds: bool, path: impl Display, why: impl Display) {
        if !holds {
            self.add(path, why);
        }
    }
}

fn each<T>(list: &Option<Vec<T>>) -> std::slice::Iter<'_, T> {
    list.as_deref().unwrap_or_default().iter()
}

/// The items of the list at `path`, each with its own field path.
fn indexed<T>(path: String, list: impl IntoIterator<Item = T>) -> impl Iterator<Item = (String, T)> {
    list.into_iter().enumerate().map(move |(index, item)| (format!("{path}[{index}]"), item))
}
