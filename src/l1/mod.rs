//! L1: rows in this process. moka decides what stays; the [front](front) serves what is hot.
//!
//! Calls that take a hash, other than [`L1::peek`], are made under that key's lock.

mod entry;
mod front;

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
use front::Front;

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
    front: Arc<Front<K, V>>,
    /// By the key's hash: the entry holds the key, and two keys that collide only evict each other.
    store: Option<Store<K, V>>,
    /// Entries of an earlier generation have been cleared.
    generation: AtomicU32,
}

impl<K: Key, V: Value> L1<K, V> {
    pub fn new(bound: Bound<K, V>) -> Self {
        let builder = moka::sync::Cache::<u64, Arc<Entry<K, V>>>::builder();
        let (capacity, entries, builder) = match bound {
            Bound::Entries(entries) => (entries, entries, builder),
            Bound::Bytes(bytes, weigh) => {
                let builder = builder.weigher(move |_, entry| {
                    let size = entry.row.value.as_ref().map_or(0, |value| weigh(&entry.key, value));
                    size.saturating_add(ENTRY_BYTES).try_into().unwrap_or(u32::MAX)
                });
                (bytes, bytes / ENTRY_BYTES as u64, builder)
            }
        };
        let front = Arc::new(Front::new(entries));
        let evicting = front.clone();
        let builder = builder
            .max_capacity(capacity)
            .eviction_listener(move |hash, entry, _| evicting.evict(*hash, &entry));
        let store = (capacity > 0).then(|| builder.build_with_hasher(Default::default()));
        Self { hasher: Default::default(), front, store, generation: AtomicU32::new(0) }
    }

    #[inline]
    pub fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Reads the key's entry if the front has it. Takes no lock, and leaves moka alone.
    #[inline]
    pub fn peek<Q, T>(&self, hash: u64, key: &Q, read: impl FnOnce(&Entry<K, V>) -> Option<T>) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.front.peek(hash, |entry| self.holds(entry, key), read)
    }

    pub fn get<Q>(&self, hash: u64, key: &Q) -> Option<Arc<Entry<K, V>>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let entry = self.store.as_ref()?.get(&hash).filter(|entry| self.holds(entry, key))?;
        self.front.admit(hash, &entry);
        Some(entry)
    }

    pub fn insert(&self, hash: u64, key: &K, row: &Row<V>, hits: u32) {
        if let Some(store) = &self.store {
            let generation = self.generation.load(Ordering::Relaxed);
            store.insert(hash, Arc::new(Entry::new(key.clone(), row.clone(), generation, hits)));
        }
    }

    pub fn remove(&self, hash: u64, key: &K) {
        if let Some(store) = &self.store {
            store.invalidate(&hash);
            // moka may be halfway through evicting it, with the listener still to be called.
            self.front.remove(hash, |entry| entry.key == *key);
        }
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
        let entries = self.store.iter().flatten().map(|(_, entry)| (entry.hits(), entry));
        let mut hot: Vec<_> = entries.filter(|(hits, _)| *hits > 0).collect();
        hot.sort_unstable_by_key(|(hits, _)| Reverse(*hits));
        hot.iter().take(count).map(|(hits, entry)| (entry.key.clone(), u64::from(*hits))).collect()
    }

    #[inline]
    fn holds<Q>(&self, entry: &Entry<K, V>, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        entry.key.borrow() == key && entry.generation == self.generation.load(Ordering::Acquire)
    }
}
