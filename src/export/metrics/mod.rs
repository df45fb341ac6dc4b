//! Metrics: recorded through the `metrics` facade into one store, which is both scraped and pushed.

pub mod catalog;
mod cluster;
mod exponential;
mod failures;
mod protobuf;
mod push;
mod recorder;
mod startups;
mod text;
mod troubles;
mod under_way;

use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;

pub use self::cluster::ClusterMetrics;
use self::recorder::Store;
pub use self::startups::StartupMetrics;
use self::text::Format;
use self::troubles::Trouble;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::TraceId;
use crate::system::clock;
use crate::system::sync::lock;

/// A cheap handle on the current values.
#[derive(Clone)]
pub struct Metrics {
    store: Arc<Store>,
}

impl Metrics {
    pub(super) fn new(native: bool) -> Self {
        let metrics = Self { store: Store::new(native).into() };
        metrics.record(|| {
            catalog::describe();
            metrics::gauge!(catalog::BUILD_INFO, "version" => env!("CARGO_PKG_VERSION")).set(1);
            metrics::gauge!(catalog::START_TIME).set(clock::now().since(Time(0)).as_seconds().floor());
        });
        metrics
    }

    /// The content type and body of the answer to a scrape with this `Accept` header.
    pub fn scrape(&self, accept: Option<&str>) -> (&'static str, Bytes) {
        if self.store.native && text::quality(accept.unwrap_or_default(), protobuf::MEDIA_TYPE, &[]) > 0.0 {
            return (protobuf::CONTENT_TYPE, protobuf::encode(self.store.snapshot()).into());
        }
        let (content_type, text) = self.render(accept);
        (content_type, text.into())
    }

    /// The same in one of the text formats, which have only classic buckets.
    pub fn render(&self, accept: Option<&str>) -> (&'static str, String) {
        let format = Format::negotiate(accept.unwrap_or_default());
        (format.content_type(), text::Exposition { format, families: &self.store.snapshot() }.to_string())
    }

    /// Runs `record` with the facade's macros pointed at this store, whatever the process's recorder.
    pub(super) fn record<T>(&self, record: impl FnOnce() -> T) -> T {
        metrics::with_local_recorder(&*self.store, record)
    }

    fn set_trouble(&self, trace: TraceId, trouble: Option<Trouble>) {
        lock(&self.store.troubles).set(trace, trouble, clock::now());
    }

    pub(super) fn install(&self) -> anyhow::Result<()> {
        metrics::set_global_recorder(self.store.clone()).map_err(|_| anyhow!("the exporter was started twice"))
    }
}
