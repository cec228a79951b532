//! The events about trouble with one Redis. Each comes once, however many caches are on it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Redis, RedisError};
use crate::alarm::{Alarm, Throttle, Transition};

/// A master that is away for less than this is only being connected to.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Outage(Mutex<State>);

#[derive(Default)]
struct State {
    cut_off: Alarm,
    /// In a Cluster, some caches can be cut off while others are well.
    witnesses: Witness,
    blames_a_setting: bool,
    shard: Alarm,
    shard_away_since: Option<Instant>,
    gaps: Throttle,
}

/// Held by each cache that is cut off. The outage lasts until all are dropped.
pub(crate) type Witness = Arc<()>;

impl Redis {
    /// Notes that a cache could not read its change log.
    pub(crate) fn note_cut_off(&self, error: &RedisError) -> Witness {
        let mut state = self.0.outage.0.lock();
        // A changed password first shows as a closed connection, and it won't heal by itself.
        let is_setting = error.is_misconfiguration();
        if state.cut_off.note(true).is_some() || (is_setting && !state.blames_a_setting) {
            state.blames_a_setting = is_setting;
            tracing::warn!(
                parent: None, redis = ?self, %error,
                "cut off from Redis: reads go on from L1 and the database, within this process's share of \
                 the budget. Hits are marked stale, gates say \"maybe\", and invalidations wait"
            );
        }
        state.shard_away_since = None;
        state.witnesses.clone()
    }

    /// Notes that a cache has read its change log to the end.
    pub(crate) fn note_in_touch(&self) {
        let mut state = self.0.outage.0.lock();
        if Arc::strong_count(&state.witnesses) > 1 {
            return;
        }
        if state.cut_off.note(false).is_some() {
            tracing::info!(parent: None, redis = ?self, "Redis is back, and the invalidations missed have been applied");
        }
        let away = self.masters_away();
        state.shard_away_since = (away > 0).then(|| state.shard_away_since.unwrap_or_else(Instant::now));
        match state.shard.note(
            state
                .shard_away_since
                .is_some_and(|since| since.elapsed() >= GRACE),
        ) {
            Some(Transition::Began) => tracing::warn!(
                parent: None, redis = ?self, away,
                "a Redis master is away: its rows are read from the database, and their invalidations wait"
            ),
            Some(Transition::Ended) => {
                tracing::info!(parent: None, redis = ?self, "every Redis master is in reach again")
            }
            None => {}
        }
    }

    /// Notes that a cache's change log no longer held its place.
    pub(crate) fn note_gap(&self) {
        if self.0.outage.0.lock().gaps.allows() {
            tracing::warn!(
                parent: None, redis = ?self,
                "part of a change log was lost, as in a flush, an eviction or a failover: its cache drops \
                 L1, and rows reload within the budget. This is told once a minute at most"
            );
        }
    }
}
