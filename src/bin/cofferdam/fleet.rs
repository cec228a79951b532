//! Instances of one cache in front of a database, which leave nothing behind in Redis.

use std::time::Duration;

use anyhow::{Context, Result};
use cofferdam::Redis;
use futures_util::future::join_all;

use crate::{
    database::{Database, Id, Row},
    signal,
};

pub type Cache = cofferdam::Cache<Id, Row>;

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
        // No other cache has this name, so none shares a key with this run.
        let name = format!("harness-{:016x}", fastrand::u64(..));
        let interrupted = signal::catch()?;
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
            tokio::select! {
                outcome = ready_and_work => outcome,
                signal = interrupted => Err(signal.into()),
            }
        }
        .await;

        let cleaned = self.clean_up(&name, &caches).await;
        if let (Err(_), Err(error)) = (&outcome, &cleaned) {
            eprintln!("error: {error:#}");
        }
        outcome.and_then(|value| cleaned.map(|()| value))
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
            .loader(move |id| queried.clone().find(id));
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
        let erased = redis.erase(name, self.database.ids()).await;
        erased.with_context(|| format!("can't remove the keys cofferdam:*{name}* from Redis"))
    }
}
