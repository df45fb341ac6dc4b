//! What the sources that read the API server share: the credentials and the client.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::supervisor::Failure;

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
