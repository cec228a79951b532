//! Servers, a database, and ways to wait, shared by the tests and the benchmarks.

pub mod database;
pub mod deployment;
pub mod postgres;
pub mod process;
pub mod relay;
pub mod server;
pub mod servers;
pub mod site;
pub mod world;
pub mod zookeeper;

use std::ops::Range;
use std::time::Duration;

use cofferdam::{Error, RedisState, Source};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

pub use database::{Outcome, row};
pub use world::{Rows, Settings, World};

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const LEASE: Duration = Duration::from_secs(2);

/// Runs each `async fn(World)` on one server alone: it is slow, or makes sense only there.
#[macro_export]
macro_rules! one_server {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            $crate::with_redis!(@case $test, one_server, Single);
        })+
    };
}

/// Runs each `async fn(World)` on every deployment of Redis.
#[macro_export]
macro_rules! with_redis {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            $crate::with_redis!(@cases $test);
        })+
    };
    (@cases $test:ident) => {
        $crate::with_redis!(@case $test, one_server, Single);
        $crate::with_redis!(@case $test, sentinel, Sentinel);
        $crate::with_redis!(@case $test, cluster, Cluster);
        $crate::with_redis!(@case $test, proxy, Proxy);
    };
    (@case $test:ident, $name:ident, $kind:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            super::$test($crate::World::on($crate::deployment::Kind::$kind).await).await;
        }
    };
}

/// Runs each `async fn(World)` on tokio's paused clock, with no Redis.
#[macro_export]
macro_rules! without_redis {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            $crate::without_redis!(@cases $test);
        })+
    };
    (@cases $test:ident) => {
        #[tokio::test(start_paused = true)]
        async fn without_redis() {
            super::$test($crate::World::without_redis().await).await;
        }
    };
}

/// Runs each `async fn(World)` both with and without Redis.
#[macro_export]
macro_rules! everywhere {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            $crate::with_redis!(@cases $test);
            $crate::without_redis!(@cases $test);
        })+
    };
}

/// Fails instead of hanging. The deadline is far beyond what a busy machine needs.
pub async fn patiently<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = timeout(20 * SECOND, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

pub async fn until(what: &str, mut reached: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !reached().await {
            sleep(2 * MILLISECOND).await;
        }
    };
    patiently(what, poll).await;
}

/// As `until`, for something that is promised within a time. Gives the time that it took.
pub async fn within(limit: Duration, what: &str, reached: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    until(what, reached).await;
    let took = start.elapsed();
    assert!(took <= limit, "it took {took:?} until {what}");
    took
}

pub async fn until_cut_off(cache: &Rows) {
    until("it knows that it is cut off", async || {
        cache.health().redis_error.is_some()
    })
    .await;
}

pub async fn until_connected(cache: &Rows) {
    until("it is connected", async || is_connected(cache)).await;
}

/// Whether it follows the log, and has delivered its invalidations.
pub fn is_connected(cache: &Rows) -> bool {
    let health = cache.health();
    health.redis == RedisState::Connected
        && health.redis_error.is_none()
        && (health.masters_away, health.pending_invalidations) == (0, 0)
}

pub type Answer = Result<Option<String>, Error>;

pub async fn get(cache: &Rows, id: u64) -> Answer {
    Ok(cache.get(&id).await?.as_deref().cloned())
}

/// A `get` that runs on its own.
pub fn spawn_get(cache: &Rows, id: u64) -> JoinHandle<Answer> {
    let cache = cache.clone();
    tokio::spawn(async move { get(&cache, id).await })
}

/// Starts callers of one key, and waits until they share a load that the test is holding.
pub async fn crowd(cache: &Rows, id: u64, size: u64) -> Vec<JoinHandle<Answer>> {
    let joined = cache.stats().coalesced + size - 1;
    let callers = (0..size).map(|_| spawn_get(cache, id)).collect();
    until("all have joined", async || cache.stats().coalesced >= joined).await;
    callers
}

pub async fn answers(callers: impl IntoIterator<Item = JoinHandle<Answer>>) -> Vec<Answer> {
    let mut answers = Vec::new();
    for caller in Vec::from_iter(callers) {
        answers.push(caller.await.expect("no caller panics"));
    }
    answers
}

/// The row's value, or `"absent"`.
pub async fn read(cache: &Rows, id: u64) -> String {
    get(cache, id).await.unwrap().unwrap_or("absent".into())
}

pub async fn source(cache: &Rows, id: u64) -> Source {
    cache.lookup(&id).await.unwrap().source
}

/// How many of these ids have a row.
pub async fn count(cache: &Rows, ids: Range<u64>) -> usize {
    let mut found = 0;
    for start in ids.clone().step_by(1_000) {
        let chunk = start..ids.end.min(start + 1_000);
        found += cache.get_many(chunk).await.unwrap().len();
    }
    found
}

/// Invalidates, and waits until every process knows.
pub async fn announce(cache: &Rows, id: u64) {
    cache.invalidate(&id).await.unwrap();
    cache.sync().await.unwrap();
}
