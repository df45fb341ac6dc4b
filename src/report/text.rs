//! Text that is safe to print and measured in columns.

use std::borrow::Cow;

use unicode_width::UnicodeWidthStr;

/// The text with nothing left that could steer a terminal or reorder a line: line breaks and tabs
/// become spaces, and other control characters and bidirectional controls become U+FFFD.
pub fn printable(text: &str) -> Cow<'_, str> {
    fn steers(character: char) -> bool {
        character.is_control()
            || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
    if !text.contains(steers) {
        return text.into();
    }
    let neutral = |character| match character {
        _ if !steers(character) => character,
        _ if character.is_whitespace() => ' ',
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.chars().map(neutral).collect()
}

/// The printable text in `width` columns at most, with an ellipsis if it was cut.
pub(super) fn clip(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width { text.into_owned() } else { format!("{}…", prefix(&text, width.saturating_sub(1))) }
}

/// The printable text in exactly `width` columns.
pub(super) fn fit(text: &str, width: usize) -> String {
    let text = clip(text, width);
    let padding = " ".repeat(width.saturating_sub(text.width()));
    text + &padding
}

/// The printable text on `max_lines` lines at most, broken at spaces where there are any.
pub(super) fn wrap(text: &str, width: usize, max_lines: usize) -> Vec<String> {
    let text = printable(text);
    let (mut lines, mut rest) = (Vec::new(), text.trim());
    while lines.len() + 1 < max_lines && rest.width() > width {
        let room = prefix(rest, width);
        let line = room.rsplit_once(' ').map_or(room, |(words, _)| words);
        lines.push(line.to_owned());
        rest = rest[line.len()..].trim_start();
    }
    lines.push(clip(rest, width));
    lines
}

fn prefix(text: &str, width: usize) -> &str {
    // Some characters take no room, so the columns alone would not bound the work.
    let ends = text.char_indices().map(|(start, character)| start + character.len_utf8()).take(4 * width);
    &text[..ends.take_while(|&end| text[..end].width() <= width).last().unwrap_or(0)]
}

/// The most columns that [`duration`] takes.
pub(super) const DURATION_WIDTH: usize = 7;

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match seconds {
        ..0.0005 => "<1 ms".to_owned(),
        ..0.9995 => format!("{:.0} ms", seconds * 1000.0),
        ..59.995 => format!("{seconds:.2} s"),
        ..3599.5 => format!("{}m {:02}s", whole / 60, whole % 60),
        ..359_999.5 => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
        _ => format!("{} d", (whole / 86_400).min(99_999)),
    }
}

/// Tells the user on standard error. Unlike `eprintln!` it survives a full disk or a closed pipe.
pub fn warn(message: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "podspan: {}", printable(message));
}
