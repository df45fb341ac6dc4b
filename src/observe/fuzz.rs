//! What the kernel, the kubelet and the runtime write.

use prost::Message;
use prost_types::{Any, Timestamp};

use super::containerd::event;
pub use super::files::fuzz::{document, mounts};
use super::ports::process;
use crate::wire::containerd::events::{Envelope, TaskExit};

/// Every file of the cgroup has this text.
pub fn cgroup(text: &str) -> bool {
    [true, false].map(|unified| super::cgroups::files::usage(unified, |_, _| Some(text.to_owned())).is_some())[0]
}

pub fn tcp(row: &str) -> bool {
    process::listener(row).is_some()
}

pub fn containerd(input: &[u8]) -> bool {
    Envelope::decode(input).is_ok_and(|envelope| event::decode(&envelope).is_some())
}

/// One for each topic.
pub fn envelopes() -> Vec<Vec<u8>> {
    event::TOPICS.map(envelope).into()
}

fn envelope(topic: &str) -> Vec<u8> {
    let timestamp = Some(Timestamp { seconds: i64::MAX / 2, nanos: i32::MAX });
    let exit = TaskExit { container_id: "0".repeat(64), id: "e".into(), exit_status: 1, exited_at: timestamp };
    let event = Some(Any { value: exit.encode_to_vec(), ..Any::default() });
    Envelope { timestamp, topic: topic.into(), event }.encode_to_vec()
}
