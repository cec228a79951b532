//! Getting in to Redis: addresses, passwords, permissions and TLS, and what a mistake in each says.

mod addresses;
mod passwords;
mod permissions;
#[cfg(feature = "tls")]
mod tls;

use std::{convert::Infallible, time::Duration};

use cofferdam::{Builder, Cache, Redis, Source};
use tokio::time::{sleep, timeout};

async fn until(what: &str, mut reached: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !reached().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(30), poll)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// Rows 0 to 99 exist. With no L1, each hit shows that Redis works.
fn builder(redis: &Redis) -> Builder<u64, u64> {
    Cache::builder("rows")
        .redis(redis)
        .local_capacity(0)
        .rate_limit(1_000)
        .loader(|id: u64| async move { Ok::<_, Infallible>((id < 100).then_some(id)) })
}

async fn until_from(source: Source, cache: &Cache<u64, u64>, id: u64) {
    let what = format!("row {id} comes from {source:?}");
    until(&what, async || cache.lookup(&id).await.unwrap().source == source).await;
}

async fn assert_works(url: &str) {
    let cache = builder(&Redis::connect(url).await.unwrap())
        .build()
        .await
        .unwrap();
    until_from(Source::L2, &cache, 1).await;
    cache.close().await.unwrap();
}

/// Gives the error, as both `Display` and `Debug` show it.
async fn assert_refused(url: &str, phrases: &[&str]) -> String {
    let error = Redis::connect(url).await.expect_err(url);
    for phrase in phrases {
        assert!(
            error.to_string().contains(phrase),
            "{url}: {phrase:?} is not in: {error}"
        );
    }
    format!("{error} {error:?}")
}

fn with_login(url: &str, login: &str) -> String {
    url.replacen("://", &format!("://{login}@"), 1)
}
