use std::fs;
use std::os::unix::net::UnixListener;

use super::super::wire::csi::{NodePublishVolumeRequest, NodeUnpublishVolumeRequest};
use super::super::wire::dra::Claims;
use super::super::{journal, tear_down};
use super::fake::Driver;
use super::{Node, pod, text};

const CSI: &str =
    "csi: {driver: files, fsType: ext4, readOnly: true, volumeAttributes: {a: b}, nodePublishSecretRef: {name: login}}";

/// The arguments are more fields of the claim's metadata, and of the claim.
fn claiming(metadata: &str, claim: &str) -> String {
    format!(
        "apiVersion: v1
kind: Pod
metadata: {{name: shop}}
spec:
  resourceClaims: [{{name: mine, resourceClaimName: devices}}]
  containers:
  - {{name: all, image: app, resources: {{claims: [{{name: mine}}, {{name: mine, request: nic}}]}}}}
  - {{name: one, image: app, resources: {{claims: [{{name: mine, request: gpu}}]}}}}
  - {{name: none, image: app}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {{name: devices, {metadata}}}
spec: {{devices: {{requests: [{{name: gpu, exactly: {{deviceClassName: class}}}}]}}}}
{claim}"
    )
}

fn uids(driver: &Driver, path_ending: &str) -> Vec<String> {
    driver.requests::<Claims>(path_ending).into_iter().flat_map(|call| call.claims).map(|claim| claim.uid).collect()
}

#[tokio::test]
async fn an_inline_volume_is_published_and_unpublished_with_no_secret_in_the_journal() {
    let node = Node::new();
    let driver = Driver::start(&node, "CSIPlugin", "files", "1.0.0");
    let set_up = node.set_up("u", &pod(CSI, "", "")).await;
    set_up.volume("v").await.unwrap();

    let published = driver.requests::<NodePublishVolumeRequest>("/csi.v1.Node/NodePublishVolume").remove(0);
    let context = ["a", "csi.storage.k8s.io/pod.name", "csi.storage.k8s.io/pod.uid", "csi.storage.k8s.io/ephemeral"];
    assert_eq!(context.map(|key| &published.volume_context[key]), ["b", "shop", "u", "true"]);
    assert_eq!((published.secrets["password"].as_str(), published.readonly), ("hunter2", true));
    assert_eq!(published.volume_capability.unwrap().mount.unwrap().fs_type, "ext4");
    let mount = set_up.mounts(0, "").unwrap().remove(0);
    assert_eq!((&mount.host_path, mount.readonly), (&published.target_path, true));
    assert!(!text(&journal::entries(&node.path("pods/u")).unwrap()[0]).contains("hunter2"));

    tear_down(&node.path("pods/u")).await.unwrap();
    let undone = NodeUnpublishVolumeRequest { volume_id: published.volume_id, target_path: published.target_path };
    assert_eq!(driver.requests::<NodeUnpublishVolumeRequest>("NodeUnpublishVolume"), [undone]);
}

#[tokio::test]
async fn what_cannot_be_undone_is_kept_for_the_next_run() {
    let (node, yaml) = (Node::new(), pod(CSI, "", ""));
    let driver = Driver::start(&node, "CSIPlugin", "files", "1.0.0");
    let (set_up, directory) = (node.set_up("u", &yaml).await, node.path("pods/u"));
    driver.fail(true);
    for _attempt in 0..2 {
        assert!(set_up.volume("v").await.unwrap_err().to_string().contains("it is away"));
    }
    fs::write(directory.join("volumes/v/data"), "the driver's").unwrap();
    fs::write(directory.join("journal/000001.json"), "").unwrap();

    let error = tear_down(&directory).await.unwrap_err().to_string();
    assert!(error.contains("the next run tries again") && error.contains("it is away"), "{error}");
    assert_eq!(journal::entries(&directory).unwrap().len(), 1);
    assert_eq!(text(directory.join("volumes/v/data")), "the driver's");

    driver.fail(false);
    tear_down(&directory).await.unwrap();
    assert_eq!(driver.requests::<NodeUnpublishVolumeRequest>("NodeUnpublishVolume").len(), 2);
    assert!(!directory.exists());
}

#[tokio::test]
async fn dead_and_silent_sockets_are_skipped_and_a_missing_driver_is_named() {
    let node = Node::new();
    drop(UnixListener::bind(node.path("plugins_registry/dead")).unwrap());
    let _silent = UnixListener::bind(node.path("plugins_registry/silent")).unwrap();
    Driver::start(&node, "CSIPlugin", "other", "1.0.0");
    let refusal = node.refusal(&pod(CSI, "", "")).await;
    assert!(refusal.starts_with("spec.volumes[0]: csi: no CSI driver \"files\""), "{refusal}");
    assert!(refusal.ends_with("has [\"other\"]"), "{refusal}");
}

#[tokio::test]
async fn containers_get_the_devices_they_ask_for_in_either_version() {
    for version in ["v1.DRAPlugin", "v1beta1.DRAPlugin"] {
        let node = Node::new();
        let driver = Driver::start(&node, "DRAPlugin", "only", version);
        let set_up = node.set_up("u", &claiming("", "")).await;
        driver.fail(true);
        assert!(set_up.claim("devices").await.unwrap_err().to_string().contains("it is away"));
        driver.fail(false);
        set_up.claim("devices").await.unwrap();

        assert_eq!(set_up.cdi_devices(0), ["test/device=gpu/large", "test/device=nic"]);
        assert_eq!(set_up.cdi_devices(1), ["test/device=gpu/large"]);
        assert!(set_up.cdi_devices(2).is_empty());
        tear_down(&node.path("pods/u")).await.unwrap();
        let prepared = uids(&driver, &format!("/k8s.io.kubelet.pkg.apis.dra.{version}/NodePrepareResources"));
        assert_eq!(prepared[0], prepared[1]);
        assert_eq!(uids(&driver, &format!("{version}/NodeUnprepareResources")), prepared[..1]);
    }
}

#[tokio::test]
async fn the_allocation_names_the_driver_and_else_the_class_does() {
    let node = Node::new();
    for name in ["first", "second"] {
        Driver::start(&node, "DRAPlugin", name, "v1.DRAPlugin");
    }
    let refusal = node.refusal(&claiming("", "")).await;
    assert!(refusal.starts_with("spec.resourceClaims[0]: no DRA driver is known for"), "{refusal}");

    Driver::start(&node, "DRAPlugin", "class", "v1.DRAPlugin");
    let allocated = "status: {allocation: {devices: {results: [{request: gpu, driver: second, pool: p, device: d}]}}}";
    for (status, driver) in [("", "class"), (allocated, "second")] {
        let answer = node.set_up(driver, &claiming("", status)).await.claim("devices").await.unwrap();
        assert_eq!(answer.attributes, [("podspan.dra.driver", driver.into())]);
    }
}

#[tokio::test]
async fn pods_share_a_claim_only_by_its_uid_and_the_last_unprepares_it() {
    for (metadata, shared) in [("", false), ("uid: given", true)] {
        let node = Node::new();
        let driver = Driver::start(&node, "DRAPlugin", "only", "v1.DRAPlugin");
        for uid in ["a", "b"] {
            node.set_up(uid, &claiming(metadata, "")).await.claim("devices").await.unwrap();
        }
        let prepared = uids(&driver, "NodePrepareResources");
        assert_eq!(prepared[0] == prepared[1], shared);
        tear_down(&node.path("pods/a")).await.unwrap();
        assert_eq!(uids(&driver, "NodeUnprepareResources").is_empty(), shared);
        tear_down(&node.path("pods/b")).await.unwrap();
        assert_eq!(uids(&driver, "NodeUnprepareResources").last(), prepared.last());
    }
}
