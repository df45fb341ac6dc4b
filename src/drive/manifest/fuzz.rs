//! Manifests, as far as the requests that they would become.

use std::sync::Arc;

use super::{Instance, assemble, documents, quantity};
use crate::fuzz::{Target, files, lines, texts};
use crate::lifecycle::time::Time;

pub const TARGETS: &[Target] = &[
    Target::new("manifest", manifest, || {
        [texts(&[REFERENCES]), files("tests/node/manifests"), files("tests/lab/scenarios")].concat()
    }),
    Target::new("quantity", amount, || texts(&["1.5Gi", "250m", "+1e3"])),
];

const REFERENCES: &str = r#"
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {.dockerconfigjson: '{"auths": {"*.a.b/c": {"auth": "YTpi"}}}'}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {a: b}}, spec: {imagePullSecrets: [{name: s}], containers: [{
  name: c, image: "r.a.b/c/d:1", args: ["$(A) $$(B) $(C"], resources: {limits: {cpu: 250m, memory: 1Gi}}, env: [
    {name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a']"}}},
    {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}},
    {name: C, valueFrom: {secretKeyRef: {name: s, key: .dockerconfigjson}}}]}]}}
"#;

fn manifest(input: &[u8]) -> bool {
    let [text] = lines(input);
    let Ok(manifests) = documents::parse("input", &text).and_then(|documents| assemble(&documents)) else {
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

fn amount(input: &[u8]) -> bool {
    let [text] = lines(input);
    let Some(canonical) = quantity::canonical(&text) else { return false };
    assert_eq!(quantity::canonical(&canonical).as_ref(), Some(&canonical));
    true
}
