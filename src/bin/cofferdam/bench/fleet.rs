//! The instances of one column: how each defence is made.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use cofferdam::{Builder, Error, Redis};
use futures_util::future::{join_all, try_join_all};

use super::{aside::Aside, origin::Origin, scenario::Defence};
use crate::{
    Cache,
    database::{Id, Row},
};

/// Filling is held to the column's own timeout and rate limit, so it may take several tries.
const FILL_TRIES: u32 = 100;

pub struct Fleet {
    pub origin: Arc<Origin>,
    defence: Defence,
    /// Absent if the library does all the work.
    aside: Option<Arc<Aside>>,
    /// One for each instance, or none.
    caches: Vec<Cache>,
}

impl Fleet {
    pub async fn start(
        origin: Arc<Origin>,
        defence: Defence,
        name: &str,
        redis: Option<&Redis>,
    ) -> Result<Self> {
        let is_library = defence.is_all() || defence.needs_redis();
        let aside = (!is_library).then(|| Arc::new(Aside::new(&origin, defence, name, redis)));
        let mut fleet = Self {
            origin,
            defence,
            aside,
            caches: Vec::new(),
        };
        for instance in 0..fleet.origin.workload.settings.instances {
            let builder = Cache::builder(name).timeout(fleet.origin.workload.settings.timeout);
            let builder = match (&fleet.aside, defence) {
                (None, _) => fleet.library(builder, redis),
                (Some(_), Defence::Gate) => fleet.gated(fleet.bare(builder)),
                (Some(aside), Defence::SingleFlight) => {
                    let aside = aside.clone();
                    fleet.bare(builder).loader(move |id| {
                        let aside = aside.clone();
                        async move { aside.get(instance.into(), id).await }
                    })
                }
                (Some(_), _) => break,
            };
            fleet.caches.push(builder.build().await?);
        }
        Ok(fleet)
    }

    /// With everything off that can be.
    fn bare(&self, builder: Builder<Id, Row>) -> Builder<Id, Row> {
        builder
            .local_capacity(0)
            .null_ttl(Duration::ZERO)
            .jitter(0.0)
            .max_concurrent_loads(1 << 20)
    }

    fn gated(&self, builder: Builder<Id, Row>) -> Builder<Id, Row> {
        let database = self.origin.database.clone();
        builder.known_keys(move |keys| {
            let database = database.clone();
            async move { keys.extend(database.scan()).await }
        })
    }

    fn library(&self, mut builder: Builder<Id, Row>, redis: Option<&Redis>) -> Builder<Id, Row> {
        let (origin, timed, workload) = (self.origin.clone(), self.origin.clone(), self.origin.workload);
        builder = builder
            .ttl(workload.long_ttl())
            .ttl_with(move |row| timed.ttl(row.id));
        let mut rate = workload.settings.rate_limit;
        match redis {
            Some(redis) => builder = builder.redis(redis),
            // Nothing else divides it among the instances.
            None => rate = (rate / u32::from(workload.settings.instances)).max(1),
        }
        if !self.defence.is_all() {
            return self.bare(builder).loader(move |id| origin.clone().find(id));
        }
        self.gated(builder)
            .jitter(workload.jitter())
            .rate_limit(rate)
            .batch_loader(move |ids| origin.clone().find_many(ids))
    }

    /// Builds the gate, and caches what the scenario begins with.
    pub async fn prepare(&self) -> Result<()> {
        try_join_all(self.caches.iter().map(Cache::ready))
            .await
            .context("can't build the gate")?;
        for ids in self.origin.workload.cached_at_first() {
            let fill = async || match &self.aside {
                Some(aside) => aside.fill(ids.clone().collect()).await,
                None => try_join_all(self.caches.iter().map(|cache| cache.get_many(ids.clone())))
                    .await
                    .map(drop),
            };
            let mut filled = fill().await;
            for _ in 1..FILL_TRIES {
                let Err(Error::Timeout | Error::Overloaded { .. }) = filled else {
                    break;
                };
                tokio::time::sleep(Duration::from_millis(100)).await;
                filled = fill().await;
            }
            filled.context("can't fill the caches (if time ran out, raise --timeout or --rate-limit)")?;
        }
        Ok(())
    }

    pub async fn warm(&self) -> Result<()> {
        let warm = async |cache: &Cache| cache.warm(self.origin.workload.popular()).await;
        try_join_all(self.caches.iter().map(warm))
            .await
            .map(drop)
            .context("can't warm the caches")
    }

    /// The version of the row, if there is one.
    pub async fn get(&self, instance: usize, id: Id) -> Result<Option<i64>, Error> {
        let answer = match self.caches.get(instance) {
            Some(cache) => cache.get(&id).await,
            None => Err(Error::NoLoader),
        };
        match (answer, &self.aside) {
            // The gate alone has no loader: what it lets through goes on to the cache-aside.
            (Err(Error::NoLoader), Some(aside)) => Ok(aside.get(instance, id).await?.map(|row| row.version)),
            (answer, _) => Ok(answer?.map(|row| row.version)),
        }
    }

    pub async fn invalidate(&self, instance: usize, id: Id) -> Result<(), Error> {
        if let Some(aside) = &self.aside {
            return aside.invalidate(id).await;
        }
        self.caches[instance].invalidate(&id).await?;
        if self.defence == Defence::AllAndSync {
            self.caches[instance].sync().await
        } else {
            Ok(())
        }
    }

    pub async fn close(&self) {
        self.origin.close().await;
        // Closing fails only to deliver invalidations, which mean nothing once the keys are gone.
        join_all(self.caches.iter().map(Cache::close)).await;
    }
}
