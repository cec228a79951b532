//! L2: rows in Redis, shared by the fleet. They are written only through a lease.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::time::Instant;

use crate::{
    Redis, Value, batcher,
    clock::RedisClock,
    entry::{self, Draft, Entry, Header, Position, Token},
    redis::{RedisResult, Script, script::EVEN_WHEN_FULL},
    row::{Life, Lifetimes, Row},
};

static DELETE: Script = Script::new(&[EVEN_WHEN_FULL, entry::LUA, include_str!("delete.lua")]);

/// About how many bytes a batch moves, so that large values don't hold up the connection.
const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct L2 {
    redis: Redis,
    version: u32,
    /// The size of the entries in the last batch that had any.
    typical_bytes: AtomicUsize,
}

/// What a read found under one key.
pub(crate) struct Found<'a, V> {
    pub row: Option<Row<V>>,
    /// Where the row's load began.
    pub stamp: Position,
    /// There was a row of another version or shape, or one that could not be decoded.
    pub undecodable: bool,
    /// The lease of the process that is loading it.
    pub lease: Option<Token>,
    pub fingerprint: &'a [u8],
}

impl L2 {
    pub fn new(redis: Redis, version: u32) -> Self {
        Self {
            redis,
            version,
            typical_bytes: (BATCH_BYTES / 128).into(),
        }
    }

    /// The share of a batch that an entry of this size takes.
    pub fn weight_of(bytes: usize) -> usize {
        (bytes / (BATCH_BYTES / batcher::FULL)).max(1)
    }

    pub fn typical_weight(&self) -> usize {
        Self::weight_of(self.typical_bytes.load(Relaxed))
    }

    pub async fn read(&self, keys: &[&[u8]]) -> Vec<RedisResult<Option<Vec<u8>>>> {
        let replies = self.redis.get_each(keys).await;
        let (count, bytes) = replies
            .iter()
            .flatten()
            .flatten()
            .fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.len()));
        if let Some(mean) = usize::checked_div(bytes, count) {
            self.typical_bytes.store(mean, Relaxed);
        }
        replies
    }

    /// Rows and leases stamped below `floor` have been cleared.
    pub fn decode<'a, V: Value>(
        &self,
        bytes: Option<&'a [u8]>,
        floor: Position,
        clock: RedisClock,
        lifetimes: &Lifetimes<V>,
        now: Instant,
    ) -> Found<'a, V> {
        let Some(entry) = bytes.and_then(Entry::parse) else {
            return Found {
                row: None,
                stamp: 0,
                undecodable: bytes.is_some(),
                lease: None,
                fingerprint: &[],
            };
        };
        let lapses = clock.to_local(entry.lease_lapses);
        let leased = entry.lease_stamp >= floor && now < lapses && lapses < now + entry::LEASE * 2;
        let lease = leased.then_some(entry.lease_token);
        let mut found = Found {
            row: None,
            stamp: 0,
            undecodable: false,
            lease,
            fingerprint: entry.fingerprint(),
        };
        let Some(header) = entry.header().filter(|header| header.stamp >= floor) else {
            return found;
        };
        let Some(value) = (header.version == self.version)
            .then(|| entry.value::<V>())
            .flatten()
        else {
            return Found {
                undecodable: true,
                ..found
            };
        };
        let [loaded_at, refresh_at, fresh_until] =
            [header.loaded_at, header.refresh_at, header.fresh_until].map(|time| clock.to_local(time));
        let life = lifetimes.bound(
            value.as_ref(),
            Life {
                loaded_at: loaded_at.min(now),
                refresh_at,
                fresh_until,
                stale_until: fresh_until,
            },
        );
        found.stamp = header.stamp;
        found.row = (now < life.stale_until).then(|| Row {
            value: value.map(Arc::new),
            life,
        });
        found
    }

    pub fn encode(&self, draft: Draft, life: &Life, stamp: Position, clock: RedisClock) -> Vec<u8> {
        let [loaded_at, refresh_at, fresh_until] =
            [life.loaded_at, life.refresh_at, life.fresh_until].map(|moment| clock.to_redis(moment));
        draft.finish(Header {
            version: self.version,
            stamp,
            loaded_at,
            refresh_at,
            fresh_until,
        })
    }

    /// Deletes each key, unless it comes with a position and its load began there or later.
    pub async fn delete(&self, keys: &[(&[u8], Option<Position>)]) -> Vec<RedisResult<i64>> {
        let calls: Vec<_> = keys
            .iter()
            .map(|(key, before)| (*key, before.unwrap_or(0)))
            .collect();
        self.redis.run_each(&DELETE, None::<u8>, &calls).await
    }
}
