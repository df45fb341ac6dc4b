//! What `/proc/PID` tells of a process's pod, and of the listeners in its network namespace.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::IpAddr;
use std::path::Path;

const LISTEN: &str = "0A";
/// The kernel formats as many rows as a read has room for.
const READ_SIZE: usize = 512;

/// The systemd cgroup driver spells a UID with underscores.
pub fn belongs_to(process: &Path, pod: &str) -> bool {
    fs::read_to_string(process.join("cgroup")).is_ok_and(|groups| groups.replace('_', "-").contains(pod))
}

/// The TCP ports that a probe could connect to.
pub fn listening(process: &Path) -> io::Result<BTreeSet<u16>> {
    let mut ports = BTreeSet::new();
    for table in ["net/tcp", "net/tcp6"] {
        let file = match File::open(process.join(table)) {
            // IPv6 is off, or the process has just ended.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file?,
        };
        for row in BufReader::with_capacity(READ_SIZE, file).lines().skip(1) {
            // Listeners come first. After them, a host's table may hold a great many connections.
            let Some((address, port)) = listener(&row?) else { break };
            if !address.to_canonical().is_loopback() {
                ports.insert(port);
            }
        }
    }
    Ok(ports)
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
