//! containerd's own events and leases. Each subscriber has a queue to itself, so this one can
//! neither take an event from another nor hold the runtime up.

pub(super) mod event;
mod images;
mod leases;
mod owners;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataValue;
use tonic::{Request, Status};

use self::event::{Event, Stage};
use self::leases::Leases;
use self::owners::{Owner, Owners};
use super::cri::Question;
use super::runtime::{Runtime, soon};
use super::supervisor::{Failure, Observer, Outlet};
use crate::lifecycle::fact::{ContainerStage, LayerStage, SandboxStage, What};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::wants::Wants;
use crate::wire::containerd::events::events_client::EventsClient;
use crate::wire::containerd::events::{Envelope, SubscribeRequest};

const NAMESPACE: &str = "k8s.io";
/// How long the end of a pull may be held back to learn the image's size.
const SIZE_PATIENCE: Duration = Duration::from_millis(130);
const CONCURRENT_CALLS: usize = 32;
/// A pull gives up its lease just after it has recorded the image.
const LEASE_RELEASE: Duration = Duration::from_millis(10);

pub struct Containerd {
    socket: Option<PathBuf>,
    questions: mpsc::Sender<Question>,
    owners: Owners,
    leases: Leases,
    /// The time of the latest event. Pulls that ended later have to be looked up.
    heard_until: Time,
}

impl Containerd {
    pub fn new(
        socket: Option<PathBuf>,
        wants: watch::Receiver<Wants>,
        questions: mpsc::Sender<Question>,
        since: Time,
    ) -> Self {
        Self { socket, questions, owners: Owners::default(), leases: Leases::new(wants), heard_until: since }
    }
}

impl Observer for Containerd {
    const LONGEST_PAUSE: Duration = Duration::from_secs(5);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let runtime = &Runtime::connect(self.socket.as_deref()).await?;
        if runtime.name != "containerd" {
            return Err(Failure::Absent(format!("{} has no containerd events, so times come from CRI", runtime.name)));
        }
        // Events carry their own times. A list of leases is dated by its reply, so polling keeps the prompt connection.
        let batched = &runtime.batched();
        let (list_leases, nudges) = mpsc::channel(2);
        let (images, pulled) = mpsc::channel(CONCURRENT_CALLS);
        let (missed_since, missed) = (self.heard_until, images.clone());
        let Self { owners, questions, heard_until, .. } = self;
        let mut reader = Reader { runtime: batched, outlet, owners, questions, heard_until, list_leases, images };
        let sizing = ReceiverStream::new(pulled)
            .for_each_concurrent(CONCURRENT_CALLS, |(at, image)| report_pull(at, image, runtime, outlet).boxed())
            .boxed();
        // A subscription is not answered until its first event, so the call sent after it is the sign of life.
        let leasing = async {
            self.leases.list(batched, outlet).await?;
            outlet.up().await;
            for pull in images::pulled_since(missed_since, runtime).await {
                let _ = missed.send(pull).await;
            }
            self.leases.follow(nudges, runtime, outlet).await
        };
        let (never, ..) = tokio::try_join!(biased; reader.run(), leasing, sizing.map(Ok))?;
        Ok(never)
    }
}

struct Reader<'a> {
    runtime: &'a Runtime,
    outlet: &'a Outlet,
    owners: &'a mut Owners,
    questions: &'a mpsc::Sender<Question>,
    heard_until: &'a mut Time,
    /// Asks for a list of leases after a delay.
    list_leases: mpsc::Sender<Duration>,
    images: mpsc::Sender<(Time, String)>,
}

impl Reader<'_> {
    async fn run(&mut self) -> Result<Infallible, Failure> {
        let runtime = self.runtime;
        let broken = |status| runtime.failure(&status);
        let filters = event::TOPICS.map(|topic| format!(r#"namespace=="{NAMESPACE}",topic=="{topic}""#)).into();
        let mut client = EventsClient::new(runtime.channel.clone());
        let stream = client.subscribe(SubscribeRequest { filters }).await.map_err(broken)?.into_inner();
        // The owners of new records are looked up side by side, and the events still handled in their order.
        let with_owner = |envelope: Result<Envelope, Status>| async move {
            let event = event::decode(&envelope.map_err(broken)?);
            let owner = match &event {
                Some((_, Event::Reached(id, Stage::Created))) => owners::look_up(id, runtime).await?,
                _ => None,
            };
            Ok((event, owner))
        };
        let mut events = stream.map(|envelope| with_owner(envelope).boxed()).buffered(CONCURRENT_CALLS).boxed();
        while let Some((event, owner)) = events.try_next().await? {
            let Some((at, event)) = event else { continue };
            if let Event::Reached(id, _) = &event {
                self.owners.learn(id, owner);
            }
            self.handle(at, event).await?;
            *self.heard_until = at;
        }
        Err(broken(Status::unavailable("the event stream ended")))
    }

    /// A full queue of nudges already promises a list, and CRI's answers are only refinements.
    async fn handle(&mut self, at: Time, event: Event) -> Result<(), Failure> {
        match event {
            Event::Unpacking => {
                let _ = self.list_leases.try_send(Duration::ZERO);
                self.outlet.send(at, "", What::Layer(LayerStage::Unpacking)).await;
            }
            Event::Downloaded => self.outlet.send(at, "", What::Layer(LayerStage::Downloaded)).await,
            Event::Image(name) => {
                let _ = self.list_leases.try_send(LEASE_RELEASE);
                let _ = self.images.send((at, name)).await;
            }
            Event::Prepared(id) => self.owners.prepared(id, at),
            Event::Deleted(id) => {
                if let Some(Owner { pod, container: None }) = self.owners.forget(&id) {
                    self.outlet.send(at, &pod, What::Sandbox { id, stage: SandboxStage::Stopped }).await;
                }
            }
            Event::Reached(id, stage) => match self.owners.of(&id, self.runtime).await? {
                Some(Owner { pod, container: Some(name) }) => self.container(at, &pod, id, name, stage).await,
                Some(Owner { pod, container: None }) => self.sandbox(at, &pod, id, stage).await,
                None => {}
            },
        }
        Ok(())
    }

    async fn sandbox(&mut self, at: Time, pod: &str, id: String, stage: Stage) {
        let stage = match stage {
            Stage::Created => SandboxStage::Created,
            Stage::Started { pid } => {
                let _ = self.questions.try_send(Question::WhenListed(id.clone()));
                SandboxStage::Running { slack: Micros::ZERO, pid: Some(pid) }
            }
            Stage::Exited { .. } => SandboxStage::Stopped,
            Stage::ExecBegun { .. } | Stage::ExecEnded { .. } => return,
        };
        self.outlet.send(at, pod, What::Sandbox { id, stage }).await;
    }

    async fn container(&mut self, at: Time, pod: &str, id: String, name: String, stage: Stage) {
        let about = |stage| What::Container { id: id.clone(), name: name.clone(), stage };
        let stage = match stage {
            Stage::Created => {
                if let Some(prepared) = self.owners.take_prepared(&id) {
                    self.outlet.send(prepared, pod, about(ContainerStage::Prepared)).await;
                }
                ContainerStage::Created
            }
            Stage::Started { .. } => {
                let _ = self.questions.try_send(Question::HowStarted(id.clone()));
                ContainerStage::Started
            }
            Stage::Exited { code } => {
                if code != 0 {
                    let _ = self.questions.try_send(Question::WhyExited(id.clone()));
                }
                ContainerStage::Exited { code, reason: String::new() }
            }
            Stage::ExecBegun { exec } => ContainerStage::ExecBegun { exec },
            Stage::ExecEnded { exec, code } => ContainerStage::ExecEnded { exec, code, failures: 0 },
        };
        self.outlet.send(at, pod, about(stage)).await;
    }
}

async fn report_pull(at: Time, image: String, runtime: &Runtime, outlet: &Outlet) {
    let found = tokio::time::timeout(SIZE_PATIENCE, soon(SIZE_PATIENCE, || runtime.image(&image))).await;
    let bytes = if let Ok(Ok(Some((found, _)))) = found { Some(found.size) } else { None };
    outlet.send(at, "", What::ImagePulled { image, bytes, slack: Micros::ZERO }).await;
}

fn in_namespace<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static(NAMESPACE));
    request
}

fn time(timestamp: prost_types::Timestamp) -> Time {
    Time::from_unix_nanos(timestamp.nanos.into()) + Micros::seconds(timestamp.seconds)
}

/// Whether this has the form of a sandbox's or a container's id.
fn is_runtime_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
