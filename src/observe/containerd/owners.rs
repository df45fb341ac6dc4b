//! Which pod and container an id belongs to. containerd's events carry only the id.

use std::collections::{HashMap, VecDeque};

use super::in_namespace;
use crate::lifecycle::time::Time;
use crate::observe::runtime::{CONTAINER_NAME_LABEL, POD_UID_LABEL, Runtime};
use crate::observe::supervisor::Failure;
use crate::wire::containerd::containers::GetContainerRequest;
use crate::wire::containerd::containers::containers_client::ContainersClient;

const KIND_LABEL: &str = "io.cri-containerd.kind";
/// Reached only if deletions were missed. The cache then starts again, as every entry can be asked for.
const OWNER_LIMIT: usize = 4096;
const PREPARED_LIMIT: usize = 256;

#[derive(Clone)]
pub struct Owner {
    pub pod: String,
    /// Unset for a sandbox.
    pub container: Option<String>,
}

#[derive(Default)]
pub struct Owners {
    by_id: HashMap<String, Owner>,
    /// Root filesystems that were prepared for records that do not exist yet.
    prepared: VecDeque<(String, Time)>,
}

impl Owners {
    pub async fn of(&mut self, id: &str, runtime: &Runtime) -> Result<Option<Owner>, Failure> {
        if let Some(owner) = self.by_id.get(id) {
            return Ok(Some(owner.clone()));
        }
        let owner = look_up(id, runtime).await?;
        self.learn(id, owner.clone());
        Ok(owner)
    }

    pub fn learn(&mut self, id: &str, owner: Option<Owner>) {
        if self.by_id.len() >= OWNER_LIMIT {
            self.by_id.clear();
        }
        self.by_id.extend(owner.map(|owner| (id.to_owned(), owner)));
    }

    pub fn forget(&mut self, id: &str) -> Option<Owner> {
        self.by_id.remove(id)
    }

    pub fn prepared(&mut self, id: String, at: Time) {
        self.prepared.truncate(PREPARED_LIMIT - 1);
        self.prepared.push_front((id, at));
    }

    pub fn take_prepared(&mut self, id: &str) -> Option<Time> {
        let index = self.prepared.iter().position(|(prepared, _)| prepared == id)?;
        self.prepared.remove(index).map(|(_, at)| at)
    }
}

/// Nothing for a record that is gone already, or that is not the kubelet's.
pub async fn look_up(id: &str, runtime: &Runtime) -> Result<Option<Owner>, Failure> {
    let mut client = ContainersClient::new(runtime.channel.clone());
    let request = in_namespace(GetContainerRequest { id: id.to_owned() });
    let record = runtime.look_up("Containers.Get", client.get(request)).await?.and_then(|reply| reply.container);
    Ok(record.and_then(|record| owner(record.labels)))
}

fn owner(mut labels: HashMap<String, String>) -> Option<Owner> {
    let is_sandbox = labels.get(KIND_LABEL)? == "sandbox";
    let container = if is_sandbox { None } else { Some(labels.remove(CONTAINER_NAME_LABEL)?) };
    Some(Owner { pod: labels.remove(POD_UID_LABEL)?, container })
}
