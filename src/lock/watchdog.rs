//! The task that keeps a lock. Most locks are released before they need one, and are spared its cost.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::{
    backend::{Grant, in_background},
    line::Turn,
};
use crate::error::{Error, Result};

/// Well within the shortest time between renewals.
const DELAY: Duration = Duration::from_millis(10);

pub(super) struct Held {
    pub grant: Box<dyn Grant>,
    pub turn: Turn,
    pub losing: DropGuard,
    pub let_go: oneshot::Receiver<()>,
    pub report: oneshot::Sender<Result<()>>,
}

impl Held {
    pub async fn release(self) -> Result<()> {
        release(self.grant, self.turn).await
    }

    async fn watch(mut self) {
        let outcome = tokio::select! {
            biased;
            () = self.grant.keep() => {
                drop((self.losing, self.turn));
                // What may be left of the lock still keeps others out while the holder stops.
                let _ = self.let_go.await;
                Err(Error::LockLost)
            }
            _ = &mut self.let_go => release(self.grant, self.turn).await,
        };
        let _ = self.report.send(outcome);
    }
}

/// The next in line asks right behind the release, so a hand-over takes one round trip.
async fn release(grant: Box<dyn Grant>, turn: Turn) -> Result<()> {
    join(grant.release(), async { drop(turn) }).await.0
}

/// Dropping any clone starts the lock's watchdog, unless the lock has been taken out.
#[derive(Clone)]
pub(super) struct Unwatched(Arc<Mutex<Option<Held>>>);

impl Unwatched {
    pub fn take(&self) -> Option<Held> {
        self.0.lock().take()
    }
}

impl Drop for Unwatched {
    fn drop(&mut self) {
        if let Some(held) = self.take() {
            in_background(held.watch());
        }
    }
}

/// The latest locks, which one timer keeps and then drops.
#[derive(Default)]
pub(super) struct Watchdogs(Mutex<Weak<Mutex<Vec<Unwatched>>>>);

impl Watchdogs {
    pub fn start_soon(&self, held: Held) -> Unwatched {
        let unwatched = Unwatched(Arc::new(Mutex::new(Some(held))));
        let mut current = self.0.lock();
        let latest = current.upgrade().unwrap_or_else(|| {
            let latest = Arc::<Mutex<_>>::default();
            *current = Arc::downgrade(&latest);
            let kept = latest.clone();
            in_background(async move {
                tokio::time::sleep(DELAY).await;
                drop(kept);
            });
            latest
        });
        latest.lock().push(unwatched.clone());
        unwatched
    }
}
