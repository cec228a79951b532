//! Instances of one cache in front of one database.

use std::{ops::Range, time::Duration};

use cofferdam::{Cache, Redis, RedisState, Source};
use futures_util::future::join_all;

use support::{SECOND, database::Database, until};

pub type Rows = Cache<u64, String>;

pub const RATE: u32 = 200;
pub const TIMEOUT: Duration = SECOND;
pub const LOG: &str = "cofferdam:{rows}:log";
/// Rows that are in Redis from the start. There are enough to be on every shard.
pub const CACHED: Range<u64> = 0..32;
const WRITTEN: Range<u64> = 100..132;

pub fn key_of(id: u64) -> String {
    format!("cofferdam:rows:{{}}{id}")
}

pub struct Fleet {
    url: String,
    pub database: Database,
    /// They have no L1, so every read goes to Redis.
    pub caches: Vec<Rows>,
}

impl Fleet {
    pub async fn start(url: &str) -> Self {
        let mut fleet = Self {
            url: url.into(),
            database: Database::default(),
            caches: Vec::new(),
        };
        fleet.database.fill(CACHED);
        for _ in 0..3 {
            fleet.caches.push(fleet.instance(0).await);
        }
        let counted = |cache: &Rows| cache.health().fleet_size == Some(3);
        until("the instances know of each other", async || {
            fleet.caches.iter().all(counted)
        })
        .await;
        fleet.until_it_uses_redis().await;
        fleet
    }

    pub async fn instance(&self, local_capacity: u64) -> Rows {
        let redis = Redis::connect_lazy(&self.url).unwrap();
        let builder = Cache::builder("rows")
            .redis(&redis)
            .local_capacity(local_capacity);
        builder
            .rate_limit(RATE)
            .timeout(TIMEOUT)
            .loader(self.database.loader())
            .build()
            .await
            .unwrap()
    }

    /// Until each instance follows the log, and reads from and writes to every shard.
    pub async fn until_it_uses_redis(&self) {
        let uses_redis = async |cache: &Rows| {
            cache.health().redis == RedisState::Connected
                && cache.invalidate_many(WRITTEN).await.is_ok()
                && hits_redis(cache, CACHED).await
        };
        until("the cache uses Redis", async || {
            all(self.caches.iter().map(&uses_redis)).await
        })
        .await;
    }

    /// Changes every cached row.
    pub fn update(&self) {
        CACHED.for_each(|id| self.database.write(id, "new"));
    }
}

pub async fn hits_redis(cache: &Rows, ids: impl IntoIterator<Item = u64>) -> bool {
    let hits = async |id| {
        cache
            .lookup(&id)
            .await
            .is_ok_and(|found| found.source == Source::L2)
    };
    all(ids.into_iter().map(&hits)).await
}

pub async fn sees_the_update(cache: &Rows) -> bool {
    let is_new = async |id| {
        cache
            .get(&id)
            .await
            .is_ok_and(|row| row.is_some_and(|row| *row == "new"))
    };
    all(CACHED.map(&is_new)).await
}

async fn all(checks: impl Iterator<Item = impl Future<Output = bool>>) -> bool {
    !join_all(checks).await.contains(&false)
}
