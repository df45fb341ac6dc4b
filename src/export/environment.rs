//! The `OTEL_*` variables, read once, and the kinds of value that they hold.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use percent_encoding::percent_decode_str;

pub struct Environment {
    variables: HashMap<String, String>,
    /// One warning for each value that was not understood. The log does not exist yet while they are read.
    ignored: RefCell<BTreeSet<String>>,
}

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
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The specification has a value that is not understood count as unset, with a warning.
    pub fn ignore(&self, why: impl std::fmt::Display) {
        self.ignored.borrow_mut().insert(format!("{why}. It is ignored"));
    }

    pub fn warnings(&self) -> BTreeSet<String> {
        self.ignored.borrow().clone()
    }

    /// Its warning quotes the value, so it is not for secrets.
    pub fn parse<T>(&self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        self.understand(name, self.get(name)?, expected, parse(self.get(name)?))
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        self.choose(name, self.get(name)?, choices)
    }

    /// The meanings of those words in a list that are understood.
    pub fn choices<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Vec<T> {
        let words = self.get(name).into_iter().flat_map(|list| list.split(','));
        words.filter_map(|word| self.choose(name, word.trim(), choices)).collect()
    }

    fn choose<T: Copy>(&self, name: &str, value: &str, choices: &[(&str, T)]) -> Option<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)).map(|(_, meaning)| *meaning);
        self.understand(name, value, &format!("one of {}", words.join(", ")), chosen)
    }

    fn understand<T>(&self, name: &str, value: &str, expected: &str, meaning: Option<T>) -> Option<T> {
        if meaning.is_none() {
            self.ignore(format_args!("{name} has {value:?}: expected {expected}"));
        }
        meaning
    }

    pub fn flag(&self, name: &str) -> bool {
        self.choice(name, &[("true", true), ("false", false)]).unwrap_or(false)
    }

    pub fn count(&self, name: &str) -> Option<usize> {
        self.parse(name, "a whole number above 0", |value| value.parse().ok().filter(|count| *count > 0))
    }

    pub fn millis(&self, name: &str, least: u32) -> Option<Duration> {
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
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { variables, ignored: RefCell::default() }
    }
}
