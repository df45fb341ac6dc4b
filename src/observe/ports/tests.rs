use std::fs;

use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::*;
use crate::lifecycle::fact::{Fact, Source};
use crate::lifecycle::time::Micros;
use crate::lifecycle::wants;
use crate::observe::supervisor::supervise;

/// A `/proc` with the process 7, in this cgroup.
fn proc_root(cgroup: &str) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("7/net")).unwrap();
    fs::write(root.path().join("7/cgroup"), cgroup).unwrap();
    root
}

fn write_table(root: &TempDir, table: &str, sockets: &[(&str, u16, &str)]) {
    let rows = sockets.iter().map(|(address, port, state)| {
        let octets = match address.parse().unwrap() {
            std::net::IpAddr::V4(address) => address.octets().to_vec(),
            std::net::IpAddr::V6(address) => address.octets().to_vec(),
        };
        let words = octets.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
        format!("   0: {}:{port:04X} 00000000:0000 {state} 00000000:00000000\n", words.collect::<String>())
    });
    fs::write(root.path().join("7/net").join(table), format!("  sl  local_address\n{}", rows.collect::<String>()))
        .unwrap();
}

fn await_port_80(root: &TempDir) -> mpsc::Receiver<Fact> {
    let ports = [("a-b".into(), wants::Ports { pid: 7, ports: [80].into() })].into();
    let (_, wants) = watch::channel(Wants { ports, ..Wants::default() });
    let (sender, facts) = mpsc::channel(16);
    supervise(Ports::new(root.path().into(), wants), Outlet::new(Source::Ports, sender));
    facts
}

async fn after(seconds: u64, facts: &mut mpsc::Receiver<Fact>) -> Vec<What> {
    sleep(Duration::from_secs(seconds)).await;
    std::iter::from_fn(|| facts.try_recv().ok()).map(|fact| fact.what).collect()
}

#[test]
fn only_leading_listeners_that_a_probe_can_reach_count() {
    let root = proc_root("");
    let v4 = [("127.0.0.1", 1, "0A"), ("10.0.0.127", 2, "0A"), ("10.0.0.1", 3, "01"), ("0.0.0.0", 4, "0A")];
    write_table(&root, "tcp", &v4);
    write_table(&root, "tcp6", &[("::1", 5, "0A"), ("::ffff:127.0.0.1", 6, "0A"), ("::", 8080, "0A")]);
    assert_eq!(process::listening(&root.path().join("7")).unwrap(), [2, 8080].into());
}

#[tokio::test(start_paused = true)]
async fn each_opening_is_one_fact_and_a_long_wait_is_polled_slowly() {
    let root = proc_root("0::/kubepods.slice/kubepods-poda_b.slice/x.scope\n");
    let opened = |millis| What::PortOpened { port: 80, slack: Micros::millis(millis) };
    write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
    let mut facts = await_port_80(&root);
    assert_eq!(after(1, &mut facts).await, [What::SourceUp(true), opened(3_600_000)]);
    write_table(&root, "tcp", &[]);
    assert_eq!(after(100, &mut facts).await, []);
    write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
    assert_eq!(after(5, &mut facts).await, [opened(1000)]);
}

#[tokio::test(start_paused = true)]
async fn a_strangers_process_takes_the_source_down_once() {
    let root = proc_root("0::/system.slice/sshd.service\n");
    write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
    assert_eq!(after(60, &mut await_port_80(&root)).await, [true, false].map(What::SourceUp));
}
