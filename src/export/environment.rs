//! The `OTEL_*` variables, read once, and the kinds of value that they hold.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use percent_encoding::percent_decode_str;

pub struct Environment(HashMap<String, String>);

impl Environment {
    pub fn of_process() -> Result<Self> {
        let named = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let variables = named.filter(|(name, _)| name.starts_with("OTEL_")).map(|(name, value)| {
            let value = value.into_string().map_err(|_| anyhow!("{name} is not valid UTF-8"))?;
            Ok((name, value))
        });
        variables.collect()
    }

    /// An empty value counts as unset, as the specification asks.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Its error quotes the value, so it is not for secrets.
    pub fn parse<T>(&self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let parsed = |value| parse(value).with_context(|| format!("{name} is {value:?}: expected {expected}"));
        self.get(name).map(parsed).transpose()
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.parse(name, &format!("one of {}", words.join(", ")), |value| {
            choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)).map(|(_, meaning)| *meaning)
        })
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.choice(name, &[("true", true), ("false", false)])?.unwrap_or(false))
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        self.parse(name, "a whole number above 0", |value| value.parse().ok().filter(|count| *count > 0))
    }

    pub fn millis(&self, name: &str, least: u32) -> Result<Option<Duration>> {
        self.parse(name, &format!("a whole number of milliseconds, {least} or more"), |value| {
            let millis = value.parse().ok().filter(|millis: &u32| *millis >= least)?;
            Some(Duration::from_millis(millis.into()))
        })
    }

    /// A list of `key=value` with percent-encoded values. Its error quotes nothing.
    pub fn pairs(&self, name: &str) -> Result<Vec<(String, String)>> {
        let pair = |entry: &str| {
            let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
        };
        let entries = self.get(name).unwrap_or_default().split(',').filter(|entry| !entry.trim().is_empty());
        let malformed = |place| format!("{name}: entry {place} is not key=value (write a comma in a value as %2C)");
        entries.zip(1..).map(|(entry, place)| pair(entry).with_context(|| malformed(place))).collect()
    }
}

impl<Text: Into<String>> FromIterator<(Text, Text)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
