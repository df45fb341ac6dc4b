//! Prints startups one by one, as waterfalls or as the API's document.

use std::io::{BufWriter, Result, Stdout, Write, stdout};

use crate::api;
use crate::report::{Style, waterfall};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A waterfall for each startup
    Text,
    /// The API's document
    Json,
    /// Nothing
    None,
}

pub struct Printer {
    format: Format,
    style: Style,
    out: BufWriter<Stdout>,
    printed: usize,
    /// The document's one key.
    list: &'static str,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self::of("startups", format)
    }

    pub fn of(list: &'static str, format: Format) -> Self {
        Self { format, style: Style::for_stdout(), out: BufWriter::new(stdout()), printed: 0, list }
    }

    pub fn print(&mut self, startup: &api::Startup) -> Result<()> {
        self.print_with(startup, waterfall)
    }

    pub fn print_with<M: serde::Serialize>(&mut self, startup: &M, draw: fn(&M, &Style) -> String) -> Result<()> {
        let first = self.printed == 0;
        self.printed += 1;
        match self.format {
            Format::Text => write!(self.out, "{}{}", if first { "" } else { "\n" }, draw(startup, &self.style)),
            Format::Json => {
                if first { writeln!(self.out, "{{\"{}\":[", self.list) } else { writeln!(self.out, ",") }?;
                Ok(serde_json::to_writer(&mut self.out, startup)?)
            }
            Format::None => Ok(()),
        }
    }

    /// Returns how many there were.
    pub fn finish(mut self) -> Result<usize> {
        if self.format == Format::Json {
            if self.printed == 0 {
                writeln!(self.out, "{{\"{}\":[]}}", self.list)
            } else {
                writeln!(self.out, "\n]}}")
            }?;
        }
        self.out.flush().map(|()| self.printed)
    }
}
