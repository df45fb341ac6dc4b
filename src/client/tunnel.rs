//! A local port that leads to a node's agent, as `kubectl port-forward` makes one.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream};

use super::{Cluster, in_time, warn};

/// As many as the agent takes.
const CONNECTION_LIMIT: usize = 32;

pub struct Tunnel {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Tunnel {
    pub async fn open() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on a local port")?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    /// The agent is looked up for each connection, so the port outlasts a rollout of the agents.
    pub async fn serve(&self, cluster: &Cluster, node: &str) -> Result<Infallible> {
        let carry = async |mut browser: TcpStream| {
            let mut agent = in_time(cluster.agent_on(node).await?.forward()).await??;
            // Either end may hang up at any time.
            let _ = tokio::io::copy_bidirectional(&mut browser, &mut agent).await;
            anyhow::Ok(())
        };
        let (mut connections, mut told) = (FuturesUnordered::new(), String::new());
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if connections.len() < CONNECTION_LIMIT => {
                    connections.push(carry(accepted?.0));
                }
                Some(ended) = connections.next() => {
                    let error = ended.err().map(|error| format!("{error:#}")).unwrap_or_default();
                    if !error.is_empty() && error != told {
                        warn(&error);
                    }
                    told = error;
                }
            }
        }
    }
}
