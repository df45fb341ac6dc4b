//! What `explain` reads from its user and from an agent.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::StreamBody;
use hyper::body::Frame;

use super::events::Events;
use crate::fuzz::{SAMPLE, Target, block_on, check_drawing, lines, texts};

pub const TARGETS: &[Target] = &[
    Target::new("stream", stream, || {
        vec![format!(":\n\ndata: {}\n\nevent: aborted\n", serde_json::json!(*SAMPLE)).into()]
    }),
    Target::new("target", target, || texts(&["deployments.apps/shop\nhttp://[::1]:9465/proxy/"])),
];

fn stream(input: &[u8]) -> bool {
    let frames = input.chunks(1 + input.len() % 512).map(|part| Frame::data(Bytes::copy_from_slice(part)));
    block_on(async {
        let mut events = Events::new(StreamBody::new(futures::stream::iter(frames.map(Ok::<_, Infallible>))));
        let mut any = false;
        while let Ok(startup) = events.next().await {
            check_drawing(&startup);
            any = true;
        }
        any
    })
}

fn target(input: &[u8]) -> bool {
    let [target, address] = lines(input);
    target.parse::<super::Target>().map(|target| target.filter("default")).is_ok()
        & address.parse::<super::Address>().is_ok()
}
