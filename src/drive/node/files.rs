//! The volumes whose files come from the manifest: ConfigMap, Secret, downward API and projected.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1 as api;

use super::{each, given, within};
use crate::drive::manifest::{Instance, Manifest};

const DEFAULT_MODE: i32 = 0o644;

type Data<'a> = BTreeMap<&'a str, &'a [u8]>;

pub struct Files<'a> {
    pub holds_secret: bool,
    default_mode: i32,
    /// Of two files with one path, the later stays.
    files: BTreeMap<PathBuf, (Content<'a>, u32)>,
}

enum Content<'a> {
    Bytes(&'a [u8]),
    Field(&'a str),
    Resource(&'a str, &'a api::ResourceFieldSelector),
}

pub struct File {
    path: PathBuf,
    bytes: Vec<u8>,
    mode: u32,
}

/// A volume's reference to a ConfigMap or a Secret.
struct Keys<'a> {
    name: &'a str,
    items: &'a Option<Vec<api::KeyToPath>>,
    optional: Option<bool>,
}

impl<'a> Files<'a> {
    pub fn config_map(source: &'a api::ConfigMapVolumeSource, manifest: &'a Manifest) -> Result<Self> {
        let keys = Keys { name: &source.name, items: &source.items, optional: source.optional };
        Self::new(source.default_mode).with_config_map(keys, manifest)
    }

    pub fn secret(source: &'a api::SecretVolumeSource, manifest: &'a Manifest) -> Result<Self> {
        let name = given(&source.secret_name).context("secretName is missing")?;
        let keys = Keys { name, items: &source.items, optional: source.optional };
        Self::new(source.default_mode).with_secret(keys, manifest)
    }

    pub fn downward(source: &'a api::DownwardAPIVolumeSource) -> Result<Self> {
        Self::new(source.default_mode).with_fields(&source.items)
    }

    pub fn projected(source: &'a api::ProjectedVolumeSource, manifest: &'a Manifest) -> Result<Self> {
        each(&source.sources).enumerate().try_fold(Self::new(source.default_mode), |files, (index, projection)| {
            files.with_projection(projection, manifest).with_context(|| format!("sources[{index}]"))
        })
    }

    pub fn render(self, pod: &Instance) -> Result<Vec<File>> {
        let render = |(path, (content, mode))| {
            let bytes = match content {
                Content::Bytes(bytes) => bytes.to_vec(),
                // Volumes come before the sandbox, so there is no address yet.
                Content::Field(field) => pod.field(field, "")?.into_bytes(),
                Content::Resource(container, selector) => pod.resource_field(container, selector)?.into_bytes(),
            };
            Ok(File { path, bytes, mode })
        };
        self.files.into_iter().map(render).collect()
    }

    fn new(default_mode: Option<i32>) -> Self {
        Self { holds_secret: false, default_mode: default_mode.unwrap_or(DEFAULT_MODE), files: BTreeMap::new() }
    }

    fn with_projection(self, projection: &'a api::VolumeProjection, manifest: &'a Manifest) -> Result<Self> {
        match projection {
            api::VolumeProjection { config_map: Some(api::ConfigMapProjection { name, items, optional }), .. } => {
                self.with_config_map(Keys { name, items, optional: *optional }, manifest)
            }
            api::VolumeProjection { secret: Some(api::SecretProjection { name, items, optional }), .. } => {
                self.with_secret(Keys { name, items, optional: *optional }, manifest)
            }
            api::VolumeProjection { downward_api: Some(source), .. } => self.with_fields(&source.items),
            _ => bail!("without an API server only configMap, secret and downwardAPI can be projected"),
        }
    }

    fn with_config_map(self, keys: Keys, manifest: &'a Manifest) -> Result<Self> {
        let data = manifest.config_map(keys.name).map(|map| {
            let text = map.data.iter().flatten().map(|(key, value)| (key.as_str(), value.as_bytes()));
            let binary = map.binary_data.iter().flatten().map(|(key, value)| (key.as_str(), value.0.as_slice()));
            text.chain(binary).collect()
        });
        self.with_keys("ConfigMap", keys, data)
    }

    fn with_secret(self, keys: Keys, manifest: &'a Manifest) -> Result<Self> {
        let data = secret_data(manifest, keys.name);
        Self { holds_secret: true, ..self }.with_keys("Secret", keys, data)
    }

    fn with_keys(mut self, kind: &str, Keys { name, items, optional }: Keys, data: Option<Data<'a>>) -> Result<Self> {
        let optional = optional.unwrap_or_default();
        let data = data.or(optional.then(Data::new)).with_context(|| absent(kind, name))?;
        if each(items).len() == 0 {
            data.iter().try_for_each(|(key, bytes)| self.add(key, Content::Bytes(bytes), None))?;
        }
        for (index, item) in each(items).enumerate() {
            match data.get(item.key.as_str()) {
                Some(bytes) => {
                    self.add(&item.path, Content::Bytes(bytes), item.mode)
                        .with_context(|| format!("items[{index}]"))?;
                }
                None => ensure!(optional, "items[{index}]: the {kind} {name:?} has no key {:?}", item.key),
            }
        }
        Ok(self)
    }

    fn with_fields(mut self, items: &'a Option<Vec<api::DownwardAPIVolumeFile>>) -> Result<Self> {
        for (index, item) in each(items).enumerate() {
            let added = field(item).and_then(|content| self.add(&item.path, content, item.mode));
            added.with_context(|| format!("items[{index}]"))?;
        }
        Ok(self)
    }

    fn add(&mut self, name: &str, content: Content<'a>, mode: Option<i32>) -> Result<()> {
        let path = within(name)?;
        ensure!(path.file_name().is_some(), "the path {name:?} names no file");
        let mode = mode.unwrap_or(self.default_mode);
        let mut later = self.files.range(path.clone()..).map(|(other, _)| other).filter(|other| **other != path);
        let is_directory = later.next().is_some_and(|other| other.starts_with(&path));
        let is_in_file = path.ancestors().skip(1).any(|parent| self.files.contains_key(parent));
        ensure!(!is_directory && !is_in_file, "the path {name:?} makes one name both a file and a directory");
        self.files.insert(path, (content, mode.unsigned_abs()));
        Ok(())
    }
}

fn field(item: &api::DownwardAPIVolumeFile) -> Result<Content<'_>> {
    match (&item.field_ref, &item.resource_field_ref) {
        (Some(field), None) => {
            let path = &field.field_path;
            ensure!(path.starts_with("metadata."), "a volume can show only the pod's metadata, not {path:?}");
            Ok(Content::Field(path))
        }
        (None, Some(resource)) => {
            let container = given(&resource.container_name).context("resourceFieldRef.containerName is missing")?;
            Ok(Content::Resource(container, resource))
        }
        _ => bail!("give either fieldRef or resourceFieldRef"),
    }
}

pub fn secret_data<'a>(manifest: &'a Manifest, name: &str) -> Option<Data<'a>> {
    let data = manifest.secret(name)?.data.iter().flatten();
    Some(data.map(|(key, value)| (key.as_str(), value.0.as_slice())).collect())
}

pub fn absent(kind: &str, name: &str) -> String {
    format!("the input has no {kind} {name:?}: put it beside the pod, in the same namespace")
}

/// Modes are set outright, whatever the umask.
pub fn write(volume: &Path, files: Vec<File>) -> Result<()> {
    for File { path, bytes, mode } in files {
        let write = || {
            for parent in path.ancestors().skip(1).map(|parent| volume.join(parent)) {
                fs::create_dir_all(&parent)?;
                fs::set_permissions(&parent, Permissions::from_mode(0o755))?;
            }
            fs::write(volume.join(&path), bytes)?;
            fs::set_permissions(volume.join(&path), Permissions::from_mode(mode))
        };
        write().with_context(|| format!("cannot write {path:?} in {}", volume.display()))?;
    }
    Ok(())
}
