//! What the kernel, the kubelet and the runtime write.

use prost::Message;
use prost_types::{Any, Timestamp};

use super::containerd::event;
use super::files::fuzz::{DOCUMENTS, MOUNTS};
use super::ports::process;
use crate::fuzz::{Target, lines, texts};
use crate::wire::containerd::events::{Envelope, TaskExit};

pub const TARGETS: &[Target] = &[
    DOCUMENTS,
    MOUNTS,
    Target::new("tcp", tcp, || {
        texts(&["0: 00000000:1F90 00000000:0000 0A", "1: 0000000000000000FFFF00000100007F:0050 0:0 0A"])
    }),
    Target::new("containerd", containerd, || event::TOPICS.map(envelope).into()),
];

fn tcp(input: &[u8]) -> bool {
    let [row] = lines(input);
    process::listener(&row).is_some()
}

fn containerd(input: &[u8]) -> bool {
    Envelope::decode(input).is_ok_and(|envelope| event::decode(&envelope).is_some())
}

fn envelope(topic: &str) -> Vec<u8> {
    let timestamp = Some(Timestamp { seconds: i64::MAX / 2, nanos: i32::MAX });
    let exit = TaskExit { container_id: "0".repeat(64), id: "e".into(), exit_status: 1, exited_at: timestamp };
    let event = Some(Any { value: exit.encode_to_vec(), ..Any::default() });
    Envelope { timestamp, topic: topic.into(), event }.encode_to_vec()
}
