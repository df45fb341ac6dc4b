//! What the sources that read the API server share: the credentials, and the meaning of a watch's errors.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher;
use kube::{Client, Config};

use super::supervisor::Failure;
use crate::convert;

pub async fn credentials(kubeconfig: Option<&Path>) -> Result<Config, Failure> {
    let Some(path) = kubeconfig else {
        let advice =
            "no Kubernetes credentials: run in a pod with a service account, or set --kubeconfig or KUBECONFIG";
        return Config::infer().await.map_err(|error| Failure::new(advice, error));
    };
    let unusable = |error| Failure::new(format!("cannot use {}: correct --kubeconfig", path.display()), error);
    let file = Kubeconfig::read_from(path).map_err(unusable)?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)
}

/// A client, which has sent nothing yet, and its server's URL.
pub fn client(config: Config) -> Result<(Client, String), Failure> {
    let server = config.cluster_url.to_string();
    let client = Client::try_from(config)
        .map_err(|error| Failure::new(format!("the credentials for {server} are unusable: replace them"), error))?;
    Ok((client, server))
}

/// Both steps, for what is not a source.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    match credentials(kubeconfig).await.and_then(client) {
        Ok((client, _)) => Ok(client),
        Err(Failure::Broken { advice, .. } | Failure::Absent(advice)) => anyhow::bail!(advice),
    }
}

/// The watcher resumes a broken stream, and lists when it is too far behind.
pub fn mends_itself(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchError(status) => status.code == 410,
        _ => matches!(error, watcher::Error::WatchFailed(_)),
    }
}

/// `resource` is as RBAC spells it.
pub fn explain(error: watcher::Error, server: &str, resource: &str) -> Failure {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    let (InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) | WatchError(status)) =
        &error
    else {
        return Failure::new(unreachable(server, resource), error);
    };
    let advice = match status.code {
        401 => format!("{server} rejects the credentials: renew the token or certificate"),
        403 => format!(
            "{server} denies the {} watch: grant `list` and `watch` on `{resource}` in a ClusterRole",
            resource.trim_end_matches('s')
        ),
        _ => unreachable(server, resource),
    };
    Failure::Broken { advice, cause: convert::cut(&status.message) }
}

pub fn unreachable(server: &str, resource: &str) -> String {
    format!("cannot watch {resource} at {server}: check that the API server is up, reachable and trusted")
}
