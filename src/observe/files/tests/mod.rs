mod faults;

use std::fs;
use std::os::fd::AsRawFd;

use serde_json::json;
use tempfile::TempDir;

use super::place::volume;
use super::*;
use crate::lifecycle::fact::{Claim, VolumeStage};

/// A node's directories under a temporary one, where at first there are only the kubelet's.
struct Node {
    root: TempDir,
    inotify: Inotify,
    tree: Tree,
    late: bool,
}

impl Node {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("kubelet/pods")).unwrap();
        let roots = Roots {
            kubelet_root: None,
            pod_log_root: root.path().join("log/pods"),
            container_log_root: root.path().join("log/containers"),
            cni_results_root: root.path().join("cni/results"),
            netns_root: root.path().join("run/netns"),
            multus_root: root.path().join("cni/multus"),
            crio_container_root: root.path().join("run/containers"),
            crio_pull_root: root.path().join("tmp"),
        };
        let (kubelet, inotify) = (root.path().join("kubelet"), Inotify::init().unwrap());
        let tree = Tree::new(&inotify, places(&kubelet, &roots));
        let mut node = Self { root, inotify, tree, late: false };
        node.catch_up();
        node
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
        self.tree.catch_up(&mut self.inotify, self.late).unwrap()
    }

    fn checkpoint(&self, pods: &[&str]) {
        let pods: serde_json::Map<_, _> = pods.iter().map(|pod| (pod.to_string(), json!({}))).collect();
        let data = json!({"ClaimInfoStateList": [{"ClaimName": "gpu", "PodUIDs": pods, "DriverState": {"d": {}}}]});
        self.write("kubelet/.123", json!({"Data": data.to_string(), "Checksum": 1}));
        fs::rename(self.path("kubelet/.123"), self.path("kubelet/dra_manager_state")).unwrap();
    }

    /// Fills the kernel's queue, so that whatever happens next is lost.
    fn overflow(&mut self) {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let (here, there) = (self.path("kubelet/here"), self.path("kubelet/there"));
        fs::write(&here, "").unwrap();
        for _ in 0..limit.trim().parse::<u32>().unwrap().div_ceil(4) {
            fs::rename(&here, &there).and_then(|()| fs::rename(&there, &here)).unwrap();
        }
        self.late = true;
    }

    fn kernel_watches(&self) -> usize {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.inotify.as_raw_fd())).unwrap();
        info.lines().filter(|line| line.starts_with("inotify wd:")).count()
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

fn claims(pods: &[&str]) -> What {
    let pods = pods.iter().map(|pod| pod.to_string()).collect();
    What::Claims(vec![Claim { name: "gpu".into(), pods, drivers: vec!["d".into()] }])
}

/// Long enough for the kernel's coarse clock to move on.
fn pause() {
    std::thread::sleep(Duration::from_millis(20));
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
    pause();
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
        assert_eq!(node.news("u"), [What::ContainerRequested { name: "app".into() }, What::SandboxRequested]);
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
    for _ in 0..2 {
        node.checkpoint(&["u"]);
        assert_eq!(node.news(""), [claims(&["u"])]);
    }
    node.write("kubelet/dra_manager_state", "not JSON");
    assert!(matches!(&node.catch_up().1[..], [Failure::Broken { cause, .. }] if cause.contains("dra_manager_state")));
}

#[test]
fn a_late_look_gives_the_time_of_birth() {
    let mut node = Node::new();
    node.make("kubelet/pods/u");
    pause();
    let looked = clock::now();
    assert!(node.catch_up().0[0].at < looked);
}
