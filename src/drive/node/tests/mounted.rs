//! As root: `unshare --mount cargo test drive::node -- --ignored`.

use std::fs;
use std::path::Path;

use rustix::fs::statfs;

use super::super::{tear_down, tmpfs};
use super::{Node, pod, text};

const TMPFS_MAGIC: u64 = 0x0102_1994;

#[tokio::test]
#[ignore = "mounts, which takes root"]
async fn a_secret_is_in_memory_and_its_sub_path_is_bound_for_each_instance() {
    let node = Node::new();
    let set_up = node.set_up("u", &pod("secret: {secretName: login}", "subPath: password", "")).await;
    for _attempt in 0..2 {
        set_up.volume("v").await.unwrap();
    }
    for _instance in 0..2 {
        let path = set_up.mounts(0, "").unwrap().remove(0).host_path;
        assert_eq!((text(&path).as_str(), statfs(&path).unwrap().f_type as u64), ("hunter2", TMPFS_MAGIC));
    }
    tear_down(&node.path("pods/u")).await.unwrap();
    assert!(!node.path("pods/u").exists());
}

#[tokio::test]
#[ignore = "mounts, which takes root"]
async fn a_volume_in_memory_holds_no_more_than_its_limit() {
    let node = Node::new();
    node.set_up("u", &pod("emptyDir: {medium: Memory, sizeLimit: 1Mi}", "", "")).await.volume("v").await.unwrap();
    let write = |size| fs::write(node.path("pods/u/volumes/v/file"), vec![1; size]).is_ok();
    assert_eq!([write(1 << 20), write(2 << 20)], [true, false]);
    tear_down(&node.path("pods/u")).await.unwrap();
}

#[tokio::test]
#[ignore = "mounts, which takes root"]
async fn nothing_is_deleted_through_a_mount() {
    let node = Node::new();
    let (host, stray) = (node.path("host"), node.path("pods/u/volumes/stray"));
    let volume = format!("hostPath: {{path: {host:?}, type: DirectoryOrCreate}}");
    let set_up = node.set_up("u", &pod(&volume, "subPath: part", "")).await;
    set_up.volume("v").await.unwrap();
    fs::write(Path::new(&set_up.mounts(0, "").unwrap()[0].host_path).join("data"), "kept").unwrap();
    fs::create_dir(&stray).unwrap();
    rustix::mount::mount_bind(&host, &stray).unwrap();

    let error = format!("{:#}", tear_down(&node.path("pods/u")).await.unwrap_err());
    assert!(error.contains("still mounted"), "{error}");
    tmpfs::unmount(&stray).unwrap();
    tear_down(&node.path("pods/u")).await.unwrap();
    assert_eq!(text(host.join("part/data")), "kept");
}
