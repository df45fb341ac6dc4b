use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::*;
use crate::lifecycle::fact::{Fact, Source};
use crate::observe::supervisor::supervise;

const PRESSURE: &str =
    "some avg10=0.00 avg60=0.00 avg300=0.00 total=900\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=700\n";
const THROTTLED: Usage = Usage {
    cpu: Micros(800_000),
    throttled: Micros(7_000_000),
    periods: 80,
    throttled_periods: 78,
    period: Micros(50_000),
    cpu_stall: Some(Micros(700)),
    io_stall: None,
    memory_stall: None,
    oom_kills: 2,
};

fn write(root: &TempDir, path: impl AsRef<Path>, text: &str) {
    let path = root.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn v2(group: &str) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    write(&root, "cgroup.controllers", "cpu memory\n");
    let stat = "usage_usec 800000\nuser_usec 1\nnr_periods 80\nnr_throttled 78\nthrottled_usec 7000000\n";
    let events = "oom 5\noom_kill 2\noom_group_kill 0\n";
    for (file, text) in
        [("cpu.stat", stat), ("cpu.max", "5000 50000\n"), ("cpu.pressure", PRESSURE), ("memory.events", events)]
    {
        write(&root, format!("{group}/{file}"), text);
    }
    root
}

fn v1(group: &str) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    write(&root, "cpu/cpu.stat", "");
    for (controller, file, text) in [
        ("cpu", "cpu.stat", "nr_periods 80\nnr_throttled 78\nthrottled_time 7000000000\n"),
        ("cpu", "cpu.cfs_period_us", "50000\n"),
        ("cpuacct", "cpuacct.usage", "800000000\n"),
        ("memory", "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n"),
        ("unified", "cpu.pressure", PRESSURE),
    ] {
        write(&root, format!("{controller}/{group}/{file}"), text);
    }
    root
}

#[test]
fn both_versions_give_the_same_counters_under_each_driver() {
    for group in [
        "kubepods/poda-b/c0ffee",
        "kubepods/burstable/poda-b/crio-c0ffee",
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-poda_b.slice/cri-containerd-c0ffee.scope",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_b.slice/crio-c0ffee.scope",
    ] {
        for (root, cpu) in [(v1(group), "cpu/"), (v2(group), "")] {
            let pod = Path::new(group).parent().unwrap().display();
            write(&root, format!("{cpu}{pod}/crio-conmon-c0ffee.scope/cpu.stat"), "usage_usec 1\n");
            let hierarchy = Hierarchy::at(root.path()).unwrap();
            assert_eq!(hierarchy.read(&hierarchy.find("a-b", "c0ffee").unwrap()), Some(THROTTLED), "{group}");
            assert_eq!(hierarchy.find("a-c", "c0ffee"), None);
        }
    }
}

fn awaiting(root: &TempDir) -> (watch::Sender<Wants>, mpsc::Receiver<Fact>) {
    let running = [("c0ffee".into(), Running { pod: "a-b".into(), name: "app".into() })].into();
    let (wants, (sender, facts)) = (watch::Sender::new(Wants { running, ..Wants::default() }), mpsc::channel(16));
    supervise(Cgroups::new(root.path().into(), wants.subscribe()), Outlet::new(Source::Cgroups, sender));
    (wants, facts)
}

async fn after(millis: u64, facts: &mut mpsc::Receiver<Fact>) -> Vec<What> {
    sleep(Duration::from_millis(millis)).await;
    std::iter::from_fn(|| facts.try_recv().ok()).map(|fact| fact.what).collect()
}

#[tokio::test(start_paused = true)]
async fn a_waiting_container_makes_one_fact_and_is_read_once_more_at_the_end() {
    let root = v2("kubepods/poda-b/c0ffee");
    let (wants, mut facts) = awaiting(&root);
    let told = |usage| What::Container { id: "c0ffee".into(), name: "app".into(), stage: ContainerStage::Usage(usage) };
    assert_eq!(after(60_000, &mut facts).await, [What::SourceUp(true), told(THROTTLED)]);
    write(&root, "kubepods/poda-b/c0ffee/memory.events", "oom_kill 3\n");
    wants.send_replace(Wants::default());
    assert_eq!(after(1, &mut facts).await, [told(Usage { oom_kills: 3, ..THROTTLED })]);
}

#[tokio::test(start_paused = true)]
async fn a_root_that_lacks_the_pods_takes_the_source_down() {
    let (own_namespace, nothing) = (v2("init.scope"), tempfile::tempdir().unwrap());
    assert_eq!(after(60_000, &mut awaiting(&own_namespace).1).await, [true, false].map(What::SourceUp));
    assert_eq!(after(60_000, &mut awaiting(&nothing).1).await, [What::SourceUp(false)]);
}
