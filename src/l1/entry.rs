use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::front::Seat;
use crate::{clock::micros, row::Row};

/// An entry with this many hits is hot: its refresh goes ahead of ordinary misses.
const HOT: u32 = 4;

pub(crate) struct Entry<K, V> {
    pub key: K,
    pub row: Row<V>,
    pub(super) generation: u32,
    pub(super) seat: OnceLock<Seat<K, V>>,
    /// An estimate: only a sample of the hits in the front is counted.
    hits: AtomicU32,
    /// Microseconds after its load, before which no other refresh may start.
    next_refresh: AtomicU64,
}

impl<K, V> Entry<K, V> {
    pub(super) fn new(key: K, row: Row<V>, generation: u32, hits: u32) -> Self {
        Self {
            key,
            row,
            generation,
            seat: OnceLock::new(),
            hits: hits.into(),
            next_refresh: 0.into(),
        }
    }

    pub fn hits(&self) -> u32 {
        self.hits.load(Relaxed)
    }

    pub(super) fn add_hits(&self, hits: u32) {
        self.hits.store(self.hits().saturating_add(hits), Relaxed);
    }

    pub fn is_hot(&self) -> bool {
        self.hits() >= HOT
    }

    /// Until then it is fresh, and a hit starts no refresh.
    pub(super) fn settled(&self) -> Instant {
        self.next_refresh()
            .max(self.row.life.refresh_at)
            .min(self.row.life.fresh_until)
    }

    pub fn may_refresh(&self, now: Instant) -> bool {
        now >= self.next_refresh()
    }

    fn next_refresh(&self) -> Instant {
        self.row.life.loaded_at + Duration::from_micros(self.next_refresh.load(Relaxed))
    }

    /// Spaces out the attempts, so that a failing loader is not called for every hit.
    pub fn note_refresh(&self, now: Instant) {
        let life = &self.row.life;
        let pause = ((life.fresh_until - life.refresh_at) / 4)
            .clamp(Duration::from_millis(50), Duration::from_secs(1));
        self.next_refresh
            .store(micros(now + pause - life.loaded_at), Relaxed);
    }
}
