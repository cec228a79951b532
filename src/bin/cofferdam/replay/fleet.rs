//! Instances of one cache in front of a database, which leave nothing behind in Redis.

use std::time::Duration;

use anyhow::Result;
use cofferdam::Redis;
use futures_util::future::join_all;

use crate::{Cache, cleanup, database::Database, signal::Stop};

/// Nothing expires or is refreshed within a day, yet a run that is killed leaves no row for good.
const TTL: Duration = Duration::from_secs(48 * 60 * 60);

pub struct Fleet<'a> {
    pub database: &'a Database,
    pub redis: Option<&'a Redis>,
    pub instances: u16,
    pub capacity: u64,
}

impl Fleet<'_> {
    /// Starts the instances, runs `work` on them, and cleans up however that ends.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&[Cache]) -> Result<T>) -> Result<T> {
        let (name, stop) = (cleanup::unique_name(), Stop::catch()?);
        let mut caches = Vec::new();

        let outcome = async {
            // Not interrupted: an instance that is half built could not be closed.
            for _ in 0..self.instances {
                caches.push(self.build(&name).await?);
            }
            let ready_and_work = async {
                for cache in &caches {
                    cache.ready().await?;
                }
                work(&caches).await
            };
            stop.or(ready_and_work).await
        }
        .await;
        cleanup::conclude(outcome, self.clean_up(&name, &caches).await)
    }

    async fn build(&self, name: &str) -> Result<Cache, cofferdam::Error> {
        let (scanned, queried) = (self.database.clone(), self.database.clone());
        let mut builder = Cache::builder(name)
            .ttl(TTL)
            .local_capacity(self.capacity)
            .known_keys(move |keys| {
                let database = scanned.clone();
                async move { keys.extend(database.scan()).await }
            })
            .loader(move |id| {
                let database = queried.clone();
                async move { database.find(&[id]).await.map(|mut rows| rows.remove(&id)) }
            });
        if let Some(redis) = self.redis {
            builder = builder.redis(redis);
        }
        builder.build().await
    }

    async fn clean_up(&self, name: &str, caches: &[Cache]) -> Result<()> {
        // Closing fails only to deliver invalidations, which mean nothing once the keys are gone.
        join_all(caches.iter().map(Cache::close)).await;
        let Some(redis) = self.redis else {
            return Ok(());
        };
        cleanup::erase(redis, name, self.database.ids()).await
    }
}
