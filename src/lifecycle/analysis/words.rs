//! Figures as a sentence gives them.

use crate::lifecycle::time::Micros;

/// Without the unit, and with a decimal only where it matters.
pub fn seconds(time: Micros) -> String {
    format!("{:.*}", usize::from(time < Micros::millis(9950)), time.as_seconds())
}

pub fn times(count: u32) -> String {
    match count {
        1 => "once".into(),
        2 => "twice".into(),
        _ => format!("{count} times"),
    }
}

/// Thousandths of a core, as a manifest spells them.
pub fn cpu(millis: u64) -> String {
    if millis.is_multiple_of(1000) { (millis / 1000).to_string() } else { format!("{millis}m") }
}

/// Bytes, as a manifest spells them.
pub fn memory(bytes: u64) -> String {
    let units = [(1 << 30, "Gi"), (1 << 20, "Mi"), (1_000_000_000, "G"), (1_000_000, "M")];
    let unit = units.into_iter().find(|(size, _)| bytes > 0 && bytes.is_multiple_of(*size));
    unit.map_or(bytes.to_string(), |(size, name)| format!("{}{name}", bytes / size))
}

pub fn exit_code(code: Option<i32>) -> String {
    let meaning = match code {
        Some(126) => ", which a shell gives for a command that it cannot run",
        Some(127) => ", which a shell gives for a command that it cannot find",
        _ => "",
    };
    code.map_or("an unknown exit code".into(), |code| format!("exit code {code}{meaning}"))
}
