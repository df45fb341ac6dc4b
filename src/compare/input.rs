//! Reads the startups in a recording or a saved API document.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::sample::{RolloutSample, Sample};
use crate::api::Startup;
use crate::lifecycle::engine::Settings;
use crate::lifecycle::time::Micros;
use crate::recording::{OldestFirst, Reader, Replay};

const DOCUMENT_LIMIT: usize = 64 << 20;
/// An empty object is a few bytes in a file and hundreds in memory, so a document's size is not bound enough.
const OBJECT_LIMIT: usize = 1_000_000;
const STARTUP_LIMIT: usize = 100_000;
/// A recording's header is well within this many bytes.
const HEAD: u64 = 4096;

#[derive(Deserialize)]
#[serde(expecting = "an object with a list of startups")]
struct Document {
    startups: Option<Vec<Sample>>,
    rollouts: Option<Vec<RolloutSample>>,
    /// Only in a single startup.
    pod: Option<IgnoredAny>,
    /// Only in a single rollout.
    revision: Option<IgnoredAny>,
}

/// `name` is what messages call the input.
pub fn read(mut input: impl BufRead, name: &str) -> Result<Vec<Sample>> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head).with_context(|| format!("cannot read {name}"))?;
    let first_value = serde_json::Deserializer::from_slice(without_mark(&head)).into_iter::<serde_json::Value>().next();
    let whole = head.as_slice().chain(input);
    match first_value {
        Some(Ok(header)) if header.get("format").is_some() => read_recording(whole, name),
        _ => read_document(whole, name),
    }
}

fn read_recording(input: impl BufRead, name: &str) -> Result<Vec<Sample>> {
    let (mut samples, mut order) = (Vec::new(), OldestFirst::default());
    let mut keep = |startup: Startup| {
        ensure!(samples.len() < STARTUP_LIMIT, "{name} has over {STARTUP_LIMIT} startups: compare a shorter recording");
        samples.push(Sample::try_from(startup).map_err(|cause| anyhow!("{name}: {cause}"))?);
        Ok(())
    };
    // Whether a startup counts as stuck has no bearing on its times.
    let settings = Settings { stuck_after: Micros::seconds(300), progress: false };
    for output in Replay::new(Reader::new(input, name)?.lines(), settings) {
        order.add(output?).map(|oldest| keep((&*oldest).into())).transpose()?;
    }
    order.rest().try_for_each(|startup| keep((&*startup).into()))?;
    Ok(samples)
}

fn read_document(input: impl Read, name: &str) -> Result<Vec<Sample>> {
    let mut text = Vec::new();
    input.take(DOCUMENT_LIMIT as u64 + 1).read_to_end(&mut text).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        text.len() <= DOCUMENT_LIMIT && text.iter().filter(|&&byte| byte == b'{').count() <= OBJECT_LIMIT,
        "{name} is not a recording, and is over an API document's limit of 64 MiB or a million objects: \
         save one namespace at a time"
    );
    let strange = |cause: String| {
        anyhow!(
            "{name} is neither a recording nor an API document ({cause:.200}): \
             make one with `podspan watch --record FILE` or `--output json`"
        )
    };
    samples(without_mark(&text)).map_err(|error| strange(error.to_string()))
}

fn samples(text: &[u8]) -> serde_json::Result<Vec<Sample>> {
    Ok(match serde_json::from_slice(text)? {
        Document { pod: Some(_), .. } => vec![serde_json::from_slice(text)?],
        Document { revision: Some(_), .. } => vec![serde_json::from_slice::<RolloutSample>(text)?.0],
        Document { startups: None, rollouts: None, .. } => return Err(serde::de::Error::missing_field("startups")),
        Document { startups, rollouts, .. } => {
            startups.into_iter().flatten().chain(rollouts.into_iter().flatten().map(|rollout| rollout.0)).collect()
        }
    })
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
