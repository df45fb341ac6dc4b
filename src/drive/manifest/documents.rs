//! Files to Kubernetes objects of any kind, with lists unpacked.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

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

pub fn read(files: &[PathBuf]) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for file in files {
        let name = if file == Path::new("-") { "standard input".to_owned() } else { file.display().to_string() };
        let text = text(file).with_context(|| format!("cannot read {name}"))?;
        documents.extend(parse(&name, &text)?);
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

pub fn parse(file: &str, text: &str) -> Result<Vec<Document>> {
    // Files that were joined together bring a BOM each.
    let text = &text.replace("\n\u{feff}", "\n");
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 64,
            max_documents: 4096,
            max_nodes: 250_000,
            max_total_scalar_bytes: 2 * FILE_LIMIT,
            enforce_alias_anchor_ratio: false,
        },
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    let bodies: Vec<Value> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| syntax_error(file, text, &error))?;
    let mut documents = Vec::new();
    for (index, body) in bodies.into_iter().filter(|body| !body.is_null()).enumerate() {
        unpack(format!("{file}, document {}", index + 1), body, &mut documents)?;
    }
    Ok(documents)
}

/// The parser's messages can quote the input, so they are withheld where that may be a Secret.
fn syntax_error(file: &str, text: &str, error: &serde_saphyr::Error) -> anyhow::Error {
    let summary = "not valid YAML or JSON, or past the limits on nesting and size \
        (64 levels, 4,096 documents and, with aliases expanded, 250,000 values and 16 MiB of text)";
    match error.location() {
        _ if !text.contains("Secret") => anyhow!("{file}: {summary}: {error}"),
        Some(place) => anyhow!("{file}, line {}, column {}: {summary}", place.line(), place.column()),
        None => anyhow!("{file}: {summary}"),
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
