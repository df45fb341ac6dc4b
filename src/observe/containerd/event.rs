//! Decodes the containerd events that bear on a startup.

use prost::Message;

use super::{is_runtime_id, time};
use crate::lifecycle::time::Time;
use crate::wire::containerd::events::{Envelope, Subject, TaskExecAdded, TaskExit, TaskStart};

pub const TOPICS: [&str; 9] = [
    "/containers/create",
    "/containers/delete",
    "/content/create",
    "/images/create",
    "/images/update",
    "/snapshot/prepare",
    "/tasks/exec-added",
    "/tasks/exit",
    "/tasks/start",
];

/// An id here is a sandbox's or a container's: containerd does not tell them apart.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// A pull began to unpack a layer.
    Unpacking,
    /// A blob is complete. containerd says so from 2.1 on.
    Downloaded,
    Image(String),
    Prepared(String),
    Reached(String, Stage),
    Deleted(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Stage {
    Created,
    Started { pid: u32 },
    Exited { code: i32 },
    ExecBegun { exec: String },
    ExecEnded { exec: String, code: i32 },
}

pub fn decode(envelope: &Envelope) -> Option<(Time, Event)> {
    let body = envelope.event.as_ref()?.value.as_slice();
    let subject = || Subject::decode(body).ok().map(|subject| subject.id);
    let mut at = envelope.timestamp?;
    let event = match envelope.topic.as_str() {
        "/containers/create" => Event::Reached(subject()?, Stage::Created),
        "/containers/delete" => Event::Deleted(subject()?),
        "/content/create" => Event::Downloaded,
        "/images/create" | "/images/update" => Event::Image(subject().filter(|name| !name.starts_with("sha256:"))?),
        "/snapshot/prepare" => match subject()? {
            key if key.starts_with("extract-") => Event::Unpacking,
            key if is_runtime_id(&key) => Event::Prepared(key),
            _ => return None,
        },
        "/tasks/start" => {
            let TaskStart { container_id, pid } = TaskStart::decode(body).ok()?;
            Event::Reached(container_id, Stage::Started { pid })
        }
        "/tasks/exec-added" => {
            let TaskExecAdded { container_id, exec_id } = TaskExecAdded::decode(body).ok()?;
            Event::Reached(container_id, Stage::ExecBegun { exec: exec_id })
        }
        "/tasks/exit" => {
            let TaskExit { container_id, id, exit_status, exited_at } = TaskExit::decode(body).ok()?;
            at = exited_at.filter(|exited| exited.seconds > 0).unwrap_or(at);
            let code = exit_status.cast_signed();
            let stage = if id == container_id { Stage::Exited { code } } else { Stage::ExecEnded { exec: id, code } };
            Event::Reached(container_id, stage)
        }
        _ => return None,
    };
    Some((time(at), event))
}

#[cfg(test)]
mod tests {
    use prost_types::{Any, Timestamp};

    use super::*;

    fn decoded(topic: &str, body: impl Message) -> Option<(Time, Event)> {
        let event = Some(Any { value: body.encode_to_vec(), ..Any::default() });
        decode(&Envelope { timestamp: Some(Timestamp { seconds: 2, nanos: 0 }), topic: topic.into(), event })
    }

    #[test]
    fn an_exit_has_its_own_time_and_tells_an_exec_from_the_container() {
        let exited_at = Some(Timestamp { seconds: 1, nanos: 5_000 });
        let exit = |id: &str| TaskExit { container_id: "c".into(), id: id.into(), exit_status: 3, exited_at };
        let reached = |stage| Some((Time(1_000_005), Event::Reached("c".into(), stage)));
        assert_eq!(decoded("/tasks/exit", exit("c")), reached(Stage::Exited { code: 3 }));
        assert_eq!(decoded("/tasks/exit", exit("e")), reached(Stage::ExecEnded { exec: "e".into(), code: 3 }));
    }

    #[test]
    fn image_ids_and_foreign_snapshots_are_ignored() {
        let about = |topic, id: &str| decoded(topic, Subject { id: id.into() }).map(|(_, event)| event);
        assert_eq!(about("/images/create", "sha256:0a"), None);
        assert_eq!(about("/images/update", "app@sha256:0a"), Some(Event::Image("app@sha256:0a".into())));
        assert_eq!(about("/snapshot/prepare", "extract-1 sha256:0a"), Some(Event::Unpacking));
        assert_eq!(about("/content/create", "sha256:0a"), Some(Event::Downloaded));
        assert_eq!(about("/snapshot/prepare", "/run/image-volumes/0a"), None);
    }
}
