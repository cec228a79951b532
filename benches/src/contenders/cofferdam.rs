//! cofferdam over Redis, with default settings.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result};
use cofferdam::{Cache, Redis};

use super::{Contender, Setup};
use crate::database::{Key, Row};

pub struct Cofferdam<K>(Cache<K, Row>);

impl<K: Key> Contender<K> for Cofferdam<K> {
    async fn start(setup: &Setup) -> Result<Self> {
        let database = setup.database.clone();
        let builder =
            Cache::builder(&setup.name).redis(&Redis::connect(&setup.redis).await?).loader(move |key: K| {
                let database = database.clone();
                async move { Ok::<_, Infallible>(Some(database.load(&key).await)) }
            });
        Ok(Self(builder.build().await?))
    }

    async fn get(&self, key: &K) -> Result<Arc<Row>> {
        self.0.get(key).await?.context("a row is missing")
    }
}
