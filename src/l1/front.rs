//! A table of moka's own entries, which can be read without writing to anything shared.

use std::{
    cell::Cell,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use arc_swap::ArcSwapOption;

use super::Entry;

/// One hit in this many goes on to moka, to keep its frequencies true.
const SAMPLE: u32 = 64;
const MAX_SETS: u64 = 1 << 20;

/// A key may sit in either slot of its set.
pub(super) struct Front<K, V>(Box<[[ArcSwapOption<Entry<K, V>>; 2]]>);

impl<K, V> Front<K, V> {
    pub fn new(entries: u64) -> Self {
        let sets = entries.min(MAX_SETS).next_power_of_two();
        Self((0..sets).map(|_| Default::default()).collect())
    }

    #[inline]
    fn set(&self, hash: u64) -> &[ArcSwapOption<Entry<K, V>>; 2] {
        &self.0[hash as usize & (self.0.len() - 1)]
    }

    #[inline]
    pub fn peek<T>(
        &self,
        hash: u64,
        is_it: impl Fn(&Entry<K, V>) -> bool,
        read: impl FnOnce(&Entry<K, V>) -> Option<T>,
    ) -> Option<T> {
        for slot in self.set(hash) {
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
        let set = self.set(hash);
        let holds =
            |slot: &ArcSwapOption<_>| slot.load().as_ref().is_some_and(|held| Arc::ptr_eq(held, entry));
        if !entry.is_hot() || set.iter().any(holds) {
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
        for slot in self.set(hash) {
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
