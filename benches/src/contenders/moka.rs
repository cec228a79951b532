//! Plain moka, the reference for an L1 hit: its faster (`sync`) cache, with a fast hasher.

use std::sync::Arc;

use anyhow::Result;
use foldhash::fast::RandomState;
use moka::sync::Cache;

use super::{Contender, Setup, TTL};
use crate::database::{Database, Key, Row, Value};

pub struct Moka<K, V = Row> {
    cache: Cache<K, Arc<V>, RandomState>,
    database: Database,
}

impl<K: Key, V: Value> Contender<K, V> for Moka<K, V> {
    async fn start(setup: &Setup) -> Result<Self> {
        let builder = Cache::builder().max_capacity(setup.capacity).time_to_live(TTL);
        Ok(Self {
            cache: builder.build_with_hasher(RandomState::default()),
            database: setup.database.clone(),
        })
    }

    async fn get(&self, key: &K) -> Result<Arc<V>> {
        if let Some(row) = self.cache.get(key) {
            return Ok(row);
        }
        let row = Arc::new(self.database.load::<V>(key).await);
        self.cache.insert(key.clone(), row.clone());
        Ok(row)
    }
}
