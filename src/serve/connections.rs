//! A port's connections and what each is doing, so that those that only take up room can be closed.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::system::sync::lock;

/// Marks a reply as a stream, which has a right to be quiet. The store limits their number.
#[derive(Clone, Copy)]
pub struct Lasting;

#[derive(Default)]
pub struct Connections {
    connections: Vec<Arc<Connection>>,
}

pub struct Connection {
    activity: Mutex<Activity>,
    dismissal: Notify,
}

struct Activity {
    /// When it last asked for something or took part of a reply.
    progress: Instant,
    asked: u64,
    /// By their number on this connection.
    requests: HashMap<u64, Request>,
}

#[derive(Default)]
struct Request {
    lasting: bool,
    /// Since when the reply has been waiting for the client, rather than the client for the reply.
    unread_since: Option<Instant>,
}

/// A request in progress, until it is dropped with its reply's body.
pub struct RequestGuard {
    connection: Arc<Connection>,
    number: u64,
}

impl Connections {
    pub fn join(&mut self) -> Arc<Connection> {
        let activity = Activity { progress: Instant::now(), asked: 0, requests: HashMap::new() };
        let connection = Arc::new(Connection { activity: activity.into(), dismissal: Notify::new() });
        self.connections.push(connection.clone());
        connection
    }

    pub fn leave(&mut self, connection: &Arc<Connection>) {
        self.connections.retain(|other| !Arc::ptr_eq(other, connection));
    }

    pub fn requests(&self) -> usize {
        self.connections.iter().map(|connection| connection.requests()).sum()
    }

    /// Closes the eligible connection that has been quiet for longest, if that is at least `patience`.
    pub fn dismiss_one(&mut self, patience: Duration, eligible: impl Fn(&Connection) -> bool) -> bool {
        let candidates = self.connections.iter().filter(|connection| eligible(connection));
        let quiet = candidates.filter_map(|connection| Some((connection.quiet_since()?, connection)));
        let quietest = quiet.min_by_key(|(since, _)| *since).filter(|(since, _)| since.elapsed() >= patience);
        let Some(connection) = quietest.map(|(_, connection)| connection.clone()) else { return false };
        connection.dismissal.notify_one();
        self.leave(&connection);
        true
    }
}

impl Connection {
    pub fn begin_request(self: &Arc<Self>) -> RequestGuard {
        let mut activity = lock(&self.activity);
        let number = activity.asked;
        (activity.asked, activity.progress) = (number + 1, Instant::now());
        activity.requests.insert(number, Request::default());
        RequestGuard { connection: self.clone(), number }
    }

    pub fn requests(&self) -> usize {
        lock(&self.activity).requests.len()
    }

    pub fn has_asked(&self) -> bool {
        lock(&self.activity).asked > 0
    }

    pub async fn dismissed(&self) {
        self.dismissal.notified().await;
    }

    /// Returns once the client has left a reply unread for this long.
    pub async fn stalled(&self, limit: Duration) {
        let unread_since = || lock(&self.activity).requests.values().filter_map(|request| request.unread_since).min();
        while unread_since().is_none_or(|since| since.elapsed() < limit) {
            sleep_until(unread_since().unwrap_or_else(Instant::now) + limit).await;
        }
    }

    /// A stream shields its connection, and one other request on it: grpcurl keeps its reflection open.
    fn quiet_since(&self) -> Option<Instant> {
        let activity = lock(&self.activity);
        let streams = activity.requests.values().filter(|request| request.lasting).count();
        (streams == 0 || activity.requests.len() > 2 * streams).then_some(activity.progress)
    }
}

impl RequestGuard {
    /// Follows the reply until it is sent.
    pub fn follow(self, reply: Response) -> Response {
        let lasting = reply.extensions().get::<Lasting>().is_some();
        lock(&self.connection.activity)
            .requests
            .insert(self.number, Request { lasting, unread_since: Some(Instant::now()) });
        reply.map(|body| Body::new(Followed { body, guard: self }))
    }

    fn note_poll(&self, yielded: bool) {
        let mut activity = lock(&self.connection.activity);
        let unread_since = yielded.then(Instant::now);
        activity.progress = unread_since.unwrap_or(activity.progress);
        activity.requests.entry(self.number).or_default().unread_since = unread_since;
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        lock(&self.connection.activity).requests.remove(&self.number);
    }
}

/// hyper asks for a frame only when the client has made room for it, under either protocol's flow control.
struct Followed {
    body: Body,
    guard: RequestGuard,
}

impl hyper::body::Body for Followed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        self.guard.note_poll(frame.is_ready());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
