//! Plain moka, the reference for an L1 hit: its faster (`sync`) cache, with a fast hasher.

use std::sync::Arc;

use anyhow::Result;
use foldhash::fast::RandomState;
use moka::sync::Cache;

use super::{CAPACITY, Contender, Setup, TTL};
use crate::database::{Database, Key, Row};

pub struct Moka<K> {
    cache: Cache<K, Arc<Row>, RandomState>,
    database: Database,
}

impl<K: Key> Contender<K> for Moka<K> {
    async fn start(setup: &Setup) -> Result<Self> {
        let builder = Cache::builder().max_capacity(CAPACITY).time_to_live(TTL);
        Ok(Self {
            cache: builder.build_with_hasher(RandomState::default()),
            database: setup.database.clone(),
        })
    }

    async fn get(&self, key: &K) -> Result<Arc<Row>> {
        if let Some(row) = self.cache.get(key) {
            return Ok(row);
        }
        let row = Arc::new(self.database.load(key).await);
        self.cache.insert(key.clone(), row.clone());
        Ok(row)
    }
}
