//! What the terminal can show, and lines that keep within it.

use anstyle::AnsiColor;
use unicode_width::UnicodeWidthStr;

use crate::lifecycle::kind;

const DEFAULT_WIDTH: usize = 100;
const MIN_WIDTH: usize = 40;
/// Beyond this the eye loses the row between a name and its bar.
const MAX_WIDTH: usize = 160;

pub(super) type Ink = anstyle::Style;
pub(super) const PLAIN: Ink = Ink::new();
pub(super) const STRONG: Ink = Ink::new().bold();
pub(super) const FAINT: Ink = Ink::new().dimmed();
pub(super) const GOOD: Ink = AnsiColor::Green.on_default();
pub(super) const BAD: Ink = AnsiColor::Red.on_default();
pub(super) const WORK: Ink = AnsiColor::Cyan.on_default();
pub(super) const WAIT: Ink = AnsiColor::Yellow.on_default();

#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// In columns. Output is never narrower than 40, nor wider than 160.
    pub width: usize,
    pub colour: bool,
}

/// How a step is drawn. Work and waits differ in shape, so that no meaning rests on colour.
#[derive(Clone, Copy)]
pub(super) struct Brush {
    pub ink: Ink,
    pub cell: &'static str,
    /// For less than half a cell.
    pub sliver: &'static str,
}

/// Text under construction.
pub(super) struct Page {
    pub width: usize,
    colour: bool,
    text: String,
}

impl Style {
    pub fn for_stdout() -> Self {
        let stdout = std::io::stdout();
        let terminal = terminal_size::terminal_size_of(&stdout).map(|(width, _)| width.0.into());
        let width = terminal.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok()).unwrap_or(DEFAULT_WIDTH);
        Self { width, colour: anstream::AutoStream::choice(&stdout) != anstream::ColorChoice::Never }
    }
}

impl Brush {
    pub const WORK: Self = Self { ink: WORK, cell: "█", sliver: "▏" };
    pub const WAIT: Self = Self { ink: WAIT, cell: "░", sliver: "┊" };

    pub fn for_kind(kind: &str) -> Self {
        if kind::is_idle(kind) { Self::WAIT } else { Self::WORK }
    }
}

impl Page {
    pub fn new(style: &Style) -> Self {
        Self { width: style.width.clamp(MIN_WIDTH, MAX_WIDTH), colour: style.colour, text: String::new() }
    }

    pub fn line(&mut self, pieces: &[(Ink, &str)]) {
        for (ink, piece) in pieces {
            if self.colour && !piece.trim().is_empty() {
                self.text += &format!("{ink}{piece}{ink:#}");
            } else {
                self.text += piece;
            }
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    /// Sets the phrases side by side, on as many lines as they need. Each must fit a line.
    pub fn flow(&mut self, phrases: &[(Ink, &str)]) {
        const GAP: &str = "  ";
        let (mut line, mut used) = (Vec::new(), 0);
        for &(ink, phrase) in phrases.iter().filter(|(_, phrase)| !phrase.is_empty()) {
            if used > 0 && used + phrase.width() > self.width {
                self.line(&std::mem::take(&mut line));
                used = 0;
            }
            line.extend([(ink, phrase), (PLAIN, GAP)]);
            used += phrase.width() + GAP.len();
        }
        self.line(&line);
    }

    pub fn finish(self) -> String {
        self.text
    }
}
