//! An object of the API that is reduced as it is parsed, so that a list never holds more than one whole object.

use std::borrow::Cow;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::{Deserialize, DeserializeOwned, Deserializer};

/// What is kept of a `K`.
pub trait Reduce<K> {
    fn reduce(object: K) -> Self;
}

#[derive(Clone, Debug)]
pub struct Reduced<K, T> {
    /// Only the UID, and the resource version that the watcher resumes from.
    pub metadata: ObjectMeta,
    pub kept: T,
    whole: std::marker::PhantomData<fn() -> K>,
}

impl<'de, K: Resource + DeserializeOwned, T: Reduce<K>> Deserialize<'de> for Reduced<K, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = K::deserialize(deserializer)?;
        let ObjectMeta { uid, resource_version, .. } = object.meta();
        let metadata =
            ObjectMeta { uid: uid.clone(), resource_version: resource_version.clone(), ..ObjectMeta::default() };
        Ok(Self { metadata, kept: T::reduce(object), whole: std::marker::PhantomData })
    }
}

impl<K: Resource, T> Resource for Reduced<K, T> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(which: &K::DynamicType) -> Cow<'_, str> {
        K::kind(which)
    }

    fn group(which: &K::DynamicType) -> Cow<'_, str> {
        K::group(which)
    }

    fn version(which: &K::DynamicType) -> Cow<'_, str> {
        K::version(which)
    }

    fn plural(which: &K::DynamicType) -> Cow<'_, str> {
        K::plural(which)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
