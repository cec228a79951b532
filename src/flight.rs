//! Single flight: all the callers that miss on one key wait for one trip.

use std::{borrow::Borrow, sync::Arc};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::SetOnce;

const SHARDS: usize = 64;
/// About a million keys under way in all.
const SHARD_LIMIT: usize = 16 * 1024;

/// One trip to Redis and the loader, for one key. No caller owns it.
pub(crate) struct Flight<K, P, T> {
    pub key: K,
    pub hash: u64,
    pub state: P,
    pub outcome: SetOnce<T>,
}

impl<K, P, T> Flight<K, P, T> {
    /// Says whether it was still attached.
    pub fn detach_from(&self, shard: &mut Shard<K, P, T>) -> bool {
        shard.detach(self.hash, |other| std::ptr::eq(other, self))
    }
}

/// The flights under way.
///
/// A key's shard is also the lock that orders its stores in L1 against its invalidations: a flight
/// may store only while it is attached, and an invalidation detaches it.
pub(crate) struct Flights<K, P, T>(Box<[Locked<Shard<K, P, T>>]>);

type Locked<S> = CachePadded<Mutex<S>>;

pub(crate) struct Shard<K, P, T>(HashTable<Arc<Flight<K, P, T>>>);

impl<K, P, T> Flights<K, P, T> {
    pub fn new() -> Self {
        Self(
            (0..SHARDS)
                .map(|_| Mutex::new(Shard(HashTable::new())).into())
                .collect(),
        )
    }

    pub fn lock(&self, hash: u64) -> MutexGuard<'_, Shard<K, P, T>> {
        // A shard's own table uses the lowest and highest bits of the hash, so the shard is chosen by others.
        self.0[(hash >> 32) as usize % SHARDS].lock()
    }

    /// Detaches every flight, and runs `then` before another can start or store.
    pub fn detach_all(&self, then: impl FnOnce()) {
        let mut shards: Vec<_> = self.0.iter().map(|shard| shard.lock()).collect();
        let detached: Vec<_> = shards
            .iter_mut()
            .map(|shard| std::mem::take(&mut shard.0))
            .collect();
        then();
        drop(shards);
        drop(detached);
    }
}

impl<K, P, T> Shard<K, P, T> {
    pub fn find<Q>(&self, hash: u64, key: &Q) -> Option<&Arc<Flight<K, P, T>>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.0.find(hash, |flight| flight.key.borrow() == key)
    }

    /// `None` if too many are under way.
    pub fn start(&mut self, hash: u64, key: K, state: P) -> Option<Arc<Flight<K, P, T>>> {
        if self.0.len() >= SHARD_LIMIT {
            return None;
        }
        let flight = Arc::new(Flight {
            key,
            hash,
            state,
            outcome: SetOnce::new(),
        });
        self.0.insert_unique(hash, flight.clone(), |flight| flight.hash);
        Some(flight)
    }

    /// Detaches the flight that `is_it`, and says whether there was one.
    pub fn detach(&mut self, hash: u64, is_it: impl Fn(&Flight<K, P, T>) -> bool) -> bool {
        self.0
            .find_entry(hash, |flight| is_it(flight))
            .map(|entry| entry.remove())
            .is_ok()
    }
}
