use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use super::super::{sub_path, tear_down};
use super::{Node, mode, pod, text};
use crate::drive::cri_wire::MountPropagation;

#[tokio::test]
async fn a_config_map_becomes_read_only_files() {
    let node = Node::new();
    let set_up = node.set_up("u", &pod("configMap: {name: settings}", "", "")).await;
    set_up.volume("v").await.unwrap();
    let mount = set_up.mounts(0, "").unwrap().remove(0);
    let volume = Path::new(&mount.host_path);
    assert_eq!((mount.container_path.as_str(), mount.readonly), ("/v", true));
    assert_eq!((text(volume.join("colour")).as_str(), mode(volume.join("colour"))), ("blue", 0o644));
    assert_eq!(fs::read(volume.join("logo")).unwrap(), [0xff, 0]);
}

#[tokio::test]
async fn a_projected_volume_follows_items_and_modes_and_skips_what_is_optional() {
    let volume = "projected: {defaultMode: 256, sources: [\
        {configMap: {name: settings, optional: true, items: [{key: colour, path: a/b, mode: 493}, {key: x, path: x}]}},\
        {configMap: {name: absent, optional: true}},\
        {downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}]}";
    let node = Node::new();
    node.set_up("u", &pod(volume, "", "")).await.volume("v").await.unwrap();
    let volume = node.path("pods/u/volumes/v");
    let files = ["a/b", "name"].map(|name| (text(volume.join(name)), mode(volume.join(name))));
    assert_eq!(files, [("blue".into(), 0o755), ("shop".into(), 0o400)]);
    assert_eq!(fs::read_dir(volume).unwrap().count(), 2);
}

#[tokio::test]
async fn what_cannot_be_set_up_is_refused_by_its_place() {
    let items = |items: &str| format!("configMap: {{name: settings, items: [{items}]}}");
    let node = Node::new();
    for (volume, mount, place, cause) in [
        (items("{key: colour, path: a/../../x}"), "", "spec.volumes[0]", "relative path"),
        (items("{key: colour, path: /x}"), "", "spec.volumes[0]", "relative path"),
        (items("{key: colour, path: .}"), "", "spec.volumes[0]", "names no file"),
        (items("{key: colour, path: a/b}, {key: logo, path: a}"), "", "items[1]", "both a file and"),
        (items("{key: colour, path: a}, {key: logo, path: a/b}"), "", "items[1]", "both a file and"),
        (items("{key: colour, path: a, mode: 644}"), "", "items[0]", "octal"),
        ("hostPath: {path: relative}".into(), "", "spec.volumes[0]", "absolute"),
        ("emptyDir: {medium: Tape}".into(), "", "spec.volumes[0]", "medium"),
        ("emptyDir: {}".into(), "subPath: ../x", "spec.containers[0].volumeMounts[0]", "relative path"),
        ("emptyDir: {}".into(), "mountPropagation: Bidirectional", "volumeMounts[0]", "privileged"),
    ] {
        let refusal = node.refusal(&pod(&volume, mount, "")).await;
        assert!(refusal.contains(place) && refusal.contains(cause), "{volume}: {refusal}");
    }
}

#[tokio::test]
async fn a_host_path_is_checked_and_outlasts_the_pod() {
    let node = Node::new();
    for (name, kind, fits) in [
        ("d", "Directory", false),
        ("d", "''", true),
        ("d/f", "FileOrCreate", false),
        ("d", "DirectoryOrCreate", true),
        ("d/f", "FileOrCreate", true),
        ("d/f", "DirectoryOrCreate", false),
        ("d/f", "Socket", false),
        ("d/f", "File", true),
    ] {
        let volume = format!("hostPath: {{path: {:?}, type: {kind}}}", node.path(name));
        let outcome = node.set_up("u", &pod(&volume, "", "")).await.volume("v").await;
        assert_eq!(outcome.is_ok(), fits, "{volume}: {outcome:?}");
        tear_down(&node.path("pods/u")).await.unwrap();
    }
    assert!(node.path("d/f").is_file());
}

#[tokio::test]
async fn the_fs_group_gets_access_that_suits_the_volume() {
    let node = Node::new();
    // Only root can hand a file to a group that it is not in.
    let own = fs::metadata(node.path("")).unwrap();
    let group = if own.uid() == 0 { 2000 } else { own.gid() };
    let context = format!("securityContext: {{fsGroup: {group}}}");
    let files = "configMap: {name: settings, defaultMode: 256}";
    for (uid, volume) in [("empty", "emptyDir: {}"), ("files", files)] {
        node.set_up(uid, &pod(volume, "", &context)).await.volume("v").await.unwrap();
    }
    for (path, wanted) in [("empty/volumes/v", 0o2777), ("files/volumes/v", 0o2755), ("files/volumes/v/logo", 0o440)] {
        let path = node.path("pods").join(path);
        assert_eq!((mode(&path), fs::metadata(&path).unwrap().gid()), (wanted, group), "{path:?}");
    }
}

#[tokio::test]
async fn a_container_gets_its_mount_options_and_a_hosts_file() {
    let aliases = "hostname: web, subdomain: all, hostAliases: [{ip: 192.0.2.1, hostnames: [db, cache]}]";
    let node = Node::new();
    let set_up =
        node.set_up("u", &pod("emptyDir: {}", "readOnly: true, mountPropagation: HostToContainer", aliases)).await;
    set_up.volume("v").await.unwrap();
    for address in ["192.0.2.7", "192.0.2.8"] {
        let [volume, hosts] = &set_up.mounts(0, address).unwrap()[..] else { panic!("not two mounts") };
        assert_eq!((volume.readonly, volume.propagation()), (true, MountPropagation::PropagationHostToContainer));
        assert_eq!(hosts.container_path, "/etc/hosts");
        let ending = format!("loopback\n{address}\tweb.all.default.svc.cluster.local\tweb\n192.0.2.1\tdb\tcache\n");
        assert!(text(&hosts.host_path).ends_with(&ending), "{}", text(&hosts.host_path));
    }
}

#[test]
fn a_sub_path_follows_symlinks_only_within_its_volume() {
    let node = Node::new();
    let (volume, outside) = (node.path("volume"), node.path("volume-beside"));
    for directory in [&volume.join("real"), &outside] {
        fs::create_dir_all(directory).unwrap();
    }
    let links = [("in", "real".into()), ("up", "..".into()), ("out", outside.clone()), ("broken", outside.join("x"))];
    for (name, target) in links {
        symlink(target, volume.join(name)).unwrap();
    }

    sub_path::open(&volume, Path::new("in/a/b")).unwrap();
    assert_eq!(mode(volume.join("real/a/b")), mode(&volume));
    for path in ["out", "out/new", "up/volume-beside/new", "broken"] {
        assert!(sub_path::open(&volume, Path::new(path)).is_err(), "{path}");
    }
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[tokio::test]
async fn tear_down_follows_no_symlink_and_can_be_repeated() {
    let node = Node::new();
    node.set_up("u", &pod("emptyDir: {}", "", "")).await.volume("v").await.unwrap();
    fs::create_dir_all(node.path("pods/u/volumes/v/a/b")).unwrap();
    symlink(node.path(""), node.path("pods/u/volumes/v/a/link")).unwrap();
    for _ in 0..2 {
        tear_down(&node.path("pods/u")).await.unwrap();
    }
    assert!(!node.path("pods/u").exists() && node.path("pod.yaml").exists());
}
