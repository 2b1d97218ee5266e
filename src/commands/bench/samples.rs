use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// Every timing that was taken. None is dropped as a warm-up or an outlier.
#[derive(Default, Serialize, Deserialize)]
pub struct Samples {
    milliseconds: Vec<f64>,
    failures: usize,
}

/// Stockade's samples and its baseline's, taken in alternation.
#[derive(Default)]
pub struct Pair {
    pub stockade: Samples,
    pub baseline: Samples,
}

#[derive(Serialize)]
pub struct Summary {
    pub runs: usize,
    pub failures: usize,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
}

impl Samples {
    pub fn add(&mut self, began: Instant, failures: usize) {
        self.record(began.elapsed());
        self.failures += failures;
    }

    pub fn record(&mut self, time: Duration) {
        self.milliseconds.push(time.as_secs_f64() * 1000.0);
    }

    pub fn extend(&mut self, more: Self) {
        self.milliseconds.extend(more.milliseconds);
        self.failures += more.failures;
    }

    /// Percentiles by nearest rank.
    pub fn summary(mut self) -> Option<Summary> {
        self.milliseconds.sort_by(f64::total_cmp);
        let runs = self.milliseconds.len();
        let at = |percent: usize| self.milliseconds.get((runs * percent).div_ceil(100).checked_sub(1)?).copied();
        Some(Summary { runs, failures: self.failures, p50_ms: at(50)?, p95_ms: at(95)?, p99_ms: at(99)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let summary =
            Samples { milliseconds: (1..=200).rev().map(f64::from).collect(), failures: 0 }.summary().unwrap();
        assert_eq!([summary.p50_ms, summary.p95_ms, summary.p99_ms], [100.0, 190.0, 198.0]);
        assert!(Samples::default().summary().is_none());
    }
}
