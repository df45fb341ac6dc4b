//! Security contexts. What a container sets overrides what its pod does.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1 as api;

use super::{Manifest, each};
use crate::drive::cri_wire::{self as cri, NamespaceMode, ProfileType};

const SECCOMP_PROFILES: &str = "/var/lib/kubelet/seccomp";
const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io";

/// A runtime hides and protects only the paths that it is told to.
const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub fn sandbox(manifest: &Manifest) -> cri::LinuxSandboxSecurityContext {
    let pod = manifest.spec().security_context.clone().unwrap_or_default();
    cri::LinuxSandboxSecurityContext {
        namespace_options: Some(namespaces(manifest.spec())),
        selinux_options: pod.se_linux_options.clone().map(selinux),
        run_as_user: pod.run_as_user.map(id),
        // A runtime refuses a group without a user.
        run_as_group: pod.run_as_user.and(pod.run_as_group).map(id),
        supplemental_groups: groups(&pod),
        privileged: manifest.containers().any(is_privileged),
        seccomp: Some(profile("RuntimeDefault", None)),
    }
}

pub fn container(
    manifest: &Manifest,
    container: &api::Container,
    image: &cri::Image,
) -> Result<cri::LinuxContainerSecurityContext> {
    let pod = manifest.spec().security_context.clone().unwrap_or_default();
    let own = container.security_context.clone().unwrap_or_default();
    let user = own.run_as_user.or(pod.run_as_user).or(image.uid.map(|uid| uid.value));
    let user = user.or(image.username.is_empty().then_some(0));
    match (own.run_as_non_root.or(pod.run_as_non_root), user) {
        (Some(true), Some(0)) => bail!("runAsNonRoot is set, but the container would run as root; set runAsUser"),
        (Some(true), None) => bail!("runAsNonRoot is set, but the image's user is a name, not an ID; set runAsUser"),
        _ => {}
    }
    let supplemental_groups = groups(&pod);
    let seccomp = own.seccomp_profile.or(pod.seccomp_profile).unwrap_or_default();
    let app_armor = |set: api::AppArmorProfile| profile(&set.type_, set.localhost_profile);
    Ok(cri::LinuxContainerSecurityContext {
        capabilities: own.capabilities.map(|capabilities| cri::Capability {
            add_capabilities: capabilities.add.unwrap_or_default(),
            drop_capabilities: capabilities.drop.unwrap_or_default(),
        }),
        privileged: is_privileged(container),
        namespace_options: Some(namespaces(manifest.spec())),
        selinux_options: own.se_linux_options.or(pod.se_linux_options).map(selinux),
        run_as_user: user.map(id),
        run_as_username: if user.is_none() { image.username.clone() } else { String::new() },
        run_as_group: own.run_as_group.or(pod.run_as_group).map(id),
        supplemental_groups,
        readonly_rootfs: own.read_only_root_filesystem.unwrap_or_default(),
        no_new_privs: own.allow_privilege_escalation == Some(false),
        masked_paths: MASKED_PATHS.map(str::to_owned).into(),
        readonly_paths: READ_ONLY_PATHS.map(str::to_owned).into(),
        seccomp: Some(profile(&seccomp.type_, seccomp.localhost_profile.map(|it| format!("{SECCOMP_PROFILES}/{it}")))),
        apparmor: (own.app_armor_profile.map(app_armor))
            .or_else(|| annotated_app_armor(manifest, container))
            .or(pod.app_armor_profile.map(app_armor)),
    })
}

pub fn is_privileged(container: &api::Container) -> bool {
    container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true))
}

/// The form from before Kubernetes 1.30.
fn annotated_app_armor(manifest: &Manifest, container: &api::Container) -> Option<cri::SecurityProfile> {
    let key = format!("{APP_ARMOR_ANNOTATION}/{}", container.name);
    let value = manifest.pod.metadata.annotations.as_ref()?.get(&key)?;
    Some(match value.strip_prefix("localhost/") {
        Some(name) => profile("Localhost", Some(name.to_owned())),
        None => profile(if value == "unconfined" { "Unconfined" } else { "RuntimeDefault" }, None),
    })
}

fn profile(kind: &str, localhost: Option<String>) -> cri::SecurityProfile {
    let kind = match kind {
        "RuntimeDefault" => ProfileType::RuntimeDefault,
        "Localhost" => ProfileType::Localhost,
        _ => ProfileType::Unconfined,
    };
    cri::SecurityProfile { profile_type: kind.into(), localhost_ref: localhost.unwrap_or_default() }
}

fn namespaces(spec: &api::PodSpec) -> cri::NamespaceOption {
    let mode = |on_host: Option<bool>, otherwise| if on_host == Some(true) { NamespaceMode::Node } else { otherwise };
    let pid = if spec.share_process_namespace == Some(true) { NamespaceMode::Pod } else { NamespaceMode::Container };
    cri::NamespaceOption {
        network: mode(spec.host_network, NamespaceMode::Pod).into(),
        pid: mode(spec.host_pid, pid).into(),
        ipc: mode(spec.host_ipc, NamespaceMode::Pod).into(),
    }
}

fn selinux(options: api::SELinuxOptions) -> cri::SeLinuxOption {
    cri::SeLinuxOption {
        user: options.user.unwrap_or_default(),
        role: options.role.unwrap_or_default(),
        r#type: options.type_.unwrap_or_default(),
        level: options.level.unwrap_or_default(),
    }
}

fn groups(pod: &api::PodSecurityContext) -> Vec<i64> {
    pod.fs_group.iter().chain(each(&pod.supplemental_groups)).copied().collect()
}

fn id(value: i64) -> cri::Int64Value {
    cri::Int64Value { value }
}
