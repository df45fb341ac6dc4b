//! Buckets whose edges grow by a fixed factor: Prometheus's native histograms, and OTLP's exponential ones.

use std::collections::BTreeMap;

/// Eight buckets to a doubling, so each is 9% wider than the last. Prometheus calls this the schema.
pub const SCALE: i32 = 3;
/// No time is known more exactly. With it, a day takes 211 buckets at most.
pub const ZERO_THRESHOLD: f64 = 1.0 / 1024.0;

#[derive(Clone, Default)]
pub struct Exponential {
    pub zero_count: u64,
    /// By Prometheus's index: that of a bucket's upper edge, which is inclusive.
    counts: BTreeMap<i32, u64>,
}

impl Exponential {
    pub fn record(&mut self, value: f64) {
        if value > ZERO_THRESHOLD {
            *self.counts.entry((value.log2() * f64::from(1 << SCALE)).ceil() as i32).or_default() += 1;
        } else {
            self.zero_count += 1;
        }
    }

    /// The first index in use, and every count from there to the last.
    pub fn dense(&self) -> (i32, Vec<u64>) {
        let Some((&first, &last)) = self.counts.keys().next().zip(self.counts.keys().next_back()) else {
            return (0, Vec::new());
        };
        (first, (first..=last).map(|index| self.counts.get(&index).copied().unwrap_or(0)).collect())
    }

    /// The buckets that are not empty.
    pub fn sparse(&self) -> impl Iterator<Item = (i32, u64)> {
        self.counts.iter().map(|(index, count)| (*index, *count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upper_edge_belongs_to_its_bucket() {
        let mut histogram = Exponential::default();
        [0.0, ZERO_THRESHOLD, 0.5, 1.0, 1.01, 1.09, 2.0].into_iter().for_each(|value| histogram.record(value));
        assert_eq!(
            (histogram.zero_count, Vec::from_iter(histogram.sparse())),
            (2, vec![(-8, 1), (0, 1), (1, 2), (8, 1)])
        );
        assert_eq!(histogram.dense(), (-8, vec![1, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 1]));
    }
}
