//! Events on their way to the API server. They wait out an outage, and on disk the agent's own restart.
//!
//! An Event's name comes from its trace id, so the server refuses a second copy.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, Client};
use tokio::fs;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::lifecycle::time::{Micros, Time};
use crate::system::clock;

/// It holds the format's version. Each file in it is one Event as JSON.
pub const FOLDER: &str = "events-1";
/// Events that may wait for their turn. Further ones are dropped.
const QUEUE: usize = 128;
const FILE_LIMIT: u64 = 8192;
/// For the API server and for the disk.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(15);
/// By default Kubernetes would itself have deleted it by then.
const TOO_OLD: Micros = Micros::seconds(3600);

/// With no `folder` they wait only in memory.
pub fn start<C, F>(folder: Option<PathBuf>, per_minute: u32, connect: C) -> mpsc::Sender<Event>
where
    C: Fn() -> F + Send + 'static,
    F: Future<Output = Result<Client>> + Send + 'static,
{
    let ((intake, news), (queue, waiting)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
    tokio::spawn(take_in(news, queue, folder.clone()));
    tokio::spawn(send_in_turn(waiting, folder, per_minute, connect));
    intake
}

pub fn report_overflow() {
    tracing::warn!("a slow pod gets no Event, because {QUEUE} are waiting: see --pod-events-per-minute");
}

async fn take_in(mut news: mpsc::Receiver<Event>, queue: mpsc::Sender<Event>, folder: Option<PathBuf>) {
    if let Some(folder) = &folder {
        let _ = timeout(PATIENCE, restore(folder, &queue)).await;
    }
    while let Some(event) = news.recv().await {
        let Ok(place) = queue.try_reserve() else {
            report_overflow();
            continue;
        };
        // It is sent whatever the disk does, and the state reports a disk that fails.
        if let Some(folder) = &folder {
            let _ = timeout(PATIENCE, save(folder, &event)).await;
        }
        place.send(event);
    }
}

fn file_of(folder: &Path, event: &Event) -> PathBuf {
    folder.join(event.metadata.name.as_deref().unwrap_or_default().replace('/', ""))
}

async fn save(folder: &Path, event: &Event) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).await?;
    Ok(fs::write(file_of(folder, event), serde_json::to_vec(event)?).await?)
}

async fn restore(folder: &Path, queue: &mpsc::Sender<Event>) -> Result<()> {
    let mut files = fs::read_dir(folder).await?;
    while let Some(file) = files.next_entry().await? {
        let mut content = Vec::new();
        let read = async { fs::File::open(file.path()).await?.take(FILE_LIMIT).read_to_end(&mut content).await }.await;
        let event = read.ok().and_then(|_| serde_json::from_slice(&content).ok());
        match event.filter(|event| file_of(folder, event) == file.path()).map(|event| queue.try_send(event).is_ok()) {
            Some(true) => continue,
            Some(false) => report_overflow(),
            None => tracing::warn!("{} is damaged, so a slow pod gets no Event", file.path().display()),
        }
        let _ = fs::remove_file(file.path()).await;
    }
    Ok(())
}

async fn send_in_turn<F: Future<Output = Result<Client>>>(
    mut events: mpsc::Receiver<Event>,
    folder: Option<PathBuf>,
    per_minute: u32,
    mut connect: impl FnMut() -> F,
) {
    let (mut attempts, mut client) = (VecDeque::new(), None);
    while let Some(event) = events.recv().await {
        let made = event.first_timestamp.as_ref().map_or(Time::MIN, |time| time.0.into());
        let mut is_first_attempt = true;
        while clock::now().since(made) < TOO_OLD {
            await_ration(&mut attempts, per_minute).await;
            let Err(error) = attempt(&event, &mut client, &mut connect).await else { break };
            if std::mem::take(&mut is_first_attempt) {
                tracing::warn!(pod = event.involved_object.name, "cannot put an Event on a slow pod yet: {error}");
            }
            sleep(RETRY).await;
        }
        if let Some(folder) = &folder {
            let _ = timeout(PATIENCE, fs::remove_file(file_of(folder, &event))).await;
        }
    }
}

/// Waits until the last minute has room for one more attempt, and counts it.
async fn await_ration(attempts: &mut VecDeque<Instant>, per_minute: u32) {
    if attempts.len() >= per_minute as usize
        && let Some(oldest) = attempts.pop_front()
    {
        sleep_until(oldest + Duration::from_secs(60)).await;
    }
    attempts.push_back(Instant::now());
}

/// A client that fails is dropped, since it may hold a dead connection.
async fn attempt<F: Future<Output = Result<Client>>>(
    event: &Event,
    client: &mut Option<Client>,
    connect: &mut impl FnMut() -> F,
) -> Result<()> {
    let sending = async {
        let connected = match client.take() {
            Some(connected) => connected,
            None => connect().await?,
        };
        create(&connected, event).await?;
        *client = Some(connected);
        Ok(())
    };
    timeout(PATIENCE, sending).await?
}

/// It fails only if another attempt might succeed.
async fn create(client: &Client, event: &Event) -> Result<()> {
    let events = Api::<Event>::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
    match events.create(&Default::default(), event).await {
        // An earlier attempt has written it.
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        Err(kube::Error::Api(status)) if [400, 403, 404, 422].contains(&status.code) => {
            let cure = "grant `create` on `events`, as the chart's podEvents.enabled does: ";
            let (pod, cure) = (&event.involved_object.name, if status.code == 403 { cure } else { "" });
            tracing::warn!(pod, "cannot put an Event on a slow pod: {cure}{}", status.message);
        }
        result => _ = result?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::{Arc, Mutex};

    use kube::client::Body;
    use serde_json::json;

    use super::*;

    fn event(name: &str) -> Event {
        let metadata = json!({"name": name, "namespace": "shop"});
        let event = json!({"metadata": metadata, "involvedObject": {}, "firstTimestamp": clock::now().timestamp()});
        serde_json::from_value(event).unwrap()
    }

    /// An outbox whose server gives these statuses and then 201, and the name and time of each attempt.
    fn outbox(folder: Option<&Path>, statuses: &[u16]) -> (mpsc::Sender<Event>, mpsc::Receiver<(String, Instant)>) {
        let (statuses, (heard, attempts)) =
            (Arc::new(Mutex::new(VecDeque::from(statuses.to_vec()))), mpsc::channel(999));
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let (code, heard) = (statuses.lock().unwrap().pop_front().unwrap_or(201), heard.clone());
            async move {
                let sent = request.into_body().collect_bytes().await.unwrap().to_vec();
                let name = serde_json::from_slice::<Event>(&sent).unwrap().metadata.name.unwrap();
                heard.send((name, Instant::now())).await.unwrap();
                let reply = if code == 201 { sent } else { json!({"code": code}).to_string().into() };
                Ok::<_, Infallible>(http::Response::builder().status(code).body(Body::from(reply)).unwrap())
            }
        });
        let connect = move || std::future::ready(Ok(Client::new(server.clone(), "")));
        (start(folder.map(Path::to_owned), 10, connect), attempts)
    }

    async fn all(mut attempts: mpsc::Receiver<(String, Instant)>) -> Vec<(String, Instant)> {
        futures::StreamExt::collect(futures::stream::poll_fn(|context| attempts.poll_recv(context))).await
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_waited_out_and_a_refusal_is_not() {
        let (intake, attempts) = outbox(None, &[503, 429, 409, 403]);
        ["a", "b", "c"].into_iter().for_each(|name| intake.try_send(event(name)).unwrap());
        drop(intake);
        assert_eq!(Vec::from_iter(all(attempts).await.into_iter().map(|(name, _)| name)), ["a", "a", "a", "b", "c"]);
    }

    #[tokio::test(start_paused = true)]
    async fn ten_times_the_queue_is_refused_at_once_and_the_rate_holds() {
        let ((intake, attempts), began) = (outbox(None, &[]), Instant::now());
        for number in 0..10 * QUEUE {
            intake.send(event(&number.to_string())).await.unwrap();
        }
        drop(intake);
        assert_eq!(began.elapsed(), Duration::ZERO);
        let sent = all(attempts).await;
        assert!((QUEUE..=QUEUE + 11).contains(&sent.len()), "{}", sent.len());
        assert!(sent.windows(11).all(|window| window[10].1 - window[0].1 >= Duration::from_secs(60)));
    }

    #[tokio::test]
    async fn the_next_agent_sends_what_version_1_left_and_a_damaged_file_loses_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/state").join(FOLDER);
        let left = std::fs::read_dir(fixture).unwrap().next().unwrap().unwrap();
        let mut event: Event = serde_json::from_slice(&std::fs::read(left.path()).unwrap()).unwrap();
        event.first_timestamp = self::event("").first_timestamp;
        save(folder.path(), &event).await.unwrap();
        std::fs::write(folder.path().join("podspan.cut"), "{\"metadata").unwrap();

        let (_, attempts) = outbox(Some(folder.path()), &[]);
        let [(sent, _)] = all(attempts).await.try_into().unwrap();
        assert_eq!(left.file_name(), *sent);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
