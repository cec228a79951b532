//! cofferdam's locks beside rslock, on one Redis and on a Redlock.

mod lockers;
mod race;

use std::time::Duration;

use anyhow::Result;

use self::{
    lockers::{LEASE, Locker},
    race::{Tally, race},
};
use support::deployment::{Deployment, Kind};

use crate::compare::{Figure, Trial, compare, trial};

const INSTANCES: usize = 4;
/// From rslock's shortest retry delay, which never sleeps, to its default.
const RETRY_MS: [u64; 6] = [1, 2, 5, 10, 50, 200];

const ALONE: &[Figure] = &[("µs", 1)];
const CONTENDED: &[Figure] = &[
    ("hand-overs a second", 0),
    ("grants a second", 0),
    ("longest wait, ms", 0),
    ("last instance, %", 1),
    ("third instance, %", 1),
    ("second instance, %", 1),
    ("first instance, %", 1),
];

pub async fn run(redis: &str) -> Result<()> {
    compare_on("One Redis", &[redis]).await?;

    let servers = [Kind::Single; 5].map(Deployment::start);
    // A server counts once it has been up for a lease, which it reports in whole seconds.
    tokio::time::sleep(LEASE + Duration::from_secs(2)).await;
    compare_on(
        "A Redlock of five",
        &servers.each_ref().map(|server| &*server.url),
    )
    .await
}

async fn compare_on(servers: &str, urls: &[&str]) -> Result<()> {
    let alone = |tally: Tally| vec![1e6 / tally.grants_a_second()];
    let entrants = [
        (
            "cofferdam",
            enter(1, async || lockers::cofferdam(urls).await, alone).await?,
        ),
        (
            "rslock",
            enter(1, async || lockers::rslock(urls, 1), alone).await?,
        ),
    ];
    compare(
        &format!("{servers}, lock and release"),
        ALONE,
        &[("uncontended", 1)],
        &entrants,
    )
    .await?;

    let ours = enter(INSTANCES, async || lockers::cofferdam(urls).await, contended).await?;
    let mut entrants = vec![("cofferdam".to_owned(), ours)];
    for retry_ms in RETRY_MS {
        let theirs = enter(INSTANCES, async || lockers::rslock(urls, retry_ms), contended).await?;
        entrants.push((format!("rslock, {retry_ms} ms"), theirs));
    }
    compare(
        &format!("{servers}, {INSTANCES} instances"),
        CONTENDED,
        &[("64 tasks", 64)],
        &entrants,
    )
    .await
}

fn contended(tally: Tally) -> Vec<f64> {
    let pace = [
        tally.hand_overs_a_second(),
        tally.grants_a_second(),
        tally.longest_wait.as_secs_f64() * 1e3,
    ];
    [&pace[..], &tally.shares()].concat()
}

/// A trial whose case is the number of contenders.
async fn enter<L: Locker>(
    count: usize,
    start: impl AsyncFn() -> Result<L>,
    figures: fn(Tally) -> Vec<f64>,
) -> Result<Trial<usize>> {
    let mut instances = Vec::new();
    for _ in 0..count {
        let instance = start().await?;
        // Connecting and loading scripts are not timed.
        instance.hold(async {}).await?;
        instances.push(instance);
    }
    Ok(trial(async move |contenders| {
        race(&instances, contenders).await.map(figures)
    }))
}
