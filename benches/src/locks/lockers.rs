//! The locks that are compared. Each value is an instance, with connections of its own.

use std::time::Duration;

use anyhow::Result;
use cofferdam::{Locks, Redis};
use redis::{Client, IntoConnectionInfo};
use rslock::LockManager;

use crate::contenders::without_delay;

/// cofferdam's default, which rslock is given.
pub const LEASE: Duration = Duration::from_secs(5);
const NAME: &str = "bench";

pub trait Locker: Clone + Send + Sync + 'static {
    /// Takes the lock, runs the `section`, and waits for the release.
    fn hold(&self, section: impl Future<Output = ()> + Send) -> impl Future<Output = Result<()>> + Send;
}

pub async fn cofferdam(urls: &[&str]) -> Result<Locks> {
    let mut servers = Vec::new();
    for url in urls {
        servers.push(Redis::connect(url).await?);
    }
    Ok(if let [redis] = &servers[..] {
        Locks::redis(redis)
    } else {
        Locks::redlock(servers)?
    })
}

impl Locker for Locks {
    async fn hold(&self, section: impl Future<Output = ()> + Send) -> Result<()> {
        let guard = self.lock(NAME, Duration::from_secs(60)).await?;
        section.await;
        Ok(guard.release().await?)
    }
}

/// After each refusal, it sleeps a random whole number of milliseconds below `retry_ms`.
pub fn rslock(urls: &[&str], retry_ms: u64) -> Result<LockManager> {
    let client = |url: &&str| Client::open(url.into_connection_info()?.set_tcp_settings(without_delay()));
    let mut manager = LockManager::from_clients(urls.iter().map(client).collect::<Result<_, _>>()?);
    manager.set_retry(u32::MAX, Duration::from_millis(retry_ms));
    Ok(manager)
}

impl Locker for LockManager {
    async fn hold(&self, section: impl Future<Output = ()> + Send) -> Result<()> {
        let lock = self.lock(NAME, LEASE).await?;
        section.await;
        self.unlock(&lock).await;
        Ok(())
    }
}
