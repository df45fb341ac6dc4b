//! What `explain` reads from its user and from an agent.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::StreamBody;
use hyper::body::Frame;

use super::events::Events;
use crate::api::Startup;

pub async fn stream(input: &[u8]) -> Vec<Startup> {
    let frames = input.chunks(1 + input.len() % 512).map(|part| Frame::data(Bytes::copy_from_slice(part)));
    let mut events = Events::new(StreamBody::new(futures::stream::iter(frames.map(Ok::<_, Infallible>))));
    let mut startups = Vec::new();
    while let Ok(startup) = events.next().await {
        startups.push(startup);
    }
    startups
}

pub fn target([target, address]: [String; 2]) -> bool {
    target.parse::<super::Target>().map(|target| target.filter("default")).is_ok()
        & address.parse::<super::Address>().is_ok()
}
