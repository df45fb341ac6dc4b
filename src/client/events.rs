//! The server-sent events of `/api/v1/watch`, as an agent writes them: each startup on one `data` line.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout_at};

use crate::api::Startup;

const LINE_LIMIT: usize = 8 << 20;
/// An agent sends a comment every 15 s.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub struct Events<B = Incoming> {
    body: B,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no line's end.
    searched: usize,
    last_heard: Instant,
}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin> Events<B> {
    pub fn new(body: B) -> Self {
        Self { body, unread: Vec::new(), searched: 0, last_heard: Instant::now() }
    }

    /// Nothing is lost if the call is cancelled.
    pub async fn next(&mut self) -> Result<Startup> {
        loop {
            let line = self.line().await?;
            if let Some(data) = line.strip_prefix(b"data:") {
                return serde_json::from_slice(data).context("the agent sent something that is not a startup");
            }
            if line.strip_prefix(b"event:").is_some_and(|name| name.trim_ascii() == b"aborted") {
                bail!("the agent gave up the stream, which was read too slowly: run the command again");
            }
        }
    }

    async fn line(&mut self) -> Result<Vec<u8>> {
        const LOST: &str = "the agent's stream stopped before the startup ended: run the command again";
        loop {
            if let Some(end) = self.unread[self.searched..].iter().position(|&byte| byte == b'\n') {
                let end = std::mem::take(&mut self.searched) + end;
                return Ok(self.unread.drain(..=end).collect());
            }
            self.searched = self.unread.len();
            ensure!(self.searched <= LINE_LIMIT, "the agent sent an event of more than {} MiB", LINE_LIMIT >> 20);
            let frame = timeout_at(self.last_heard + SILENCE_LIMIT, self.body.frame()).await.context(LOST)?;
            self.unread.extend(frame.context(LOST)?.context(LOST)?.into_data().unwrap_or_default());
            self.last_heard = Instant::now();
        }
    }
}
