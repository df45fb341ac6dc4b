//! The connection to the container runtime's socket, and the CRI calls that podspan makes.
//!
//! `GetContainerEvents` is not among them: a second subscriber steals the kubelet's events on
//! containerd 1.7, and a stalled one blocks container starts on 2.x.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};
use tracing::Instrument;

use super::readiness::BatchedSocket;
use super::supervisor::Failure;
use crate::lifecycle::fact::CRI_O;
use crate::lifecycle::time::Time;
use crate::system::{batching, clock};
use crate::wire::cri::image_service_client::ImageServiceClient;
use crate::wire::cri::runtime_service_client::RuntimeServiceClient;
use crate::wire::cri::{self, ContainerFilter, ImageSpec, PodSandboxFilter};

pub const POD_UID_LABEL: &str = "io.kubernetes.pod.uid";
pub const CONTAINER_NAME_LABEL: &str = "io.kubernetes.container.name";

/// The plain containerd comes last, because beside any of the others it is Docker's.
const USUAL_SOCKETS: [&str; 6] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
    "/var/run/crio/crio.sock",
    "/run/containerd/containerd.sock",
];
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const PID_PATIENCE: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(320);
/// The kubelet's own limit on a reply.
const REPLY_LIMIT: usize = 16 << 20;

pub struct Runtime {
    /// As CRI's `Version` gives it: `containerd`, `cri-o`.
    pub name: String,
    pub channel: Channel,
    pub socket: PathBuf,
}

impl Runtime {
    /// Connects to the given socket, or else to the first usual one that answers.
    pub async fn connect(given: Option<&Path>) -> Result<Self, Failure> {
        if let Some(given) = given {
            return Self::connect_to(
                given.strip_prefix("unix:").map_or(given.into(), |path| Path::new("/").join(path)),
            )
            .await;
        }
        let mut first_failure = None;
        for socket in USUAL_SOCKETS.into_iter().map(Path::new).filter(|socket| socket.try_exists().unwrap_or(true)) {
            match Self::connect_to(socket.into()).await {
                Ok(runtime) => return Ok(runtime),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or_else(|| Failure::Broken {
            advice: "found no container runtime socket: mount it at its usual path, or set --runtime-socket".into(),
            cause: format!("none of these exists: {}", USUAL_SOCKETS.join(", ")),
        }))
    }

    async fn connect_to(socket: PathBuf) -> Result<Self, Failure> {
        let connecting = async { Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await };
        let channel = connecting.await.map_err(|error| {
            let error = anyhow::Error::from(error);
            let path = socket.display();
            let advice = match error.root_cause().downcast_ref().map(std::io::Error::kind) {
                Some(std::io::ErrorKind::NotFound) => format!("{path} is missing: mount it, or set --runtime-socket"),
                Some(std::io::ErrorKind::PermissionDenied) => format!("no permission to use {path}: run as root"),
                _ => unanswered(&socket),
            };
            Failure::new(advice, error)
        })?;
        let mut runtime = Self { name: String::new(), channel, socket };
        runtime.name = runtime.version().await?;
        Ok(runtime)
    }

    /// A second connection, whose replies wait for the next tick on a busy node. It suits data with its own times.
    pub fn batched(&self) -> Self {
        let socket = self.socket.clone();
        let connect = tower::service_fn(move |_| {
            let socket = socket.clone();
            async move { BatchedSocket::connect(&socket).await.map(TokioIo::new) }
        });
        // The connector ignores the address, which only fills the requests' `:authority`.
        let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
        Self { name: self.name.clone(), channel, socket: self.socket.clone() }
    }

    pub async fn version(&self) -> Result<String, Failure> {
        let reply = self.call("Version", self.client().version(cri::VersionRequest {})).await?;
        Ok(reply.runtime_name)
    }

    pub async fn sandbox(&self, id: &str) -> Result<Option<cri::PodSandbox>, Failure> {
        let filter = PodSandboxFilter { id: id.to_owned(), ..PodSandboxFilter::default() };
        Ok(self.list_sandboxes(filter).await?.pop())
    }

    /// The sandbox's process, if the runtime names one promptly: the call may wait for a shim.
    pub async fn sandbox_pid(&self, id: &str) -> Option<u32> {
        let request = cri::PodSandboxStatusRequest { pod_sandbox_id: id.to_owned(), verbose: true };
        let mut client = self.client();
        let call = bounded("PodSandboxStatus", client.pod_sandbox_status(request));
        let reply = tokio::time::timeout(PID_PATIENCE, call).await.ok()?.ok()?;
        pid_in(reply.info.get("info")?.as_bytes())
    }

    /// A container's process, if the runtime is CRI-O. CRI's verbose status would bring the environment with it, so
    /// this asks the HTTP API on the same socket, as cAdvisor does.
    pub async fn container_pid(&self, id: &str) -> Option<u32> {
        let ask = async {
            let socket = UnixStream::connect(&self.socket).await.ok()?;
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.ok()?;
            tokio::spawn(connection);
            let request = Request::get(format!("/containers/{id}")).header(HOST, "crio").body(Empty::<Bytes>::new());
            let reply = sender.send_request(request.ok()?).await.ok()?.into_body();
            pid_in(&Limited::new(reply, REPLY_LIMIT).collect().await.ok()?.to_bytes())
        };
        if self.name == CRI_O { tokio::time::timeout(PID_PATIENCE, ask).await.ok()? } else { None }
    }

    /// Those of one pod, or all.
    pub async fn sandboxes(&self, pod: Option<&str>) -> Result<Vec<cri::PodSandbox>, Failure> {
        self.list_sandboxes(PodSandboxFilter { label_selector: selector(pod), ..PodSandboxFilter::default() }).await
    }

    /// Those of one pod, or all.
    pub async fn containers(&self, pod: Option<&str>) -> Result<Vec<cri::Container>, Failure> {
        let request = cri::ListContainersRequest { filter: Some(ContainerFilter { label_selector: selector(pod) }) };
        Ok(self.call("ListContainers", self.client().list_containers(request)).await?.containers)
    }

    pub async fn container(&self, id: &str) -> Result<Option<cri::ContainerStatus>, Failure> {
        let request = cri::ContainerStatusRequest { container_id: id.to_owned() };
        let reply = self.look_up("ContainerStatus", self.client().container_status(request)).await?;
        Ok(reply.and_then(|reply| reply.status))
    }

    pub async fn image(&self, name: &str) -> Result<Option<cri::Image>, Failure> {
        let request = cri::ImageStatusRequest { image: Some(ImageSpec { image: name.to_owned() }) };
        let mut client = ImageServiceClient::new(self.channel.clone());
        Ok(self.look_up("ImageStatus", client.image_status(request)).await?.and_then(|reply| reply.image))
    }

    /// A call that must succeed.
    pub async fn call<T>(&self, method: &str, reply: impl Reply<T>) -> Result<T, Failure> {
        bounded(method, reply).await.map_err(|status| self.failure(&status))
    }

    /// A call about one thing, which may be gone or misnamed. Runtimes differ in the code they give for that.
    pub async fn look_up<T>(&self, method: &str, reply: impl Reply<T>) -> Result<Option<T>, Failure> {
        match bounded(method, reply).await {
            Ok(reply) => Ok(Some(reply)),
            Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument | Code::Unknown) => Ok(None),
            Err(status) => Err(self.failure(&status)),
        }
    }

    pub fn failure(&self, status: &Status) -> Failure {
        let advice = match status.code() {
            Code::Unimplemented => format!(
                "{} is not a Kubernetes runtime: set --runtime-socket to the kubelet's containerRuntimeEndpoint",
                self.socket.display()
            ),
            _ => unanswered(&self.socket),
        };
        Failure::Broken { advice, cause: crate::convert::cut(status.message()) }
    }

    async fn list_sandboxes(&self, filter: PodSandboxFilter) -> Result<Vec<cri::PodSandbox>, Failure> {
        let request = cri::ListPodSandboxRequest { filter: Some(filter) };
        Ok(self.call("ListPodSandbox", self.client().list_pod_sandbox(request)).await?.items)
    }

    fn client(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_LIMIT)
    }
}

pub trait Reply<T>: Future<Output = Result<Response<T>, Status>> {}
impl<T, F: Future<Output = Result<Response<T>, Status>>> Reply<T> for F {}

async fn bounded<T>(method: &str, reply: impl Reply<T>) -> Result<T, Status> {
    let span = tracing::debug_span!("runtime call", otel.name = method, otel.kind = "client");
    let mut reply = std::pin::pin!(reply.instrument(span));
    // Second by second, so that time in which the agent was frozen is not held against the runtime.
    for _ in 0..CALL_TIMEOUT.as_secs() {
        if let Ok(reply) = tokio::time::timeout(Duration::from_secs(1), &mut reply).await {
            return reply.map(Response::into_inner);
        }
    }
    Err(Status::deadline_exceeded(format!("{method} took over {CALL_TIMEOUT:?}")))
}

fn pid_in(json: &[u8]) -> Option<u32> {
    #[derive(serde::Deserialize)]
    struct Info {
        pid: u32,
    }
    Some(serde_json::from_slice::<Info>(json).ok()?.pid).filter(|pid| *pid != 0)
}

fn unanswered(socket: &Path) -> String {
    format!("the runtime at {} does not answer: check that it is running, or set --runtime-socket", socket.display())
}

fn selector(pod: Option<&str>) -> HashMap<String, String> {
    pod.map(|pod| (POD_UID_LABEL.to_owned(), pod.to_owned())).into_iter().collect()
}

/// Asks at growing intervals for a thing that the runtime is about to know. With it comes the time of the
/// last question that was too early.
pub async fn soon<T, F>(patience: Duration, mut ask: impl FnMut() -> F) -> Result<Option<(T, Option<Time>)>, Failure>
where
    F: Future<Output = Result<Option<T>, Failure>>,
{
    let deadline = tokio::time::Instant::now() + patience;
    let (mut pause, mut absent) = (FIRST_PAUSE, None);
    while tokio::time::Instant::now() + pause <= deadline {
        batching::sleep(pause).await;
        let asked = clock::now();
        if let Some(answer) = ask().await? {
            return Ok(Some((answer, absent)));
        }
        (pause, absent) = ((pause * 4).min(LONGEST_PAUSE), Some(asked));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_missing_socket_is_named_with_the_cure() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("absent.sock");
        for given in [socket.clone(), format!("unix://{}", socket.display()).into()] {
            let Err(Failure::Broken { advice, .. }) = Runtime::connect(Some(&given)).await else { panic!("connected") };
            assert_eq!(advice, format!("{} is missing: mount it, or set --runtime-socket", socket.display()));
        }
    }
}
