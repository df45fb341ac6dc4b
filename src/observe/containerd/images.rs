//! The pulls that ended while nobody was subscribed, from the times on the images' records.

use super::{in_namespace, time};
use crate::lifecycle::time::{Micros, Time};
use crate::observe::runtime::Runtime;
use crate::wire::containerd::images::images_client::ImagesClient;
use crate::wire::containerd::images::{Image, ListImagesRequest};

/// Only this many of the latest are reported. An image counts under its tag and under its digest.
const PULL_LIMIT: usize = 256;

pub async fn pulled_since(since: Time, runtime: &Runtime) -> Vec<(Time, String)> {
    let mut client = ImagesClient::new(runtime.channel.clone());
    let reply = runtime.call("Images.List", client.list(in_namespace(ListImagesRequest {}))).await;
    // Older pulls are a refinement, and a list that is too long must not take the events with it.
    pulls(reply.map(|reply| reply.images).unwrap_or_default(), since)
}

fn pulls(images: Vec<Image>, since: Time) -> Vec<(Time, String)> {
    let mut pulls = Vec::new();
    for Image { name, created_at, updated_at } in images.into_iter().filter(|it| !it.name.starts_with("sha256:")) {
        let (created, updated) = (time(created_at.unwrap_or_default()), time(updated_at.unwrap_or_default()));
        // CRI labels a record as soon as it is made.
        let again = Some(updated).filter(|updated| updated.since(created) > Micros::seconds(1));
        pulls.extend(again.into_iter().chain([created]).filter(|at| *at > since).map(|at| (at, name.clone())));
    }
    pulls.sort();
    pulls.split_off(pulls.len().saturating_sub(PULL_LIMIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_tells_of_its_first_and_its_latest_pull() {
        let stamp = |seconds| Some(prost_types::Timestamp { seconds, nanos: 0 });
        let image = |name: &str, made, changed| Image {
            name: name.into(),
            created_at: stamp(made),
            updated_at: stamp(changed),
        };
        let images =
            vec![image("old", 1, 1), image("twice", 20, 40), image("once", 30, 31), image("sha256:0a", 30, 30)];
        let found: Vec<_> = pulls(images, Time(10_000_000))
            .into_iter()
            .map(|(at, name)| format!("{} {name}", at.0 / 1_000_000))
            .collect();
        assert_eq!(found, ["20 twice", "30 once", "40 twice"]);
    }
}
