//! What a replay found.

use std::time::Duration;

use cofferdam::Source;
use indicatif::HumanCount;
use serde::Serialize;

use super::fleet::Fleet;
use crate::{
    latency::{Latencies, Percentiles},
    report::{Document, Plot, Section},
    timeline::{Point, Timeline},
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
        ByLayer {
            l1: f(&self.l1),
            l2: f(&self.l2),
            database: f(&self.database),
            all: f(&self.all),
        }
    }
}

#[derive(Default)]
pub struct Tally {
    latencies: ByLayer<Latencies>,
    timeline: Timeline,
    pub elapsed: Duration,
}

impl Tally {
    pub fn record(&mut self, source: Source, sent: Duration, latency: Duration) {
        let layer = match source {
            Source::L1 => &mut self.latencies.l1,
            Source::L2 => &mut self.latencies.l2,
            _ => {
                self.timeline.query(sent);
                &mut self.latencies.database
            }
        };
        layer.record(latency);
        self.latencies.all.record(latency);
        self.timeline.request(sent, latency);
    }
}

#[derive(Serialize)]
pub struct Summary {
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
    timeline: Vec<Point>,
}

impl Summary {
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
            timeline: tally.timeline.points(tally.elapsed),
        }
    }

    pub fn document(&self) -> Document<'_> {
        let redis = if self.redis { "with" } else { "without" };
        let row = |label: &str, count: u64, latency: &Option<Percentiles>| {
            let share = 100.0 * count as f64 / self.requests as f64;
            let times = latency.as_ref().map(|times| [times.p50, times.p99, times.max]);
            let times = times.map_or_else(Default::default, |times| times.map(|time| format!("{time:.1}")));
            [
                [
                    label.into(),
                    HumanCount(count).to_string(),
                    format!("{share:.2}%"),
                ],
                times,
            ]
            .concat()
        };
        let section = Section {
            title: "Where the answers came from".into(),
            about: "The requests were sent in order, one at a time, to each instance in turn.".into(),
            head: ["", "count", "share", "p50 µs", "p99 µs", "max µs"]
                .map(String::from)
                .into(),
            rows: vec![
                row("Requests", self.requests, &self.latency_us.all),
                row("L1 hits", self.l1_hits, &self.latency_us.l1),
                row("L2 hits", self.l2_hits, &self.latency_us.l2),
                row(
                    "Database queries",
                    self.database_queries,
                    &self.latency_us.database,
                ),
            ],
            plot: Plot {
                lines: vec![("replay", Plot::BLUE, &self.timeline)],
                latency_of: "requests",
                attack: None,
            },
        };
        Document {
            title: "cofferdam replay",
            facts: vec![
                ("Distinct keys", HumanCount(self.distinct_keys).to_string()),
                ("Instances", format!("{}, {redis} Redis", self.instances)),
                ("L1 capacity", HumanCount(self.capacity).to_string()),
                ("Time", format!("{:.2} s", self.seconds)),
            ],
            sections: vec![section],
            notices: &[],
        }
    }
}
