use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::place::volume;
use super::*;
use crate::clock;
use crate::lifecycle::fact::{Claim, VolumeStage};

/// A node's directories under a temporary one, where at first there are only the kubelet's.
struct Node {
    root: TempDir,
    inotify: Inotify,
    tree: Tree,
}

impl Node {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("kubelet/pods")).unwrap();
        let roots = [
            ("kubelet/pods", Place::Pods),
            ("kubelet/plugins/kubernetes.io/csi", Place::CsiDrivers),
            ("kubelet", Place::Kubelet),
            ("run/netns", Place::Namespaces),
            ("cni/results", Place::CniResults),
            ("log/pods", Place::Logs),
        ];
        let inotify = Inotify::init().unwrap();
        let tree = Tree::new(inotify.watches(), roots.map(|(path, place)| (root.path().join(path), place)).into());
        Self { root, inotify, tree }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn make(&self, directory: &str) {
        fs::create_dir_all(self.path(directory)).unwrap();
    }

    fn write(&self, file: &str, contents: impl ToString) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents.to_string()).unwrap();
    }

    fn catch_up(&mut self) -> (Vec<Finding>, Vec<Failure>) {
        while let Ok(events) = self.inotify.read_events(&mut [0; 4096]) {
            events.for_each(|event| self.tree.handle(&event.to_owned()));
        }
        self.tree.take()
    }

    /// What has happened since the last call, all of it to this pod.
    fn news(&mut self, pod: &str) -> Vec<What> {
        let (findings, failures) = self.catch_up();
        assert!(failures.is_empty() && findings.iter().all(|it| it.pod == pod), "{failures:?} {findings:?}");
        findings.into_iter().map(|finding| finding.what).collect()
    }
}

fn begun(directory: &str, plugin: &str) -> What {
    volume(directory, VolumeStage::Begun { plugin: plugin.into() })
}

#[test]
fn a_volume_is_followed_from_outside() {
    let mut node = Node::new();
    node.make("kubelet/pods/u/volumes/kubernetes.io~secret/token");
    assert_eq!(node.news("u"), [What::PodDirectory, begun("token", "secret")]);
    node.write("kubelet/pods/u/volumes/kubernetes.io~secret/token/vol_data.json", json!({"driverName": "inside"}));
    node.write("kubelet/pods/u/volumes/kubernetes.io~secret/token/ready", "");
    assert_eq!(node.news("u"), []);
    node.write("kubelet/pods/u/plugins/kubernetes.io~empty-dir/wrapped_token/ready", "");
    assert_eq!(node.news("u"), [volume("token", VolumeStage::Mounted)]);
}

#[test]
fn each_attempt_at_a_csi_volume_is_seen() {
    let mut node = Node::new();
    node.make("kubelet/pods/u/volumes/kubernetes.io~csi");
    node.news("u");
    for _ in 0..2 {
        node.write("kubelet/pods/u/volumes/kubernetes.io~csi/pv/vol_data.json", "");
        assert_eq!(node.news("u"), [begun("pv", "csi")]);
        node.write("kubelet/pods/u/volumes/kubernetes.io~csi/pv/vol_data.json", json!({"driverName": "ebs"}));
        assert_eq!(node.news("u"), [volume("pv", VolumeStage::Described { driver: "ebs".into() })]);
        fs::remove_dir_all(node.path("kubelet/pods/u/volumes/kubernetes.io~csi/pv")).unwrap();
        assert_eq!(node.news("u"), [volume("pv", VolumeStage::Removed)]);
    }
}

#[test]
fn a_block_volume_is_mounted_when_it_is_linked() {
    let mut node = Node::new();
    node.make("kubelet/pods/u/volumeDevices/kubernetes.io~csi");
    std::os::unix::fs::symlink("absent", node.path("kubelet/pods/u/volumeDevices/kubernetes.io~csi/pv")).unwrap();
    assert_eq!(node.news("u"), [What::PodDirectory, begun("pv", "csi"), volume("pv", VolumeStage::Mounted)]);
}

#[test]
fn a_block_volume_began_with_its_own_directory() {
    let mut node = Node::new();
    node.make("kubelet/pods/u/volumeDevices/kubernetes.io~csi");
    node.make("kubelet/plugins/kubernetes.io/csi/volumeDevices/pv");
    assert_eq!(node.news("u"), [What::PodDirectory]);
    std::thread::sleep(Duration::from_millis(20));
    std::os::unix::fs::symlink("absent", node.path("kubelet/pods/u/volumeDevices/kubernetes.io~csi/pv")).unwrap();
    let findings = node.catch_up().0;
    assert!(findings[0].what == begun("pv", "csi") && findings[0].at < findings[1].at, "{findings:?}");
}

#[test]
fn a_volume_and_its_staging_share_a_name() {
    let staging = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let mut node = Node::new();
    node.make(&format!("kubelet/plugins/kubernetes.io/csi/ebs/{staging}/globalmount"));
    assert_eq!(node.news(""), [What::StagingBegun { staging: staging.into() }]);
    let data = json!({"driverName": "ebs", "volumeHandle": "abc"});
    node.write("kubelet/pods/u/volumes/kubernetes.io~csi/pv/vol_data.json", data);
    assert_eq!(node.news("u").pop(), Some(volume("pv", VolumeStage::StagedAs { staging: staging.into() })));
}

#[tokio::test]
async fn an_owned_root_is_read_once_in_time_and_only_with_a_free_slot() {
    let node = Node::new();
    node.make("kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount");
    let mut ownership = Ownership::new(node.path("kubelet/pods"));
    let owned = ["u".to_owned()].into();
    let sandbox = |at| Finding { at, pod: "u".into(), what: What::SandboxRequested };
    assert!(ownership.roots(&sandbox(clock::now()), &[].into()).is_empty());
    assert!(ownership.roots(&sandbox(Time(1)), &owned).is_empty());

    let root = ownership.roots(&sandbox(clock::now()), &owned).remove(0);
    let found = root.read(Arc::new(Semaphore::new(1))).await.unwrap();
    let made = node.path("kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount").metadata().unwrap().modified().unwrap();
    let at = jiff::Timestamp::try_from(made).unwrap().into();
    assert_eq!(found, Finding { at, pod: "u".into(), what: volume("pv", VolumeStage::RootChanged) });

    let claim = Claim { name: "gpu".into(), pods: vec!["u".into()], drivers: Vec::new() };
    let claims = Finding { at: clock::now(), pod: String::new(), what: What::Claims(vec![claim]) };
    let root = ownership.roots(&claims, &owned).remove(0);
    assert!(ownership.roots(&claims, &owned).is_empty() && ownership.roots(&sandbox(clock::now()), &owned).is_empty());
    assert_eq!(root.read(Arc::new(Semaphore::new(0))).await, None);
}

#[test]
fn the_first_pod_is_seen_in_roots_that_did_not_exist_and_again_after_their_removal() {
    let mut node = Node::new();
    for _ in 0..2 {
        node.make("log/pods/default_shop_u/app");
        assert_eq!(node.news("u"), [What::SandboxRequested, What::ContainerRequested { name: "app".into() }]);
        fs::remove_dir_all(node.path("log")).unwrap();
        assert_eq!(node.news("u"), []);
    }
    node.make("run");
    assert_eq!(node.news(""), []);
    node.write("run/netns/cni-1", "");
    assert_eq!(node.news(""), [What::NamespaceMade { netns: "cni-1".into() }]);
    fs::remove_file(node.path("run/netns/cni-1")).unwrap();
    assert_eq!(node.news(""), [What::NamespaceRemoved { netns: "cni-1".into() }]);
}

#[test]
fn old_and_new_cni_results_name_the_namespace() {
    let mut node = Node::new();
    let old = json!({"interfaces": [{"name": "veth0"}, {"name": "eth0", "sandbox": "/var/run/netns/cni-1"}]});
    for (field, value) in [("netns", json!("/var/run/netns/cni-1")), ("result", old)] {
        let result = json!({"containerId": "s", "ifName": "eth0", "networkName": "lab", field: value,
            "cniArgs": [["K8S_POD_NAME", "shop"], ["K8S_POD_UID", "u"]]});
        node.write(&format!("cni/results/{field}"), result);
        let (sandbox, interface, network, netns) = ("s".into(), "eth0".into(), "lab".into(), "cni-1".into());
        assert_eq!(node.news("u"), [What::NetworkReady { sandbox, interface, network, netns }]);
    }
}

#[test]
fn every_replacement_of_the_dra_checkpoint_counts() {
    let mut node = Node::new();
    let data = json!({"ClaimInfoStateList": [{"ClaimName": "gpu", "PodUIDs": {"u": {}}, "DriverState": {"d": {}}}]});
    for _ in 0..2 {
        node.write("kubelet/.123", json!({"Data": data.to_string(), "Checksum": 1}));
        fs::rename(node.path("kubelet/.123"), node.path("kubelet/dra_manager_state")).unwrap();
        let claim = Claim { name: "gpu".into(), pods: vec!["u".into()], drivers: vec!["d".into()] };
        assert_eq!(node.news(""), [What::Claims(vec![claim])]);
    }
    node.write("kubelet/dra_manager_state", "not JSON");
    assert!(matches!(&node.catch_up().1[..], [Failure::Broken { cause, .. }] if cause.contains("dra_manager_state")));
}

#[test]
fn a_rescan_makes_up_for_lost_events() {
    let mut node = Node::new();
    node.make("kubelet/pods/u/volumes/kubernetes.io~nfs/old");
    node.news("u");
    fs::remove_dir(node.path("kubelet/pods/u/volumes/kubernetes.io~nfs/old")).unwrap();
    node.make("kubelet/pods/u/volumes/kubernetes.io~nfs/new");
    while node.inotify.read_events(&mut [0; 4096]).is_ok() {}
    node.tree.rescan();
    assert_eq!(node.news("u"), [volume("old", VolumeStage::Removed), begun("new", "nfs")]);
}

#[test]
fn a_late_look_gives_the_time_of_birth() {
    let mut node = Node::new();
    node.make("kubelet/pods/u");
    std::thread::sleep(Duration::from_millis(20));
    let looked = clock::now();
    assert!(node.catch_up().0[0].at < looked);
}
