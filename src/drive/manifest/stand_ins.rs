//! Stand-ins for what the API server accepts and only a cluster can give. Each comes with a warning.

use serde_json::{Value, json};

use super::{Refusals, indexed};

const CLUSTER_VOLUMES: &str = "persistentVolumeClaim ephemeral nfs iscsi fc rbd cephfs glusterfs cinder flexVolume \
    flocker gitRepo image quobyte scaleIO storageos portworxVolume photonPersistentDisk vsphereVolume azureDisk \
    azureFile awsElasticBlockStore gcePersistentDisk";
const EMPTY: &str = "needs a cluster, so an emptyDir stands in";
/// The projections that the API server issues, and their fields that name a file.
const ISSUED: [&str; 3] = ["serviceAccountToken", "clusterTrustBundle", "podCertificate"];
const FILE_FIELDS: [&str; 4] = ["path", "credentialBundlePath", "keyPath", "certificateChainPath"];

/// Rewrites a pod's spec. Nothing moves, so the indexes in field paths stay those of the file.
pub fn put_into(spec: &mut Value, path: &str, refusals: &mut Refusals) {
    for (path, volume) in items(spec, path, "volumes") {
        for source in CLUSTER_VOLUMES.split_whitespace() {
            if take(volume, source).is_some() {
                refusals.warn(format_args!("{path}.{source}"), EMPTY);
            }
        }
        if let Some(projected) = volume.get_mut("projected") {
            items(projected, &format!("{path}.projected"), "sources")
                .for_each(|(path, it)| projection(it, &path, refusals));
        }
    }
    for list in ["initContainers", "containers"] {
        items(spec, path, list).for_each(|(path, it)| container(it, &path, refusals));
    }
}

/// Gives a StatefulSet's pod a volume for each claim template, in place of any of that name.
pub fn claim_templates(workload: &Value, spec: &mut Value, refusals: &mut Refusals) {
    let templates = workload["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
    for (path, template) in indexed("spec.volumeClaimTemplates".to_owned(), templates) {
        refusals.warn(path, EMPTY);
        let Some(fields) = spec.as_object_mut() else { return };
        let volumes = fields.entry("volumes").or_insert(Value::Null);
        if volumes.is_null() {
            *volumes = json!([]);
        }
        let (name, Some(volumes)) = (&template["metadata"]["name"], volumes.as_array_mut()) else { return };
        match volumes.iter_mut().find(|volume| volume["name"] == *name) {
            Some(volume) => *volume = json!({"name": name}),
            None => volumes.push(json!({"name": name})),
        }
    }
}

fn projection(projection: &mut Value, path: &str, refusals: &mut Refusals) {
    for source in ISSUED {
        let Some(issued) = take(projection, source) else { continue };
        let names = FILE_FIELDS.iter().filter_map(|field| issued[field].as_str());
        let files = names.map(|name| json!({"path": name, "fieldRef": {"fieldPath": "metadata.uid"}}));
        projection["downwardAPI"] = json!({"items": Vec::from_iter(files)});
        refusals.warn(format_args!("{path}.{source}"), "needs an API server, so a file with the pod's UID stands in");
    }
}

fn container(container: &mut Value, path: &str, refusals: &mut Refusals) {
    for (path, mount) in items(container, path, "volumeMounts") {
        if let Some(Value::String(expression)) = take(mount, "subPathExpr").filter(|it| *it != "") {
            let literal = expression.replace(['$', '(', ')'], "");
            refusals
                .warn(format_args!("{path}.subPathExpr"), format_args!("is not expanded, so {literal:?} stands in"));
            mount["subPath"] = literal.into();
        }
    }
    for (path, variable) in items(container, path, "env") {
        let source = &variable["valueFrom"];
        if source["fieldRef"]["fieldPath"].as_str().is_some_and(|field| field.starts_with("status.hostIP")) {
            refusals.warn(&path, "there is no Node, so this machine's address on the pod's network stands in");
        }
        let resource = source["resourceFieldRef"]["resource"].as_str().unwrap_or_default();
        let is_unlimited = resource.ends_with(".ephemeral-storage") || resource.contains(".hugepages-");
        if is_unlimited || !source["fileKeyRef"].is_null() {
            let value = if is_unlimited { "0" } else { "" };
            refusals.warn(format_args!("{path}.valueFrom"), format_args!("needs a kubelet, so {value:?} stands in"));
            *variable = json!({"name": variable["name"], "value": value});
        }
    }
    for hook in ["postStart", "preStop"] {
        if !container["lifecycle"][hook]["tcpSocket"].is_null() {
            take(&mut container["lifecycle"], hook);
            refusals
                .warn(format_args!("{path}.lifecycle.{hook}"), "no kubelet runs a tcpSocket hook, so it is left out");
        }
    }
}

fn items<'a>(
    parent: &'a mut Value,
    path: &str,
    field: &str,
) -> impl Iterator<Item = (String, &'a mut Value)> + use<'a> {
    indexed(format!("{path}.{field}"), parent.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten())
}

fn take(parent: &mut Value, field: &str) -> Option<Value> {
    parent.as_object_mut()?.remove(field).filter(|value| !value.is_null())
}
