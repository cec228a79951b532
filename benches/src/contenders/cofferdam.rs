//! cofferdam over Redis, with default settings.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result};
use cofferdam::{Builder, Cache, Redis};

use super::{Contender, Setup};
use crate::database::{Key, Row, Value};

pub struct Cofferdam<K, V = Row>(pub Cache<K, V>);

impl<K: Key, V: Value> Cofferdam<K, V> {
    /// Has a loader, and no Redis yet.
    pub fn builder(setup: &Setup) -> Builder<K, V> {
        let database = setup.database.clone();
        Cache::builder(&setup.name)
            .local_capacity(setup.capacity)
            .loader(move |key: K| {
                let database = database.clone();
                async move { Ok::<_, Infallible>(Some(database.load(&key).await)) }
            })
    }

    pub async fn without_redis(setup: &Setup) -> Result<Self> {
        Ok(Self(Self::builder(setup).build().await?))
    }
}

impl<K: Key, V: Value> Contender<K, V> for Cofferdam<K, V> {
    async fn start(setup: &Setup) -> Result<Self> {
        Ok(Self(
            Self::builder(setup)
                .redis(&Redis::connect(&setup.redis).await?)
                .build()
                .await?,
        ))
    }

    async fn get(&self, key: &K) -> Result<Arc<V>> {
        self.0.get(key).await?.context("a row is missing")
    }
}
