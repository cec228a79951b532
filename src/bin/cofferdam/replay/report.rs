//! What a replay found.

use std::{fmt, time::Duration};

use cofferdam::Source;
use indicatif::HumanCount;
use serde::Serialize;

use crate::{
    fleet::Fleet,
    latency::{Latencies, Percentiles},
};

/// A figure for the answers of each layer, and for all. The gate gives none: every key has a row.
#[derive(Default, Serialize)]
struct ByLayer<T> {
    l1: T,
    l2: T,
    database: T,
    all: T,
}

impl<T> ByLayer<T> {
    fn map<U>(&self, f: impl Fn(&T) -> U) -> ByLayer<U> {
        ByLayer { l1: f(&self.l1), l2: f(&self.l2), database: f(&self.database), all: f(&self.all) }
    }
}

#[derive(Default)]
pub struct Tally {
    latencies: ByLayer<Latencies>,
    pub elapsed: Duration,
}

impl Tally {
    pub fn record(&mut self, source: Source, latency: Duration) {
        let layer = match source {
            Source::L1 => &mut self.latencies.l1,
            Source::L2 => &mut self.latencies.l2,
            _ => &mut self.latencies.database,
        };
        layer.record(latency);
        self.latencies.all.record(latency);
    }
}

#[derive(Serialize)]
pub struct Report {
    requests: u64,
    distinct_keys: u64,
    instances: u16,
    capacity: u64,
    redis: bool,
    l1_hits: u64,
    l2_hits: u64,
    /// Counted by the database, not by the cache. The scan that builds the gate is not one.
    database_queries: u64,
    seconds: f64,
    latency_us: ByLayer<Option<Percentiles>>,
}

impl Report {
    pub fn new(fleet: &Fleet, tally: &Tally) -> Self {
        Self {
            requests: tally.latencies.all.count(),
            distinct_keys: fleet.database.ids().len() as u64,
            instances: fleet.instances,
            capacity: fleet.capacity,
            redis: fleet.redis.is_some(),
            l1_hits: tally.latencies.l1.count(),
            l2_hits: tally.latencies.l2.count(),
            database_queries: fleet.database.queries(),
            seconds: tally.elapsed.as_secs_f64(),
            latency_us: tally.latencies.map(Latencies::percentiles),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let redis = if self.redis { "with" } else { "without" };
        writeln!(f, "Distinct keys  {}", HumanCount(self.distinct_keys))?;
        writeln!(f, "Instances      {}, {redis} Redis", self.instances)?;
        writeln!(f, "L1 capacity    {}", HumanCount(self.capacity))?;
        writeln!(f, "Time           {:.2} s\n", self.seconds)?;
        writeln!(
            f,
            "{:16} {:>13} {:>8} {:>10} {:>10} {:>10}",
            "", "count", "share", "p50 µs", "p99 µs", "max µs"
        )?;
        let latency = &self.latency_us;
        for (label, count, latency) in [
            ("Requests", self.requests, &latency.all),
            ("L1 hits", self.l1_hits, &latency.l1),
            ("L2 hits", self.l2_hits, &latency.l2),
            ("Database queries", self.database_queries, &latency.database),
        ] {
            let share = 100.0 * count as f64 / self.requests as f64;
            let count = HumanCount(count).to_string();
            write!(f, "{label:16} {count:>13} {share:>7.2}%")?;
            if let Some(Percentiles { p50, p99, max }) = latency {
                write!(f, " {p50:>10.1} {p99:>10.1} {max:>10.1}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
