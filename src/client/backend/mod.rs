//! Reads traces back from Jaeger or Tempo, for pods and nodes that are gone.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod jaeger;
mod jaeger_v3;
mod spans;
mod tempo;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ::http::{HeaderName, HeaderValue, Uri};
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use self::http::Server;
use self::spans::Span;
use super::{Target, join, warn};
use crate::api::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::TraceId;
use crate::lifecycle::{key, kind};
use crate::system::clock;

/// The most traces that one search asks for.
const TRACE_LIMIT: usize = 200;
const REQUESTS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[group(id = "backend-options")]
#[command(next_help_heading = "Traces from a backend")]
pub struct Options {
    /// Read the traces from the Jaeger whose UI is at this URL, and ask no cluster
    #[arg(long, value_name = "URL", value_parser = http::url, group = "backend")]
    jaeger: Option<Uri>,
    /// The same from Tempo's HTTP API
    #[arg(long, value_name = "URL", value_parser = http::url, group = "backend")]
    tempo: Option<Uri>,
    /// How far back to search
    #[arg(long, value_name = "DURATION", default_value = "72h", requires = "backend")]
    since: Micros,
    /// A header to send, such as X-Scope-OrgID=team or Authorization=Bearer TOKEN. Can be repeated
    #[arg(long, env = "PODSPAN_BACKEND_HEADER", hide_env_values = true, value_name = "NAME=VALUE")]
    backend_header: Vec<String>,
}

pub struct Backend {
    product: Product,
    server: Server,
    since: Time,
}

#[derive(Clone, Copy, Debug)]
enum Product {
    Jaeger,
    Tempo,
}

/// Traces that have a span of this name.
struct Search<'a> {
    span: &'a str,
    target: &'a Target,
    /// Empty for any.
    namespace: &'a str,
    revision: Option<u32>,
}

/// What a search gives.
enum Matches {
    Traces(Vec<Vec<Span>>),
    Ids(BTreeSet<TraceId>),
}

impl Options {
    pub fn backend(self) -> Result<Option<Backend>> {
        let named = self.jaeger.map(|url| (Product::Jaeger, url)).or(self.tempo.map(|url| (Product::Tempo, url)));
        let Some((product, url)) = named else { return Ok(None) };
        // Not a value parser of clap's, whose error would quote the secret.
        let header = |text: &String| {
            let (name, value) = text.split_once('=')?;
            Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        };
        let headers = self.backend_header.iter().map(header).collect::<Option<_>>();
        let server = Server::new(url, headers.context("write --backend-header as NAME=VALUE")?)?;
        Ok(Some(Backend { product, server, since: (clock::now() - self.since).max(Time(0)) }))
    }
}

impl Backend {
    /// Stuck ones included. Never none.
    pub async fn startups(&self, target: &Target, namespace: &str) -> Result<Vec<Startup>> {
        let mut traces = self.search(Search { span: kind::POD_STARTUP, target, namespace, revision: None }).await?;
        traces.append(&mut self.search(Search { span: spans::STUCK, target, namespace, revision: None }).await?);
        let startups = startups_of(target, &traces);
        ensure!(
            !startups.is_empty(),
            "{:?} has no startup of {target}: check the name, -n and --since. If the pod's name does not begin with \
             its workload's, name the workload. A quick startup may have been left out by sampling",
            self.product
        );
        Ok(startups)
    }

    pub async fn terminations(&self, target: &Target, namespace: &str) -> Result<Vec<Startup>> {
        let traces = self.search(Search { span: kind::POD_TERMINATION, target, namespace, revision: None }).await?;
        Ok(traces.iter().filter_map(|trace| spans::termination(trace)).collect())
    }

    /// The startups that the rollouts of this revision link to.
    pub async fn of_revision(&self, target: &Target, namespace: &str, revision: u32) -> Result<Vec<Startup>> {
        let rollouts = self.search(Search { span: "rollout", target, namespace, revision: Some(revision) }).await?;
        let pods = rollouts.iter().flatten().filter(|span| span.name == kind::POD_STARTUP);
        let linked = pods.filter_map(|span| span.text(key::LINKED_TRACE).parse().ok()).collect();
        let startups = startups_of(target, &self.get_all(linked).await?);
        ensure!(
            !startups.is_empty(),
            "{:?} has no rollout of revision {revision} of {target} with a startup: check `kubectl rollout history`, \
             -n and --since. Without `podspan cluster` there are no rollouts, so name two ReplicaSets",
            self.product
        );
        Ok(startups)
    }

    async fn search(&self, search: Search<'_>) -> Result<Vec<Vec<Span>>> {
        let found = async {
            let matches = match self.product {
                Product::Jaeger => jaeger::search(&self.server, &search, self.since).await?,
                Product::Tempo => Matches::Ids(tempo::search(&self.server, &search, self.since).await?),
            };
            match matches {
                Matches::Traces(traces) => Ok(traces),
                Matches::Ids(ids) => self.get_all(ids).await,
            }
        };
        let found = found.await.with_context(|| format!("cannot search {:?} at {}", self.product, self.server))?;
        if found.len() >= TRACE_LIMIT {
            warn(&format!("only {TRACE_LIMIT} traces are read, which need not be the newest: shorten --since"));
        }
        Ok(found)
    }

    /// One that the backend no longer has is empty.
    async fn get_all(&self, ids: BTreeSet<TraceId>) -> Result<Vec<Vec<Span>>> {
        let get = async |id| match self.product {
            Product::Jaeger => jaeger::get(&self.server, id).await,
            Product::Tempo => tempo::get(&self.server, id).await,
        };
        stream::iter(ids).map(get).buffered(REQUESTS_AT_ONCE).try_collect().await
    }
}

/// A trace that two searches found counts once.
fn startups_of(target: &Target, traces: &[Vec<Span>]) -> Vec<Startup> {
    let mut seen = BTreeSet::new();
    let distinct = traces.iter().filter(|trace| trace.first().is_some_and(|span| seen.insert(span.trace)));
    let mut startups = join::one_for_each_trace(distinct.flat_map(|trace| spans::startup_accounts(trace)).collect());
    startups.retain(|startup| startup.pod.as_ref().is_some_and(|pod| target.names(pod)));
    startups
}
