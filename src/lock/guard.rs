use std::fmt;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    backend::Grant,
    line::Turn,
    watchdog::{Held, Unwatched, Watchdogs},
};
use crate::error::{Error, Result};

/// A lock that is held. It is renewed while this lives, and released when this is dropped.
#[must_use = "the lock is released when its guard is dropped"]
pub struct LockGuard {
    token: u64,
    lost: CancellationToken,
    /// Dropping it tells the watchdog to release the lock.
    holding: oneshot::Sender<()>,
    released: oneshot::Receiver<Result<()>>,
    held: Unwatched,
}

impl LockGuard {
    pub(super) fn new(grant: Box<dyn Grant>, turn: Turn, watchdogs: &Watchdogs) -> Self {
        turn.place.tell(Error::Held);
        let (token, lost) = (grant.token(), CancellationToken::new());
        let ((holding, let_go), (report, released)) = (oneshot::channel(), oneshot::channel());
        let held = watchdogs.start_soon(Held {
            grant,
            turn,
            losing: lost.clone().drop_guard(),
            let_go,
            report,
        });
        Self {
            token,
            lost,
            released,
            holding,
            held,
        }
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
        if let Some(held) = self.held.take() {
            return held.release().await;
        }
        drop(self.holding);
        self.released.await.unwrap_or(Err(Error::LockLost))
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard")
            .field("token", &self.token)
            .finish_non_exhaustive()
    }
}
