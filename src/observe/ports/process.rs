//! What `/proc/PID` tells of a process's pod, and of the TCP sockets in its network namespace.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;

const LISTEN: &str = "0A";
/// The kernel formats as many rows as a read has room for.
const READ_SIZE: usize = 512;

pub struct Family {
    pub table: &'static str,
    counters: &'static str,
    /// What precedes the number of its TCP sockets in `counters`.
    label: &'static str,
}

pub const FAMILIES: [Family; 2] = [
    Family { table: "net/tcp", counters: "net/sockstat", label: "TCP: inuse " },
    Family { table: "net/tcp6", counters: "net/sockstat6", label: "TCP6: inuse " },
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Of each family: listeners and connections, less those in `TIME_WAIT`.
    pub sockets: [usize; 2],
    /// `CurrEstab`, of both families.
    connected: usize,
    /// `AttemptFails`. It shows that a connection attempt ended, when a listener has taken its place in `sockets`.
    failed_attempts: usize,
    /// `PassiveOpens`: the connections that its listeners have ever accepted.
    pub accepted: usize,
}

impl Counts {
    pub fn has_the_sockets_of(self, other: Self) -> bool {
        Self { accepted: other.accepted, ..self } == other
    }

    pub fn total(self) -> usize {
        self.sockets[0].saturating_add(self.sockets[1])
    }

    /// The listeners, and the connections that are half open or half closed. Established ones do not change it.
    pub fn unconnected(self) -> usize {
        self.total().saturating_sub(self.connected)
    }
}

/// The systemd cgroup driver spells a UID with underscores.
pub fn belongs_to(process: &Path, pod: &str) -> bool {
    let groups = fs::read_to_string(process.join("cgroup")).unwrap_or_default();
    groups.replace('_', "-").contains(pod) || is_in_our_pod(&groups)
}

/// In a cgroup namespace a path is relative to podspan's own container, so one within its pod names no pod.
fn is_in_our_pod(groups: &str) -> bool {
    let path = groups.trim_end().strip_prefix("0::/").filter(|path| !path.contains('\n'));
    path.is_some_and(|path| path.is_empty() || path.strip_prefix("../").is_some_and(|rest| !rest.starts_with("..")))
}

/// Opening a file of counters costs more than reading it, so they stay open. That keeps the memory of the pod's network
/// namespace alive, but holds up neither its unmounting nor the removal of its interfaces.
#[derive(Default)]
pub struct CounterFiles(BTreeMap<&'static str, File>);

pub fn counts(process: &Path, open: &mut CounterFiles) -> Option<Counts> {
    let mut read = |name| {
        let file = match open.0.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(File::open(process.join(name)).ok()?),
        };
        let mut buffer = [0; 4096];
        let length = file.read_at(&mut buffer, 0).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
    };
    let [v4, v6] = &FAMILIES;
    let sockstat = read(v4.counters)?;
    // This one covers every family.
    if number_after(&sockstat, "sockets: used ") == Some(0) {
        return Some(Counts::default());
    }
    // The second file is missing if IPv6 is off.
    let sockets =
        [number_after(&sockstat, v4.label)?, read(v6.counters).map_or(Some(0), |it| number_after(&it, v6.label))?];
    if sockets == [0, 0] {
        return Some(Counts::default());
    }
    let snmp = read("net/snmp")?;
    Some(Counts {
        sockets,
        connected: tcp_counter(&snmp, "CurrEstab")?,
        failed_attempts: tcp_counter(&snmp, "AttemptFails")?,
        accepted: tcp_counter(&snmp, "PassiveOpens")?,
    })
}

fn number_after(text: &str, label: &str) -> Option<usize> {
    text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

/// `net/snmp` has a row of names and a row of values for each protocol.
fn tcp_counter(snmp: &str, name: &str) -> Option<usize> {
    let mut rows = snmp.lines().filter_map(|row| row.strip_prefix("Tcp: ")).map(|row| row.split(' '));
    rows.next()?.zip(rows.next()?).find(|(heading, _)| *heading == name)?.1.parse().ok()
}

/// It blocks for several milliseconds.
pub fn listeners(table: &Path) -> io::Result<Vec<(IpAddr, u16)>> {
    let file = match File::open(table) {
        // IPv6 is off, or the process has just ended.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    let rows = BufReader::with_capacity(READ_SIZE, file).lines().skip(1);
    // Listeners come first. After them, a host's table may hold a great many connections.
    rows.map_while(|row| row.map(|row| listener(&row)).transpose()).collect()
}

pub fn listener(row: &str) -> Option<(IpAddr, u16)> {
    let [_, local, _, LISTEN] = row.split_whitespace().take(4).collect::<Vec<_>>()[..] else { return None };
    let (digits, port) = local.split_once(':')?;
    // An address is printed as 32-bit words in the host's byte order.
    let word = |index: usize| u32::from_str_radix(digits.get(index * 8..index * 8 + 8)?, 16).ok().map(u32::to_ne_bytes);
    let address = match digits.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].concat()).ok()?),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?))
}
