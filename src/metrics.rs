//! Copies a cache's `Stats` and `Health` to the metrics crate once a second, so that reads pay nothing.
//!
//! No handle is kept, and each round describes its metrics anew: a recorder may be installed at any time.

use std::time::{Duration, Instant};

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

use crate::{GateState, Health, RedisState, Stats, stats::Event};

const EVERY: Duration = Duration::from_secs(1);
const LONGEST_SKIP: Duration = Duration::from_secs(3600);
const LOAD_DURATION: &str = "cofferdam_load_duration_seconds";

pub(crate) fn record_load(cache: &str, took: Duration) {
    histogram!(LOAD_DURATION, "cache" => cache.to_owned()).record(took);
}

pub(crate) struct Publisher {
    cache: Label,
    look: Box<dyn Fn() -> (Stats, Health) + Send>,
    published: Stats,
}

impl Publisher {
    pub fn new(cache: &str, look: impl Fn() -> (Stats, Health) + Send + 'static) -> Self {
        Self {
            cache: Label::new("cache", cache.to_owned()),
            look: Box::new(look),
            published: Stats::default(),
        }
    }

    /// Publishes until `work` ends, and then once more.
    pub async fn during(mut self, work: impl Future<Output = ()>) {
        let (mut work, mut pause) = (std::pin::pin!(work), EVERY);
        self.publish(true);
        loop {
            let (began, before) = (Instant::now(), self.published);
            if tokio::time::timeout(pause, &mut work).await.is_ok() {
                break;
            }
            self.publish(true);
            // A test that skips a month on tokio's paused clock must not pay for millions of rounds.
            let is_skipping = began.elapsed() < pause / 2 && self.published == before;
            pause = if is_skipping {
                LONGEST_SKIP.min(pause * 2)
            } else {
                EVERY
            };
        }
        self.publish(false);
    }

    fn publish(&mut self, is_open: bool) {
        let (stats, health) = (self.look)();
        describe_histogram!(
            LOAD_DURATION,
            Unit::Seconds,
            "How long loader calls took, failed ones too."
        );
        // As increments, so that caches of one name add up.
        for ((event, field, help, count), (.., before)) in stats.each().zip(self.published.each()) {
            let source = source_of(event).map(|source| Label::new("source", source));
            let (name, help) = match source {
                Some(_) => ("answers", "Answers, by where they came from."),
                None => (field, help),
            };
            let name = format!("cofferdam_{name}_total");
            describe_counter!(name.clone(), help);
            counter!(name, self.labels(source)).increment(count.saturating_sub(before));
        }
        self.published = stats;
        for (name, state, value, help) in gauges(&health) {
            let name = format!("cofferdam_{name}");
            describe_gauge!(name.clone(), help);
            // A recorder keeps the last value, and a closed cache must not keep an alert firing.
            gauge!(name, self.labels(state)).set(if is_open { value } else { 0.0 });
        }
    }

    fn labels(&self, other: Option<Label>) -> Vec<Label> {
        std::iter::once(self.cache.clone()).chain(other).collect()
    }
}

fn source_of(event: Event) -> Option<&'static str> {
    match event {
        Event::L1Hit => Some("l1"),
        Event::GateRejection => Some("gate"),
        Event::L2Hit => Some("l2"),
        Event::Loaded => Some("loader"),
        _ => None,
    }
}

/// Its name, its `state` label, its value and its description.
type Gauge = (&'static str, Option<Label>, f64, &'static str);

/// What a cache was built without has no gauges.
#[rustfmt::skip]
fn gauges(health: &Health) -> Vec<Gauge> {
    let mut gauges = vec![
        ("overloaded", None, health.overloaded.into(), "1 while misses outrun the budget, and the excess is refused."),
        ("running_loads", None, health.running_loads as f64, "Loader calls under way on this cache's budget."),
        ("waiting_loads", None, health.waiting_loads as f64, "Loader calls waiting for this cache's budget."),
        ("local_entries", None, health.local_entries as f64, "Entries in L1."),
    ];
    if let Some(size) = health.fleet_size {
        gauges.push(("fleet_processes", None, size.into(), "The processes that share the rate limit."));
    }
    if health.redis != RedisState::Unused {
        let states = [(RedisState::Connected, "connected"), (RedisState::CutOff, "cut_off")];
        gauges.extend(one_of(states, health.redis, "redis_state", "1 for the state that the link to Redis is in."));
        gauges.extend([
            ("redis_masters_away", None, health.masters_away as f64, "Redis masters with no connection."),
            ("log_lag_seconds", None, health.log_lag.as_secs_f64(), "The time since the change log's end was seen."),
            ("pending_invalidations", None, health.pending_invalidations as f64, "Invalidations that Redis has yet to acknowledge."),
        ]);
    }
    if health.gate != GateState::Unused {
        let states = [(GateState::Building, "building"), (GateState::Trusted, "trusted"), (GateState::InDoubt, "in_doubt")];
        gauges.extend(one_of(states, health.gate, "gate_state", "1 for the state that the gate is in."));
        gauges.extend([
            ("gate_scan_failing", None, health.gate_error.is_some().into(), "1 from a failed scan of `known_keys` until the gate is replaced."),
            ("gate_fill_ratio", None, health.gate_fill, "The gate's keys as a share of those that it was sized for."),
            ("gate_false_positive_ratio", None, health.gate_false_positive_rate, "The share of absent ids expected to pass the gate."),
            ("gate_size_bytes", None, health.gate_bytes as f64, "The gate's size."),
        ]);
    }
    gauges
}

fn one_of<S: PartialEq, const N: usize>(
    states: [(S, &'static str); N],
    current: S,
    name: &'static str,
    help: &'static str,
) -> [Gauge; N] {
    states.map(|(state, label)| {
        (
            name,
            Some(Label::new("state", label)),
            (state == current).into(),
            help,
        )
    })
}
