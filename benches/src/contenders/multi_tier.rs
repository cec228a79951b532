//! multi-tier-cache at its best: quick_cache as L1, and bincode, its leanest codec. Its tiers hold
//! bytes, so each hit decodes. It merges loads within a process, and has no Redis lock. It connects
//! from a URL, which leaves no way to set `TCP_NODELAY`.

use std::sync::Arc;

use anyhow::Result;
use multi_tier_cache::{
    CacheManager, CacheSerializer, CacheStrategy, QuickCacheBackend, RedisCache,
    serialization::BincodeSerializer,
};

use super::{Contender, Setup, TTL};
use crate::database::{Database, Key, Row};

pub struct MultiTier {
    cache: CacheManager,
    database: Database,
}

impl<K: Key> Contender<K> for MultiTier {
    async fn start(setup: &Setup) -> Result<Self> {
        let local = Arc::new(QuickCacheBackend::new(setup.capacity)?);
        let redis = Arc::new(RedisCache::with_url(&setup.redis).await?);
        let mut cache = CacheManager::new_with_backends(local, redis, None)?;
        cache.set_serializer(CacheSerializer::Bincode(BincodeSerializer));
        Ok(Self {
            cache,
            database: setup.database.clone(),
        })
    }

    async fn get(&self, key: &K) -> Result<Arc<Row>> {
        let mut digits = itoa::Buffer::new();
        let load = || async { Ok(self.database.load::<Row>(key).await) };
        let row = self
            .cache
            .get_or_compute_typed(key.text(&mut digits), CacheStrategy::Custom(TTL), load);
        Ok(Arc::new(row.await?))
    }
}
