//! Distributed locks, with one API over Redis, Redlock and ZooKeeper.

mod backend;
mod guard;
mod line;
mod redis;
mod renewal;
mod watchdog;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::{fmt, sync::Arc, time::Duration};

pub use guard::LockGuard;

use self::{
    backend::Backend,
    line::{Lines, Place},
    redis::Quorum,
    watchdog::Watchdogs,
};
use crate::{
    Redis,
    error::{Error, Result, require},
    row::FOREVER,
};

const LEASE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(50);
/// Room for a cache's name and its largest key.
const MAX_NAME_BYTES: usize = 10 * 1024;

/// Named locks that processes share. Clones are cheap, and share one queue of waiters for each name.
///
/// No lock can stop a holder that was paused past its lease. Give the [token](LockGuard::token) to
/// the store that the lock protects, and have it refuse one lower than it has seen.
///
/// ```no_run
/// # use std::time::Duration;
/// # use cofferdam::{Locks, Redis};
/// # async fn send_invoices(token: u64) {}
/// # #[tokio::main] async fn main() -> Result<(), cofferdam::Error> {
/// let locks = Locks::redis(&Redis::connect("redis://127.0.0.1").await?);
/// let guard = locks.lock("invoices", Duration::from_secs(5)).await?;
/// tokio::select! {
///     () = send_invoices(guard.token()) => {}
///     () = guard.lost() => {}
/// }
/// guard.release().await
/// # }
/// ```
#[derive(Clone)]
pub struct Locks {
    backend: Arc<dyn Backend>,
    lines: Arc<Lines>,
    watchdogs: Arc<Watchdogs>,
}

impl Locks {
    /// Locks on one Redis deployment, of any kind. If its master fails before it has replicated a
    /// lock, or evicts it, the lock is granted again, with a higher token.
    pub fn redis(redis: &Redis) -> Self {
        Self::on(Quorum::of_one(redis.clone(), LEASE))
    }

    /// Locks on a majority of independent servers, three or more. A server does not count until it
    /// has been up for a lease, since it may have forgotten a holder. One that evicts keys never does.
    pub fn redlock(servers: Vec<Redis>) -> Result<Self> {
        Ok(Self::on(Quorum::of_many(servers, LEASE)?))
    }

    /// Locks in a ZooKeeper ensemble, given as `host:port,host:port[/chroot]`.
    #[cfg(feature = "zookeeper")]
    pub async fn zookeeper(ensemble: &str) -> Result<Self> {
        Ok(Self::on(zookeeper::Ensemble::connect(ensemble, LEASE).await?))
    }

    /// Sets how long a lock outlives a holder that died, from 200 ms to an hour. Default: 5 s.
    /// Give every process the same one. For ZooKeeper it is the session timeout that is asked for.
    pub fn lease(self, lease: Duration) -> Result<Self> {
        let range = Duration::from_millis(200)..=Duration::from_secs(3600);
        require(
            range.contains(&lease),
            "lease",
            "it must be from 200 ms to an hour",
        )?;
        Ok(Self::on(self.backend.with_lease(lease)))
    }

    fn on(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            lines: Arc::default(),
            watchdogs: Arc::default(),
        }
    }

    /// Waits for the lock, for `wait` at most. Dropping the future leaves nothing held.
    /// A holder that asks again waits for itself.
    ///
    /// # Errors
    ///
    /// [`Error::Held`] if another still held it when the wait ended. Any other error means that the
    /// servers could not tell.
    pub async fn lock(&self, name: &str, wait: Duration) -> Result<LockGuard> {
        if wait.is_zero() {
            return self.try_lock(name).await?.ok_or(Error::Held);
        }
        let place = self.join(name)?;
        let contend = async {
            let turn = place.turn().await;
            loop {
                match self
                    .backend
                    .clone()
                    .acquire(name, Some(&|news| place.tell(news)))
                    .await
                {
                    Ok(Some(grant)) => return Ok(LockGuard::new(grant, turn, &self.watchdogs)),
                    Ok(None) => place.tell(Error::Held),
                    Err(error @ Error::Setting { .. }) => return Err(error),
                    Err(error) => place.tell(error),
                }
                tokio::time::sleep(RETRY).await;
            }
        };
        let outcome = tokio::time::timeout(wait.min(FOREVER), contend).await;
        outcome.unwrap_or_else(|_| Err(place.last_heard().unwrap_or(Error::Timeout)))
    }

    /// Takes the lock if it is free. `Ok(None)`: another holds it. `Err`: the servers can't tell.
    pub async fn try_lock(&self, name: &str) -> Result<Option<LockGuard>> {
        let place = self.join(name)?;
        let turn = tokio::select! {
            biased;
            turn = place.turn() => turn,
            heard = place.hear() => return if matches!(heard, Error::Held) { Ok(None) } else { Err(heard) },
        };
        let grant = self.backend.clone().acquire(name, None).await?;
        Ok(grant.map(|grant| LockGuard::new(grant, turn, &self.watchdogs)))
    }

    fn join(&self, name: &str) -> Result<Place> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Error::Key(format!(
                "a lock's name must have 1 to {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(self.lines.join(name))
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks").finish_non_exhaustive()
    }
}
