//! Metrics: recorded through the `metrics` facade into one store, which is both scraped and pushed.

pub mod catalog;
mod cluster;
mod failures;
mod push;
mod recorder;
mod startups;
mod text;
mod under_way;

use std::sync::Arc;

use anyhow::anyhow;

pub use self::cluster::ClusterMetrics;
use self::recorder::Store;
pub use self::startups::StartupMetrics;
use self::text::Format;

/// A cheap handle on the current values.
#[derive(Clone)]
pub struct Metrics {
    store: Arc<Store>,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let metrics = Self { store: Arc::default() };
        metrics.record(|| {
            catalog::describe();
            metrics::gauge!(catalog::BUILD_INFO, "version" => env!("CARGO_PKG_VERSION")).set(1);
        });
        metrics
    }

    /// The content type and body of the answer to a scrape with this `Accept` header.
    pub fn render(&self, accept: Option<&str>) -> (&'static str, String) {
        let format = Format::negotiate(accept.unwrap_or_default());
        (format.content_type(), text::Exposition { format, families: &self.store.snapshot() }.to_string())
    }

    /// Runs `record` with the facade's macros pointed at this store, whatever the process's recorder.
    pub(super) fn record<T>(&self, record: impl FnOnce() -> T) -> T {
        metrics::with_local_recorder(&*self.store, record)
    }

    pub(super) fn install(&self) -> anyhow::Result<()> {
        metrics::set_global_recorder(self.store.clone()).map_err(|_| anyhow!("the exporter was started twice"))
    }
}
