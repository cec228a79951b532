//! What most services have: moka's `get_with`, a Redis GET, JSON, and a `SET NX` lock.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use foldhash::fast::RandomState;
use moka::future::Cache;
use redis::{AsyncCommands, ExistenceCheck, SetExpiry, SetOptions, aio::MultiplexedConnection};

use super::{Contender, Setup, TTL, connect};
use crate::database::{Key, Row, Value};

/// How often a process that lost the lock looks for the value. Services commonly wait longer.
const POLL: Duration = Duration::from_millis(5);

pub struct HandWritten<K, V = Row> {
    local: Cache<K, Arc<V>, RandomState>,
    redis: MultiplexedConnection,
    setup: Setup,
}

impl<K: Key, V: Value> Contender<K, V> for HandWritten<K, V> {
    async fn start(setup: &Setup) -> Result<Self> {
        let local = Cache::builder().max_capacity(setup.capacity).time_to_live(TTL);
        Ok(Self {
            local: local.build_with_hasher(RandomState::default()),
            redis: connect(&setup.redis).await?,
            setup: setup.clone(),
        })
    }

    async fn get(&self, key: &K) -> Result<Arc<V>> {
        let row = self.local.try_get_with_by_ref(key, self.fetch(key)).await;
        row.map_err(|error| anyhow!(error))
    }
}

impl<K: Key, V: Value> HandWritten<K, V> {
    async fn fetch(&self, key: &K) -> Result<Arc<V>> {
        let mut redis = self.redis.clone();
        let entry = format!("{}:{key}", self.setup.name);
        loop {
            if let Some(json) = redis.get::<_, Option<Vec<u8>>>(&entry).await? {
                return Ok(serde_json::from_slice(&json)?);
            }
            let lock = format!("{entry}:lock");
            let if_free = SetOptions::default()
                .conditional_set(ExistenceCheck::NX)
                .with_expiration(SetExpiry::EX(5));
            if redis.set_options(&lock, 1, if_free).await? {
                let row: V = self.setup.database.load(key).await;
                redis::pipe()
                    .set_ex(&entry, serde_json::to_vec(&row)?, TTL.as_secs())
                    .del(&lock)
                    .exec_async(&mut redis)
                    .await?;
                return Ok(Arc::new(row));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
