//! One container of a pod's spec. Defaults are filled in, as a manifest on disk has none.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{cut, each, quantity};
use crate::lifecycle::spec::{Container, Handler, Mount, Probe, RestartPolicy, RestartRule, Role, Volume};

/// The most declared ports that are kept.
const PORT_LIMIT: usize = 32;

pub fn container(container: &api::Container, role: Role, volumes: &[Volume], injected: bool) -> Container {
    let resources = container.resources.as_ref();
    let (requests, limits) =
        (resources.and_then(|it| it.requests.as_ref()), resources.and_then(|it| it.limits.as_ref()));
    let millis = |list: Option<&BTreeMap<String, Quantity>>, name| Some(quantity::millis(list?.get(name)?));
    let image = container.image.clone().unwrap_or_default();
    let is_claimed = |mount: &Mount| volumes.iter().any(|volume| volume.name == mount.volume && volume.claim.is_some());
    let post_start = container.lifecycle.as_ref().and_then(|lifecycle| lifecycle.post_start.as_ref());
    Container {
        name: container.name.clone(),
        role,
        always_pull: container.image_pull_policy.as_deref().map_or_else(|| is_latest(&image), |set| set == "Always"),
        image,
        restart_policy: restart_policy(&container.restart_policy).filter(|_| role != Role::Sidecar),
        restart_rules: each(&container.restart_policy_rules).filter_map(restart_rule).collect(),
        post_start: post_start.and_then(|handler| hook(container, handler)),
        pre_stop: pre_stop(container),
        startup_probe: container.startup_probe.as_ref().and_then(|startup| probe(container, startup)),
        readiness_probe: container.readiness_probe.as_ref().and_then(|readiness| probe(container, readiness)),
        liveness_probe: container.liveness_probe.as_ref().and_then(|liveness| probe(container, liveness)),
        claimed_mounts: mounts(container).filter(is_claimed).collect(),
        cpu_request: millis(requests, "cpu"),
        // A limit of zero is none.
        cpu_limit: millis(limits, "cpu").filter(|&limit| limit > 0),
        memory_request: millis(requests, "memory").map(|millis| millis / 1000),
        memory_limit: millis(limits, "memory").map(|millis| millis / 1000).filter(|&limit| limit > 0),
        ports: each(&container.ports).filter_map(|it| it.container_port.try_into().ok()).take(PORT_LIMIT).collect(),
        undeclared_port: undeclared_port(container),
        injected,
    }
}

pub fn pre_stop(container: &api::Container) -> Option<Handler> {
    hook(container, container.lifecycle.as_ref()?.pre_stop.as_ref()?)
}

/// Its volume mounts and its block devices.
pub fn mounts(container: &api::Container) -> impl Iterator<Item = Mount> {
    let mounts = each(&container.volume_mounts).map(|mount| (&mount.name, &mount.mount_path));
    let devices = each(&container.volume_devices).map(|device| (&device.name, &device.device_path));
    mounts.chain(devices).map(|(volume, path)| Mount { volume: volume.clone(), path: path.clone() })
}

pub fn restart_policy(policy: &Option<String>) -> Option<RestartPolicy> {
    match policy.as_deref()? {
        "Always" => Some(RestartPolicy::Always),
        "OnFailure" => Some(RestartPolicy::OnFailure),
        "Never" => Some(RestartPolicy::Never),
        _ => None,
    }
}

fn is_latest(image: &str) -> bool {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let tag = name.rsplit_once(':').map(|(_, tag)| tag).filter(|tag| !tag.contains('/'));
    tag.map_or(digest.is_none(), |tag| tag == "latest")
}

fn restart_rule(rule: &api::ContainerRestartRule) -> Option<RestartRule> {
    let codes = rule.exit_codes.as_ref()?;
    Some(RestartRule {
        all_containers: rule.action == "RestartAllContainers",
        negated: codes.operator == "NotIn",
        exit_codes: codes.values.clone().unwrap_or_default(),
    })
}

fn hook(container: &api::Container, hook: &api::LifecycleHandler) -> Option<Handler> {
    let sleep = hook.sleep.as_ref().map(|sleep| Handler::Sleep { seconds: sleep.seconds.try_into().unwrap_or(0) });
    handler(container, &hook.exec, &hook.http_get, &hook.tcp_socket).or(sleep)
}

fn probe(container: &api::Container, probe: &api::Probe) -> Option<Probe> {
    let grpc = probe.grpc.as_ref().map(|grpc| Handler::Grpc { port: grpc.port.try_into().unwrap_or(0) });
    let hosts = [
        probe.http_get.as_ref().and_then(|it| it.host.as_ref()),
        probe.tcp_socket.as_ref().and_then(|it| it.host.as_ref()),
    ];
    let or = |set: Option<i32>, default| set.filter(|value| *value > 0).map_or(default, i32::unsigned_abs);
    Some(Probe {
        handler: handler(container, &probe.exec, &probe.http_get, &probe.tcp_socket).or(grpc)?,
        initial_delay_seconds: or(probe.initial_delay_seconds, 0),
        period_seconds: or(probe.period_seconds, 10),
        timeout_seconds: or(probe.timeout_seconds, 1),
        success_threshold: or(probe.success_threshold, 1),
        failure_threshold: or(probe.failure_threshold, 3),
        elsewhere: hosts.into_iter().flatten().any(|host| !host.is_empty()),
    })
}

/// The actions that hooks and probes share.
fn handler(
    container: &api::Container,
    exec: &Option<api::ExecAction>,
    http: &Option<api::HTTPGetAction>,
    tcp: &Option<api::TCPSocketAction>,
) -> Option<Handler> {
    match (exec, http, tcp) {
        (Some(_), _, _) => Some(Handler::Exec),
        (_, Some(http), _) => Some(Handler::Http { port: port(container, &http.port) }),
        (_, _, Some(tcp)) => Some(Handler::Tcp { port: port(container, &tcp.port) }),
        _ => None,
    }
}

fn undeclared_port(container: &api::Container) -> Option<String> {
    let probes =
        [&container.startup_probe, &container.readiness_probe, &container.liveness_probe].into_iter().flatten();
    let mut ports = probes
        .filter_map(|it| it.http_get.as_ref().map(|http| &http.port).or(it.tcp_socket.as_ref().map(|tcp| &tcp.port)));
    ports.find_map(|named| match named {
        IntOrString::String(name) if port(container, named) == 0 => Some(cut(name)),
        _ => None,
    })
}

fn port(container: &api::Container, port: &IntOrString) -> u16 {
    let number = match port {
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => {
            each(&container.ports).find(|port| port.name.as_ref() == Some(name)).map(|port| port.container_port)
        }
    };
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}
