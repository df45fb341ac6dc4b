//! What `podspan run` reads.

use super::{Target, files, text, texts};
use crate::drive::manifest::fuzz::{amount, manifest};

pub const TARGETS: &[Target] = &[
    Target::new(
        "manifest",
        |input| manifest(&text(input)),
        || [texts(&[REFERENCES]), files("tests/node/manifests"), files("tests/lab/scenarios")].concat(),
    ),
    Target::new("quantity", |input| amount(&text(input)), || texts(&["1.5Gi", "250m", "+1e3"])),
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
