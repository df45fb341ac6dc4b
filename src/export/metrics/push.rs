//! The same metrics over OTLP: cumulative, with their exemplars, and under their Prometheus names.

use std::collections::BTreeMap;
use std::time::Duration;

use metrics::{Label, Unit};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Metrics;
use super::exponential::{SCALE, ZERO_THRESHOLD};
use super::recorder::{Distribution, Exemplar, Family, Point, Points};
use crate::export::otlp::{Link, Request, attribute, scope};
use crate::system::clock;

impl Metrics {
    /// Pushes every `interval`, and once more when `closing` is set. True if that last push arrived.
    pub(in crate::export) async fn push(
        self,
        resource: Resource,
        mut link: Link,
        interval: Duration,
        mut closing: watch::Receiver<bool>,
    ) -> bool {
        let periodically = async {
            let mut ticks = interval_at(Instant::now() + interval, interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                link.deliver(&self.request(&resource)).await;
            }
        };
        tokio::select! {
            () = periodically => {}
            _ = closing.wait_for(|closing| *closing) => {}
        }
        link.deliver(&self.request(&resource)).await == Some(0)
    }

    fn request(&self, resource: &Resource) -> Request {
        let families = self.store.snapshot();
        let now = clock::now().unix_nanos();
        let metrics = families.into_iter().map(|family| metric(family, self.store.native, now)).collect();
        let message = otlp::ResourceMetrics {
            resource: Some(resource.clone()),
            scope_metrics: vec![otlp::ScopeMetrics { scope: Some(scope()), metrics, ..Default::default() }],
            ..Default::default()
        };
        Request { resources: vec![message.encode_to_vec().into()] }
    }
}

fn metric(family: Family, native: bool, now: u64) -> otlp::Metric {
    let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
    let numbers = |points: Vec<_>| points.iter().map(|point| number(point, now)).collect();
    let data = match family.points {
        Points::Gauge(points) => Data::Gauge(otlp::Gauge { data_points: numbers(points) }),
        Points::Counter(points) => {
            Data::Sum(otlp::Sum { data_points: numbers(points), aggregation_temporality, is_monotonic: true })
        }
        Points::Histogram(points) if native => {
            let data_points = points.into_iter().map(|point| exponential(point, now)).collect();
            Data::ExponentialHistogram(otlp::ExponentialHistogram { data_points, aggregation_temporality })
        }
        Points::Histogram(points) => {
            let data_points = points.into_iter().map(|point| histogram(point, now)).collect();
            Data::Histogram(otlp::Histogram { data_points, aggregation_temporality })
        }
    };
    // Prometheus adds a unit to a name only if the name lacks it, and would add `_ratio` for "1".
    let unit = match family.unit {
        Some(Unit::Seconds) => "s",
        Some(Unit::Bytes) => "By",
        _ => "",
    };
    otlp::Metric {
        name: family.name,
        description: family.help,
        unit: unit.into(),
        data: Some(data),
        ..Default::default()
    }
}

fn number(point: &Point<f64>, now: u64) -> otlp::NumberDataPoint {
    otlp::NumberDataPoint {
        attributes: attributes(&point.labels),
        start_time_unix_nano: point.since.unix_nanos(),
        time_unix_nano: now,
        value: Some(otlp::number_data_point::Value::AsDouble(point.value)),
        ..Default::default()
    }
}

fn histogram(point: Point<Distribution>, now: u64) -> otlp::HistogramDataPoint {
    let Distribution { bounds, counts, exemplars, sum, .. } = point.value;
    otlp::HistogramDataPoint {
        attributes: attributes(&point.labels),
        start_time_unix_nano: point.since.unix_nanos(),
        time_unix_nano: now,
        count: counts.iter().sum(),
        sum: Some(sum),
        bucket_counts: counts,
        explicit_bounds: bounds.to_vec(),
        exemplars: exemplars.into_values().map(exemplar).collect(),
        ..Default::default()
    }
}

fn exponential(point: Point<Distribution>, now: u64) -> otlp::ExponentialHistogramDataPoint {
    let Distribution { counts, exponential, exemplars, sum, .. } = point.value;
    let (first, bucket_counts) = exponential.dense();
    otlp::ExponentialHistogramDataPoint {
        attributes: attributes(&point.labels),
        start_time_unix_nano: point.since.unix_nanos(),
        time_unix_nano: now,
        count: counts.iter().sum(),
        sum: Some(sum),
        scale: SCALE,
        zero_count: exponential.zero_count,
        zero_threshold: ZERO_THRESHOLD,
        // OTLP numbers a bucket by its lower edge.
        positive: Some(otlp::exponential_histogram_data_point::Buckets { offset: first - 1, bucket_counts }),
        exemplars: oldest_first(exemplars),
        ..Default::default()
    }
}

/// Prometheus refuses an exemplar that is older than the one before it.
fn oldest_first(exemplars: BTreeMap<usize, Exemplar>) -> Vec<otlp::Exemplar> {
    let mut exemplars = Vec::from_iter(exemplars.into_values());
    exemplars.sort_by_key(|exemplar| exemplar.at);
    exemplars.into_iter().map(exemplar).collect()
}

fn exemplar(Exemplar { trace, span, value, at }: Exemplar) -> otlp::Exemplar {
    otlp::Exemplar {
        time_unix_nano: at.unix_nanos(),
        trace_id: trace.0.into(),
        span_id: span.0.to_be_bytes().into(),
        value: Some(otlp::exemplar::Value::AsDouble(value)),
        ..Default::default()
    }
}

fn attributes(labels: &[Label]) -> Vec<KeyValue> {
    labels.iter().map(|label| attribute(label.key(), label.value().to_owned())).collect()
}
