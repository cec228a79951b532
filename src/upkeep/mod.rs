//! What a cache does in the background, from `build` until its last handle is gone.

mod audit;
mod keeper;
mod rebuild;
mod sender;
mod watch;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::FutureExt;
pub(crate) use keeper::Keeper;
use tokio::task::JoinSet;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::Instrument;

use crate::{
    Key, Value, alarm::Throttle, budget::Membership, log::Follower, metrics::Publisher, path::Core,
    stats::Event,
};

const RESTART_PAUSE: Duration = Duration::from_millis(100);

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
            let beat = follower
                .beat(&fleet.log, |change| core.apply(change))
                .instrument(span.clone());
            (_, membership) = tokio::join!(beat, core.budget.join(&fleet.redis));
        }
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let (work, running) = (
            run(core, follower, membership, stop.clone()),
            stopped.clone().drop_guard(),
        );
        let task = async move {
            match publisher {
                Some(publisher) => publisher.during(work).await,
                None => work.await,
            }
            drop(running);
        };
        tokio::spawn(task.instrument(span));
        Self {
            writes: TaskTracker::new(),
            _stopping: stop.clone().drop_guard(),
            stop,
            stopped,
        }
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
        of_gate.spawn(supervise(core.clone(), "gate", rebuild::run));
        of_gate.spawn(supervise(core.clone(), "audit", audit::run));
        of_gate.spawn(supervise(core.clone(), "gate events", watch::run));
    }
    if core.fleet.is_some() {
        // A follower that starts anew has lost its place, and so drops L1.
        let mut first = Some(follower);
        of_fleet.spawn(supervise(core.clone(), "follower", move |core| {
            follow(core, first.take().unwrap_or_default())
        }));
        of_fleet.spawn(supervise(core.clone(), "sender", sender::run));
        of_fleet.spawn(supervise(core.clone(), "leases", renew_leases));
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

async fn follow<K: Key, V: Value>(core: Arc<Core<K, V>>, follower: Follower) {
    if let Some(fleet) = &core.fleet {
        follower.run(&fleet.log, |change| core.apply(change)).await;
    }
}

async fn renew_leases<K, V>(core: Arc<Core<K, V>>) {
    if let Some(fleet) = &core.fleet {
        fleet.leases.watch().await;
    }
}

/// Runs a task, and starts it again whenever it panics, as it does if a key's own code panics.
fn supervise<K, V, F: Future<Output = ()>>(
    core: Arc<Core<K, V>>,
    name: &'static str,
    mut task: impl FnMut(Arc<Core<K, V>>) -> F,
) -> impl Future<Output = ()> {
    let supervising = async move {
        let warnings = Throttle::default();
        while AssertUnwindSafe(task(core.clone())).catch_unwind().await.is_err() {
            core.counters.count(Event::TaskRestart);
            if warnings.allows() {
                tracing::warn!(task = name, "a background task panicked, and is started again");
            }
            tokio::time::sleep(RESTART_PAUSE).await;
        }
    };
    supervising.in_current_span()
}
