//! Cache-aside as it is written by hand: GET, query, SET, and DEL after a write.
//!
//! The library can't be made to do without single flight, leases, refreshes and the fenced fill. So
//! this is "no defence", and most single defences are added to it.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use cofferdam::{Error, Redis, harness};
use futures_util::future::try_join_all;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use super::{origin::Origin, scenario::Defence};
use crate::database::{Id, Row};

/// Rows, with their expiries.
type Local = moka::sync::Cache<Id, (Option<Row>, Instant)>;

pub struct Aside {
    origin: Arc<Origin>,
    defence: Defence,
    name: String,
    redis: Option<Redis>,
    /// One for each instance: an L1, or the only store if there is no Redis.
    local: Vec<Local>,
    limiter: Option<DefaultDirectRateLimiter>,
}

impl Aside {
    pub fn new(origin: &Arc<Origin>, defence: Defence, name: &str, redis: Option<&Redis>) -> Self {
        let settings = origin.workload.settings;
        let stores = if defence == Defence::L1 || redis.is_none() {
            settings.instances
        } else {
            0
        };
        let limiter = NonZeroU32::new(settings.rate_limit).filter(|_| defence == Defence::RateLimit);
        let limiter = limiter.map(|rate| {
            let burst = NonZeroU32::new(rate.get() / 10).unwrap_or(NonZeroU32::MIN);
            RateLimiter::direct(Quota::per_second(rate).allow_burst(burst))
        });
        let local = (0..stores).map(|_| Local::new(100_000)).collect();
        Self {
            origin: origin.clone(),
            defence,
            name: name.into(),
            redis: redis.cloned(),
            local,
            limiter,
        }
    }

    pub async fn get(&self, instance: usize, id: Id) -> Result<Option<Row>, Error> {
        if let Some(row) = self.cached(instance, id).await {
            return Ok(row);
        }
        if self
            .limiter
            .as_ref()
            .is_some_and(|limiter| limiter.check().is_err())
        {
            return Err(Error::Overloaded {
                retry_after: Duration::from_secs(1),
            });
        }
        let row = self
            .origin
            .clone()
            .find(id)
            .await
            .map_err(|error| Error::Load(error.into()))?;
        if row.is_some() || self.defence == Defence::NullMarkers {
            let _ = self.store(self.local.get(instance), id, &row).await;
        }
        Ok(row)
    }

    pub async fn invalidate(&self, id: Id) -> Result<(), Error> {
        self.local.iter().for_each(|local| local.invalidate(&id));
        self.command("DEL", id, &[]).await.map(drop)
    }

    /// Fails if Redis stores nothing, which would make every later figure wrong.
    pub async fn fill(&self, ids: Vec<Id>) -> Result<(), Error> {
        let rows = self
            .origin
            .clone()
            .find_many(ids)
            .await
            .map_err(|error| Error::Load(error.into()))?;
        let store = async |(id, row)| self.store(&self.local, id, &Some(row)).await;
        try_join_all(rows.into_iter().map(store)).await.map(drop)
    }

    /// Trouble with Redis is a miss.
    async fn cached(&self, instance: usize, id: Id) -> Option<Option<Row>> {
        let local = self.local.get(instance).and_then(|local| local.get(&id));
        if let Some((row, _)) = local.filter(|(_, expires)| Instant::now() < *expires) {
            return Some(row);
        }
        rmp_serde::from_slice(&self.command("GET", id, &[]).await.ok()??).ok()
    }

    async fn store(
        &self,
        locals: impl IntoIterator<Item = &Local>,
        id: Id,
        row: &Option<Row>,
    ) -> Result<(), Error> {
        let jitter = if self.defence == Defence::Jitter {
            self.origin.workload.jitter()
        } else {
            0.0
        };
        let ttl = self.origin.ttl(id).mul_f64(1.0 - jitter * fastrand::f64());
        locals
            .into_iter()
            .for_each(|local| local.insert(id, (row.clone(), Instant::now() + ttl)));
        let value = rmp_serde::to_vec(row).expect("a row can be encoded");
        self.command(
            "SET",
            id,
            &[&value, b"PX", ttl.as_millis().to_string().as_bytes()],
        )
        .await
        .map(drop)
    }

    async fn command(&self, verb: &str, id: Id, arguments: &[&[u8]]) -> Result<Option<Vec<u8>>, Error> {
        let Some(redis) = &self.redis else { return Ok(None) };
        harness::command(redis, verb, &self.name, &id, arguments).await
    }
}
