//! The store behind the facade. It is our own because no published recorder keeps exemplars, and
//! prometheus-client, which does, will not hand them back for OTLP.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Label, Metadata, Recorder, SharedString, Unit};

use super::catalog;
use super::exponential::Exponential;
use super::troubles::Troubles;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::{StepId, TraceId};
use crate::system::clock;
use crate::system::sync::lock;

thread_local! {
    /// The facade passes a histogram nothing but a number, so the span that it measures goes round it.
    static MEASURED_SPAN: Cell<Option<(TraceId, StepId)>> = const { Cell::new(None) };
}

/// Records `value`, with `span` as its exemplar.
pub fn observe(histogram: &Histogram, value: f64, span: Option<(TraceId, StepId)>) {
    MEASURED_SPAN.set(span);
    histogram.record(value);
    MEASURED_SPAN.set(None);
}

#[derive(Default)]
pub struct Store {
    /// Whether histograms go out with exponential buckets, and few series at zero.
    pub native: bool,
    pub troubles: Mutex<Troubles>,
    descriptions: Mutex<BTreeMap<String, (Option<Unit>, SharedString)>>,
    counters: Table<AtomicU64>,
    /// The facade keeps a gauge as the bits of an `f64`.
    gauges: Table<AtomicU64>,
    histograms: Table<Buckets>,
}

/// Series by name and labels, each with the time of its creation.
struct Table<T>(Mutex<BTreeMap<Key, (Time, Arc<T>)>>);

struct Buckets(Mutex<Distribution>);

/// One metric at one moment, in base units.
pub struct Family {
    pub name: String,
    pub help: String,
    pub unit: Option<Unit>,
    pub points: Points,
}

pub enum Points {
    Counter(Vec<Point<f64>>),
    Gauge(Vec<Point<f64>>),
    Histogram(Vec<Point<Distribution>>),
}

pub struct Point<T> {
    pub labels: Vec<Label>,
    pub since: Time,
    pub value: T,
}

#[derive(Clone)]
pub struct Distribution {
    /// Inclusive upper bounds.
    pub bounds: &'static [f64],
    /// Not cumulative, and one more than there are bounds.
    pub counts: Vec<u64>,
    pub exponential: Exponential,
    /// The latest in each bucket, by its index.
    pub exemplars: BTreeMap<usize, Exemplar>,
    pub sum: f64,
}

#[derive(Clone, Copy)]
pub struct Exemplar {
    pub trace: TraceId,
    pub span: StepId,
    pub value: f64,
    /// When it was recorded: Prometheus refuses exemplars that are out of order.
    pub at: Time,
}

impl Store {
    pub fn new(native: bool) -> Self {
        Self { native, ..Self::default() }
    }

    /// Every metric that has a series, by name.
    pub fn snapshot(&self) -> Vec<Family> {
        let counters = self.counters.read(|count| count.load(Relaxed) as f64, Points::Counter);
        let gauges = self.gauges.read(|bits| f64::from_bits(bits.load(Relaxed)), Points::Gauge);
        let histograms = self.histograms.read(|buckets| lock(&buckets.0).clone(), Points::Histogram);
        let troubles = lock(&self.troubles).read(clock::now());
        let mut by_name: BTreeMap<_, _> = [counters, gauges, histograms, troubles].into_iter().flatten().collect();
        by_name.retain(|name, points| match points {
            Points::Counter(points) | Points::Gauge(points) if self.native && catalog::SPARSE.contains(&&**name) => {
                points.retain(|point| point.value != 0.0);
                !points.is_empty()
            }
            _ => true,
        });
        by_name.into_iter().map(|(name, points)| self.family(name, points)).collect()
    }

    fn family(&self, name: String, mut points: Points) -> Family {
        let (mut unit, help) = lock(&self.descriptions).get(&name).cloned().unwrap_or_default();
        // The facade's counters are whole numbers, so time is counted in microseconds.
        if let (Some(Unit::Microseconds), Points::Counter(points)) = (unit, &mut points) {
            points.iter_mut().for_each(|point| point.value /= 1e6);
            unit = Some(Unit::Seconds);
        }
        Family { name, help: help.to_string(), unit, points }
    }

    fn describe(&self, name: &KeyName, unit: Option<Unit>, help: SharedString) {
        lock(&self.descriptions).insert(name.as_str().to_owned(), (unit, help));
    }
}

impl Recorder for Store {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(&name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(&name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(&name, unit, help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.counters.series(key, AtomicU64::default))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.gauges.series(key, AtomicU64::default))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.histograms.series(key, || Buckets::new(catalog::buckets(key.name()))))
    }
}

impl<T> Table<T> {
    fn series(&self, key: &Key, new: impl FnOnce() -> T) -> Arc<T> {
        lock(&self.0).entry(key.clone()).or_insert_with(|| (clock::now(), Arc::new(new()))).1.clone()
    }

    fn read<V>(&self, value: impl Fn(&T) -> V, kind: fn(Vec<Point<V>>) -> Points) -> Vec<(String, Points)> {
        let mut by_name = BTreeMap::<String, Vec<_>>::new();
        for (key, (since, series)) in lock(&self.0).iter() {
            let point = Point { labels: key.labels().cloned().collect(), since: *since, value: value(series) };
            by_name.entry(key.name().to_owned()).or_default().push(point);
        }
        by_name.into_iter().map(|(name, points)| (name, kind(points))).collect()
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl Buckets {
    fn new(bounds: &'static [f64]) -> Self {
        Self(Mutex::new(Distribution {
            bounds,
            counts: vec![0; bounds.len() + 1],
            exponential: Exponential::default(),
            exemplars: BTreeMap::new(),
            sum: 0.0,
        }))
    }
}

impl HistogramFn for Buckets {
    fn record(&self, value: f64) {
        let mut distribution = lock(&self.0);
        let bucket = distribution.bounds.partition_point(|bound| *bound < value);
        distribution.counts[bucket] += 1;
        distribution.exponential.record(value);
        distribution.sum += value;
        if let Some((trace, span)) = MEASURED_SPAN.get() {
            distribution.exemplars.insert(bucket, Exemplar { trace, span, value, at: clock::now() });
        }
    }
}
