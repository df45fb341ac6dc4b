//! Advice that changes the settings of one container.

use super::words;
use crate::lifecycle::spec::{Container, PodSpec, Role};
use crate::lifecycle::trace::{Advice, Edit, Value};

pub fn more_cpu(spec: &PodSpec, index: usize, cores: f64) -> Option<Advice> {
    let Container { name, cpu_limit, cpu_request, injected, .. } = &spec.containers[index];
    let limit = cpu_limit.filter(|_| !injected)?;
    // The measurement is good to a tenth of a core.
    let more = words::cpu(((cores - 0.1).ceil() as u64).max(limit / 1000 + 1).saturating_mul(1000));
    let summary = format!("Raise the CPU limit of {name} to {more} (now {}), or remove it", words::cpu(limit));
    // A request that was left out would rise with the limit, and the pod might no longer fit.
    let request = words::cpu(cpu_request.unwrap_or(limit));
    let settings = [("resources.limits.cpu", more.into()), ("resources.requests.cpu", request.into())];
    let caution = "It may then use that much at any time. The patch keeps today's request, which might \
                   otherwise rise with the limit, so the pod is Burstable";
    Some(for_container(spec, index, "cpu_limit", summary, settings).with_caution(caution))
}

/// Advice to change settings of one container. The first of them is its field.
pub fn for_container(
    spec: &PodSpec,
    index: usize,
    change: &'static str,
    summary: String,
    settings: impl IntoIterator<Item = (impl Into<String>, Value)>,
) -> Advice {
    let settings: Vec<(String, Value)> = settings.into_iter().map(|(path, value)| (path.into(), value)).collect();
    let field = field(spec, index, settings.first().map_or("", |(path, _)| path));
    // The API refuses a container's limit above the pod's own.
    let capped = spec.has_own_limits && settings.iter().any(|(path, _)| path.starts_with("resources."));
    let edit = (!capped).then_some(Edit::Container { index, settings });
    Advice { edit, ..Advice::new(change, &spec.containers[index].name, field, summary) }
}

/// A setting of a container, by its path in the pod.
pub fn field(spec: &PodSpec, index: usize, setting: &str) -> String {
    let first_regular = spec.containers.iter().take_while(|container| container.role != Role::Regular).count();
    match index.checked_sub(first_regular) {
        Some(index) => format!("spec.containers[{index}].{setting}"),
        None => format!("spec.initContainers[{index}].{setting}"),
    }
}
