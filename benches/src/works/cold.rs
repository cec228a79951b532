//! Reads of keys that no layer holds, with every defence on.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use cofferdam::{Builder, Cache, Redis};
use futures_util::stream;

use super::{Trial, read_each, trial};
use crate::{
    compare::compare,
    contenders::{Cofferdam, Contender, HandWritten, Setup},
    database::{Database, Row},
};

const KEYS: u64 = 10_000;
const TASKS: u64 = 512;
/// cofferdam's default. The database's pool holds the hand-written pattern to the same.
const CONCURRENT_LOADS: usize = 64;
/// Checked for each load, and never reached.
const RATE_LIMIT: u32 = 1_000_000;

pub async fn run(redis: &str) -> Result<()> {
    let entrants = [
        (
            "cofferdam",
            enter(redis, async |setup| {
                defend(Cofferdam::builder(setup), setup).await
            }),
        ),
        (
            "with a batch loader",
            enter(redis, async |setup| defend(batching(setup), setup).await),
        ),
        (
            "hand-written",
            enter(redis, async |setup| HandWritten::<u64>::start(setup).await),
        ),
    ];
    let cases = [
        ("instant loader", Duration::ZERO),
        ("1 ms loader", Duration::from_millis(1)),
    ];
    let title = format!("Cold misses, {TASKS} tasks, {CONCURRENT_LOADS} loads at once");
    compare(&title, &[("thousands/s", 1)], &cases, &entrants).await
}

fn enter<C: Contender<u64>>(
    redis: &str,
    start: impl AsyncFn(&Setup) -> Result<C> + 'static,
) -> Trial<Duration> {
    let redis = redis.to_owned();
    trial(async move |latency| {
        let setup = Setup::new(&redis, Database::with_latency(latency).pooled(CONCURRENT_LOADS));
        let rate = read_each(&Arc::new(start(&setup).await?), KEYS, TASKS).await?;
        ensure!(setup.database.loads() == KEYS, "not every key was loaded once");
        Ok(vec![rate / 1e3])
    })
}

fn batching(setup: &Setup) -> Builder<u64, Row> {
    let database = setup.database.clone();
    Cache::builder(&setup.name).batch_loader(move |keys| {
        let database = database.clone();
        async move { Ok::<_, Infallible>(database.load_many(keys).await) }
    })
}

async fn defend(builder: Builder<u64, Row>, setup: &Setup) -> Result<Cofferdam<u64>> {
    let builder = builder
        .redis(&Redis::connect(&setup.redis).await?)
        .rate_limit(RATE_LIMIT)
        .known_keys(|keys| async move {
            keys.extend(stream::iter((0..KEYS).map(Ok::<_, Infallible>)))
                .await
        });
    let cache = builder.build().await?;
    cache.ready().await?;
    Ok(Cofferdam(cache))
}
