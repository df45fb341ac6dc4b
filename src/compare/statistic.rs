//! One figure for many times.

use crate::lifecycle::time::Micros;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Statistic {
    #[value(alias = "median")]
    P50,
    P90,
    P99,
    Max,
    Mean,
}

impl Statistic {
    /// Over `count` startups, where those that have no time in `times` took none. Percentiles are by nearest rank.
    pub(super) fn of(self, mut times: Vec<Micros>, count: usize) -> Micros {
        let percent = match self {
            Self::P50 => 50,
            Self::P90 => 90,
            Self::P99 => 99,
            Self::Max => 100,
            Self::Mean => return Micros(times.into_iter().sum::<Micros>().0 / count.max(1) as i64),
        };
        times.sort_unstable();
        let longer = count - (count * percent).div_ceil(100);
        times.into_iter().nth_back(longer).unwrap_or_default()
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::P50 => "median",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::Max => "max",
            Self::Mean => "mean",
        }
    }
}
