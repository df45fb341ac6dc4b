//! Manifests, as far as the requests that they would become.

use std::sync::Arc;

use super::{Instance, assemble, documents};
use crate::convert::quantity;
use crate::lifecycle::time::Time;

pub fn manifest(text: &str) -> bool {
    let warnings = &mut Vec::new();
    let Ok(manifests) = documents::parse("input", text, warnings).and_then(|documents| assemble(&documents, warnings))
    else {
        return false;
    };
    for manifest in manifests {
        let instance = Instance { manifest: Arc::new(manifest), ..Instance::default() };
        instance.sandbox_config(0);
        for (index, container) in instance.spec(Time(0)).containers.iter().enumerate() {
            instance.pull_credentials(&container.image);
            instance.container_config(index, 0, &Default::default(), "", Vec::new(), Vec::new()).ok();
        }
    }
    true
}

pub fn amount(text: &str) -> bool {
    let Some(canonical) = quantity::canonical(text) else { return false };
    assert_eq!(quantity::canonical(&canonical).as_ref(), Some(&canonical));
    true
}
