//! The CRI calls that `run` makes, each traced and within a time limit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};

use super::call::traced;
use super::cri_wire as cri;
use super::cri_wire::image_service_client::ImageServiceClient;
use super::cri_wire::runtime_service_client::RuntimeServiceClient;
use crate::lifecycle::driven::RUNTIME_CALL;
use crate::observe::{self, Failure};

/// The kubelet's own limits on a call, on making a sandbox and on a reply.
const CALL_LIMIT: Duration = Duration::from_micros(RUNTIME_CALL.0.unsigned_abs());
const SANDBOX_LIMIT: Duration = CALL_LIMIT.saturating_mul(2);
const REPLY_LIMIT: usize = 16 << 20;

pub type Labels = BTreeMap<String, String>;
type Result<T> = std::result::Result<T, Status>;

/// Calls `$method` of the runtime service within `$limit`.
macro_rules! call {
    ($runtime:ident.$method:ident, $name:literal, $limit:expr, $message:expr) => {{
        let mut client = $runtime.client();
        within($limit, $name, $message, |request| client.$method(request)).await
    }};
}

#[derive(Clone)]
pub struct Runtime {
    channel: Channel,
    pub socket: PathBuf,
}

impl Runtime {
    pub async fn connect(given: Option<&Path>) -> anyhow::Result<Self> {
        let found = observe::Runtime::connect(given).await.map_err(|failure| match failure {
            Failure::Broken { advice, cause } => anyhow::anyhow!("{advice} ({cause})"),
            Failure::Absent(what) => anyhow::anyhow!(what),
        })?;
        Ok(Self { socket: found.socket.canonicalize()?, channel: found.channel })
    }

    /// For a test that makes no call.
    #[cfg(test)]
    pub fn absent() -> Self {
        let channel = tonic::transport::Endpoint::from_static("unix:///dev/null").connect_lazy();
        Self { socket: "/dev/null".into(), channel }
    }

    /// Whether systemd makes its cgroups. containerd 1.x tells only in its configuration.
    pub async fn uses_systemd(&self) -> Result<bool> {
        match call!(self.runtime_config, "RuntimeConfig", CALL_LIMIT, cri::RuntimeConfigRequest {}) {
            Err(status) if status.code() == Code::Unimplemented => {
                let status = call!(self.status, "Status", CALL_LIMIT, cri::StatusRequest { verbose: true })?;
                Ok(status.info.get("config").is_some_and(|config| config.contains(r#""SystemdCgroup":true"#)))
            }
            reply => Ok(reply?.linux.is_some_and(|linux| linux.cgroup_driver() == cri::CgroupDriver::Systemd)),
        }
    }

    pub async fn run_sandbox(&self, config: cri::PodSandboxConfig, runtime_handler: String) -> Result<String> {
        let request = cri::RunPodSandboxRequest { config: Some(config), runtime_handler };
        Ok(call!(self.run_pod_sandbox, "RunPodSandbox", SANDBOX_LIMIT, request)?.pod_sandbox_id)
    }

    pub async fn sandbox(&self, id: &str) -> Result<Option<cri::PodSandboxStatus>> {
        let request = cri::PodSandboxStatusRequest { pod_sandbox_id: id.to_owned(), verbose: false };
        let reply = unless_gone(call!(self.pod_sandbox_status, "PodSandboxStatus", CALL_LIMIT, request))?;
        Ok(reply.and_then(|reply| reply.status))
    }

    pub async fn sandboxes(&self, labels: &Labels) -> Result<Vec<cri::PodSandbox>> {
        let filter =
            cri::PodSandboxFilter { label_selector: labels.clone().into_iter().collect(), ..Default::default() };
        let request = cri::ListPodSandboxRequest { filter: Some(filter) };
        Ok(call!(self.list_pod_sandbox, "ListPodSandbox", CALL_LIMIT, request)?.items)
    }

    /// Kills what still runs in it, releases its networks, and removes it with its containers.
    pub async fn remove_sandbox(&self, id: &str) -> Result<()> {
        let request = cri::StopPodSandboxRequest { pod_sandbox_id: id.to_owned() };
        unless_gone(call!(self.stop_pod_sandbox, "StopPodSandbox", CALL_LIMIT, request))?;
        let request = cri::RemovePodSandboxRequest { pod_sandbox_id: id.to_owned() };
        unless_gone(call!(self.remove_pod_sandbox, "RemovePodSandbox", CALL_LIMIT, request)).map(drop)
    }

    pub async fn create(&self, request: cri::CreateContainerRequest) -> Result<String> {
        Ok(call!(self.create_container, "CreateContainer", CALL_LIMIT, request)?.container_id)
    }

    pub async fn start(&self, id: &str) -> Result<()> {
        let request = cri::StartContainerRequest { container_id: id.to_owned() };
        call!(self.start_container, "StartContainer", CALL_LIMIT, request).map(drop)
    }

    pub async fn stop(&self, id: &str, grace: Duration) -> Result<()> {
        let request = cri::StopContainerRequest { container_id: id.to_owned(), timeout: seconds(grace) };
        unless_gone(call!(self.stop_container, "StopContainer", grace.saturating_add(CALL_LIMIT), request)).map(drop)
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        let request = cri::RemoveContainerRequest { container_id: id.to_owned() };
        unless_gone(call!(self.remove_container, "RemoveContainer", CALL_LIMIT, request)).map(drop)
    }

    pub async fn container(&self, id: &str) -> Result<Option<cri::ContainerStatus>> {
        let request = cri::ContainerStatusRequest { container_id: id.to_owned(), verbose: false };
        let reply = unless_gone(call!(self.container_status, "ContainerStatus", CALL_LIMIT, request))?;
        Ok(reply.and_then(|reply| reply.status))
    }

    pub async fn containers(&self, labels: &Labels) -> Result<Vec<cri::Container>> {
        let filter =
            cri::ContainerFilter { label_selector: labels.clone().into_iter().collect(), ..Default::default() };
        let request = cri::ListContainersRequest { filter: Some(filter) };
        Ok(call!(self.list_containers, "ListContainers", CALL_LIMIT, request)?.containers)
    }

    /// The command's exit code. The runtime kills it after `limit`.
    pub async fn exec(&self, id: &str, cmd: Vec<String>, limit: Option<Duration>) -> Result<i32> {
        let request = cri::ExecSyncRequest { container_id: id.to_owned(), cmd, timeout: limit.map_or(0, seconds) };
        let patience = limit.map_or(Duration::MAX, |limit| limit.saturating_add(CALL_LIMIT));
        Ok(call!(self.exec_sync, "ExecSync", patience, request)?.exit_code)
    }

    /// It may not return before the first event.
    pub async fn events(&self) -> Result<Streaming<cri::ContainerEventResponse>> {
        self.client().get_container_events(cri::GetEventsRequest {}).await.map(Response::into_inner)
    }

    pub async fn image(&self, name: &str) -> Result<Option<cri::Image>> {
        let request = cri::ImageStatusRequest { image: Some(image_spec(name)) };
        let mut client = ImageServiceClient::new(self.channel.clone());
        Ok(within(CALL_LIMIT, "ImageStatus", request, |request| client.image_status(request)).await?.image)
    }

    /// The runtime's reference to the image. Only the pod's own timeout limits a pull.
    pub async fn pull(&self, name: &str, auth: Option<cri::AuthConfig>, pod: cri::PodSandboxConfig) -> Result<String> {
        let request = cri::PullImageRequest { image: Some(image_spec(name)), auth, sandbox_config: Some(pod) };
        let mut client = ImageServiceClient::new(self.channel.clone());
        Ok(traced("PullImage", request, |request| client.pull_image(request)).await?.image_ref)
    }

    fn client(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_LIMIT)
    }
}

async fn within<M, T, F>(limit: Duration, method: &str, message: M, send: impl FnOnce(Request<M>) -> F) -> Result<T>
where
    F: Future<Output = Result<Response<T>>>,
{
    let late = || Status::deadline_exceeded(format!("{method} timed out after {limit:?}"));
    let send = async |request| tokio::time::timeout(limit, send(request)).await.unwrap_or_else(|_| Err(late()));
    traced(method, message, send).await
}

fn unless_gone<T>(reply: Result<T>) -> Result<Option<T>> {
    match reply {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        reply => reply.map(Some),
    }
}

fn image_spec(name: &str) -> cri::ImageSpec {
    cri::ImageSpec { image: name.to_owned(), ..cri::ImageSpec::default() }
}

fn seconds(length: Duration) -> i64 {
    length.as_secs_f64().ceil() as i64
}

/// What the runtime said, without the status's metadata and details.
pub fn said(status: Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}
