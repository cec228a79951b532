//! Cold misses and L2 hits, by the size of the value.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::{
    compare::{Trial, compare, trial},
    contenders::{Cofferdam, Contender, HandWritten, Setup},
    database::Database,
    server::Server,
    works::read_each,
};

const TASKS: u64 = 16;

pub async fn run(redis: &str) -> Result<()> {
    // The bytes of a value, and the keys of a round.
    let cases = [
        ("10 B", (10, 2000)),
        ("1 KB", (1000, 2000)),
        ("100 KB", (100_000, 320)),
        ("1 MB", (1_000_000, 32)),
    ];
    let entrants = [
        ("cofferdam", enter::<Cofferdam<_, _>>(redis)),
        ("hand-written", enter::<HandWritten<_, _>>(redis)),
    ];
    let figures = [("cold misses a second", 0), ("L2 hits a second", 0)];
    compare(
        &format!("Text values, {TASKS} tasks"),
        &figures,
        &cases,
        &entrants,
    )
    .await
}

fn enter<C: Contender<u64, String>>(redis: &str) -> Trial<(usize, u64)> {
    let redis = redis.to_owned();
    trial(async move |(bytes, keys)| {
        Server::connect(&redis).await?.flush().await?;
        let setup = Setup::new(&redis, Database::with_text(bytes));
        let [first, second] = [C::start(&setup).await?, C::start(&setup).await?].map(Arc::new);
        let rates = vec![
            read_each(&first, keys, TASKS).await?,
            read_each(&second, keys, TASKS).await?,
        ];
        ensure!(setup.database.loads() == keys, "not every key was loaded once");
        Ok(rates)
    })
}
