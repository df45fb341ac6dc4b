//! The only four files that are read, and the only fields of them that are decoded.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::convert::cut;
use crate::lifecycle::fact::{Attachment, Claim, VolumeStage, What, hashed_name};

const SIZE_LIMIT: u64 = 4 << 20;
const ATTACHMENT_LIMIT: usize = 32;

/// What a CSI volume's `vol_data.json` says: its driver, and where it would be staged.
pub fn csi_volume(path: &Path) -> io::Result<Vec<VolumeStage>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct VolumeData {
        driver_name: String,
        volume_handle: Option<String>,
    }
    let data: VolumeData = read(path)?;
    let staged = data.volume_handle.map(|handle| VolumeStage::StagedAs { staging: hashed_name(&handle) });
    Ok([VolumeStage::Described { driver: data.driver_name }].into_iter().chain(staged).collect())
}

/// The claims in the kubelet's DRA checkpoint, which is JSON in a string in JSON.
pub fn claims(path: &Path) -> io::Result<Vec<Claim>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Checkpoint {
        data: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Data {
        claim_info_state_list: Option<Vec<State>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct State {
        claim_name: String,
        #[serde(rename = "PodUIDs")]
        pods: Keys,
        driver_state: Keys,
    }
    type Keys = Option<BTreeMap<String, IgnoredAny>>;

    let data: Data = serde_json::from_str(&read::<Checkpoint>(path)?.data)?;
    let keys = |map: Keys| map.unwrap_or_default().into_keys().collect();
    let claim = |it: State| Claim { name: it.claim_name, pods: keys(it.pods), drivers: keys(it.driver_state) };
    Ok(data.claim_info_state_list.into_iter().flatten().map(claim).collect())
}

/// The pod and the network in a CNI result; nothing if it is not a pod's.
pub fn network(path: &Path) -> io::Result<Option<(String, What)>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Cached {
        container_id: String,
        if_name: String,
        network_name: String,
        cni_args: Option<Vec<(String, String)>>,
        netns: Option<String>,
        result: Option<Outcome>,
    }
    #[derive(Deserialize)]
    struct Outcome {
        interfaces: Option<Vec<Interface>>,
    }
    #[derive(Deserialize)]
    struct Interface {
        sandbox: Option<String>,
    }

    let cached: Cached = read(path)?;
    // Older versions of libcni name the namespace only beside the interfaces.
    let interfaces = cached.result.and_then(|result| result.interfaces).into_iter().flatten();
    let mut paths = cached.netns.into_iter().chain(interfaces.filter_map(|interface| interface.sandbox));
    let netns = paths.find(|path| !path.is_empty()).unwrap_or_default();
    let ready = What::NetworkReady {
        sandbox: cached.container_id,
        interface: cached.if_name,
        network: cached.network_name,
        netns: netns.rsplit('/').next().unwrap_or_default().to_owned(),
    };
    let pod = cached.cni_args.into_iter().flatten().find(|(key, _)| key == "K8S_POD_UID");
    Ok(pod.map(|(_, uid)| (uid, ready)))
}

/// The networks that Multus adds to a sandbox, in their order and with the interfaces that it gives them.
pub fn attachments(path: &Path) -> io::Result<Vec<Attachment>> {
    #[derive(Deserialize)]
    struct Delegate {
        #[serde(rename = "Name")]
        name: String,
        #[serde(rename = "ifnameRequest")]
        interface: Option<String>,
    }
    let attachment = |(place, Delegate { name, interface }): (usize, Delegate)| Attachment {
        interface: interface
            .map_or_else(|| if place == 0 { "eth0".into() } else { format!("net{place}") }, |it| cut(&it)),
        name: cut(&name),
    };
    Ok(read::<Vec<Delegate>>(path)?.into_iter().take(ATTACHMENT_LIMIT).enumerate().map(attachment).collect())
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    // Opening a pipe would otherwise wait for a writer.
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    if file.metadata()?.len() > SIZE_LIMIT {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is over 4 MiB"));
    }
    Ok(serde_json::from_reader(BufReader::new(file.take(SIZE_LIMIT)))?)
}
