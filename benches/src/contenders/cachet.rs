//! cachet at its best: its memory tier with `Arc` values, and its coarse clock. It ships no Redis
//! tier, so it gets the leanest: one GET with `TCP_NODELAY`, and postcard, its own codec. Its stampede
//! protection, which is within a process and which hits pay for too, is on for that work alone.

use std::sync::Arc;

use anyhow::Result;
use cachet::{Cache, CacheEntry, CacheTier, Error, InsertOutcome};
use redis::{AsyncCommands, aio::MultiplexedConnection};
use tick::Clock;

use super::{Contender, Setup, TTL, connect};
use crate::database::{Database, Key, Row};

pub struct Cachet<K> {
    cache: Cache<K, Arc<Row>>,
    database: Database,
}

impl<K: Key> Contender<K> for Cachet<K> {
    async fn start(setup: &Setup) -> Result<Self> {
        let clock = Clock::new_tokio().with_fast_instant(true);
        let redis = RedisTier {
            redis: connect(&setup.redis).await?,
            name: setup.name.clone(),
        };
        let mut local = Cache::builder(clock.clone())
            .memory_with(|memory| memory.max_capacity(setup.capacity).time_to_live(TTL));
        if setup.stampedes {
            local = local.stampede_protection();
        }
        let cache = local.fallback(Cache::builder(clock).storage(redis)).build();
        Ok(Self {
            cache,
            database: setup.database.clone(),
        })
    }

    async fn get(&self, key: &K) -> Result<Arc<Row>> {
        let load = || async { Arc::new(self.database.load(key).await) };
        Ok(self.cache.get_or_insert(key, load).await?.into_value())
    }
}

struct RedisTier {
    redis: MultiplexedConnection,
    name: String,
}

impl RedisTier {
    fn place(&self, key: &impl Key) -> String {
        format!("{}:{key}", self.name)
    }
}

impl<K: Key> CacheTier<K, Arc<Row>> for RedisTier {
    async fn get(&self, key: &K) -> Result<Option<CacheEntry<Arc<Row>>>, Error> {
        let bytes: Option<Vec<u8>> = self
            .redis
            .clone()
            .get(self.place(key))
            .await
            .map_err(Error::from_source)?;
        bytes
            .map(|bytes| {
                postcard::from_bytes(&bytes)
                    .map(CacheEntry::new)
                    .map_err(Error::from_source)
            })
            .transpose()
    }

    async fn insert(&self, key: K, entry: CacheEntry<Arc<Row>>) -> Result<InsertOutcome, Error> {
        let bytes = postcard::to_stdvec(entry.value()).map_err(Error::from_source)?;
        let stored = self
            .redis
            .clone()
            .set_ex(self.place(&key), bytes, TTL.as_secs())
            .await;
        stored
            .map(|()| InsertOutcome::Accepted)
            .map_err(Error::from_source)
    }

    async fn invalidate(&self, key: &K) -> Result<(), Error> {
        self.redis
            .clone()
            .del(self.place(key))
            .await
            .map_err(Error::from_source)
    }

    async fn clear(&self) -> Result<(), Error> {
        Err(Error::from_message(
            "this tier shares its server, so it can't be cleared",
        ))
    }
}
