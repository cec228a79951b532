//! A Bloom filter in which all the bits of a key lie in one cache line.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use bitvec::{array::BitArray, order::Lsb0};

use super::seed::Seed;

pub const BLOCK_BYTES: usize = 64;
const BLOCK_BITS: usize = BLOCK_BYTES * 8;
const AHEAD: usize = 32;
pub const MAX_PROBES: u8 = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub blocks: u64,
    pub probes: u8,
    /// The keys that it was sized for.
    pub capacity: u64,
}

impl Shape {
    /// The smallest that holds `capacity` keys at `rate`, or the best within `max_bytes`.
    pub fn fitting(capacity: u64, rate: f64, max_bytes: usize) -> Self {
        let best = |blocks| {
            let shapes = (1..=MAX_PROBES).map(|probes| Self {
                blocks,
                probes,
                capacity,
            });
            let rated = shapes.map(|shape| (shape, shape.false_positive_rate(capacity)));
            rated
                .min_by(|a, b| a.1.total_cmp(&b.1))
                .expect("there is at least one probe")
        };
        let (mut low, mut high) = (1, (max_bytes / BLOCK_BYTES).max(1) as u64);
        high = high.min(capacity.max(1));
        while low < high {
            let middle = low.midpoint(high);
            if best(middle).1 <= rate {
                high = middle
            } else {
                low = middle + 1
            }
        }
        best(low).0
    }

    /// Blocks hold a Poisson number of keys, and the crowded ones decide the rate.
    pub fn false_positive_rate(&self, keys: u64) -> f64 {
        let (mean, probes) = (keys as f64 / self.blocks as f64, i32::from(self.probes));
        if mean > 600.0 {
            return (1.0 - (-mean * f64::from(probes) / BLOCK_BITS as f64).exp()).powi(probes);
        }
        let untouched_by_a_key = (1.0 - 1.0 / BLOCK_BITS as f64).powi(probes);
        let (mut rate, mut chance, mut unset) = (0.0, (-mean).exp(), 1.0);
        for count in 1..(mean * 2.0) as u32 + 40 {
            chance *= mean / f64::from(count);
            unset *= untouched_by_a_key;
            rate += chance * f64::powi(1.0 - unset, probes);
        }
        rate
    }

    pub fn bytes(&self) -> u64 {
        self.blocks.saturating_mul(BLOCK_BYTES as u64)
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Block(BitArray<[AtomicU32; BLOCK_BITS / 32], Lsb0>);

pub struct Filter {
    pub seed: Seed,
    pub shape: Shape,
    blocks: Box<[Block]>,
    keys: AtomicU64,
}

impl Filter {
    pub fn new(seed: Seed, shape: Shape) -> Self {
        Self {
            seed,
            shape,
            blocks: (0..shape.blocks).map(|_| Block::default()).collect(),
            keys: 0.into(),
        }
    }

    #[inline]
    pub fn contains(&self, hash: u64) -> bool {
        let words = self.block(hash).0.as_raw_slice();
        let mut bits = probes(hash).map(|bit| words[bit / 32].load(Relaxed) >> (bit % 32));
        let mut are_set = |count| (0..count).fold(1, |all, _| all & bits.next().unwrap_or(0)) == 1;
        // One early exit, which most absent keys take. More would be mispredicted.
        match self.shape.probes.checked_sub(3) {
            Some(rest) => are_set(3) && are_set(rest),
            None => are_set(self.shape.probes),
        }
    }

    /// The same hashes. The blocks of several are read ahead together, so that their waits for memory overlap.
    #[inline]
    pub fn fetching<'a>(&'a self, hashes: &'a [u64]) -> impl Iterator<Item = u64> + 'a {
        hashes.chunks(AHEAD).flat_map(|hashes| {
            black_box(hashes.iter().fold(0, |all, hash| {
                all | self.block(*hash).0.as_raw_slice()[0].load(Relaxed)
            }));
            hashes.iter().copied()
        })
    }

    /// Sets the key's bits, without counting it.
    pub fn insert(&self, hash: u64) {
        let block = self.block(hash);
        probes(hash)
            .take(self.shape.probes.into())
            .for_each(|bit| block.0.set_aliased(bit, true));
    }

    pub fn keys(&self) -> u64 {
        self.keys.load(Relaxed)
    }

    pub fn count(&self, keys: u64) {
        self.keys.fetch_add(keys, Relaxed);
    }

    /// Appends `count` blocks from `first` on, as little-endian words.
    pub fn export(&self, first: usize, count: usize, bytes: &mut Vec<u8>) {
        bytes.extend(
            self.words(first)
                .take(count * BLOCK_BITS / 32)
                .flat_map(|word| word.load(Relaxed).to_le_bytes()),
        );
    }

    pub fn import(&self, first: usize, bytes: &[u8]) {
        for (word, bytes) in self.words(first).zip(bytes.as_chunks().0) {
            word.store(u32::from_le_bytes(*bytes), Relaxed);
        }
    }

    fn words(&self, first: usize) -> impl Iterator<Item = &AtomicU32> {
        self.blocks[first..]
            .iter()
            .flat_map(|block| block.0.as_raw_slice())
    }

    #[inline]
    fn block(&self, hash: u64) -> &Block {
        &self.blocks[((u128::from(hash) * self.blocks.len() as u128) >> 64) as usize]
    }
}

/// The block goes by the hash's top bits, and each multiplication brings the others up.
#[inline]
fn probes(mut hash: u64) -> impl Iterator<Item = usize> {
    std::iter::repeat_with(move || {
        hash = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (hash >> (64 - BLOCK_BITS.ilog2())) as usize
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEED: Seed = Seed(*b"0123456789abcdef");

    #[test]
    fn the_measured_rate_is_near_the_one_asked_for() {
        for rate in [0.5, 0.03, 0.001] {
            let filter = Filter::new(SEED, Shape::fitting(50_000, rate, usize::MAX));
            let hashes = |keys: std::ops::Range<u32>| keys.map(|key| SEED.hash(&key.to_be_bytes()));
            hashes(0..50_000).for_each(|hash| filter.insert(hash));
            assert!(hashes(0..50_000).all(|hash| filter.contains(hash)));
            let measured = hashes(50_000..350_000)
                .filter(|hash| filter.contains(*hash))
                .count() as f64
                / 3e5;
            assert!((0.7..1.25).contains(&(measured / rate)), "{measured} for {rate}");
        }
    }

    #[test]
    fn a_cap_on_the_bytes_raises_the_rate() {
        let shape = Shape::fitting(u64::MAX, 0.001, 1 << 20);
        assert_eq!((shape.bytes(), shape.probes), (1 << 20, 1));
        assert!(Shape::fitting(1_000_000_000, 0.03, usize::MAX).bytes() < 1_000_000_000);
    }

    #[test]
    fn the_bits_of_a_key_are_pinned() {
        let filter = Filter::new(
            SEED,
            Shape {
                blocks: 4,
                probes: 3,
                capacity: 1,
            },
        );
        [&b"42"[..], br#""a""#]
            .iter()
            .for_each(|id| filter.insert(SEED.hash(id)));
        let mut bytes = Vec::new();
        filter.export(0, 4, &mut bytes);
        let set: Vec<_> = (0..2048)
            .filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1)
            .collect();
        assert_eq!(set, [1070, 1120, 1259, 1830, 1867, 1934]);
    }
}
