use super::*;

/// The pod's spec as JSON, and the field paths that are warned of.
fn started(text: &str) -> (Manifest, serde_json::Value, Vec<String>) {
    let (mut manifests, warnings) = with_warnings(text).unwrap();
    let manifest = manifests.remove(0);
    let spec = serde_json::to_value(manifest.spec()).unwrap();
    (manifest, spec, warnings.iter().map(|warning| warning.split(": ").nth(1).unwrap().to_owned()).collect())
}

#[test]
fn nulls_and_wrapped_base64_are_read_as_the_api_server_reads_them() {
    let text = r#"
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {a: null}, annotations: {b: }}
spec: {containers: [{name: a, image: a, args: [null], envFrom: [{configMapRef: {name: c}}, {secretRef: {name: s}}]}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c, labels: {a: null}}, data: {k: null}}
---
apiVersion: v1
kind: Secret
metadata: {name: s}
stringData: {plain: null}
data:
  wrapped: |
    YWJj
    ZGVm
"#;
    let (manifest, spec, warned) = started(text);
    assert_eq!(warned, [""; 0]);
    assert_eq!(manifest.pod.metadata.labels.as_ref().unwrap()["a"], "");
    assert_eq!(spec["containers"][0]["args"][0], "");
    assert_eq!(manifest.config_map("c").unwrap().data.as_ref().unwrap()["k"], "");
    assert_eq!(manifest.secret("s").unwrap().data.as_ref().unwrap()["wrapped"].0, b"abcdef");
}

#[test]
fn what_only_a_cluster_can_give_has_a_stand_in_and_a_warning() {
    let template = r#"{hostUsers: false, readinessGates: [{conditionType: x}], resources: {},
        imagePullSecrets: [{name: login}], resourceClaims: [{name: gpu, resourceClaimName: absent}],
        volumes: [{name: a, persistentVolumeClaim: {claimName: a}}, {name: b, secret: {secretName: tls, items: [{key: k, path: k}]}},
          {name: c, projected: {sources: [{serviceAccountToken: {path: token}}]}}, {name: d, emptyDir: {medium: HugePages}}],
        containers: [{name: app, image: a, resources: {limits: {example.com/gpu: 1}, claims: [{name: gpu}]},
          env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}],
          volumeMounts: [{name: data, mountPath: /a, subPathExpr: "$(A)/logs"}]}]}"#;
    let set = format!("spec: {{volumeClaimTemplates: [{{metadata: {{name: data}}}}], template: {{spec: {template}}}}}");
    let (manifest, spec, mut warned) = started(&object("StatefulSet", "db", &set));
    warned.sort();
    let fields = "containers[0].env[0] containers[0].resources.limits.example.com/gpu \
        containers[0].volumeMounts[0].subPathExpr hostUsers imagePullSecrets[0] readinessGates resourceClaims[0] \
        volumes[0].persistentVolumeClaim volumes[1].secret volumes[2].projected.sources[0].serviceAccountToken \
        volumes[3].emptyDir.medium";
    let fields = fields.split(' ').map(|field| format!("spec.template.spec.{field}"));
    assert_eq!(warned, Vec::from_iter(fields.chain(["spec.volumeClaimTemplates[0]".to_owned()])));

    assert!(spec["volumes"][0]["emptyDir"].is_object() && spec["volumes"][4]["emptyDir"].is_object());
    assert_eq!(spec["volumes"][2]["projected"]["sources"][0]["downwardAPI"]["items"][0]["path"], "token");
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["subPath"], "A/logs");
    assert!(manifest.secret("tls").unwrap().data.as_ref().unwrap().contains_key("k"));
}

#[test]
fn of_repeated_keys_the_last_counts_and_the_line_is_named() {
    let (manifests, warnings) = with_warnings(&pod("containers: [{name: a, image: first, image: last}]")).unwrap();
    assert_eq!(manifests[0].spec().containers[0].image.as_deref(), Some("last"));
    assert!(warnings[0].starts_with("in.yaml, line 5, column ") && warnings[0].contains("\"image\" is repeated"));
}

#[test]
fn workloads_of_two_kinds_may_share_a_name() {
    let spec = "spec: {template: {spec: {containers: [{name: a, image: a}]}}}";
    let manifests = read(&(object("Deployment", "web", spec) + &object("Job", "web", spec))).unwrap();
    let names: Vec<_> = manifests.iter().flat_map(|manifest| manifest.pod.metadata.name.as_deref()).collect();
    assert_eq!(names, ["web-deployment", "web-job"]);
}
