//! A table of copies of moka's hot entries, which can be read without writing to anything shared.

use std::{
    cell::Cell,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwapOption;
use tokio::time::Instant;

/// One hit in this many goes on to moka, to keep its frequencies true.
pub(super) const SAMPLE: u32 = 64;
const MAX_SETS: u64 = 1 << 20;
const PAGE_SETS: usize = 256;

/// As much of an entry as a hit needs, which is about one cache line.
pub(crate) struct Hot<K, V> {
    pub(super) key: K,
    pub value: Option<Arc<V>>,
    pub loaded_at: Instant,
    pub(super) generation: u32,
    pub(super) hits: AtomicU32,
    /// Until this reading of the front's clock, a hit needs nothing else done.
    pub(super) settled: AtomicU64,
}

/// A key may sit in either slot of its set.
type Set<K, V> = [ArcSwapOption<Hot<K, V>>; 2];
/// Made when it is first needed, so that a cache with few hot keys is small.
type Page<K, V> = OnceLock<Box<[Set<K, V>; PAGE_SETS]>>;

pub(super) struct Front<K, V>(Arc<[Page<K, V>]>);

/// An entry's copy, which leaves the front when moka drops the entry. That costs an insertion
/// nothing, where an eviction listener would double it.
pub(super) struct Seat<K, V> {
    front: Front<K, V>,
    hash: u64,
    pub hot: Arc<Hot<K, V>>,
}

impl<K, V> Front<K, V> {
    pub fn new(entries: u64) -> Self {
        let pages = (entries.min(MAX_SETS) as usize / PAGE_SETS).next_power_of_two();
        Self((0..pages).map(|_| OnceLock::new()).collect())
    }

    #[inline]
    fn page(&self, hash: u64) -> &Page<K, V> {
        &self.0[(hash as usize / PAGE_SETS) & (self.0.len() - 1)]
    }

    #[inline]
    fn set(&self, hash: u64) -> Option<&Set<K, V>> {
        Some(&self.page(hash).get()?[hash as usize % PAGE_SETS])
    }

    #[inline]
    pub fn peek<T>(
        &self,
        hash: u64,
        is_it: impl Fn(&Hot<K, V>) -> bool,
        read: impl FnOnce(&Hot<K, V>) -> Option<T>,
    ) -> Option<T> {
        for slot in self.set(hash)? {
            if let Some(hot) = &*slot.load()
                && is_it(hot)
            {
                return read(hot);
            }
        }
        None
    }

    pub fn seat(&self, hash: u64, hot: Hot<K, V>) -> Seat<K, V> {
        Seat {
            front: Self(self.0.clone()),
            hash,
            hot: Arc::new(hot),
        }
    }

    pub fn remove(&self, hash: u64, is_it: impl Fn(&Hot<K, V>) -> bool) {
        for slot in self.set(hash).into_iter().flatten() {
            let held = slot.load();
            if held.as_deref().is_some_and(&is_it) {
                slot.compare_and_swap(&*held, None);
            }
        }
    }
}

impl<K, V> Seat<K, V> {
    /// Whether the front holds the copy too.
    pub fn is_taken(&self) -> bool {
        Arc::strong_count(&self.hot) > 1
    }

    /// Puts the copy in the place of the colder one of its set, if it has more hits.
    pub fn take(&self) {
        let page = self
            .front
            .page(self.hash)
            .get_or_init(|| Box::new(std::array::from_fn(|_| Set::default())));
        let set = &page[self.hash as usize % PAGE_SETS];
        let [first, second] = set
            .each_ref()
            .map(|slot| slot.load().as_ref().map_or(0, |hot| hot.hits.load(Relaxed)));
        // A colder entry gets in now and then, or one that was hot long ago would stay for good.
        if self.hot.hits.load(Relaxed) > first.min(second) || is_sampled() {
            set[usize::from(second < first)].store(Some(self.hot.clone()));
        }
    }
}

impl<K, V> Drop for Seat<K, V> {
    fn drop(&mut self) {
        self.front
            .remove(self.hash, |held| std::ptr::eq(held, &*self.hot));
    }
}

/// Whether this hit is one of those that go on to moka. It is pseudo-random rather than every
/// 64th, which a cyclic workload would turn into always the same key.
#[inline]
pub(crate) fn is_sampled() -> bool {
    thread_local!(static STATE: Cell<u32> = const { Cell::new(1) });
    let state = STATE.get().wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
    STATE.set(state);
    state < u32::MAX / SAMPLE
}
