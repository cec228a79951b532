//! Leaving nothing behind in a user's servers.

use std::time::Duration;

use anyhow::{Context, Result};
use cofferdam::{Redis, harness};

use crate::database::Id;

/// For each step of a cleanup, which no signal interrupts, on a database that has stopped answering.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// For a table or a cache. Nothing else has this name, so nothing else shares a key with it.
pub fn unique_name() -> String {
    format!("harness_{:016x}", fastrand::u64(..))
}

/// Removes what the closed caches called `name` may have stored for these ids.
pub async fn erase(redis: &Redis, name: &str, ids: impl IntoIterator<Item = Id>) -> Result<()> {
    let erased = harness::erase(redis, name, ids).await;
    erased.with_context(|| format!("can't remove the keys cofferdam:*{name}* from Redis"))
}

/// The outcome of some work and of its cleanup. If both failed, the user hears of both.
pub fn conclude<T>(outcome: Result<T>, cleaned: Result<()>) -> Result<T> {
    if let (Err(_), Err(error)) = (&outcome, &cleaned) {
        eprintln!("error: {error:#}");
    }
    outcome.and_then(|value| cleaned.map(|()| value))
}
