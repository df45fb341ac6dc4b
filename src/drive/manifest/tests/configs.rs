//! What the runtime is asked for.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::*;
use crate::convert::quantity;
use crate::drive::cri_wire::{self as cri, NamespaceMode, ProfileType};

fn start(text: &str) -> Instance {
    let labels = [("owner".into(), "us".into())].into();
    Instance { manifest: Arc::new(one(text)), name: "web-1".into(), labels, ..Instance::default() }
}

fn config(instance: &Instance, image: &cri::Image) -> Result<cri::ContainerConfig> {
    instance.container_config(0, 2, image, "192.0.2.7", Vec::new(), Vec::new())
}

#[test]
fn variables_are_gathered_in_order_and_expanded() {
    let web = pod(r#"containers: [{name: app, image: a, resources: {limits: {cpu: 250m, memory: 64Mi}},
        command: ["$(C_A)", "$$(C_A)", "$(ABSENT)", "$(", "é$"], args: ["$(IP):$(C_B)"],
        envFrom: [{prefix: C_, configMapRef: {name: c}}, {secretRef: {name: absent, optional: true}}],
        env: [{name: C_B, value: "$(C_B)+$(IP)"}, {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}},
          {name: MIB, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}},
          {name: NONE, valueFrom: {secretKeyRef: {name: s, key: absent, optional: true}}},
          {name: S, valueFrom: {secretKeyRef: {name: s, key: k}}}]}]"#);
    let objects = object("ConfigMap", "c", "data: {A: a, B: b}") + &object("Secret", "s", "stringData: {k: $(IP)}");
    let config = config(&start(&(web + &objects)), &cri::Image::default()).unwrap();
    let variables: Vec<_> = config.envs.iter().map(|each| format!("{}={}", each.key, each.value)).collect();
    assert_eq!(variables, ["C_A=a", "C_B=b+$(IP)", "IP=192.0.2.7", "MIB=64", "S=$(IP)"]);
    assert_eq!(config.command, ["a", "$(C_A)", "$(ABSENT)", "$(", "é$"]);
    assert_eq!(config.args, ["192.0.2.7:b+$(IP)"]);
    assert_eq!(config.log_path, "app/2.log");
    assert_eq!([&config.labels["owner"], &config.labels["io.kubernetes.pod.name"]], ["us", "web-1"]);
    let resources = config.linux.unwrap().resources.unwrap();
    assert_eq!((resources.cpu_shares, resources.cpu_quota, resources.memory_limit_in_bytes), (256, 25_000, 64 << 20));
}

#[test]
fn a_container_overrides_its_pods_security_context() {
    let web = start(&pod("hostIPC: true, shareProcessNamespace: true,
        securityContext: {runAsUser: 1, runAsGroup: 2, fsGroup: 3, supplementalGroups: [4],
          seccompProfile: {type: RuntimeDefault}},
        containers: [{name: a, image: a, securityContext: {runAsUser: 5, allowPrivilegeEscalation: false,
          readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}}]"));
    let context = config(&web, &cri::Image::default()).unwrap().linux.unwrap().security_context.unwrap();
    assert_eq!((context.run_as_user.unwrap().value, context.run_as_group.unwrap().value), (5, 2));
    assert_eq!(context.supplemental_groups, [3, 4]);
    assert!(context.no_new_privs && context.readonly_rootfs && !context.privileged);
    assert_eq!(context.capabilities.unwrap().drop_capabilities, ["ALL"]);
    assert_eq!(context.seccomp.unwrap().profile_type(), ProfileType::RuntimeDefault);
    let modes = context.namespace_options.unwrap();
    assert_eq!(
        [modes.network(), modes.pid(), modes.ipc()],
        [NamespaceMode::Pod, NamespaceMode::Pod, NamespaceMode::Node]
    );
}

#[test]
fn run_as_non_root_goes_by_the_image() {
    let web = start(&pod("securityContext: {runAsNonRoot: true}, containers: [{name: a, image: a}]"));
    assert!(config(&web, &cri::Image::default()).is_err());
    assert!(config(&web, &cri::Image { username: "app".into(), ..Default::default() }).is_err());
    assert!(config(&web, &cri::Image { uid: Some(cri::Int64Value { value: 7 }), ..Default::default() }).is_ok());
}

#[test]
fn a_sandbox_on_the_hosts_network_has_no_name_or_ports() {
    let containers = "containers: [{name: a, image: a, ports: [{containerPort: 1}, {containerPort: 2, hostPort: 2}]}]";
    let own = start(&pod(containers)).sandbox_config(0);
    assert_eq!((own.hostname.as_str(), own.port_mappings.len()), ("web-1", 1));
    let host = start(&pod(&format!("hostNetwork: true, {containers}"))).sandbox_config(0);
    assert_eq!((host.hostname.as_str(), host.port_mappings.len()), ("", 0));
}

#[test]
fn dns_settings_follow_the_nodes() {
    let own = serde_saphyr::from_str("{nameservers: [192.0.2.2], options: [{name: ndots, value: '2'}]}").unwrap();
    let dns = instance::dns("# note\nnameserver 192.0.2.1\nsearch a b\noptions edns0\n", &own);
    assert_eq!(
        [dns.servers, dns.searches, dns.options],
        [["192.0.2.1", "192.0.2.2"], ["a", "b"], ["edns0", "ndots:2"]]
    );
}

#[test]
fn a_login_goes_only_to_its_registry() {
    let new = r#"stringData: {.dockerconfigjson: '{"auths": {"https://index.docker.io/v1/": {"auth": "aHViOnA6dw=="},
        "*.r.test": {"username": "any"}, "eu.r.test/team": {"username": "team"}}}'}"#;
    let old = r#"stringData: {.dockercfg: '{"localhost:5000": {"username": "local"}}'}"#;
    let web = pod("imagePullSecrets: [{name: new}, {name: old}], containers: [{name: a, image: a}]");
    let web = start(&(web + &object("Secret", "new", new) + &object("Secret", "old", old)));
    let users = |image| web.pull_credentials(image).into_iter().map(|login| login.username).collect::<Vec<_>>();
    assert_eq!(users("busybox:1"), ["hub"]);
    assert_eq!(web.pull_credentials("me/app")[0].password, "p:w");
    assert_eq!(users("eu.r.test/team/app:1"), ["team", "any"]);
    assert_eq!(users("eu.r.test/teammate/app"), ["any"]);
    assert_eq!(users("localhost:5000/app"), ["local"]);
    for image in ["localhost:5001/app", "r.test/app", "eu.r.test.other.test/app"] {
        assert!(users(image).is_empty(), "{image}");
    }
}

#[test]
fn quantities_are_exact() {
    for (text, millis) in [("250m", 250), ("0.1", 100), ("1.5Ki", 1_536_000), ("1e3", 1_000_000), ("1n", 1)] {
        assert_eq!(quantity::millis(&Quantity(text.into())), millis, "{text}");
    }
    for text in ["", "-1", "1GB", "1.2.3", "Mi", "1e99", "9Ei"] {
        assert_eq!(quantity::canonical(text), None, "{text}");
    }
}
