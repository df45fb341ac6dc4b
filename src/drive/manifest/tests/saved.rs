//! Manifests as people and tools save them.

use serde_json::{Value, json};

use super::*;

const CLEAN: &str = r#"apiVersion: v1
kind: Secret
metadata: {name: key}
stringData: {token: abc}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  volumes: [{name: key, secret: {secretName: key}}]
  initContainers:
  - {name: first, image: "app:1"}
  containers:
  - name: app
    image: app:1
    command:
    - |
      echo one
      echo 😀
    ports: [{containerPort: 80}]
    resources: {limits: {cpu: 0.5, memory: 1024Mi}}
    readinessProbe: {httpGet: {port: 80}}
    volumeMounts: [{name: key, mountPath: /key}]
"#;

const FROM_KUBECTL: &str = r#"apiVersion: v1
kind: List
metadata: {resourceVersion: ""}
items:
- apiVersion: v1
  kind: Secret
  type: Opaque
  metadata: {name: key, namespace: default, uid: a1, creationTimestamp: "2026-01-01T00:00:00Z"}
  data: {token: YWJj}
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}
    creationTimestamp: "2026-01-01T00:00:00Z"
    managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {".": {}}}}]
    name: web
    namespace: default
    uid: b2
  spec:
    containers:
    - command: ["echo one\necho 😀\n"]
      image: app:1
      imagePullPolicy: IfNotPresent
      name: app
      ports: [{containerPort: 80, protocol: TCP}]
      readinessProbe:
        failureThreshold: 3
        httpGet: {path: /, port: 80, scheme: HTTP}
        periodSeconds: 10
        successThreshold: 1
        timeoutSeconds: 1
      resources: {limits: {cpu: 500m, memory: 1Gi}, requests: {cpu: 500m, memory: 1Gi}}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      volumeMounts:
      - {mountPath: /key, name: key}
      - {mountPath: /var/run/secrets/kubernetes.io/serviceaccount, name: kube-api-access-x7k2p, readOnly: true}
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    initContainers:
    - image: app:1
      imagePullPolicy: IfNotPresent
      name: first
      resources: {}
      volumeMounts:
      - {mountPath: /var/run/secrets/kubernetes.io/serviceaccount, name: kube-api-access-x7k2p, readOnly: true}
    nodeName: node-1
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    serviceAccount: default
    serviceAccountName: default
    terminationGracePeriodSeconds: 30
    tolerations: [{effect: NoExecute, key: node.kubernetes.io/not-ready, operator: Exists, tolerationSeconds: 300}]
    volumes:
    - {name: key, secret: {defaultMode: 420, secretName: key}}
    - name: kube-api-access-x7k2p
      projected:
        defaultMode: 420
        sources: [{serviceAccountToken: {expirationSeconds: 3607, path: token}}, {configMap: {name: kube-root-ca.crt}}]
  status: {phase: Running, conditions: [{lastProbeTime: null, status: "True", type: Ready}]}
"#;

#[test]
fn every_way_of_saving_gives_the_same_manifest() {
    let bodies: Vec<Value> =
        documents::parse("", CLEAN, &mut Vec::new()).unwrap().into_iter().map(|document| document.body).collect();
    let list = format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": bodies}));
    let bare = json!({"metadata": bodies[1]["metadata"], "spec": bodies[1]["spec"]});
    let typed_list = json!({"apiVersion": "v1", "kind": "PodList", "items": [bare]});
    let anchored = CLEAN
        .replace(r#"{name: first, image: "app:1"}"#, r#"&base {name: first, image: "app:1"}"#)
        .replace("    image: app:1", "    <<: *base");
    let variants = [
        ("CRLF", CLEAN.replace('\n', "\r\n")),
        ("BOM", format!("\u{feff}{CLEAN}")),
        ("joined files with a BOM each", format!("\u{feff}{}", CLEAN.replace("---\n", "---\n\u{feff}"))),
        ("comments", format!("# top\n{}", CLEAN.replace("spec:\n", "spec: # why\n  # more\n"))),
        ("empty documents", format!("---\n---\n# nothing\n---\n{CLEAN}---\n...\n")),
        ("anchors", anchored),
        ("octal", CLEAN.replace("secretName: key", "secretName: key, defaultMode: 0644")),
        ("empty fields", CLEAN.replace("spec:\n", "spec:\n  hostname:\n  readinessGates: []\n")),
        ("other kinds", format!("{CLEAN}{}", object("Service", "web", "spec: {ports: [{port: 80}]}"))),
        ("JSON", list.clone()),
        ("JSON with a BOM, tabs and CRLF", format!("\u{feff}{}", list.replace("  ", "\t").replace('\n', "\r\n"))),
        ("JSON with escapes", list.replace('😀', r"\ud83d\ude00")),
        ("typed list", format!("{}\n---\n{typed_list}", bodies[0])),
        ("kubectl", FROM_KUBECTL.to_owned()),
    ];
    let clean = one(CLEAN);
    assert_eq!(clean.secret("key").unwrap().data.as_ref().unwrap()["token"].0, b"abc");
    for (name, text) in variants {
        assert_eq!(read(&text).expect(name), std::slice::from_ref(&clean), "{name}");
    }
}

#[test]
fn a_template_gives_a_pod_named_after_its_workload() {
    let containers = "containers: [{name: app, image: app}]";
    let template = format!("template: {{metadata: {{creationTimestamp: null}}, spec: {{{containers}}}}}");
    let plain = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"];
    let plain = plain.map(|kind| (kind, format!("spec: {{{template}}}")));
    let other = [("CronJob", format!("spec: {{jobTemplate: {{spec: {{{template}}}}}}}")), ("PodTemplate", template)];
    for (kind, body) in plain.into_iter().chain(other) {
        let manifest = one(&object(kind, "web", &body));
        assert_eq!(manifest.pod, one(&pod(containers)).pod);
        assert_eq!(manifest.workload, Some(Workload { kind: kind.into(), name: "web".into() }));
    }
}

#[test]
fn claims_come_from_templates_and_handlers_from_classes() {
    let web = pod("containers: [{name: a, image: a}], runtimeClassName: safe");
    assert_eq!(one(&web).runtime_handler, "safe");
    assert_eq!(one(&(web + &object("RuntimeClass", "safe", "handler: runsc"))).runtime_handler, "runsc");

    let web = pod("containers: [{name: a, image: a}], resourceClaims: [{name: gpu, resourceClaimTemplateName: t}]");
    let template = object("ResourceClaimTemplate", "t", "spec: {spec: {devices: {requests: [{name: one}]}}}");
    let manifest = one(&(web + &template));
    assert_eq!(crate::convert::pod(&manifest.pod).1.claims, ["web-gpu"]);
    let claim = serde_json::to_value(manifest.claim("web-gpu")).unwrap();
    assert_eq!(claim["spec"]["devices"]["requests"][0]["name"], "one");
}

#[test]
fn the_scenarios_load() {
    let single = ["shop", "init-chain", "post-start", "sidecar-crash", "many-containers"].map(|name| (name, 1));
    for (name, pods) in single.into_iter().chain([("probe-period", 2), ("pull-queue", 3), ("retries", 3)]) {
        let file = format!("{}/tests/lab/scenarios/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(load(&[file.into()], &mut Vec::new()).unwrap().len(), pods, "{name}");
    }
}
