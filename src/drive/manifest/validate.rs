//! The checks that the API server would have made. Names and relative paths matter most: they become paths on the node.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Manifest, Refusals, each, indexed};

const LABEL: &str = "must be 1 to 63 lower-case letters, digits and inner hyphens";
const SUBDOMAIN: &str = "must be 1 to 253 lower-case letters, digits, and inner hyphens and dots";
const RELATIVE: &str = "must be a relative path without \"..\"";
const PORT: &str = "must be from 1 to 65535";

pub fn pod(manifest: &Manifest, path: &str, refusals: &mut Refusals) {
    let (metadata, spec) = (&manifest.pod.metadata, manifest.spec());
    refusals.require(metadata.name.as_deref().is_some_and(is_subdomain), "metadata.name", SUBDOMAIN);
    refusals.require(metadata.namespace.as_deref().is_some_and(is_label), "metadata.namespace", LABEL);
    refusals.require(spec.hostname.as_deref().is_none_or(is_label), format_args!("{path}.hostname"), LABEL);
    refusals.require(spec.subdomain.as_deref().is_none_or(is_label), format_args!("{path}.subdomain"), LABEL);
    refusals.require(!spec.containers.is_empty(), format_args!("{path}.containers"), "a pod needs a container");
    let has_servers = spec.dns_config.as_ref().is_some_and(|dns| dns.nameservers.is_some());
    let resolves = has_servers || spec.dns_policy.as_deref() != Some("None");
    refusals.require(resolves, format_args!("{path}.dnsConfig.nameservers"), "needed with dnsPolicy None");
    for (path, alias) in indexed(format!("{path}.hostAliases"), each(&spec.host_aliases)) {
        let is_valid = alias.ip.parse::<IpAddr>().is_ok() && each(&alias.hostnames).all(|name| is_subdomain(name));
        refusals.require(is_valid, path, "needs an IP address and valid host names");
    }
    if let Some(context) = &spec.security_context {
        let ids = [context.run_as_user, context.run_as_group, context.fs_group].into_iter().flatten();
        let ids = ids.chain(each(&context.supplemental_groups).copied());
        security(ids, &context.seccomp_profile, &context.app_armor_profile, path, refusals);
    }

    let volumes = || indexed(format!("{path}.volumes"), each(&spec.volumes));
    let claims = indexed(format!("{path}.resourceClaims"), each(&spec.resource_claims));
    names(volumes().map(|(path, volume)| (path, &volume.name)), refusals);
    names(claims.map(|(path, claim)| (path, &claim.name)), refusals);
    names(manifest.containers_at(path).map(|(path, container)| (path, &container.name)), refusals);
    volumes().for_each(|(path, each)| volume(each, &path, refusals));
    for (index, (path, each_one)) in manifest.containers_at(path).enumerate() {
        container(spec, each_one, &path, refusals);
        let is_init = index < each(&spec.init_containers).len() && each_one.restart_policy.as_deref() != Some("Always");
        actions(each_one, is_init, &path, refusals);
    }
}

fn names<'a>(named: impl Iterator<Item = (String, &'a String)>, refusals: &mut Refusals) {
    let mut seen = BTreeSet::new();
    for (path, name) in named {
        refusals.require(is_label(name), format_args!("{path}.name"), LABEL);
        refusals.require(seen.insert(name), format_args!("{path}.name"), format_args!("{name:?} is used twice"));
    }
}

fn volume(volume: &api::Volume, path: &str, refusals: &mut Refusals) {
    let api::Volume { empty_dir, host_path, config_map, secret, downward_api, projected, csi, .. } = volume;
    let plain = [empty_dir.is_some(), host_path.is_some(), csi.is_some()];
    let written = [config_map.is_some(), secret.is_some(), downward_api.is_some(), projected.is_some()];
    refusals.require(is_one(&[&plain[..], &written].concat()), path, "must have exactly one source");
    let is_absolute = host_path.as_ref().is_none_or(|host| host.path.starts_with('/') && !climbs(&host.path));
    refusals.require(is_absolute, format_args!("{path}.hostPath.path"), "must be an absolute path without \"..\"");
    let names_driver = csi.as_ref().is_none_or(|csi| is_subdomain(&csi.driver.to_lowercase()));
    refusals.require(names_driver, format_args!("{path}.csi.driver"), "must be a driver's name");
    for (source, default_mode) in [
        ("configMap", config_map.as_ref().and_then(|source| source.default_mode)),
        ("secret", secret.as_ref().and_then(|source| source.default_mode)),
        ("downwardAPI", downward_api.as_ref().and_then(|source| source.default_mode)),
        ("projected", projected.as_ref().and_then(|source| source.default_mode)),
    ] {
        mode(default_mode, &format!("{path}.{source}.defaultMode"), refusals);
    }
}

/// A file that a volume is to hold.
pub fn file(name: &str, file_mode: Option<i32>, path: &str, refusals: &mut Refusals) {
    refusals.require(is_relative(name) && !name.starts_with(".."), format_args!("{path}.path"), RELATIVE);
    mode(file_mode, &format!("{path}.mode"), refusals);
}

fn mode(mode: Option<i32>, path: &str, refusals: &mut Refusals) {
    let is_mode = mode.is_none_or(|mode| (0..=0o777).contains(&mode));
    refusals.require(is_mode, path, "must be from 0 to 0777; octal needs its leading zero");
}

fn container(spec: &api::PodSpec, container: &api::Container, path: &str, refusals: &mut Refusals) {
    let has_image = container.image.as_ref().is_some_and(|image| image.chars().all(|c| c.is_ascii_graphic()));
    refusals.require(has_image, format_args!("{path}.image"), "must name an image, with no spaces");
    let mut targets = BTreeSet::new();
    for (path, mount) in indexed(format!("{path}.volumeMounts"), each(&container.volume_mounts)) {
        let is_declared = each(&spec.volumes).any(|volume| volume.name == mount.name);
        refusals.require(is_declared, format_args!("{path}.name"), format_args!("no volume is named {:?}", mount.name));
        let is_free = !mount.mount_path.is_empty() && targets.insert(&mount.mount_path);
        refusals.require(is_free, format_args!("{path}.mountPath"), "must be set, and differ from the others");
        refusals.require(mount.sub_path.as_deref().is_none_or(is_relative), format_args!("{path}.subPath"), RELATIVE);
        let is_allowed =
            mount.mount_propagation.as_deref() != Some("Bidirectional") || super::security::is_privileged(container);
        refusals.require(is_allowed, format_args!("{path}.mountPropagation"), "needs a privileged container");
    }
    for (path, port) in indexed(format!("{path}.ports"), each(&container.ports)) {
        refusals.require(is_port(port.container_port), format_args!("{path}.containerPort"), PORT);
        let host_port = port.host_port.filter(|port| *port != 0);
        refusals.require(host_port.is_none_or(is_port), format_args!("{path}.hostPort"), PORT);
    }
    let claims = container.resources.iter().flat_map(|resources| each(&resources.claims));
    for (path, used) in indexed(format!("{path}.resources.claims"), claims) {
        let is_declared = each(&spec.resource_claims).any(|claim| claim.name == used.name);
        refusals.require(is_declared, format_args!("{path}.name"), "is not among the pod's resourceClaims");
    }
    for (path, rule) in indexed(format!("{path}.restartPolicyRules"), each(&container.restart_policy_rules)) {
        let has_operator = rule.exit_codes.as_ref().is_some_and(|codes| !codes.operator.is_empty());
        refusals.require(has_operator && !rule.action.is_empty(), path, "needs an action and exitCodes.operator");
    }
    if let Some(context) = &container.security_context {
        let ids = [context.run_as_user, context.run_as_group].into_iter().flatten();
        security(ids, &context.seccomp_profile, &context.app_armor_profile, path, refusals);
    }
}

fn security(
    mut ids: impl Iterator<Item = i64>,
    seccomp: &Option<api::SeccompProfile>,
    app_armor: &Option<api::AppArmorProfile>,
    path: &str,
    refusals: &mut Refusals,
) {
    let path = format!("{path}.securityContext");
    let in_range = ids.all(|id| (0..=i32::MAX.into()).contains(&id));
    refusals.require(in_range, &path, "user and group IDs must be from 0 to 2147483647");
    let seccomp = seccomp.iter().map(|profile| ("seccompProfile", &profile.type_, &profile.localhost_profile));
    let app_armor = app_armor.iter().map(|profile| ("appArmorProfile", &profile.type_, &profile.localhost_profile));
    for (field, kind, name) in seccomp.chain(app_armor) {
        let is_whole = !kind.is_empty() && (kind == "Localhost") == name.is_some();
        let why = "needs a type, and a localhostProfile exactly when that is Localhost";
        refusals.require(is_whole, format_args!("{path}.{field}"), why);
        let stays_inside = field != "seccompProfile" || name.as_deref().is_none_or(is_relative);
        refusals.require(stays_inside, format_args!("{path}.{field}.localhostProfile"), RELATIVE);
    }
}

/// Probes and hooks.
fn actions(container: &api::Container, is_init: bool, path: &str, refusals: &mut Refusals) {
    let mut check =
        |field: &str, present: &[bool], exec: &Option<api::ExecAction>, port: Option<(&str, IntOrString)>| {
            let path = format!("{path}.{field}");
            refusals.require(!is_init, &path, "an init container may have this only with restartPolicy Always");
            refusals.require(is_one(present), &path, "must have exactly one action");
            let has_command = exec.as_ref().is_none_or(|exec| exec.command.is_some());
            refusals.require(has_command, format_args!("{path}.exec.command"), "must be set");
            let Some((action, port)) = port else { return };
            let path = format!("{path}.{action}.port");
            match &port {
                IntOrString::Int(number) => refusals.require(is_port(*number), path, format_args!("{PORT}, or a name")),
                IntOrString::String(name) if each(&container.ports).any(|port| port.name.as_ref() == Some(name)) => {}
                IntOrString::String(name) => {
                    refusals
                        .warn(path, format_args!("the container has no port named {name:?}, so this will always fail"));
                }
            }
        };
    let http_port = |http: &Option<api::HTTPGetAction>| http.as_ref().map(|http| ("httpGet", http.port.clone()));
    for (field, probe) in [
        ("startupProbe", &container.startup_probe),
        ("readinessProbe", &container.readiness_probe),
        ("livenessProbe", &container.liveness_probe),
    ] {
        let Some(api::Probe { exec, http_get, tcp_socket, grpc, .. }) = probe else { continue };
        let port = http_port(http_get)
            .or(tcp_socket.as_ref().map(|tcp| ("tcpSocket", tcp.port.clone())))
            .or(grpc.as_ref().map(|grpc| ("grpc", IntOrString::Int(grpc.port))));
        check(field, &[exec.is_some(), http_get.is_some(), tcp_socket.is_some(), grpc.is_some()], exec, port);
    }
    let Some(hooks) = &container.lifecycle else { return };
    for (field, hook) in [("lifecycle.postStart", &hooks.post_start), ("lifecycle.preStop", &hooks.pre_stop)] {
        let Some(api::LifecycleHandler { exec, http_get, sleep, .. }) = hook else { continue };
        check(field, &[exec.is_some(), http_get.is_some(), sleep.is_some()], exec, http_port(http_get));
    }
}

fn is_one(present: &[bool]) -> bool {
    present.iter().filter(|present| **present).count() == 1
}

/// A key of a ConfigMap or Secret, which may become a file's name.
pub fn is_key(key: &str) -> bool {
    let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_plain && (1..=253).contains(&key.len()) && key != "." && !key.starts_with("..")
}

fn is_label(name: &str) -> bool {
    name.len() <= 63 && is_word(name)
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_word)
}

fn is_word(word: &str) -> bool {
    let is_plain = word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    is_plain && !word.is_empty() && word.trim_matches('-') == word
}

fn is_relative(path: &str) -> bool {
    !path.is_empty() && !path.starts_with('/') && !climbs(path)
}

fn climbs(path: &str) -> bool {
    path.split('/').any(|part| part == "..")
}

fn is_port(number: i32) -> bool {
    (1..=65535).contains(&number)
}
