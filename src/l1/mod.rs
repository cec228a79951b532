//! L1: rows in this process. moka decides what stays; the [front](front) serves what is hot.
//!
//! Calls that take a hash, other than [`L1::peek`], are made under that key's lock.

mod clock;
mod entry;
mod front;
#[cfg(test)]
mod tests;

use std::{
    borrow::Borrow,
    cmp::Reverse,
    hash::{BuildHasher, Hash},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

pub(crate) use entry::Entry;
pub(crate) use front::{Hot, is_sampled};
use tokio::time::Instant;

use self::{
    clock::Clock,
    front::{Front, SAMPLE},
};

use crate::{Key, Value, row::Row};

pub(crate) type Weigher<K, V> = Box<dyn Fn(&K, &V) -> usize + Send + Sync>;

type Store<K, V> = moka::sync::Cache<u64, Arc<Entry<K, V>>, foldhash::fast::RandomState>;

/// What an entry costs beside its key and value.
const ENTRY_BYTES: usize = 256;

pub(crate) enum Bound<K, V> {
    Entries(u64),
    Bytes(u64, Weigher<K, V>),
}

pub(crate) struct L1<K, V> {
    hasher: foldhash::quality::RandomState,
    front: Front<K, V>,
    clock: Clock,
    /// By the key's hash: the entry holds the key, and two keys that collide only evict each other.
    store: Option<Store<K, V>>,
    /// Entries of an earlier generation have been cleared.
    generation: AtomicU32,
}

impl<K: Key, V: Value> L1<K, V> {
    pub fn new(bound: Bound<K, V>, has_redis: bool) -> Self {
        let builder = moka::sync::Cache::<u64, Arc<Entry<K, V>>>::builder();
        let (capacity, entries, builder) = match bound {
            Bound::Entries(entries) => (entries, entries, builder),
            Bound::Bytes(bytes, weigh) => {
                let builder = builder.weigher(move |_, entry| {
                    let size = entry
                        .row
                        .value
                        .as_ref()
                        .map_or(0, |value| weigh(&entry.key, value));
                    size.saturating_add(ENTRY_BYTES).try_into().unwrap_or(u32::MAX)
                });
                (bytes, bytes / ENTRY_BYTES as u64, builder)
            }
        };
        Self {
            hasher: Default::default(),
            front: Front::new(entries),
            clock: Clock::new(has_redis),
            store: (capacity > 0).then(|| {
                builder
                    .max_capacity(capacity)
                    .build_with_hasher(Default::default())
            }),
            generation: AtomicU32::new(0),
        }
    }

    #[inline]
    pub fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Reads the key's entry if the front has it and it is settled. Takes no lock, and leaves moka alone.
    #[inline]
    pub fn peek<Q, T>(&self, key: &Q, read: impl FnOnce(&Hot<K, V>) -> T) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.front.peek(
            self.hash(key),
            |hot| hot.key.borrow() == key && self.is_uncleared(hot.generation),
            |hot| (self.clock.now() < hot.settled.load(Ordering::Relaxed)).then(|| read(hot)),
        )
    }

    pub fn get<Q>(&self, hash: u64, key: &Q) -> Option<Arc<Entry<K, V>>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let entry = self.store.as_ref()?.get(&hash);
        let entry = entry.filter(|entry| entry.key.borrow() == key && self.is_uncleared(entry.generation))?;
        self.note_hit(hash, &entry);
        Some(entry)
    }

    /// Brings the entry to the front once it has proved hot.
    fn note_hit(&self, hash: u64, entry: &Entry<K, V>) {
        let seated = entry.seat.get().filter(|seat| seat.is_taken());
        let is_sample =
            seated.is_some_and(|seat| self.clock.now() < seat.hot.settled.load(Ordering::Relaxed));
        entry.add_hits(if is_sample { SAMPLE } else { 1 });
        if !entry.is_hot() {
            return;
        }
        let seat = entry.seat.get_or_init(|| {
            let (key, value, loaded_at) = (
                entry.key.clone(),
                entry.row.value.clone(),
                entry.row.life.loaded_at,
            );
            let hot = Hot {
                key,
                value,
                loaded_at,
                generation: entry.generation,
                hits: 0.into(),
                settled: 0.into(),
            };
            self.front.seat(hash, hot)
        });
        seat.hot.hits.store(entry.hits(), Ordering::Relaxed);
        if !is_sample {
            seat.hot
                .settled
                .store(self.clock.before(entry.settled()), Ordering::Relaxed);
        }
        if seated.is_none() {
            seat.take();
        }
    }

    pub fn insert(&self, hash: u64, key: &K, row: &Row<V>, hits: u32) {
        if let Some(store) = &self.store {
            let generation = self.generation.load(Ordering::Relaxed);
            store.insert(
                hash,
                Arc::new(Entry::new(key.clone(), row.clone(), generation, hits)),
            );
            self.unseat(hash, key);
        }
    }

    pub fn remove(&self, hash: u64, key: &K) {
        if let Some(store) = &self.store {
            store.invalidate(&hash);
            self.unseat(hash, key);
        }
    }

    /// Removes the key's row only if it is the one that was loaded at that moment.
    pub fn remove_if_loaded_at(&self, hash: u64, key: &K, loaded_at: Instant) {
        if self
            .get(hash, key)
            .is_some_and(|entry| entry.row.life.loaded_at == loaded_at)
        {
            self.remove(hash, key);
        }
    }

    /// Whether it may hold the key. That does not count as a read, and takes no lock.
    pub fn may_hold(&self, key: &K) -> bool {
        self.store
            .as_ref()
            .is_some_and(|store| store.contains_key(&self.hash(key)))
    }

    /// moka drops an entry some time after it is gone, which is too late for one that is outdated.
    fn unseat(&self, hash: u64, key: &K) {
        self.front.remove(hash, |hot| hot.key == *key);
    }

    /// Called under every key's lock.
    pub fn clear(&self) {
        self.generation.fetch_add(1, Ordering::Release);
        if let Some(store) = &self.store {
            store.invalidate_all();
        }
    }

    pub fn len(&self) -> u64 {
        self.store.as_ref().map_or(0, |store| {
            store.run_pending_tasks();
            store.entry_count()
        })
    }

    pub fn hottest(&self, count: usize) -> Vec<(K, u64)> {
        let entries = self
            .store
            .iter()
            .flatten()
            .map(|(_, entry)| (entry.hits(), entry));
        let mut hot: Vec<_> = entries.filter(|(hits, _)| *hits > 0).collect();
        hot.sort_unstable_by_key(|(hits, _)| Reverse(*hits));
        hot.iter()
            .take(count)
            .map(|(hits, entry)| (entry.key.clone(), u64::from(*hits)))
            .collect()
    }

    #[inline]
    fn is_uncleared(&self, generation: u32) -> bool {
        generation == self.generation.load(Ordering::Acquire)
    }
}
