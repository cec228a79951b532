//! The caches that are compared. To add one, give it a file and a line in [`enter`].

mod cofferdam;
mod hand_written;
mod moka;

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use crate::{
    database::{Database, Key, Row},
    works::{Trial, Work},
};

/// These two are cofferdam's defaults, which the others are given.
const CAPACITY: u64 = 100_000;
const TTL: Duration = Duration::from_secs(300);

pub trait Contender<K: Key>: Sized + Send + Sync + 'static {
    /// Starts an instance with an empty L1 and connections of its own, as a process would have.
    async fn start(setup: &Setup) -> Result<Self>;

    fn get(&self, key: &K) -> impl Future<Output = Result<Arc<Row>>> + Send;
}

/// What the instances of one cache have in common.
#[derive(Clone)]
pub struct Setup {
    pub name: String,
    pub redis: String,
    pub database: Database,
}

impl Setup {
    pub fn new(redis: &str, database: Database) -> Self {
        Self { name: format!("bench-{:08x}", rand::random::<u32>()), redis: redis.into(), database }
    }
}

/// Prepares `work` on each contender that can do it.
pub async fn enter<W: Work>(work: &W, redis: &str) -> Result<Vec<(&'static str, Trial<W::Case>)>> {
    use self::{cofferdam::Cofferdam, hand_written::HandWritten, moka::Moka};

    let mut entrants = vec![
        ("cofferdam", work.prepare::<Cofferdam<_>>(redis).await?),
        ("hand-written", work.prepare::<HandWritten<_>>(redis).await?),
    ];
    if !W::NEEDS_L2 {
        entrants.push(("moka", work.prepare::<Moka<_>>(redis).await?));
    }
    Ok(entrants)
}
