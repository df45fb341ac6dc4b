//! Pull secrets, and which of their logins an image's registry may be shown.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

use crate::drive::cri_wire::AuthConfig;

const DOCKER_HUB: &str = "docker.io";

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: String,
    password: String,
    auth: String,
    identitytoken: String,
    registrytoken: String,
}

/// A Secret's logins, each with the registry that it is for. The errors are fixed, as a parser's would quote it.
pub fn logins(secret: &Secret) -> Result<Vec<(String, AuthConfig)>, &'static str> {
    let value = |key: &str| secret.data.as_ref()?.get(key);
    let logins = match (value(".dockerconfigjson"), value(".dockercfg")) {
        (Some(json), _) => serde_json::from_slice::<DockerConfig>(&json.0).map(|config| config.auths),
        (_, Some(json)) => serde_json::from_slice(&json.0),
        _ => return Err("the Secret needs the key .dockerconfigjson or .dockercfg"),
    };
    let logins = logins.map_err(|_| "the Secret does not hold a Docker configuration in JSON")?;
    let decoded = logins.into_iter().map(|(registry, login)| Some((registry, auth_config(login)?)));
    decoded.collect::<Option<_>>().ok_or("an \"auth\" in the Secret is not USER:PASSWORD in base64")
}

fn auth_config(mut login: Login) -> Option<AuthConfig> {
    if !login.auth.is_empty() {
        let pair = String::from_utf8(STANDARD_NO_PAD.decode(login.auth.trim().trim_end_matches('=')).ok()?).ok()?;
        let (username, password) = pair.split_once(':')?;
        (login.username, login.password) = (username.to_owned(), password.to_owned());
    }
    Some(AuthConfig {
        username: login.username,
        password: login.password,
        identity_token: login.identitytoken,
        registry_token: login.registrytoken,
        ..AuthConfig::default()
    })
}

/// The logins that match, the most specific first.
pub fn for_image<'a>(secrets: impl Iterator<Item = &'a Secret>, image: &str) -> Vec<AuthConfig> {
    let (host, repository) = repository(image);
    let mut matching: Vec<_> = (secrets.flat_map(logins).flatten())
        .filter_map(|(registry, login)| {
            let (pattern, path) = scope(&registry);
            let is_inside = path.is_empty() || format!("{repository}/").starts_with(&format!("{path}/"));
            (is_inside && host_matches(pattern, host)).then(|| ((Reverse(path.len()), pattern.contains('*')), login))
        })
        .collect();
    matching.sort_by_key(|(rank, _)| *rank);
    matching.into_iter().map(|(_, login)| login).collect()
}

/// An image's registry, and its path there without tag or digest.
fn repository(image: &str) -> (&str, String) {
    let (host, rest) = match image.split_once('/') {
        Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (canonical_host(host), rest),
        _ => (DOCKER_HUB, image),
    };
    let path = rest.split([':', '@']).next().unwrap_or_default();
    (host, if host == DOCKER_HUB && !path.contains('/') { format!("library/{path}") } else { path.to_owned() })
}

/// The host pattern and the path of a key such as `https://registry.example/v2/team`.
fn scope(registry: &str) -> (&str, &str) {
    let registry = registry.split_once("://").map_or(registry, |(_, rest)| rest);
    let (host, path) = registry.split_once('/').unwrap_or((registry, ""));
    let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    (canonical_host(host), path.trim_end_matches('/'))
}

fn canonical_host(host: &str) -> &str {
    if matches!(host, "index.docker.io" | "registry-1.docker.io") { DOCKER_HUB } else { host }
}

/// A `*` stands for any part of one label. The ports must be equal.
fn host_matches(pattern: &str, host: &str) -> bool {
    let [(pattern, wanted_port), (host, port)] = [pattern, host].map(|both| both.split_once(':').unwrap_or((both, "")));
    let label_matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    let (patterns, labels) = (pattern.split('.'), host.split('.'));
    wanted_port == port && patterns.clone().count() == labels.clone().count() && patterns.zip(labels).all(label_matches)
}
