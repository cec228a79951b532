//! amalgam-cache at its best: `Arc` values, postcard (its leanest codec), and no tags, whose markers
//! each L2 read would fetch. Its Redis lock, which is what makes one load of a stampede, is on
//! for that work alone. It connects from a URL, which leaves no way to set `TCP_NODELAY`.

use std::{convert::Infallible, sync::Arc};

use amalgam::{
    Cache, EntryOptions,
    provider::{PostcardSerializer, RedisDistributedCache, RedisDistributedLocker},
};
use anyhow::Result;

use super::{Contender, Setup, TTL};
use crate::database::{Database, Key, Row};

pub struct Amalgam {
    cache: Cache<Arc<Row>>,
    /// Its loaders must be `'static`: a reference spares each hit the count of an `Arc`.
    database: &'static Database,
}

impl<K: Key> Contender<K> for Amalgam {
    async fn start(setup: &Setup) -> Result<Self> {
        let mut builder = Cache::builder()
            .name(&setup.name)
            .max_capacity(setup.capacity)
            .default_options(EntryOptions::new(TTL))
            .disable_tagging(true)
            .serializer(Arc::new(PostcardSerializer))
            .distributed(Arc::new(RedisDistributedCache::connect(&setup.redis).await?));
        if setup.stampedes {
            builder =
                builder.distributed_locker(Arc::new(RedisDistributedLocker::connect(&setup.redis).await?));
        }
        Ok(Self {
            cache: builder.try_build()?,
            database: Box::leak(setup.database.clone().into()),
        })
    }

    async fn get(&self, key: &K) -> Result<Arc<Row>> {
        let mut digits = itoa::Buffer::new();
        let database = self.database;
        // The key comes from the context, so that a hit does not clone it.
        let load = amalgam::source::factory(move |context| async move {
            Ok::<_, Infallible>(Arc::new(database.load::<Row>(&context.key().to_owned()).await))
        });
        Ok(self.cache.get_or_set(key.text(&mut digits), load).await?)
    }
}
