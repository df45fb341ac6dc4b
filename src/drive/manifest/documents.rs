//! Files to Kubernetes objects of any kind, with lists unpacked.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{DuplicateKeyPolicy, Error, ExternalMessageSource, MessageFormatter, UserMessageFormatter};

const MIB: usize = 1 << 20;
const FILE_LIMIT: usize = 8 * MIB;

pub struct Document {
    origin: String,
    pub kind: String,
    pub body: Value,
}

impl Document {
    pub fn name(&self) -> &str {
        let prefix = || self.metadata("generateName").map(|prefix| prefix.trim_end_matches('-'));
        self.metadata("name").or_else(prefix).unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata("namespace").unwrap_or("default")
    }

    /// Tells a built-in kind from a custom resource of the same name.
    pub fn group(&self) -> &str {
        self.body["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
    }

    fn metadata(&self, field: &str) -> Option<&str> {
        self.body["metadata"][field].as_str().filter(|text| !text.is_empty())
    }
}

impl fmt::Display for Document {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({} {})", self.origin, self.kind.escape_debug(), self.name().escape_debug())
    }
}

pub fn read(files: &[PathBuf], warnings: &mut Vec<String>) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for file in files {
        let name = if file == Path::new("-") { "standard input".to_owned() } else { file.display().to_string() };
        let text = text(file).with_context(|| format!("cannot read {name}"))?;
        documents.extend(parse(&name, &text, warnings)?);
    }
    Ok(documents)
}

fn text(file: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(FILE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= FILE_LIMIT, "it is over the limit of {} MiB", FILE_LIMIT / MIB);
    String::from_utf8(bytes).context("save it as UTF-8")
}

pub fn parse(file: &str, text: &str, warnings: &mut Vec<String>) -> Result<Vec<Document>> {
    // Files that were joined together bring a BOM each.
    let text = &text.replace("\n\u{feff}", "\n");
    let bodies = match values(text, DuplicateKeyPolicy::Error) {
        Err(error @ Error::DuplicateMappingKey { .. }) => {
            warnings
                .push(format!("{}; of repeated keys the last counts, as for kubectl", describe(file, text, &error)));
            values(text, DuplicateKeyPolicy::LastWins)
        }
        bodies => bodies,
    };
    let bodies = bodies.map_err(|error| anyhow!(describe(file, text, &error)))?;
    let mut documents = Vec::new();
    for (index, body) in bodies.into_iter().filter(|body| !body.is_null()).enumerate() {
        unpack(format!("{file}, document {}", index + 1), body, &mut documents)?;
    }
    Ok(documents)
}

fn values(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Value>, Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 64,
            max_documents: 4096,
            max_nodes: 250_000,
            max_total_scalar_bytes: 2 * FILE_LIMIT,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: duplicate_keys,
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options)
}

/// The place, and then the cause.
fn describe(file: &str, text: &str, error: &Error) -> String {
    let place = error.location().map(|place| format!(", line {}, column {}", place.line(), place.column()));
    let mut inner = error;
    while let Error::AliasError { error, .. } = inner {
        inner = error;
    }
    // The parser's words can quote the input, so in a Secret only those that are known not to are given.
    let may_quote = !is_in_a_secret(text, error.location().map(|place| place.line()));
    let cause = match inner {
        _ if is_past_a_limit(inner) => "past the limits on nesting and size: 64 levels, \
            4,096 documents and, with aliases expanded, 250,000 values and 16 MiB of text"
            .to_owned(),
        Error::DuplicateMappingKey { key: Some(key), .. } if may_quote => format!("the key {key:?} is repeated"),
        Error::DuplicateMappingKey { .. } => "a key is repeated".to_owned(),
        _ if may_quote => format!("not valid YAML or JSON: {}", UserMessageFormatter.format_message(inner)),
        _ => "not valid YAML or JSON; check its quotes and indentation (more is not said of a Secret)".to_owned(),
    };
    format!("{file}{}: {cause}", place.unwrap_or_default())
}

fn is_past_a_limit(error: &Error) -> bool {
    match error {
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => true,
        // The scanner reads ahead, so in nested brackets it meets its own limit before the budget does.
        Error::ExternalMessage { source, .. } => {
            matches!(&**source, ExternalMessageSource::Parser(it) if matches!(it.kind(), ErrorKind::RecursionLimitExceeded))
        }
        _ => false,
    }
}

/// Whether the document that holds this line may be a Secret. With no line, whether any may.
fn is_in_a_secret(text: &str, line: Option<u64>) -> bool {
    let mut is_secret = false;
    for (number, text) in (1..).zip(text.lines()) {
        match line {
            Some(line) if text.starts_with("---") && number >= line => break,
            Some(_) if text.starts_with("---") => is_secret = false,
            _ => {}
        }
        is_secret |= text.contains("kind") && text.contains("Secret");
    }
    is_secret
}

/// In a list or a map of strings, the API server reads null as the empty string.
pub fn nulls_as_empty(value: &mut Value) {
    let blank = |item: &mut Value| {
        if item.is_null() {
            *item = "".into();
        }
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => fields.values_mut().for_each(blank),
        _ => {}
    }
}

fn unpack(origin: String, mut body: Value, documents: &mut Vec<Document>) -> Result<()> {
    let (Some(kind), Some(version)) = (body["kind"].as_str(), body["apiVersion"].as_str()) else {
        bail!("{origin}: not a Kubernetes object: it needs an apiVersion and a kind");
    };
    let (kind, version) = (kind.to_owned(), version.to_owned());
    let (Some(item_kind), Some(Value::Array(items))) = (kind.strip_suffix("List"), body.get_mut("items")) else {
        documents.push(Document { origin, kind, body });
        return Ok(());
    };
    for (index, mut item) in items.drain(..).enumerate() {
        // The API leaves these out of the items of a typed list.
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert(item_kind.into());
            fields.entry("apiVersion").or_insert(version.as_str().into());
        }
        unpack(format!("{origin}, items[{index}]"), item, documents)?;
    }
    Ok(())
}
