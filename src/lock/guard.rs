use std::fmt;

use futures_util::future::join;
use tokio::{sync::oneshot, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{backend::Grant, line::Turn};
use crate::error::{Error, Result};

/// A lock that is held. It is renewed while this lives, and released when this is dropped.
#[must_use = "the lock is released when its guard is dropped"]
pub struct LockGuard {
    token: u64,
    lost: CancellationToken,
    holding: oneshot::Sender<()>,
    watchdog: JoinHandle<Result<()>>,
}

impl LockGuard {
    pub(super) fn new(mut grant: Box<dyn Grant>, turn: Turn) -> Self {
        turn.place.tell(Error::Held);
        let (token, lost) = (grant.token(), CancellationToken::new());
        let (holding, mut let_go) = oneshot::channel();
        let losing = lost.clone().drop_guard();
        let watchdog = tokio::spawn(async move {
            tokio::select! {
                biased;
                () = grant.keep() => drop((losing, turn)),
                // The next in line asks right behind the release, so a hand-over takes one round trip.
                _ = &mut let_go => return join(grant.release(), async { drop(turn) }).await.0,
            }
            // What may be left of the lock still keeps others out while the holder stops.
            let _ = let_go.await;
            Err(Error::LockLost)
        });
        Self { token, lost, holding, watchdog }
    }

    /// The fencing token, which is higher for each grant of this name. It fits in an `i64`.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Resolves when the lock can no longer be relied on, before another can be granted it.
    /// Only where [`Locks::redis`](crate::Locks::redis) loses its key does it come later, by the next renewal.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Releases the lock, and waits for the servers to say so.
    ///
    /// # Errors
    ///
    /// [`Error::LockLost`] if it had been lost. After any other error, it ends with its lease at the latest.
    pub async fn release(self) -> Result<()> {
        drop(self.holding);
        self.watchdog.await.unwrap_or(Err(Error::LockLost))
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("token", &self.token).finish_non_exhaustive()
    }
}
