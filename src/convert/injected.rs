//! Which containers a mesh or another webhook added to a pod. They are in no manifest of the user's.

use k8s_openapi::api::core::v1 as api;
use serde_json::Value;

use super::{annotation, each};

/// For a pod that does not say who wrote what, such as one that was saved to a file.
const WELL_KNOWN: [&str; 11] = [
    "consul-connect-inject-init",
    "consul-dataplane",
    "daprd",
    "istio-init",
    "istio-proxy",
    "istio-validation",
    "kuma-sidecar",
    "linkerd-init",
    "linkerd-proxy",
    "vault-agent",
    "vault-agent-init",
];

/// Tells whether the container of a name was injected.
pub fn test(pod: &api::Pod) -> impl Fn(&str) -> bool {
    let istio: Value =
        annotation(pod, "sidecar.istio.io/status").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    // The API server notes who wrote each field before it calls any webhook, so what one adds has no manager.
    let specs = each(&pod.metadata.managed_fields).filter_map(|entry| entry.fields_v1.as_ref()?.0.get("f:spec"));
    let managed: Vec<&Value> =
        specs.flat_map(|spec| ["f:containers", "f:initContainers"].map(|list| spec.get(list))).flatten().collect();
    move |name| {
        let key = format!(r#"k:{{"name":"{name}"}}"#);
        let listed = |list: &str| istio[list].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let unmanaged = !managed.is_empty() && managed.iter().all(|list| list.get(&key).is_none());
        unmanaged || listed("containers") || listed("initContainers") || WELL_KNOWN.contains(&name)
    }
}
