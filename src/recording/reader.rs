//! Reads a recording one line at a time.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::lifecycle::fact::What;
use crate::lifecycle::spec::LIST_LIMIT;
use crate::lifecycle::time::Time;
use crate::report::printable;

use super::{Entry, FORMAT, Header, LINE_LIMIT, Line, VERSION};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const CURE: &str = "make one with `podspan watch --record FILE`";

/// A recording's entries. An error is the last item.
pub struct Reader<R> {
    input: R,
    name: String,
    header: Header,
    line: Vec<u8>,
    line_number: u64,
    ended: bool,
    last_seen: Time,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header. `name` is what messages call the input.
    pub fn new(input: R, name: impl std::fmt::Display) -> Result<Self> {
        let name = printable(&name.to_string()).into_owned();
        let mut reader = Self {
            input,
            name,
            header: Header::default(),
            line: Vec::new(),
            line_number: 0,
            ended: false,
            last_seen: Time::MIN,
        };
        ensure!(reader.advance()?, "{} is empty, not a recording: {CURE}", reader.name);
        reader.header = reader.parse_header()?;
        Ok(reader)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The entries, with the places at which an unrelated recording begins.
    pub fn lines(mut self) -> impl Iterator<Item = Result<Line>> {
        std::iter::from_fn(move || self.next_line())
    }

    fn next_line(&mut self) -> Option<Result<Line>> {
        let item = (!self.ended).then(|| self.read_line())?.transpose();
        self.ended = !matches!(item, Some(Ok(_)));
        item
    }

    fn read_line(&mut self) -> Result<Option<Line>> {
        let (mut joined, mut other_node) = (false, false);
        while self.advance()? {
            if self.is_header() {
                let header = self.parse_header()?;
                (joined, other_node) = (true, other_node || header.node != self.header.node);
                self.header = header;
                continue;
            }
            let Some(entry) = self.parse_entry()? else { break };
            let is_earlier = entry.seen < std::mem::replace(&mut self.last_seen, entry.seen);
            return Ok(Some(if other_node || (joined && is_earlier) { Line::Unrelated(entry) } else { entry.into() }));
        }
        Ok(None)
    }

    fn is_header(&self) -> bool {
        let format = |value: Value| value["format"] == FORMAT;
        !self.text().starts_with(br#"{"seen""#) && serde_json::from_slice(self.text()).is_ok_and(format)
    }

    fn parse_header(&self) -> Result<Header> {
        let name = &self.name;
        // Untyped at first, because another version's header may have another shape.
        let header: Value = serde_json::from_slice(self.text()).unwrap_or_default();
        ensure!(header["format"] == FORMAT, "{name} is not a podspan recording, as it has no such header: {CURE}");
        ensure!(
            header["version"].as_u64().is_some_and(|version| (1..=VERSION).contains(&version)),
            "{name} is a recording of version {:.40}, and this podspan reads versions 1 to {VERSION}: \
             use the podspan that wrote it, or a newer one",
            printable(&header["version"].to_string()),
        );
        serde_json::from_value(header).map_err(|error| self.invalid(&error))
    }

    /// Nothing if it is the last line, and cut off.
    fn parse_entry(&mut self) -> Result<Option<Entry>> {
        let (name, number) = (&self.name, self.line_number);
        ensure!(self.line.len() <= LINE_LIMIT, "{name}, line {number}: longer than the limit of 1 MiB");
        let error = match serde_json::from_slice(self.text()) {
            Ok(entry) => {
                check(&entry).map_err(|cause| anyhow!("{name}, line {number}: {cause}; mend or remove that line"))?;
                return Ok(Some(entry));
            }
            Err(error) => error,
        };
        let invalid = self.invalid(&error);
        if !error.is_eof() || self.advance()? {
            bail!(invalid);
        }
        tracing::warn!("{} is cut off in its last line, {number}: using what comes before", self.name);
        Ok(None)
    }

    /// Moves to the next line that is not blank, of which it reads one byte more than the limit at most.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            let length = (&mut self.input).take(LINE_LIMIT as u64 + 1).read_until(b'\n', &mut self.line);
            if length.with_context(|| format!("cannot read {}", self.name))? == 0 {
                return Ok(false);
            }
            self.line_number += 1;
            if !self.text().is_empty() || self.line.len() > LINE_LIMIT {
                return Ok(true);
            }
        }
    }

    fn text(&self) -> &[u8] {
        self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line).trim_ascii()
    }

    fn invalid(&self, error: &serde_json::Error) -> anyhow::Error {
        // serde_json sees one line at a time, so its own line number would mislead.
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        anyhow!("{}, line {}: {:.400}; mend or remove that line", self.name, self.line_number, printable(&cause))
    }
}

/// Refuses what is well formed, but too much for the engine.
pub fn check(entry: &Entry) -> Result<()> {
    ensure!(Time::from(entry.seen.timestamp()) == entry.seen, "`seen` is not in microseconds since 1970");
    if let What::Spec(spec) = &entry.fact.what {
        let lengths = [spec.containers.len(), spec.volumes.len(), spec.claims.len(), spec.readiness_gates.len()];
        ensure!(
            lengths.iter().all(|&length| length <= LIST_LIMIT),
            "a pod has more than the limit of {LIST_LIMIT} containers, volumes, claims or readiness gates"
        );
    }
    Ok(())
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        Some(self.next_line()?.map(|(Line::Entry(entry) | Line::Unrelated(entry))| entry))
    }
}
