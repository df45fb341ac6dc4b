//! An edit as a strategic merge patch for the object that the user owns.

use serde_json::{Value as Json, json};

use crate::lifecycle::spec::{PodSpec, Role};
use crate::lifecycle::trace::{Edit, Value};

/// Nothing for a bare pod or a Job, whose containers cannot be changed, or for a controller that podspan does not know.
pub fn of(spec: Option<&PodSpec>, edit: &Edit) -> Option<String> {
    let mut patch = json!({});
    if let Edit::Workload { path, value } = edit {
        *at(&mut patch, path) = to_json(value);
        return Some(patch.to_string());
    }
    let spec = spec?;
    let template = match &*spec.workload.as_ref()?.kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" => "spec.template.spec",
        "CronJob" => "spec.jobTemplate.spec.template.spec",
        _ => return None,
    };
    let pod = at(&mut patch, template);
    match edit {
        Edit::Pod { path, value } => *at(pod, path) = to_json(value),
        Edit::Container { index, settings } => {
            let container = spec.containers.get(*index)?;
            let mut changes = json!({"name": container.name});
            settings.iter().for_each(|(path, value)| *at(&mut changes, path) = to_json(value));
            pod[if container.role == Role::Regular { "containers" } else { "initContainers" }] = json!([changes]);
        }
        Edit::Workload { .. } => {}
        Edit::Order(names) => pod["$setElementOrder/containers"] = names.iter().map(|it| json!({"name": it})).collect(),
    }
    Some(patch.to_string())
}

fn at<'a>(object: &'a mut Json, path: &str) -> &'a mut Json {
    path.split('.').fold(object, |object, key| &mut object[key])
}

fn to_json(value: &Value) -> Json {
    if let Value::Integer(integer) = value { json!(integer) } else { json!(value.to_string()) }
}
