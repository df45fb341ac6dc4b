//! A list and a watch of the API server, which fail when the server falls silent.
//!
//! kube begins a silent watch again without telling anyone, and what then arrives would pass for news.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::supervisor::Failure;
use crate::convert;
use crate::system::sync::lock;

/// The server is asked to end each watch after this long. An idle one has no other timely sign of life, as bookmarks
/// are over a minute apart.
const WATCH_SECONDS: u32 = 50;
/// A request that is still open after this long has died. kube's own limit is 5 s beyond the watch's.
const LONGEST_REQUEST: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 3);
/// Time to read what is waiting, if it was the agent that stood still.
const LAST_CHANCE: Duration = Duration::from_secs(1);

pub struct ApiWatch<K> {
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    /// When the latest request was sent.
    requested: Arc<Mutex<Instant>>,
    server: String,
}

impl<K> ApiWatch<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + 'static,
{
    pub fn new(client: Client, server: &str, selection: watcher::Config) -> Self {
        let requested = Arc::new(Mutex::new(Instant::now()));
        let latest = requested.clone();
        let timed = tower::service_fn(move |request| {
            *lock(&latest) = Instant::now();
            let client = client.clone();
            async move { client.send(request).await }
        });
        let events = watcher::watcher(Api::all(Client::new(timed, "")), selection.timeout(WATCH_SECONDS));
        Self { events: events.default_backoff().boxed(), requested, server: server.to_owned() }
    }

    /// Nothing if the watch broke and is being resumed, or is too far behind and is being listed again.
    pub async fn next(&mut self) -> Result<Option<Event<K>>, Failure> {
        let resource = K::plural(&());
        let lost = |cause| Failure::new(unreachable(&self.server, &resource), anyhow::Error::msg(cause));
        let mut overdue = false;
        loop {
            let limit = *lock(&self.requested) + LONGEST_REQUEST;
            let was_overdue = std::mem::replace(&mut overdue, limit <= Instant::now());
            if overdue && was_overdue {
                return Err(lost("it has stopped answering"));
            }
            match timeout_at(if overdue { Instant::now() + LAST_CHANCE } else { limit }, self.events.next()).await {
                Err(_) => {}
                Ok(None) => return Err(lost("the watch ended")),
                Ok(Some(Ok(event))) => return Ok(Some(event)),
                Ok(Some(Err(error))) if mends_itself(&error) => {
                    // The watcher pauses before its next request.
                    *lock(&self.requested) = Instant::now();
                    return Ok(None);
                }
                Ok(Some(Err(error))) => return Err(explain(error, &self.server, &resource)),
            }
        }
    }
}

/// The watcher resumes a broken stream, and lists when it is too far behind.
fn mends_itself(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchError(status) => status.code == 410,
        _ => matches!(error, watcher::Error::WatchFailed(_)),
    }
}

/// `resource` is as RBAC spells it.
fn explain(error: watcher::Error, server: &str, resource: &str) -> Failure {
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

fn unreachable(server: &str, resource: &str) -> String {
    format!("cannot watch {resource} at {server}: check that the API server is up, reachable and trusted")
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use bytes::Bytes;
    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    /// It has no pods, and ends each watch on time until it hangs.
    fn server(hangs: Instant) -> Client {
        let reply = move |request: http::Request<kube::client::Body>| async move {
            let is_watch = request.uri().query().unwrap().contains("watch=true");
            let body = futures::stream::once(async move {
                tokio::time::sleep(Duration::from_secs(if is_watch { WATCH_SECONDS.into() } else { 0 })).await;
                if Instant::now() >= hangs {
                    std::future::pending::<()>().await;
                }
                let list = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
                Ok::<_, Infallible>(Frame::data(Bytes::from(if is_watch { "" } else { list })))
            });
            Ok::<_, Infallible>(http::Response::new(StreamBody::new(body)))
        };
        Client::new(tower::service_fn(reply), "")
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_watch_lasts_and_a_silent_one_fails_within_a_minute() {
        for seconds in [0, 1, 49, 51, 1000] {
            let hangs = Instant::now() + Duration::from_secs(seconds);
            let mut watch = ApiWatch::<Pod>::new(server(hangs), "the server", watcher::Config::default());
            let failure = loop {
                if let Err(failure) = watch.next().await {
                    break failure;
                }
            };
            assert!(matches!(failure, Failure::Broken { cause, .. } if cause == "it has stopped answering"));
            assert!((hangs..hangs + Duration::from_secs(60)).contains(&Instant::now()), "{seconds}");
        }
    }
}
