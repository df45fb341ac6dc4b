mod configs;
mod refusals;
mod saved;
mod stand_ins;

use super::*;

fn read(text: &str) -> Result<Vec<Manifest>> {
    with_warnings(text).map(|(manifests, _)| manifests)
}

fn with_warnings(text: &str) -> Result<(Vec<Manifest>, Vec<String>)> {
    let mut warnings = Vec::new();
    Ok((assemble(&documents::parse("in.yaml", text, &mut warnings)?, &mut warnings)?, warnings))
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
