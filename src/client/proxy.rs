//! Chooses the proxy to the API server as kubectl does, where the kube crate chooses otherwise.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use kube::config::Kubeconfig;

/// The `proxy-url` of the context's cluster.
pub fn named_in(file: Kubeconfig, context: Option<&str>) -> Option<String> {
    let context = context.or(file.current_context.as_deref())?;
    let name = &file.contexts.iter().find(|it| it.name == context)?.context.as_ref()?.cluster;
    file.clusters.into_iter().find(|it| it.name == *name)?.cluster?.proxy_url.filter(|url| !url.is_empty())
}

/// `named` holds whatever `NO_PROXY` says. `of_the_environment` is `HTTPS_PROXY`, unless `NO_PROXY` has the server.
pub fn choose(server: &Uri, named: Option<String>, of_the_environment: Option<Uri>) -> Result<Option<Uri>> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let applies = server.scheme_str() == Some("https") && !is_local;
    let url = named.or(of_the_environment.filter(|_| applies).map(|url| url.to_string()));
    let url = url.map(|url| if url.contains("://") { url } else { format!("http://{url}") });
    url.map(|url| url.parse().context("the proxy's address is not a URL")).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubeconfig_wins_and_the_environment_is_only_for_a_remote_https_server() {
        for (server, named, environment, expected) in [
            ("https://api.example.com", None, Some("proxy:3128"), Some("http://proxy:3128/")),
            ("https://api.example.com", Some("socks5://jump:1080"), None, Some("socks5://jump:1080/")),
            ("https://127.0.0.1:6443", Some("http://named"), Some("http://proxy"), Some("http://named/")),
            ("https://127.0.0.1:6443", None, Some("http://proxy"), None),
            ("https://[::1]:6443", None, Some("http://proxy"), None),
            ("http://api.example.com", None, Some("http://proxy"), None),
        ] {
            let environment = environment.map(|url| url.parse().unwrap());
            let chosen = choose(&server.parse().unwrap(), named.map(String::from), environment).unwrap();
            assert_eq!(chosen.map(|url| url.to_string()).as_deref(), expected, "{server}");
        }
    }
}
