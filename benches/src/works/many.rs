//! `get_many` of keys that are in Redis but not in L1, beside a loop of `get`.

use std::{hint::black_box, ops::Range, sync::Arc};

use anyhow::{Result, ensure};
use cofferdam::Cache;

use super::{Figure, Trial, read_each, share_out, trial};
use crate::{
    compare::compare,
    contenders::{Cofferdam, Contender, Setup},
    database::{Database, Row},
    server::Server,
};

const KEYS_A_CALL: u64 = 100;
const CALLS: u64 = 100;
/// Heartbeats are among all the commands.
const FIGURES: &[Figure] = &[("µs a call", 0), ("reads a call", 2), ("all commands a call", 2)];

pub async fn run(redis: &str) -> Result<()> {
    let setup = Setup::new(redis, Database::default());
    read_each(
        &Arc::new(Cofferdam::<u64>::start(&setup).await?),
        CALLS * KEYS_A_CALL,
        64,
    )
    .await?;
    let entrants = [
        ("get_many", enter(setup.clone(), true)),
        ("a loop of get", enter(setup, false)),
    ];
    compare(
        &format!("{KEYS_A_CALL} keys from L2"),
        FIGURES,
        &[("1-task", ())],
        &entrants,
    )
    .await
}

fn enter(setup: Setup, together: bool) -> Trial<()> {
    trial(async move |()| {
        let Cofferdam(cache) = Cofferdam::start(&setup).await?;
        let calls = share_out(CALLS, 1, |calls| {
            let cache = cache.clone();
            async move {
                for call in calls {
                    read(&cache, call * KEYS_A_CALL..(call + 1) * KEYS_A_CALL, together).await?;
                }
                Ok(())
            }
        });
        let (rate, commands) = Server::connect(&setup.redis)
            .await?
            .commands_during(calls)
            .await?;
        ensure!(
            setup.database.loads() == CALLS * KEYS_A_CALL,
            "some reads were loads"
        );
        let a_call = |counts: fn(&str) -> bool| {
            let calls = commands.iter().filter(|(command, _)| counts(command));
            calls.map(|(_, calls)| calls / CALLS as f64).sum()
        };
        Ok(vec![
            1e6 / rate?,
            a_call(|command| matches!(command, "get" | "mget")),
            a_call(|_| true),
        ])
    })
}

async fn read(cache: &Cache<u64, Row>, keys: Range<u64>, together: bool) -> Result<()> {
    if together {
        ensure!(
            cache.get_many(keys).await?.len() as u64 == KEYS_A_CALL,
            "a row is missing"
        );
    } else {
        for key in keys {
            black_box(cache.get(&key).await?);
        }
    }
    Ok(())
}
