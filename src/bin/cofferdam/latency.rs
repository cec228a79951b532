//! Latencies, kept in constant memory.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

/// In nanoseconds.
pub struct Latencies(Histogram<u64>);

/// In microseconds.
#[derive(Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self::with_digits(3)
    }
}

impl Latencies {
    pub fn with_digits(digits: u8) -> Self {
        let hour = 3_600_000_000_000;
        Self(Histogram::new_with_max(hour, digits).expect("the bounds are valid"))
    }

    pub fn record(&mut self, latency: Duration) {
        let nanoseconds = latency.as_nanos().try_into().unwrap_or(u64::MAX);
        self.0.saturating_record(nanoseconds);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("both have the same bounds");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        (!self.0.is_empty()).then(|| Percentiles {
            p50: at(0.5),
            p99: at(0.99),
            max: at(1.0),
        })
    }
}
