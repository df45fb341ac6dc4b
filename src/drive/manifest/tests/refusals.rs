use super::*;

/// The field paths that are refused, sorted.
fn paths(text: &str) -> Vec<String> {
    let mut paths: Vec<_> = refusal(text).lines().skip(1).map(|line| line.split(": ").nth(1).unwrap().into()).collect();
    paths.sort();
    paths
}

#[test]
fn all_that_is_refused_is_listed_at_once() {
    let text = pod(r#"hostUsers: false, readinessGates: [{conditionType: x}], resources: {limits: {cpu: 1}},
        imagePullSecrets: [{name: absent}], resourceClaims: [{name: gpu, resourceClaimName: absent}],
        volumes: [{name: a, nfs: {}}, {name: a}, {name: ../b}, {name: c, configMap: {name: absent}},
          {name: d, projected: {sources: [{serviceAccountToken: {path: t}}]}},
          {name: e, secret: {secretName: absent, optional: true, defaultMode: 644, items: [{key: k, path: ../k}]}}],
        initContainers: [{name: init, image: a, readinessProbe: {exec: {command: [x]}}}],
        containers: [{name: app, comand: [x], resources: {limits: {gpu: 1, cpu: lots}},
          env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.phase}}}],
          startupProbe: {}, livenessProbe: {tcpSocket: {}}, readinessProbe: {httpGet: {port: web}},
          volumeMounts: [{name: absent, mountPath: /a}, {name: a, mountPath: /b, subPath: ../x}]}]"#);
    let container = "comand env[0].valueFrom image livenessProbe.tcpSocket.port resources.limits.cpu \
        resources.limits.gpu startupProbe volumeMounts[0].name volumeMounts[1].subPath";
    let spec = "initContainers[0].readinessProbe volumes[1].name volumes[2].name volumes[5].secret.defaultMode \
        volumes[5].secret.items[0].path";
    let container = container.split(' ').map(|path| format!("spec.containers[0].{path}"));
    assert_eq!(paths(&text), container.chain(spec.split(' ').map(|path| format!("spec.{path}"))).collect::<Vec<_>>());
}

#[test]
fn an_error_names_file_document_and_field() {
    let spec = "spec: {template: {spec: {hostName: a, containers: [{name: a, args: [1]}]}}}";
    let error = refusal(&(object("Service", "db", "") + &object("StatefulSet", "db", spec)));
    assert!(error.contains("in.yaml, document 2 (StatefulSet db): spec.template.spec.hostName: "), "{error}");
    assert!(error.contains("spec.template.spec.containers[0].args[0]: invalid type: integer"), "{error}");
}

#[test]
fn names_and_keys_must_be_unique_and_valid() {
    let web =
        pod("containers: [{name: a, image: a, env: [{name: A, valueFrom: {configMapKeyRef: {name: c, key: k}}}]}]");
    let with = |data| web.clone() + &object("ConfigMap", "c", data);
    assert!(refusal(&with("data: {k: v, ../k: v}")).contains("not a file name"));
    assert_eq!(paths(&(with("data: {k: v}") + &web)), ["metadata.name"]);
    assert_eq!(paths(&with("data: {k: v}").replace("name: web", "name: ../web")), ["metadata.name"]);
    assert!(refusal(&with("data: {k: v}").repeat(2)).contains("another ConfigMap"));
}

#[test]
fn no_error_quotes_a_secret() {
    let web =
        pod("imagePullSecrets: [{name: s}], containers: [{name: a, image: a, envFrom: [{secretRef: {name: s}}]}]");
    for body in [
        "data: {k: '!31337'}",
        "data: 31337",
        "stringData: {k: 31337}",
        "stringData: {k: *31337}",
        "stringData: {k: \"31337}",
        r#"stringData: {k: "31337\0"}"#,
        r#"stringData: {.dockerconfigjson: '{"auths": 31337}'}"#,
        r#"stringData: {.dockercfg: '{"r": {"auth": "31337"}}'}"#,
    ] {
        let error = refusal(&(web.clone() + &object("Secret", "s", body)));
        assert!(error.contains("in.yaml") && !error.contains("31337"), "{error}");
    }
}

#[test]
fn what_is_no_manifest_is_refused() {
    for text in ["", "# nothing", &object("Service", "web", "")] {
        assert!(refusal(text).contains("holds no Pod"));
    }
    for text in ["words", "[1]", "kind: Pod", "{apiVersion: v1, kind: List, items: [1]}"] {
        assert!(refusal(text).contains("not a Kubernetes object"), "{text}");
    }
    for rest in ["", "spec: 1", "spec: {containers: {}}", "spec: {containers: [null], volumes: [1]}"] {
        assert!(refusal(&object("Pod", "web", rest)).contains("(Pod web): spec"), "{rest}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = "[".repeat(100) + &"]".repeat(100);
    let aliases: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let copies = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(200));
    for text in [nested, format!("a0: &a0 x\n{aliases}"), copies] {
        assert!(refusal(&text).contains("past the limits"));
    }
    let doubling = "{name: A, value: '$(A)$(A)'}, ".repeat(64);
    assert!(refusal(&pod(&format!("containers: [{{name: a, image: a, env: [{doubling}]}}]"))).contains("1 MiB"));
    assert!(refusal(&pod("").repeat(257)).contains("the limit is 256"));

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(9 << 20).unwrap();
    assert!(format!("{:#}", load(&[file.path().into()], &mut Vec::new()).unwrap_err()).contains("limit of 8 MiB"));
}

#[test]
fn a_syntax_error_leads_with_its_line_and_cause() {
    let secret = object("Secret", "s", "");
    let error = refusal(&format!("{secret}---\nkind: Pod\nspec:\n\tcontainers: []\n"));
    assert!(
        error.starts_with("in.yaml, line 9, column ") && error.contains("tab") && !error.contains("limit"),
        "{error}"
    );
}
