//! What a cache does in the background, from `build` until its last handle is gone.

mod audit;
mod keeper;
mod rebuild;
mod sender;
mod watch;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

pub(crate) use keeper::Keeper;
use tokio::task::JoinSet;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use crate::{Key, Value, budget::Membership, log::Follower, metrics::Publisher, path::Core};

/// Ends the upkeep when it is dropped.
pub(crate) struct Upkeep {
    /// Writes to the database that will invalidate when they end. `close` waits for them.
    pub writes: TaskTracker,
    stop: CancellationToken,
    stopped: CancellationToken,
    _stopping: DropGuard,
}

impl Upkeep {
    /// Tries Redis once before it returns, so that a healthy cache uses it from its first read.
    pub async fn start<K: Key, V: Value>(core: Arc<Core<K, V>>, publisher: Option<Publisher>) -> Self {
        let span = tracing::error_span!(parent: None, "cofferdam", cache = core.names.name());
        let (mut follower, mut membership) = (Follower::default(), None);
        if let Some(fleet) = &core.fleet {
            let beat = follower.beat(&fleet.log, |change| core.apply(change)).instrument(span.clone());
            (_, membership) = tokio::join!(beat, core.budget.join(&fleet.redis));
        }
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let (work, running) = (run(core, follower, membership, stop.clone()), stopped.clone().drop_guard());
        let task = async move {
            match publisher {
                Some(publisher) => publisher.during(work).await,
                None => work.await,
            }
            drop(running);
        };
        tokio::spawn(task.instrument(span));
        Self { writes: TaskTracker::new(), _stopping: stop.clone().drop_guard(), stop, stopped }
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub async fn stopped(&self) {
        self.stopped.cancelled().await;
    }
}

async fn run<K: Key, V: Value>(
    core: Arc<Core<K, V>>,
    follower: Follower,
    membership: Option<Arc<Membership>>,
    stop: CancellationToken,
) {
    let (mut of_gate, mut of_fleet) = (JoinSet::new(), JoinSet::new());
    if core.gate.is_some() {
        of_gate.spawn(rebuild::run(core.clone()).in_current_span());
        of_gate.spawn(audit::run(core.clone()).in_current_span());
        of_gate.spawn(watch::run(core.clone()).in_current_span());
    }
    if let Some(fleet) = &core.fleet {
        let (following, leases) = (core.clone(), fleet.leases.clone());
        let follow = async move {
            let Some(fleet) = &following.fleet else { return };
            follower.run(&fleet.log, |change| following.apply(change)).await;
        };
        of_fleet.spawn(follow.in_current_span());
        of_fleet.spawn(sender::run(core.clone()).in_current_span());
        of_fleet.spawn(async move { leases.watch().await });
    }

    stop.cancelled().await;
    core.closed.store(true, Ordering::Relaxed);
    core.forget_all();
    of_gate.shutdown().await;
    if let Some(fleet) = &core.fleet {
        fleet.outbox.settle().await;
        while !fleet.outbox.close_if_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        of_fleet.shutdown().await;
        tokio::join!(fleet.leases.close(), fleet.log.leave());
    }
    if let Some(membership) = membership {
        membership.leave().await;
    }
}
