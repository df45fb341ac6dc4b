//! The objects beside the pods. One that cannot be read is a fault only if a pod uses it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimTemplate};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{ByteString, Metadata};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::documents::{Document, nulls_as_empty};

pub struct Objects {
    pub config_maps: ByName<ConfigMap>,
    pub secrets: ByName<Secret>,
    pub claims: ByName<ResourceClaim>,
    pub claim_templates: ByName<ResourceClaimTemplate>,
    pub runtime_classes: ByName<RuntimeClass>,
}

impl Objects {
    pub fn new(documents: &[Document]) -> Result<Self> {
        Ok(Self {
            config_maps: ByName::new(documents, |config_map: &mut ConfigMap| config_map.metadata.uid = None)?,
            secrets: ByName::new(documents, tidy_secret)?,
            claims: ByName::new(documents, |_| {})?,
            claim_templates: ByName::new(documents, |_| {})?,
            runtime_classes: ByName::new(documents, |_| {})?,
        })
    }
}

/// To the API server a null value is an empty one, and base64 may be wrapped over lines.
fn as_the_api_reads(document: &Document) -> Value {
    let mut body = document.body.clone();
    for map in ["/metadata/labels", "/metadata/annotations", "/data", "/binaryData", "/stringData"] {
        body.pointer_mut(map).into_iter().for_each(nulls_as_empty);
    }
    let encoded = body.get_mut(if document.kind == "Secret" { "data" } else { "binaryData" });
    for value in encoded.and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut()) {
        if let Value::String(text) = value {
            text.retain(|character| !matches!(character, '\r' | '\n'));
        }
    }
    body
}

fn tidy_secret(secret: &mut Secret) {
    let plain = secret.string_data.take().into_iter().flatten();
    secret.data.get_or_insert_default().extend(plain.map(|(key, value)| (key, ByteString(value.into_bytes()))));
    secret.type_.get_or_insert_with(|| "Opaque".to_owned());
    secret.metadata.uid = None;
}

/// The objects of one kind, by namespace and name.
pub struct ByName<T>(BTreeMap<(String, String), Result<Arc<T>, String>>);

impl<T: Metadata<Ty = ObjectMeta> + DeserializeOwned> ByName<T> {
    fn new(documents: &[Document], tidy: fn(&mut T)) -> Result<Self> {
        let mut objects = BTreeMap::new();
        for document in documents.iter().filter(|document| document.kind == T::KIND && document.group() == T::GROUP) {
            let object = Self::decode(document).map(|mut object| {
                tidy(&mut object);
                Arc::new(object)
            });
            let earlier = objects.insert((document.namespace().to_owned(), document.name().to_owned()), object);
            ensure!(earlier.is_none(), "{document}: metadata.name: another {} in the input has this name", T::KIND);
        }
        Ok(Self(objects))
    }

    fn decode(document: &Document) -> Result<T, String> {
        let mut object: T = serde_path_to_error::deserialize(as_the_api_reads(document)).map_err(|error| {
            let path = error.path().to_string();
            let why = match T::KIND {
                "Secret" => "has the wrong form: data takes base64, and stringData takes quoted text".to_owned(),
                _ => error.inner().to_string(),
            };
            format!("{document}: {}: {why}", path.escape_debug())
        })?;
        *object.metadata_mut() = ObjectMeta {
            name: Some(document.name().to_owned()),
            namespace: Some(document.namespace().to_owned()),
            uid: object.metadata().uid.clone(),
            ..ObjectMeta::default()
        };
        Ok(object)
    }

    /// The error is why it cannot be read.
    pub fn find(&self, namespace: &str, name: &str) -> Result<Option<Arc<T>>, String> {
        self.0.get(&(namespace.to_owned(), name.to_owned())).cloned().transpose()
    }
}
