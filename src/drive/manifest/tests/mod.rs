mod configs;
mod refusals;
mod saved;

use super::*;

fn read(text: &str) -> Result<Vec<Manifest>> {
    assemble(&documents::parse("in.yaml", text)?)
}

fn one(text: &str) -> Manifest {
    let [manifest] = read(text).unwrap().try_into().unwrap();
    manifest
}

fn refusal(text: &str) -> String {
    format!("{:#}", read(text).unwrap_err())
}

/// A pod named `web` with these fields in its spec.
fn pod(spec: &str) -> String {
    object("Pod", "web", &format!("spec: {{{spec}}}"))
}

fn object(kind: &str, name: &str, rest: &str) -> String {
    let version = match kind {
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "ResourceClaim" | "ResourceClaimTemplate" => "resource.k8s.io/v1",
        "RuntimeClass" => "node.k8s.io/v1",
        _ => "v1",
    };
    let rest = rest.replace('\n', " ");
    format!("---\napiVersion: {version}\nkind: {kind}\nmetadata: {{name: {name}}}\n{rest}\n")
}
