//! Handing a filter to other processes, through short-lived keys in Redis.
//!
//! An offer is the format (1), the seed, the probes, then six big-endian numbers. A chunk is a log
//! position, the filter's words, and a checksum that only this filter's seed and this index give.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

use super::{
    filter::{BLOCK_BYTES, Filter, MAX_PROBES, Shape},
    seed::Seed,
};
use crate::{
    Redis, RedisError,
    clock::Micros,
    entry::Position,
    key::Namespace,
    redis::{RedisResult, Script},
};

static PUT: Script = Script::new(&[include_str!("put.lua")]);

const FORMAT: u8 = 1;
const CHUNK_BLOCKS: usize = 8192;
const KEEP: Duration = Duration::from_secs(30);

/// Says that a filter can be downloaded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Offer {
    pub seed: Seed,
    pub shape: Shape,
    pub keys: u64,
    /// It holds every key that the log announced up to here.
    pub position: Position,
    pub scan_ended: Micros,
    pub scan_took: Micros,
}

impl Offer {
    pub fn encode(&self) -> Bytes {
        let mut bytes = vec![FORMAT];
        bytes.put_slice(&self.seed.0);
        bytes.put_u8(self.shape.probes);
        let Self {
            shape,
            keys,
            position,
            scan_ended,
            scan_took,
            ..
        } = *self;
        for number in [
            shape.blocks,
            shape.capacity,
            keys,
            position,
            scan_ended,
            scan_took,
        ] {
            bytes.put_u64(number);
        }
        bytes.into()
    }

    /// `None` also for a filter above `max_bytes`, which is never allocated.
    pub fn decode(bytes: &[u8], max_bytes: usize) -> Option<Self> {
        let (seed, rest) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let (&probes, mut numbers) = rest.split_first().filter(|(_, numbers)| numbers.len() == 48)?;
        let [blocks, capacity, keys, position, scan_ended, scan_took] =
            std::array::from_fn(|_| numbers.get_u64());
        let shape = Shape {
            blocks,
            probes,
            capacity,
        };
        let sane = (1..=MAX_PROBES).contains(&probes) && (1..=max_bytes as u64).contains(&shape.bytes());
        sane.then_some(Self {
            seed: Seed(*seed),
            shape,
            keys,
            position,
            scan_ended,
            scan_took,
        })
    }

    fn chunks(&self) -> usize {
        (self.shape.blocks as usize).div_ceil(CHUNK_BLOCKS)
    }

    fn seal(&self, index: usize, filter: &Filter) -> Vec<u8> {
        let mut chunk = self.position.to_be_bytes().to_vec();
        filter.export(index * CHUNK_BLOCKS, CHUNK_BLOCKS, &mut chunk);
        chunk.put_u64(self.checksum(index, &chunk));
        chunk
    }

    /// A later copy of the same filter will do: it only has more bits.
    pub fn unseal<'a>(&self, index: usize, chunk: &'a [u8]) -> Option<&'a [u8]> {
        let (sealed, checksum) = chunk.split_last_chunk()?;
        let (position, words) = sealed.split_first_chunk()?;
        let blocks = (self.shape.blocks as usize)
            .checked_sub(index * CHUNK_BLOCKS)?
            .min(CHUNK_BLOCKS);
        let whole = words.len() == blocks * BLOCK_BYTES
            && u64::from_be_bytes(*checksum) == self.checksum(index, sealed);
        (whole && u64::from_be_bytes(*position) >= self.position).then_some(words)
    }

    fn checksum(&self, index: usize, sealed: &[u8]) -> u64 {
        self.seed.hash(sealed) ^ index as u64
    }

    pub async fn upload(&self, redis: &Redis, names: &Namespace, filter: &Filter) -> RedisResult<()> {
        let keep = KEEP + Duration::from_millis(100) * self.chunks() as u32;
        for index in 0..self.chunks() {
            let arguments = (self.seal(index, filter), keep.as_millis() as u64);
            if !redis
                .run::<bool>(&PUT, &chunk_key(names, index), arguments)
                .await?
            {
                return Err(RedisError::passing("Redis has no room for the gate"));
            }
        }
        Ok(())
    }

    pub async fn download(&self, redis: &Redis, names: &Namespace) -> RedisResult<Filter> {
        let filter = Filter::new(self.seed, self.shape);
        filter.count(self.keys);
        for index in 0..self.chunks() {
            let chunk = redis
                .get_each(&[&chunk_key(names, index)])
                .await
                .remove(0)?
                .unwrap_or_default();
            let words = self
                .unseal(index, &chunk)
                .ok_or_else(|| RedisError::passing("part of the gate is missing"))?;
            filter.import(index * CHUNK_BLOCKS, words);
        }
        Ok(filter)
    }
}

pub(crate) fn chunk_key(names: &Namespace, index: usize) -> Bytes {
    names.control(&format!("gate:{index}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Shape = Shape {
        blocks: 1,
        probes: 7,
        capacity: 2,
    };
    const OFFER: Offer = Offer {
        seed: Seed([9; 16]),
        shape: SHAPE,
        keys: 3,
        position: 4,
        scan_ended: 5,
        scan_took: 6,
    };

    #[test]
    fn the_stored_bytes_are_pinned() {
        let numbers = (1..=6).flat_map(|number| [0, 0, 0, 0, 0, 0, 0, number]);
        let bytes: Vec<u8> = [1].into_iter().chain([9; 16]).chain([7]).chain(numbers).collect();
        assert_eq!(OFFER.encode(), bytes);
        assert!(Offer::decode(&bytes, 64) == Some(OFFER));
        assert!(Offer::decode(&bytes, 63).is_none());

        let chunk = OFFER.seal(0, &Filter::new(OFFER.seed, SHAPE));
        assert_eq!(chunk[..72], [&[0, 0, 0, 0, 0, 0, 0, 4][..], &[0; 64]].concat());
        assert_eq!(chunk[72..], [102, 250, 163, 63, 199, 237, 39, 225]);
    }

    #[test]
    fn a_chunk_that_is_damaged_older_or_of_another_filter_is_refused() {
        let mut chunk = OFFER.seal(0, &Filter::new(OFFER.seed, SHAPE));
        assert!(OFFER.unseal(0, &chunk).is_some());
        assert!(Offer { position: 5, ..OFFER }.unseal(0, &chunk).is_none());
        assert!(
            Offer {
                seed: Seed([8; 16]),
                ..OFFER
            }
            .unseal(0, &chunk)
            .is_none()
        );
        chunk[20] ^= 1;
        assert!(OFFER.unseal(0, &chunk).is_none());
    }
}
