//! One attempt at a probe or a hook. No error quotes a command, a path, a header or what the workload answered.

mod grpc;
mod http;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Container, HTTPGetAction, LifecycleHandler, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::net::TcpStream;

use super::runtime::Runtime;

/// A running container.
pub struct Target<'a> {
    pub runtime: &'a Runtime,
    pub id: &'a str,
    pub endpoint: Endpoint<'a>,
}

/// A container, as the network sees it.
pub struct Endpoint<'a> {
    pub spec: &'a Container,
    pub pod_ip: &'a str,
}

impl Target<'_> {
    pub async fn probe(&self, probe: &Probe) -> Result<()> {
        match &probe.exec {
            Some(exec) => self.exec(exec.command.clone().unwrap_or_default(), Some(time_limit(probe))).await,
            None => self.endpoint.probe(probe).await,
        }
    }

    /// It has no time limit of its own.
    pub async fn hook(&self, hook: &LifecycleHandler) -> Result<()> {
        match &hook.exec {
            Some(exec) => self.exec(exec.command.clone().unwrap_or_default(), None).await,
            None => self.endpoint.hook(hook).await,
        }
    }

    async fn exec(&self, command: Vec<String>, limit: Option<Duration>) -> Result<()> {
        match self.runtime.exec(self.id, command, limit).await {
            Ok(0) => Ok(()),
            Ok(code) => bail!("the command exited with {code}"),
            Err(status) if status.code() == tonic::Code::DeadlineExceeded => bail!("the command timed out"),
            Err(status) => bail!("the command could not be run: {}", launch_failure(&status)),
        }
    }
}

impl Endpoint<'_> {
    async fn probe(&self, probe: &Probe) -> Result<()> {
        let attempt = async {
            if let Some(get) = &probe.http_get {
                let status = self.get(get, "kube-probe/podspan").await?;
                ensure!((200..400).contains(&status), "HTTP status {status}");
                Ok(())
            } else if let Some(tcp) = &probe.tcp_socket {
                TcpStream::connect((self.host(&tcp.host), self.port(&tcp.port)?)).await?;
                Ok(())
            } else {
                let call = probe.grpc.as_ref().context("the probe has no handler")?;
                let authority = authority(self.pod_ip, self.port(&IntOrString::Int(call.port))?);
                grpc::check(&authority, call.service.clone().unwrap_or_default()).await
            }
        };
        let limit = time_limit(probe);
        tokio::time::timeout(limit, attempt).await.map_err(|_| anyhow!("timed out after {limit:?}"))?
    }

    async fn hook(&self, hook: &LifecycleHandler) -> Result<()> {
        if let Some(get) = &hook.http_get {
            // To the kubelet any answer is a hook's success.
            return self.get(get, "kube-lifecycle/podspan").await.map(drop);
        }
        let sleep = hook.sleep.as_ref().context("a hook needs exec, httpGet or sleep")?;
        tokio::time::sleep(Duration::from_secs(sleep.seconds.try_into().unwrap_or(0))).await;
        Ok(())
    }

    async fn get(&self, get: &HTTPGetAction, agent: &'static str) -> Result<u16> {
        http::get(&authority(self.host(&get.host), self.port(&get.port)?), get, agent).await
    }

    fn host<'a>(&'a self, given: &'a Option<String>) -> &'a str {
        given.as_deref().filter(|host| !host.is_empty()).unwrap_or(self.pod_ip)
    }

    fn port(&self, port: &IntOrString) -> Result<u16> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let named = self.spec.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name));
                let number = named.map(|port| port.container_port).or_else(|| name.parse().ok());
                number.with_context(|| format!("the container has no port named {name:?}"))?
            }
        };
        u16::try_from(number).ok().filter(|port| *port > 0).with_context(|| format!("{number} is not a port"))
    }
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn time_limit(probe: &Probe) -> Duration {
    Duration::from_secs(probe.timeout_seconds.unwrap_or(1).max(1).unsigned_abs().into())
}

/// Why a process did not start. The runtime's own message quotes the command, so only known phrases pass.
pub fn launch_failure(status: &tonic::Status) -> &'static str {
    const PHRASES: [&str; 10] = [
        "executable file not found",
        "exec format error",
        "error mounting",
        "no such file or directory",
        "permission denied",
        "operation not permitted",
        "read-only file system",
        "OOM-killed",
        "is not running",
        "timed out",
    ];
    PHRASES.into_iter().find(|phrase| status.message().contains(phrase)).unwrap_or("see the runtime's log")
}
