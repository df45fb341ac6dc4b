//! Events that are late or lost, and what is held in the long run.

use super::*;

const CSI: &str = "kubelet/pods/u/volumes/kubernetes.io~csi";

#[test]
fn a_scan_makes_up_for_lost_events() {
    let mut node = Node::new();
    node.make("kubelet/pods/u/volumes/kubernetes.io~nfs/old");
    node.news("u");
    node.overflow();
    fs::remove_dir(node.path("kubelet/pods/u/volumes/kubernetes.io~nfs/old")).unwrap();
    node.make("kubelet/pods/u/volumes/kubernetes.io~nfs/new");
    assert_eq!(node.news("u"), [volume("old", VolumeStage::Removed), begun("new", "nfs")]);
}

#[test]
fn directories_that_are_made_again_in_an_overflow_are_followed_again() {
    let mut node = Node::new();
    node.make(&format!("{CSI}/pv"));
    node.make("log/pods");
    node.news("u");
    node.overflow();
    pause();
    for directory in [&format!("{CSI}/pv"), "log/pods"] {
        fs::remove_dir(node.path(directory)).unwrap();
        node.make(directory);
    }
    pause();
    let [removed, again] = &node.catch_up().0[..] else { panic!("not two findings") };
    assert_eq!([&removed.what, &again.what], [&volume("pv", VolumeStage::Removed), &begun("pv", "csi")]);
    assert!(removed.at < again.at);

    node.write(&format!("{CSI}/pv/vol_data.json"), json!({"driverName": "ebs"}));
    node.make("log/pods/default_shop_u");
    assert_eq!(node.news("u"), [volume("pv", VolumeStage::Described { driver: "ebs".into() }), What::SandboxRequested]);
}

#[test]
fn stale_events_are_not_pinned_on_a_namesake() {
    let mut node = Node::new();
    node.make(CSI);
    node.news("u");
    node.late = true;
    node.make(&format!("{CSI}/pv"));
    fs::remove_dir(node.path(&format!("{CSI}/pv"))).unwrap();
    node.make(&format!("{CSI}/pv"));
    assert_eq!(node.news("u"), [begun("pv", "csi")]);
}

#[test]
fn a_root_that_is_moved_away_gives_way_to_its_successor() {
    let mut node = Node::new();
    node.make("log/pods");
    node.news("");
    fs::rename(node.path("log/pods"), node.path("log/old")).unwrap();
    assert_eq!(node.news(""), []);
    node.make("log/pods/default_shop_u");
    assert_eq!(node.news("u"), [What::SandboxRequested]);
}

#[test]
fn a_checkpoint_that_is_replaced_in_an_overflow_is_read_again_and_no_other() {
    let mut node = Node::new();
    node.checkpoint(&["a"]);
    assert_eq!(node.news(""), [claims(&["a"])]);
    node.overflow();
    assert_eq!(node.news(""), []);
    node.overflow();
    pause();
    node.checkpoint(&["a", "b"]);
    assert_eq!(node.news(""), [claims(&["a", "b"])]);
}

#[test]
fn a_pause_is_a_stall_only_with_a_missed_heartbeat_or_old_news() {
    let at = |millis| Time(0) + Micros::millis(millis);
    let found = |millis| [Finding { at: at(millis), pod: "u".into(), what: What::PodDirectory }];
    assert_eq!(stalled_since(at(1000), at(5000), true, &[]), Some(at(1000)));
    assert_eq!(stalled_since(at(1000), at(5000), false, &found(4990)), None);
    assert_eq!(stalled_since(at(1000), at(5000), false, &found(4000)), Some(at(4000)));
    assert_eq!(stalled_since(at(1000), at(5000), false, &found(10)), Some(at(1000)));
}

#[test]
fn the_heartbeat_slows_when_nothing_changes_and_later_if_a_mount_is_awaited() {
    let pauses = |awaits_mount| {
        [0, 4, 60, 300].map(|quiet| heartbeat_pause(Duration::from_secs(quiet), awaits_mount).as_millis())
    };
    assert_eq!(pauses(false), [100, 1000, 2000, 2000]);
    assert_eq!(pauses(true), [100, 100, 100, 2000]);
}

#[test]
fn a_pipe_among_the_documents_is_not_waited_for() {
    let mut node = Node::new();
    node.make("cni/results");
    rustix::fs::mkfifoat(rustix::fs::CWD, node.path("cni/results/pipe"), rustix::fs::Mode::RWXU).unwrap();
    assert_eq!(node.news(""), []);
}

#[test]
fn a_pod_past_its_volumes_holds_one_watch() {
    let mut node = Node::new();
    node.make("log/pods");
    node.news("");
    let idle = node.kernel_watches();
    node.make(&format!("{CSI}/pv"));
    node.make("kubelet/pods/u/plugins/kubernetes.io~empty-dir");
    node.news("u");
    assert_eq!(node.kernel_watches(), idle + 6);
    node.make("log/pods/default_shop_u");
    node.news("u");
    assert_eq!(node.kernel_watches(), idle + 1);
}

#[test]
fn an_earlier_pods_log_directory_does_not_end_the_watch_on_volumes() {
    let mut node = Node::new();
    node.make("log/pods/default_shop_u");
    pause();
    node.make(CSI);
    node.news("u");
    node.make(&format!("{CSI}/pv"));
    assert_eq!(node.news("u"), [begun("pv", "csi")]);
}

#[test]
fn no_more_is_held_after_ten_thousand_pods_than_after_a_thousand() {
    let (mut node, mut awaited) = (Node::new(), Awaited::default());
    let mut look = |node: &mut Node| {
        let mut findings = node.catch_up().0;
        awaited.settle(&mut findings, false, || Ok(io::empty())).unwrap();
        (node.kernel_watches(), node.tree.held(), awaited.is_empty())
    };
    let mut held = Vec::new();
    for batch in 0..100 {
        node.late = batch % 2 == 1;
        for pod in batch * 100..(batch + 1) * 100 {
            node.make(&format!("kubelet/pods/{pod}/volumes/kubernetes.io~csi/pv"));
            node.write(&format!("run/netns/{pod}"), "");
            // The others are deleted while their volume is awaited.
            if pod % 2 == 0 {
                node.make(&format!("log/pods/default_shop_{pod}/app"));
            }
        }
        let (watches, _, none_awaited) = look(&mut node);
        assert!(watches > 250 && !none_awaited, "{watches} watches");
        for root in ["kubelet/pods", "log/pods", "run/netns"] {
            for entry in node.path(root).read_dir().unwrap().flatten() {
                fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).unwrap();
            }
        }
        held.push(look(&mut node));
    }
    assert_eq!(held[99], held[9]);
    assert!(awaited.is_empty());
}
