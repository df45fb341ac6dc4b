use std::collections::VecDeque;

use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;

type Item = Result<ContainerEventResponse, Status>;

#[derive(Default)]
struct Fake {
    /// One for each subscription; after them the call is unimplemented.
    streams: VecDeque<mpsc::UnboundedReceiver<Item>>,
    subscriptions: usize,
    alive: Vec<String>,
    exited: Vec<ContainerStatus>,
}

impl Source for Arc<Mutex<Fake>> {
    type Events = UnboundedReceiverStream<Item>;

    async fn subscribe(&self) -> Result<Self::Events, Status> {
        let mut fake = self.lock().unwrap();
        fake.subscriptions += 1;
        fake.streams.pop_front().map(Into::into).ok_or(Status::unimplemented(""))
    }

    async fn alive(&self) -> Result<Vec<String>, Status> {
        Ok(self.lock().unwrap().alive.clone())
    }

    async fn status(&self, container: &str) -> Result<Option<ContainerStatus>, Status> {
        Ok(self.lock().unwrap().exited.iter().find(|status| status.id == container).cloned())
    }
}

/// A pod with the sandbox `box` and the container `app`.
struct Scene {
    fake: Arc<Mutex<Fake>>,
    streams: Vec<mpsc::UnboundedSender<Item>>,
    events: mpsc::UnboundedReceiver<Event>,
    _feed: Feed,
}

impl Scene {
    fn with_streams(count: usize) -> Self {
        let (senders, streams) = (0..count).map(|_| mpsc::unbounded_channel()).unzip();
        let fake = Arc::new(Mutex::new(Fake { streams, alive: vec!["box".into(), "app".into()], ..Fake::default() }));
        let (feed, (pod, events)) = (Feed::start(fake.clone()), mpsc::unbounded_channel());
        feed.follow(Kind::Sandbox, "box", &pod);
        feed.follow(Kind::Container, "app", &pod);
        Self { fake, streams: senders, events, _feed: feed }
    }

    fn stopped(&self, stream: usize, id: &str, statuses: &[ContainerStatus]) {
        let mut event = ContainerEventResponse { container_id: id.into(), ..Default::default() };
        event.set_container_event_type(ContainerEventType::ContainerStoppedEvent);
        event.containers_statuses = statuses.to_vec();
        self.streams[stream].send(Ok(event)).unwrap();
    }

    fn exit_unannounced(&self) {
        let mut fake = self.fake.lock().unwrap();
        fake.alive.retain(|id| id != "app");
        fake.exited.push(exit_status());
    }

    async fn heard_within(&mut self, length: Duration) -> Vec<Event> {
        sleep(length).await;
        std::iter::from_fn(|| self.events.try_recv().ok()).collect()
    }
}

const INSTANT: Duration = Duration::from_millis(1);

fn exit_status() -> ContainerStatus {
    let state = ContainerState::ContainerExited.into();
    ContainerStatus { id: "app".into(), state, exit_code: 3, finished_at: 7000, ..Default::default() }
}

fn exit() -> Event {
    Event::Exited { container: "app".into(), at: Time(7), code: 3, reason: String::new() }
}

fn sandbox_stop() -> Event {
    Event::SandboxStopped { sandbox: "box".into() }
}

#[tokio::test(start_paused = true)]
async fn an_exit_is_told_once_however_old_and_other_pods_are_ignored() {
    let mut scene = Scene::with_streams(1);
    for id in ["stranger", "app", "app"] {
        scene.stopped(0, id, &[exit_status()]);
    }
    assert_eq!(scene.heard_within(INSTANT).await, [exit()]);
}

#[tokio::test(start_paused = true)]
async fn a_sandboxs_event_is_no_containers_transition() {
    let mut scene = Scene::with_streams(1);
    scene.stopped(0, "box", &[exit_status()]);
    assert_eq!(scene.heard_within(INSTANT).await, [sandbox_stop()]);
}

#[tokio::test(start_paused = true)]
async fn an_event_without_a_status_is_looked_up() {
    let mut scene = Scene::with_streams(1);
    scene.exit_unannounced();
    scene.stopped(0, "app", &[]);
    assert_eq!(scene.heard_within(INSTANT).await, [exit()]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_stream_is_followed_by_a_relist_and_a_new_stream() {
    let mut scene = Scene::with_streams(2);
    scene.exit_unannounced();
    assert_eq!(scene.heard_within(POLL_PERIOD * 5).await, []);
    scene.streams[0].send(Err(Status::unavailable(""))).unwrap();
    assert_eq!(scene.heard_within(INSTANT).await, [exit()]);
    scene.stopped(1, "box", &[]);
    assert_eq!(scene.heard_within(RESUBSCRIBE_PAUSE + INSTANT).await, [sandbox_stop()]);
}

#[tokio::test(start_paused = true)]
async fn a_runtime_is_polled_if_its_stream_is_unimplemented_or_ends_at_once() {
    for streams in [0, 1] {
        let mut scene = Scene::with_streams(streams);
        scene.streams.clear();
        assert_eq!(scene.heard_within(AUDIT_PERIOD * 3 / 2).await, []);
        scene.exit_unannounced();
        assert_eq!(scene.heard_within(POLL_PERIOD + INSTANT).await, [exit()]);
        assert_eq!(scene.fake.lock().unwrap().subscriptions, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn what_vanishes_without_an_event_is_found_by_the_audit() {
    let mut scene = Scene::with_streams(1);
    scene.fake.lock().unwrap().alive.clear();
    let heard = scene.heard_within(AUDIT_PERIOD * 3 / 2).await;
    assert!(heard.contains(&sandbox_stop()), "{heard:?}");
    assert!(heard.iter().any(|event| matches!(event, Event::Exited { code: 137, .. })), "{heard:?}");
}
