//! The settings that a seed gives its instances.

use std::{io, time::Duration};

use cofferdam::{Cache, Redis};
use fastrand::Rng;
use futures_util::stream;

use support::{MILLISECOND, SECOND, patiently};

use crate::{
    record::{Key, Value},
    table::Table,
};

#[derive(Debug)]
pub struct Setup {
    /// A short one tries expiry. A long one keeps expiry from covering up a lost invalidation.
    pub ttl: Duration,
    pub rate: u32,
    pub members: Vec<Member>,
}

#[derive(Debug)]
pub struct Member {
    pub stale_for: Duration,
    batches: bool,
}

impl Setup {
    pub fn draw(random: &mut Rng) -> Self {
        let ttl = MILLISECOND * random.choice([300, 1000, 60_000, 60_000]).unwrap();
        let rate = random.choice([20, 60, 300]).unwrap();
        let size = random.usize(2..=4);
        let member = |_| Member {
            stale_for: MILLISECOND * random.choice([0, 0, 500, 60_000]).unwrap(),
            batches: random.bool(),
        };
        Self {
            ttl,
            rate,
            members: (0..size).map(member).collect(),
        }
    }

    pub async fn build(&self, instance: usize, url: &str, table: &Table) -> Cache<Key, Value> {
        let member = &self.members[instance];
        let (scanned, table) = (table.clone(), table.clone());
        let settings = Cache::builder("rows")
            .redis(&Redis::connect_lazy(url).unwrap())
            .ttl(self.ttl)
            .stale_for(member.stale_for)
            .rate_limit(self.rate)
            .timeout(SECOND)
            .known_keys(move |keys| {
                let found = scanned.keys().into_iter().map(io::Result::Ok);
                async move {
                    // Leaves time for an insert that the scan has missed.
                    tokio::time::sleep(50 * MILLISECOND).await;
                    keys.extend(stream::iter(found)).await
                }
            });
        let settings = if member.batches {
            settings.batch_loader(move |keys| table.clone().select(keys))
        } else {
            settings.loader(move |key| {
                let query = table.clone().select(vec![key]);
                async move { query.await.map(|mut rows| rows.remove(&key)) }
            })
        };
        let cache = settings.build().await.unwrap();
        patiently("the gate is built", cache.ready()).await.unwrap();
        cache
    }
}
