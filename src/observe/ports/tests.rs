use std::fs;

use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::*;
use crate::lifecycle::fact::{Fact, Listener, Source};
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

/// `sockets` has those of IPv4 and of IPv6.
fn write_counts(root: &TempDir, sockets: [usize; 2], connected: usize) {
    let write = |name: &str, text: String| fs::write(root.path().join("7/net").join(name), text).unwrap();
    write("sockstat", format!("sockets: used 9\nTCP: inuse {} orphan 0 tw 3 alloc 70 mem 1\n", sockets[0]));
    write("sockstat6", format!("TCP6: inuse {}\nUDP6: inuse 0\n", sockets[1]));
    write(
        "snmp",
        format!(
            "Ip: Forwarding\nIp: 2\nTcp: MaxConn PassiveOpens AttemptFails CurrEstab\nTcp: -1 {connected} 0 {connected}\n"
        ),
    );
}

/// Looks after that many seconds, and returns whether a table was read, and the slack in seconds.
async fn look(listeners: &mut Listeners, root: &TempDir, seconds: u64) -> (bool, u64) {
    sleep(Duration::from_secs(seconds)).await;
    let process = root.path().join("7");
    let update =
        listeners.update(&process, Look::take(&process, &mut CounterFiles::default()), Duration::ZERO).await.unwrap();
    (update.read_table, update.slack.as_secs())
}

#[tokio::test]
async fn only_leading_listeners_that_a_probe_can_reach_count() {
    let (root, mut listeners) = (proc_root(""), Listeners::default());
    let v4 = [("127.0.0.1", 1, "0A"), ("10.0.0.127", 2, "0A"), ("10.0.0.1", 3, "01"), ("0.0.0.0", 4, "0A")];
    write_table(&root, "tcp", &v4);
    write_table(&root, "tcp6", &[("::1", 5, "0A"), ("::ffff:127.0.0.1", 6, "0A"), ("::", 8080, "0A")]);
    look(&mut listeners, &root, 0).await;
    assert_eq!(Vec::from_iter((0..9000).filter(|port| listeners.is_open(*port))), [2, 8080]);
}

#[tokio::test(start_paused = true)]
async fn connections_cost_no_read_and_hide_no_listener() {
    let (root, mut listeners) = (proc_root(""), Listeners::default());
    for connected in [0, 3, 1] {
        write_counts(&root, [connected, 0], connected);
        assert!(!look(&mut listeners, &root, 60).await.0);
    }
    // The last connection closes as the listener opens, so `inuse` stays at 1.
    write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
    write_counts(&root, [1, 0], 0);
    assert_eq!(look(&mut listeners, &root, 1).await, (true, 1));
    write_counts(&root, [3, 0], 2);
    assert!(!look(&mut listeners, &root, 1).await.0 && listeners.is_open(80));
    write_counts(&root, [0, 0], 0);
    assert!(!look(&mut listeners, &root, 1).await.0 && !listeners.is_open(80));
}

#[tokio::test(start_paused = true)]
async fn a_table_is_not_read_for_a_change_in_the_other_family() {
    let (root, mut listeners) = (proc_root(""), Listeners::default());
    write_table(&root, "tcp", &[("0.0.0.0", 9000, "0A")]);
    write_counts(&root, [1, 0], 0);
    assert_eq!(look(&mut listeners, &root, 0).await, (true, 3600));
    write_table(&root, "tcp", &[("0.0.0.0", 1, "0A")]);
    write_table(&root, "tcp6", &[("::", 80, "0A")]);
    write_counts(&root, [1, 1], 0);
    assert_eq!(look(&mut listeners, &root, 1).await, (true, 1));
    assert!(listeners.is_open(80) && !listeners.is_open(1));
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_the_counters_miss_is_found_later_and_says_so() {
    for replaced in [("127.0.0.1", 80, "0A"), ("10.0.0.1", 40_000, "02")] {
        let (root, mut listeners) = (proc_root(""), Listeners::default());
        write_table(&root, "tcp", &[replaced]);
        write_counts(&root, [1, 0], 0);
        look(&mut listeners, &root, 0).await;
        write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
        assert!(!look(&mut listeners, &root, 9).await.0);
        assert_eq!(look(&mut listeners, &root, 1).await, (true, 10));
        assert!(listeners.is_open(80));
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_quiet_minute_a_table_is_read_again_only_for_a_connection() {
    let (root, mut listeners, minute) = (proc_root(""), Listeners::default(), Duration::from_secs(60));
    let process = root.path().join("7");
    write_table(&root, "tcp", &[("0.0.0.0", 9000, "0A")]);
    for (connected, reads) in [(0, true), (0, false), (1, true)] {
        write_counts(&root, [1 + connected, 0], connected);
        sleep(minute).await;
        assert_eq!(
            listeners
                .update(&process, Look::take(&process, &mut CounterFiles::default()), minute)
                .await
                .unwrap()
                .read_table,
            reads
        );
    }
}

#[test]
fn this_kernels_counters_are_understood() {
    let _listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(process::counts(Path::new("/proc/self"), &mut CounterFiles::default()).unwrap().sockets[0] > 0);
}

#[tokio::test(start_paused = true)]
async fn each_opening_is_one_fact_and_a_long_wait_is_polled_slowly() {
    let root = proc_root("0::/kubepods.slice/kubepods-poda_b.slice/x.scope\n");
    let listens = What::Listeners(vec![Listener { port: 80, loopback: false }]);
    let opened = |millis| What::PortOpened { port: 80, slack: Micros::millis(millis) };
    write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
    let mut facts = await_port_80(&root);
    assert_eq!(after(1, &mut facts).await, [What::SourceUp(true), listens.clone(), opened(3_600_000)]);
    write_table(&root, "tcp", &[]);
    assert_eq!(after(100, &mut facts).await, [What::Listeners(vec![])]);
    write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
    assert_eq!(after(5, &mut facts).await, [listens, opened(1000)]);
}

#[tokio::test(start_paused = true)]
async fn a_strangers_process_takes_the_source_down_once() {
    let root = proc_root("0::/system.slice/sshd.service\n");
    write_table(&root, "tcp", &[("0.0.0.0", 80, "0A")]);
    assert_eq!(after(60, &mut await_port_80(&root)).await, [true, false].map(What::SourceUp));
}
