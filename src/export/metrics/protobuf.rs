//! Prometheus's protobuf scrape format, which is the only one with native histograms.

use prost::Message;

use super::exponential::{Exponential, SCALE, ZERO_THRESHOLD};
use super::recorder::{Distribution, Exemplar, Family, Point, Points};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/prometheus.rs"));
}

pub const MEDIA_TYPE: &str = "application/vnd.google.protobuf";
pub const CONTENT_TYPE: &str =
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";

pub fn encode(families: Vec<Family>) -> Vec<u8> {
    families.into_iter().map(family).flat_map(split).flat_map(|it| it.encode_length_delimited_to_vec()).collect()
}

/// Prometheus 3.5 and 3.12 read the exemplars of only the first native histogram in a family.
fn split(mut family: wire::Family) -> Vec<wire::Family> {
    if family.kind() != wire::Kind::Histogram {
        return vec![family];
    }
    let series = std::mem::take(&mut family.series);
    series.into_iter().map(|one| wire::Family { series: vec![one], ..family.clone() }).collect()
}

fn family(Family { name, help, points, .. }: Family) -> wire::Family {
    let gauge =
        |it: &Point<f64>| wire::Series { gauge: Some(wire::Number { value: it.value, created: None }), ..labelled(it) };
    let counter = |it: &Point<f64>| wire::Series {
        counter: Some(wire::Number { value: it.value, created: Some(it.since.into()) }),
        ..labelled(it)
    };
    let histogram = |it: &Point<Distribution>| wire::Series { histogram: Some(histogram(it)), ..labelled(it) };
    let (kind, series) = match points {
        Points::Gauge(points) => (wire::Kind::Gauge, points.iter().map(gauge).collect()),
        Points::Counter(points) => (wire::Kind::Counter, points.iter().map(counter).collect()),
        Points::Histogram(points) => (wire::Kind::Histogram, points.iter().map(histogram).collect()),
    };
    wire::Family { name, help, kind: kind.into(), series }
}

fn labelled<T>(point: &Point<T>) -> wire::Series {
    wire::Series { labels: point.labels.iter().map(|it| label(it.key(), it.value())).collect(), ..Default::default() }
}

fn label(name: &str, value: impl ToString) -> wire::Label {
    wire::Label { name: name.to_owned(), value: value.to_string() }
}

fn histogram(point: &Point<Distribution>) -> wire::Histogram {
    let Distribution { bounds, counts, exponential, exemplars, sum } = &point.value;
    let edges = bounds.iter().copied().chain([f64::INFINITY]).zip(counts).enumerate();
    let classic = edges.scan(0, |total, (index, (upper_bound, count))| {
        *total += count;
        Some(wire::Bucket { cumulative_count: *total, upper_bound, exemplar: exemplars.get(&index).map(exemplar) })
    });
    let (spans, deltas) = native(exponential);
    wire::Histogram {
        count: counts.iter().sum(),
        sum: *sum,
        classic: classic.collect(),
        schema: SCALE,
        zero_threshold: ZERO_THRESHOLD,
        zero_count: exponential.zero_count,
        spans,
        deltas,
        created: Some(point.since.into()),
    }
}

fn native(histogram: &Exponential) -> (Vec<wire::Span>, Vec<i64>) {
    let (mut spans, mut deltas, mut next_index, mut previous) = (Vec::<wire::Span>::new(), Vec::new(), 0, 0);
    for (index, count) in histogram.sparse() {
        match spans.last_mut() {
            Some(span) if index == next_index => span.length += 1,
            _ => spans.push(wire::Span { offset: index - next_index, length: 1 }),
        }
        deltas.push(count.cast_signed() - previous);
        (next_index, previous) = (index + 1, count.cast_signed());
    }
    (spans, deltas)
}

fn exemplar(Exemplar { trace, span, value, at }: &Exemplar) -> wire::Exemplar {
    wire::Exemplar {
        labels: vec![label("trace_id", trace), label("span_id", span)],
        value: *value,
        time: Some((*at).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn native_buckets_are_spans_and_differences() {
        let mut histogram = Exponential::default();
        [0.5, 1.0, 1.01, 1.09, 2.0].into_iter().for_each(|value| histogram.record(value));
        let (spans, deltas) = native(&histogram);
        assert_eq!(Vec::from_iter(spans.iter().map(|it| (it.offset, it.length))), [(-8, 1), (7, 2), (6, 1)]);
        assert_eq!(deltas, [1, 0, 1, -1]);
    }
}
