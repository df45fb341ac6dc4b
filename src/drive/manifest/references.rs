//! Gives a manifest the objects that its pod names, or empty ones in their place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::resource::v1::ResourceClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::objects::Objects;
use super::{Manifest, Refusals, credentials, each, indexed, validate};

#[derive(Clone, Copy, Debug)]
enum Kind {
    ConfigMap,
    Secret,
}

struct Resolver<'a> {
    objects: &'a Objects,
    namespace: String,
    refusals: &'a mut Refusals,
    config_maps: BTreeMap<String, Arc<api::ConfigMap>>,
    secrets: BTreeMap<String, Arc<api::Secret>>,
}

pub fn resolve(manifest: &mut Manifest, objects: &Objects, path: &str, refusals: &mut Refusals) {
    let namespace = manifest.pod.metadata.namespace.clone().unwrap_or_default();
    let mut resolver =
        Resolver { objects, namespace, refusals, config_maps: BTreeMap::new(), secrets: BTreeMap::new() };
    let spec = manifest.spec();
    indexed(format!("{path}.volumes"), each(&spec.volumes)).for_each(|(path, volume)| resolver.volume(volume, &path));
    manifest.containers_at(path).for_each(|(path, container)| resolver.environment(container, &path));
    for (path, reference) in indexed(format!("{path}.imagePullSecrets"), each(&spec.image_pull_secrets)) {
        resolver.object(Kind::Secret, &reference.name, None, &[], &path);
        let secret = resolver.secrets.get(&reference.name).filter(|secret| secret.data.is_some());
        if let Some(Err(why)) = secret.map(|secret| credentials::logins(secret)) {
            resolver.refusals.add(path, why);
        }
    }
    if let Some(class) = &spec.runtime_class_name {
        let found = objects.runtime_classes.find("default", class);
        let found = resolver.report(found, &format!("{path}.runtimeClassName"));
        manifest.runtime_handler = found.map_or_else(|| class.clone(), |class| class.handler.clone());
    }
    resolver.claims(manifest, path);
    (manifest.config_maps, manifest.secrets) = (resolver.config_maps, resolver.secrets);
}

impl Resolver<'_> {
    fn volume(&mut self, volume: &api::Volume, path: &str) {
        if let Some(source) = &volume.config_map {
            self.files(Kind::ConfigMap, &source.name, source.optional, &source.items, &format!("{path}.configMap"));
        }
        if let Some(source) = &volume.secret {
            let name = source.secret_name.as_deref().unwrap_or_default();
            self.files(Kind::Secret, name, source.optional, &source.items, &format!("{path}.secret"));
        }
        let sources = volume.projected.iter().flat_map(|projected| each(&projected.sources));
        for (path, projection) in indexed(format!("{path}.projected.sources"), sources) {
            if let Some(source) = &projection.config_map {
                self.files(Kind::ConfigMap, &source.name, source.optional, &source.items, &format!("{path}.configMap"));
            }
            if let Some(source) = &projection.secret {
                self.files(Kind::Secret, &source.name, source.optional, &source.items, &format!("{path}.secret"));
            }
        }
        if let Some(secret) = volume.csi.as_ref().and_then(|csi| csi.node_publish_secret_ref.as_ref()) {
            self.object(Kind::Secret, &secret.name, None, &[], &format!("{path}.csi.nodePublishSecretRef"));
        }
    }

    fn files(
        &mut self,
        kind: Kind,
        name: &str,
        optional: Option<bool>,
        items: &Option<Vec<api::KeyToPath>>,
        path: &str,
    ) {
        self.object(kind, name, optional, &each(items).map(|item| &item.key).collect::<Vec<_>>(), path);
        for (path, item) in indexed(format!("{path}.items"), each(items)) {
            validate::file(&item.path, item.mode, &path, self.refusals);
        }
    }

    fn environment(&mut self, container: &api::Container, path: &str) {
        for (path, source) in indexed(format!("{path}.envFrom"), each(&container.env_from)) {
            if let Some(from) = &source.config_map_ref {
                self.object(Kind::ConfigMap, &from.name, from.optional, &[], &format!("{path}.configMapRef"));
            }
            if let Some(from) = &source.secret_ref {
                self.object(Kind::Secret, &from.name, from.optional, &[], &format!("{path}.secretRef"));
            }
        }
        for (path, variable) in indexed(format!("{path}.env"), each(&container.env)) {
            let Some(source) = &variable.value_from else { continue };
            if let Some(from) = &source.config_map_key_ref {
                let path = format!("{path}.valueFrom.configMapKeyRef");
                self.object(Kind::ConfigMap, &from.name, from.optional, &[&from.key], &path);
            }
            if let Some(from) = &source.secret_key_ref {
                let path = format!("{path}.valueFrom.secretKeyRef");
                self.object(Kind::Secret, &from.name, from.optional, &[&from.key], &path);
            }
        }
    }

    /// Takes an object along. Unless it is optional, what is missing of it and of the `wanted` keys is made up, since
    /// in a cluster something else may provide it.
    fn object(&mut self, kind: Kind, name: &str, optional: Option<bool>, wanted: &[&String], path: &str) {
        let required = !optional.unwrap_or_default();
        let wanted = if required { wanted } else { &[] };
        let taken = match kind {
            Kind::ConfigMap => {
                let found = self.objects.config_maps.find(&self.namespace, name);
                found.map(|found| take_along(&mut self.config_maps, name, found, required, wanted))
            }
            Kind::Secret => {
                let found = self.objects.secrets.find(&self.namespace, name);
                found.map(|found| take_along(&mut self.secrets, name, found, required, wanted))
            }
        };
        let Some(Taken { was_found, keys, missing }) = self.report(taken, path) else { return };
        // The key is not quoted: in a mistyped Secret, it can be the value.
        let why = format_args!("{name:?} has a key that is not a file name of letters, digits, '-', '_' and '.'");
        self.refusals.require(keys.iter().chain(&missing).all(|key| validate::is_key(key)), path, why);
        if required && !was_found {
            let what = format_args!("the input has no {kind:?} {name:?} in namespace {:?}", self.namespace);
            self.refusals.warn(path, format_args!("{what}, so an empty one stands in"));
        }
        for key in missing.iter().filter(|_| was_found) {
            self.refusals.warn(path, format_args!("{name:?} has no key {key:?}, so an empty value stands in"));
        }
    }

    /// A template's claim is made here, so that what follows sees only named claims. One that is missing is left out.
    fn claims(&mut self, manifest: &mut Manifest, path: &str) {
        let pod = manifest.pod.metadata.name.as_deref().unwrap_or_default();
        let Some(spec) = manifest.pod.spec.as_mut().filter(|spec| spec.resource_claims.is_some()) else { return };
        let mut kept = Vec::new();
        for (path, mut entry) in
            indexed(format!("{path}.resourceClaims"), spec.resource_claims.take().into_iter().flatten())
        {
            let found = match (&entry.resource_claim_name, entry.resource_claim_template_name.take()) {
                (Some(name), None) => self.objects.claims.find(&self.namespace, name),
                (None, Some(template)) => self.generate(&template, format!("{pod}-{}", entry.name)),
                _ => Err("needs either resourceClaimName or resourceClaimTemplateName".to_owned()),
            };
            let Some(claim) = self.report(found, &path) else {
                self.refusals.warn(path, "the input does not hold this claim or template, so it is left out");
                continue;
            };
            entry.resource_claim_name.clone_from(&claim.metadata.name);
            manifest.claims.insert(claim.metadata.name.clone().unwrap_or_default(), claim);
            kept.push(entry);
        }
        let containers = spec.init_containers.iter_mut().flatten().chain(&mut spec.containers);
        for used in containers.filter_map(|container| container.resources.as_mut()?.claims.as_mut()) {
            used.retain(|claim| kept.iter().any(|entry| entry.name == claim.name));
        }
        spec.resource_claims = Some(kept);
    }

    fn generate(&self, template: &str, name: String) -> Result<Option<Arc<ResourceClaim>>, String> {
        if self.objects.claims.find(&self.namespace, &name)?.is_some() {
            return Err(format!("its claim would be named {name:?}, as another in the input is; rename one"));
        }
        let template = self.objects.claim_templates.find(&self.namespace, template)?;
        let metadata =
            ObjectMeta { name: Some(name), namespace: Some(self.namespace.clone()), ..ObjectMeta::default() };
        Ok(template
            .map(|template| Arc::new(ResourceClaim { metadata, spec: template.spec.spec.clone(), status: None })))
    }

    fn report<T>(&mut self, found: Result<Option<T>, String>, path: &str) -> Option<T> {
        found.map_err(|why| self.refusals.add(path, why)).ok().flatten()
    }
}

struct Taken {
    was_found: bool,
    keys: BTreeSet<String>,
    /// The wanted keys that it lacked, and now has.
    missing: Vec<String>,
}

trait Keyed: Clone + Default {
    fn keys(&self) -> BTreeSet<String>;
    fn add_empty(&mut self, key: &str);
}

impl Keyed for api::ConfigMap {
    fn keys(&self) -> BTreeSet<String> {
        let binary = self.binary_data.iter().flat_map(BTreeMap::keys);
        self.data.iter().flat_map(BTreeMap::keys).chain(binary).cloned().collect()
    }

    fn add_empty(&mut self, key: &str) {
        self.data.get_or_insert_default().entry(key.to_owned()).or_default();
    }
}

impl Keyed for api::Secret {
    fn keys(&self) -> BTreeSet<String> {
        self.data.iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    fn add_empty(&mut self, key: &str) {
        self.data.get_or_insert_default().entry(key.to_owned()).or_default();
    }
}

/// Nothing if it is neither found nor required.
fn take_along<T: Keyed>(
    taken: &mut BTreeMap<String, Arc<T>>,
    name: &str,
    found: Option<Arc<T>>,
    required: bool,
    wanted: &[&String],
) -> Option<Taken> {
    let was_found = found.is_some();
    let object = taken.entry(name.to_owned());
    let object = found.or_else(|| required.then(Arc::default)).map(|found| object.or_insert(found))?;
    let keys = object.keys();
    let missing: Vec<_> = wanted.iter().filter(|key| !keys.contains(**key)).map(|key| (*key).clone()).collect();
    missing.iter().for_each(|key| Arc::make_mut(object).add_empty(key));
    Some(Taken { was_found, keys, missing })
}
