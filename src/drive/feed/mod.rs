//! Tells each pod when one of its containers or its sandbox ends.
//!
//! There is one `GetContainerEvents` stream for the process. containerd 2.x stops starting containers
//! for as long as a subscriber does not read, so the stream has a task of its own that waits for nothing
//! else. Every change reported here is final, so neither order nor repeats matter and no times are compared.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::cri_wire::{ContainerEventResponse, ContainerEventType, ContainerState, ContainerStatus, PodSandboxState};
use super::runtime::{Labels, Runtime};
use crate::lifecycle::driven::order::Event;
use crate::lifecycle::time::Time;
use crate::system::clock;
use crate::system::sync::lock;

const POLL_PERIOD: Duration = Duration::from_millis(20);
/// Beside a working stream. containerd 1.7 gives each event to one subscriber only, which may be another.
const AUDIT_PERIOD: Duration = Duration::from_secs(1);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_millis(250);
/// A stream that ends this soon, cleanly and empty, is switched off.
const AT_ONCE: Duration = Duration::from_secs(1);
/// What the kubelet reports for a container that the runtime has lost.
const VANISHED: (i32, &str) = (137, "ContainerStatusUnknown");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sandbox,
    Container,
}

/// The runtime, as the feed sees it.
pub trait Source: Send + Sync + 'static {
    type Events: Stream<Item = Result<ContainerEventResponse, Status>> + Send + Unpin;

    fn subscribe(&self) -> impl Future<Output = Result<Self::Events, Status>> + Send;
    /// The ids of the ready sandboxes, and of the containers that have not exited.
    fn alive(&self) -> impl Future<Output = Result<Vec<String>, Status>> + Send;
    fn status(&self, container: &str) -> impl Future<Output = Result<Option<ContainerStatus>, Status>> + Send;
}

/// What bears these labels in a runtime.
pub struct Labelled(pub Runtime, pub Labels);

pub struct Feed {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    followed: Mutex<HashMap<String, (Kind, mpsc::UnboundedSender<Event>)>>,
    relist: Notify,
}

impl Feed {
    pub fn start(source: impl Source) -> Self {
        let (source, shared) = (Arc::new(source), Arc::<Shared>::default());
        let (period, current_period) = watch::channel(AUDIT_PERIOD);
        let mut tasks = JoinSet::new();
        tasks.spawn(listen(source.clone(), shared.clone(), period));
        tasks.spawn(poll(source, shared.clone(), current_period));
        Self { shared, _tasks: tasks }
    }

    /// Sends one event to `pod` when this ends.
    pub fn follow(&self, kind: Kind, id: &str, pod: &mpsc::UnboundedSender<Event>) {
        self.shared.followed().insert(id.to_owned(), (kind, pod.clone()));
    }
}

async fn listen(source: Arc<impl Source>, shared: Arc<Shared>, period: watch::Sender<Duration>) {
    loop {
        let (begun, mut heard) = (Instant::now(), false);
        let drain = async {
            let mut events = source.subscribe().await?;
            while let Some(event) = events.next().await {
                shared.apply(event?);
                heard = true;
            }
            Ok::<_, Status>(())
        };
        let ending = drain.await;
        period.send_replace(POLL_PERIOD);
        shared.relist.notify_one();
        match ending {
            Err(status) if status.code() == Code::Unimplemented => break,
            Ok(()) if !heard && begun.elapsed() < AT_ONCE => break,
            ending => tracing::debug!(?ending, "the runtime's event stream broke"),
        }
        sleep(RESUBSCRIBE_PAUSE).await;
        period.send_replace(AUDIT_PERIOD);
    }
    tracing::debug!("the runtime has no event stream, so it is polled");
}

async fn poll(source: Arc<impl Source>, shared: Arc<Shared>, period: watch::Receiver<Duration>) {
    loop {
        let period = *period.borrow();
        let _ = tokio::time::timeout(period, shared.relist.notified()).await;
        if let Err(status) = relist(&*source, &shared).await {
            tracing::debug!(%status, "cannot list the runtime's containers");
        }
    }
}

async fn relist(source: &impl Source, shared: &Shared) -> Result<(), Status> {
    shared.followed().retain(|_, (_, pod)| !pod.is_closed());
    // Taken first, since what is made during the listing may be missing from it.
    let mut followed: Vec<_> = shared.followed().iter().map(|(id, (kind, _))| (id.clone(), *kind)).collect();
    if followed.is_empty() {
        return Ok(());
    }
    let alive = source.alive().await?;
    followed.retain(|(id, _)| !alive.contains(id));
    for (id, kind) in followed {
        match kind {
            Kind::Sandbox => shared.sandbox_stopped(&id),
            Kind::Container => shared.container_ended(&id, source.status(&id).await?.as_ref()),
        }
    }
    Ok(())
}

impl Shared {
    fn followed(&self) -> MutexGuard<'_, HashMap<String, (Kind, mpsc::UnboundedSender<Event>)>> {
        lock(&self.followed)
    }

    fn apply(&self, event: ContainerEventResponse) {
        use ContainerEventType::{ContainerDeletedEvent, ContainerStoppedEvent};
        if !matches!(event.container_event_type(), ContainerStoppedEvent | ContainerDeletedEvent) {
            return;
        }
        // A sandbox's events bear its own id in place of a container's.
        let id = &event.container_id;
        let kind = self.followed().get(id).map(|(kind, _)| *kind);
        let exited = |status: &&ContainerStatus| status.id == *id && status.state() == ContainerState::ContainerExited;
        match (kind, event.containers_statuses.iter().find(exited)) {
            (Some(Kind::Sandbox), _) => self.sandbox_stopped(id),
            (Some(Kind::Container), Some(status)) => self.container_ended(id, Some(status)),
            (Some(Kind::Container), None) => self.relist.notify_one(),
            (None, _) => {}
        }
    }

    fn sandbox_stopped(&self, id: &str) {
        self.tell(id, Event::SandboxStopped { sandbox: id.to_owned() });
    }

    fn container_ended(&self, id: &str, status: Option<&ContainerStatus>) {
        let (code, reason) = status.map_or(VANISHED, |status| (status.exit_code, &status.reason));
        let finished = status.map(|status| status.finished_at).filter(|nanos| *nanos > 0);
        let at = finished.map_or_else(clock::now, Time::from_unix_nanos);
        self.tell(id, Event::Exited { container: id.to_owned(), at, code, reason: crate::convert::cut(reason) });
    }

    fn tell(&self, id: &str, event: Event) {
        if let Some((_, pod)) = self.followed().remove(id) {
            // A pod that is gone needs no news.
            let _ = pod.send(event);
        }
    }
}

impl Source for Labelled {
    type Events = tonic::Streaming<ContainerEventResponse>;

    async fn subscribe(&self) -> Result<Self::Events, Status> {
        self.0.events().await
    }

    async fn alive(&self) -> Result<Vec<String>, Status> {
        let (sandboxes, containers) = tokio::try_join!(self.0.sandboxes(&self.1), self.0.containers(&self.1))?;
        let sandboxes = sandboxes.into_iter().filter(|sandbox| sandbox.state() == PodSandboxState::SandboxReady);
        let containers = containers.into_iter().filter(|it| it.state() != ContainerState::ContainerExited);
        Ok(sandboxes.map(|sandbox| sandbox.id).chain(containers.map(|container| container.id)).collect())
    }

    async fn status(&self, container: &str) -> Result<Option<ContainerStatus>, Status> {
        self.0.container(container).await
    }
}
