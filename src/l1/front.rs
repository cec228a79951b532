//! A table of moka's own entries, which can be read without writing to anything shared.

use std::{
    cell::Cell,
    sync::{Arc, OnceLock, atomic::Ordering::SeqCst},
};

use arc_swap::ArcSwapOption;

use super::Entry;

/// One hit in this many goes on to moka, to keep its frequencies true.
const SAMPLE: u32 = 64;
const MAX_SETS: u64 = 1 << 20;
const PAGE_SETS: usize = 256;

/// A key may sit in either slot of its set.
type Set<K, V> = [ArcSwapOption<Entry<K, V>>; 2];
/// Made when it is first needed, so that a cache with few hot keys is small.
type Page<K, V> = OnceLock<Box<[Set<K, V>; PAGE_SETS]>>;

pub(super) struct Front<K, V>(Box<[Page<K, V>]>);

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
        is_it: impl Fn(&Entry<K, V>) -> bool,
        read: impl FnOnce(&Entry<K, V>) -> Option<T>,
    ) -> Option<T> {
        for slot in self.set(hash)? {
            if let Some(entry) = &*slot.load()
                && is_it(entry)
            {
                if is_sampled() {
                    entry.add_hits(SAMPLE - 1);
                    return None;
                }
                return read(entry);
            }
        }
        None
    }

    /// Notes a hit in moka, and brings the entry here once it has proved hot.
    pub fn admit(&self, hash: u64, entry: &Arc<Entry<K, V>>) {
        entry.add_hits(1);
        if !entry.is_hot() {
            return;
        }
        let page = self.page(hash).get_or_init(|| Box::new(std::array::from_fn(|_| Set::default())));
        let set = &page[hash as usize % PAGE_SETS];
        let holds =
            |slot: &ArcSwapOption<_>| slot.load().as_ref().is_some_and(|held| Arc::ptr_eq(held, entry));
        if set.iter().any(holds) {
            return;
        }
        let heat = |slot: &ArcSwapOption<Entry<K, V>>| slot.load().as_ref().map_or(0, |held| held.hits());
        let (first, second) = (heat(&set[0]), heat(&set[1]));
        // A colder entry gets in now and then, or one that was hot long ago would stay for good.
        if entry.hits() > first.min(second) || is_sampled() {
            set[usize::from(second < first)].store(Some(entry.clone()));
            if entry.evicted.load(SeqCst) {
                self.evict(hash, entry);
            }
        }
    }

    /// Takes no lock, since moka calls it from inside calls that hold one.
    pub fn evict(&self, hash: u64, entry: &Entry<K, V>) {
        entry.evicted.store(true, SeqCst);
        self.remove(hash, |held| std::ptr::eq(held, entry));
    }

    pub fn remove(&self, hash: u64, is_it: impl Fn(&Entry<K, V>) -> bool) {
        for slot in self.set(hash).into_iter().flatten() {
            let held = slot.load();
            if held.as_deref().is_some_and(&is_it) {
                slot.compare_and_swap(&*held, None);
            }
        }
    }
}

/// Pseudo-random rather than every 64th, which a cyclic workload would turn into always the same key.
#[inline]
fn is_sampled() -> bool {
    thread_local!(static STATE: Cell<u32> = const { Cell::new(1) });
    let state = STATE.get().wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
    STATE.set(state);
    state < u32::MAX / SAMPLE
}
