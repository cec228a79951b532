//! The gate: a Bloom filter of the keys that exist, so that absent ids go no further.
//!
//! It says "absent" only while it is trusted. A new filter is drafted aside, takes in the keys that
//! are announced meanwhile, and replaces the old one in one step.

mod filter;
mod scan;
mod seed;
mod share;

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use filter::Filter;
use parking_lot::Mutex;
pub use scan::KnownKeys;
pub(crate) use scan::{KeySource, Sizing};
use seed::Seed;
pub(crate) use share::Offer;
#[cfg(feature = "cli")]
pub(crate) use share::chunk_key;
use tokio::time::Instant;

use crate::{Key, error::Result, key};

pub(crate) struct Gate<K> {
    source: KeySource<K>,
    pub sizing: Sizing,
    built: ArcSwapOption<Built>,
    /// The times that keys may have arrived unseen.
    doubts: AtomicU64,
    /// The draft's seed, and the hashes announced since it began.
    aside: Mutex<Option<(Seed, HashSet<u64>)>>,
}

pub(crate) struct Built {
    pub filter: Filter,
    pub scan: Scanned,
    /// The gate's doubts when its draft began.
    doubts: u64,
}

/// The scan that a filter comes from, in this process or another.
#[derive(Clone, Copy)]
pub(crate) struct Scanned {
    pub ended: Instant,
    pub took: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Maybe,
    /// Not in a filter that may be behind.
    Unlikely,
    Absent,
}

pub(crate) struct Draft<'a, K> {
    gate: &'a Gate<K>,
    doubts: u64,
}

impl<K: Key> Gate<K> {
    pub fn new(source: KeySource<K>, sizing: Sizing) -> Self {
        Self {
            source,
            sizing,
            built: ArcSwapOption::empty(),
            doubts: 0.into(),
            aside: Mutex::new(None),
        }
    }

    /// `is_current` says whether this process is up to date with the others' announcements.
    #[inline]
    pub fn check(&self, key: &K, is_current: bool) -> Verdict {
        match &*self.built.load() {
            Some(built)
                if hash_of(key, built.filter.seed).is_some_and(|hash| !built.filter.contains(hash)) =>
            {
                if is_current && self.trusts(built) {
                    Verdict::Absent
                } else {
                    Verdict::Unlikely
                }
            }
            _ => Verdict::Maybe,
        }
    }

    /// Takes out the keys that are absent, faster than `check` would one by one, and gives them back.
    pub fn sift(&self, keys: &mut Vec<K>, is_current: bool) -> Vec<K> {
        let Some(built) = self.built().filter(|built| is_current && self.trusts(built)) else {
            return Vec::new();
        };
        let (filter, mut hashes) = (&built.filter, Vec::with_capacity(keys.len()));
        hashes.extend(keys.iter().map_while(|key| hash_of(key, filter.seed)));
        let mut hashes = filter.fetching(&hashes);
        keys.extract_if(.., |_| hashes.next().is_some_and(|hash| !filter.contains(hash)))
            .collect()
    }

    /// Notes that the key may exist. Bits are never cleared: other keys share them.
    pub fn announce(&self, id: &[u8]) {
        let mut aside = self.aside.lock();
        if let Some((seed, hashes)) = &mut *aside {
            hashes.insert(seed.hash(id));
        }
        if let Some(built) = &*self.built.load() {
            add(&built.filter, built.filter.seed.hash(id));
        }
    }

    /// Makes it say "maybe" until a filter begun after now is in place.
    pub fn doubt(&self) {
        self.doubts.fetch_add(1, SeqCst);
    }

    pub fn doubts(&self) -> u64 {
        self.doubts.load(SeqCst)
    }

    pub fn built(&self) -> Option<Arc<Built>> {
        self.built.load_full()
    }

    pub fn trusts(&self, built: &Built) -> bool {
        built.doubts == self.doubts()
    }

    /// There is one draft at a time.
    pub fn draft(&self, seed: Seed) -> Draft<'_, K> {
        *self.aside.lock() = Some((seed, HashSet::new()));
        Draft {
            gate: self,
            doubts: self.doubts(),
        }
    }

    /// Scans the key source, and puts the result in place. A scan that fails or is dropped changes nothing.
    pub async fn rebuild(&self) -> Result<()> {
        let seed = Seed(crate::random_bytes());
        let (draft, began) = (self.draft(seed), Instant::now());
        let mut sizing = self.sizing;
        if let Some(outgrown) = self.built().filter(|built| built.is_outgrown()) {
            sizing.expected_keys = outgrown.filter.keys().saturating_mul(2);
        }
        let filter = scan::scan(&self.source, seed, sizing).await?;
        draft.install(
            filter,
            Scanned {
                ended: Instant::now(),
                took: began.elapsed(),
            },
        );
        Ok(())
    }
}

impl<K> Draft<'_, K> {
    pub fn install(self, filter: Filter, scan: Scanned) {
        let mut aside = self.gate.aside.lock();
        aside
            .take()
            .into_iter()
            .flat_map(|(_, hashes)| hashes)
            .for_each(|hash| add(&filter, hash));
        self.gate.built.store(Some(Arc::new(Built {
            filter,
            scan,
            doubts: self.doubts,
        })));
    }
}

impl<K> Drop for Draft<'_, K> {
    fn drop(&mut self) {
        *self.gate.aside.lock() = None;
    }
}

impl Built {
    /// Its keys as a share of those that it was sized for.
    pub fn fill(&self) -> f64 {
        self.filter.keys() as f64 / self.filter.shape.capacity.max(1) as f64
    }

    pub fn is_outgrown(&self) -> bool {
        self.fill() > 1.1
    }
}

/// `None` for a key that can't be written, which can't be loaded either.
#[inline]
fn hash_of<K: Key>(key: &K, seed: Seed) -> Option<u64> {
    seed.hash_integer(key)
        .or_else(|| Some(seed.hash(&key::json(key).ok()?)))
}

fn add(filter: &Filter, hash: u64) {
    if !filter.contains(hash) {
        filter.insert(hash);
        filter.count(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_and_its_id_have_one_hash() {
        fn check<K: Key>(keys: impl IntoIterator<Item = K>) {
            let seed = Seed([7; 16]);
            keys.into_iter().for_each(|key| {
                assert_eq!(hash_of(&key, seed), Some(seed.hash(&key::encode(&key).unwrap())))
            });
        }
        check([0, 1, i64::MAX as u64, i64::MAX as u64 + 1, u64::MAX]);
        check([i64::MIN, -1, 0, i64::MAX]);
        check([0, u32::MAX]);
        check([i32::MIN, i32::MAX]);
        check([7u8]);
        check(["7".to_owned()]);
    }
}
