//! The detail of the path's steps, kept out of its way.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tracing::Instrument;

use super::{
    Core, Fleet, Job, Purpose,
    cycles::{self, Call},
};
use crate::{
    Key, Value,
    backoff::Backoff,
    budget::Permit,
    cause::guarded,
    error::{Error, Result},
    loader::{self, Loaded},
    row::Row,
    stats::Event,
};

const LEASE_POLL: Backoff = Backoff {
    first: Duration::ZERO,
    growth: 1.0 / 24.0,
    longest: Duration::from_millis(100),
};
/// Warmed rows are loaded together, so their expiries are spread at least this widely.
const WARM_JITTER: f64 = 0.5;

/// Redis may still hold the old row of a key that this process has just invalidated. Such a job
/// waits for the delete, and goes on without Redis if that fails. Gives back the others.
pub(super) fn hold_back_invalidated<K: Key, V: Value>(
    core: &Core<K, V>,
    fleet: &Fleet<K, V>,
    mut jobs: Vec<Job<K, V>>,
) -> Vec<Job<K, V>> {
    fn is_pending<K: Key, V: Value>(core: &Core<K, V>, fleet: &Fleet<K, V>, job: &Job<K, V>) -> bool {
        fleet.outbox.is_pending(core.names.id_of(job.key_in_redis()))
    }
    let held: Vec<_> = jobs.extract_if(.., |job| is_pending(core, fleet, job)).collect();
    if let Some(core) = held.first().map(|job| job.core.clone()) {
        tokio::spawn(async move {
            let Some(fleet) = &core.fleet else { return };
            fleet.outbox.settle().await;
            let (mut pending, delivered): (Vec<_>, Vec<_>) =
                held.into_iter().partition(|job| is_pending(&core, fleet, job));
            pending.iter_mut().for_each(|job| job.redis_key = None);
            fleet
                .reads
                .submit(delivered.into_iter().map(|job| job.in_lane(fleet)));
            super::queue(&core, pending);
        });
    }
    jobs
}

/// Polls for another process's load, at a small share of the time waited so far.
pub(super) fn read_again_soon<K: Key, V: Value>(jobs: Vec<Job<K, V>>) {
    let Some(newest) = jobs.iter().min_by_key(|job| job.waited()) else {
        return;
    };
    let core = newest.core.clone();
    let pause = LEASE_POLL.after(newest.waited());
    tokio::spawn(async move {
        tokio::time::sleep(pause).await;
        // Warm-ups have no deadline, and wait for as long as the other process keeps its lease.
        let is_late = |job: &Job<K, V>| {
            job.deadline()
                .is_some_and(|deadline| Instant::now() >= deadline + core.load_timeout.max(core.timeout))
        };
        let (late, waiting): (Vec<_>, Vec<_>) = jobs.into_iter().partition(is_late);
        late.into_iter().for_each(|job| job.report(Err(Error::Timeout)));
        super::dispatch(&core, cycles::fail_those_in_a_cycle(&core, waiting).await);
    });
}

/// The outcome for each job, and the time that the call took.
pub(super) async fn call_loader<K: Key, V: Value>(
    core: &Core<K, V>,
    jobs: &[Job<K, V>],
    permit: Arc<Permit>,
) -> Result<(Vec<Loaded<V>>, Duration)> {
    let Some(first) = jobs.first() else {
        return Ok(Default::default());
    };
    let mut own = None;
    for job in jobs {
        let mut request = job.flight.state.request.lock();
        request.has_called_loader = true;
        own = request.load.take();
    }
    if own.is_none() && core.loader.is_none() {
        return Err(Error::NoLoader);
    }
    let call = async {
        match (own, &core.loader) {
            (Some(load), _) => Ok(vec![load.await?.into()]),
            (None, Some(loader)) => {
                loader
                    .call(jobs.iter().map(|job| job.flight.key.clone()).collect())
                    .await
            }
            (None, None) => Ok(Vec::new()),
        }
    };
    let span =
        tracing::debug_span!(parent: &first.span, "load", cache = core.names.name(), keys = jobs.len());
    let began = Instant::now();
    core.counters.count(Event::Load);
    let call = permit.scope(Call::of(jobs).scope(guarded(call)));
    let loaded = tokio::time::timeout(core.load_timeout, call)
        .instrument(span)
        .await;
    let took = began.elapsed();
    crate::metrics::record_load(core.names.name(), took);
    let loaded = loaded.unwrap_or(Err(Error::Timeout));
    match &loaded {
        Err(error) => core.note_failed_load(error),
        Ok(loaded) if loaded.iter().any(|key| matches!(key, Loaded::Misspelt)) => {
            core.note_failed_load(&loader::misspelt());
        }
        // A reviser knows better whether its load worked.
        Ok(_) if first.revising.is_some() => {}
        Ok(_) => core.failures.note_success(),
    }
    Ok((loaded?, took))
}

/// Gives the loaded value its life.
pub(super) fn new_row<K, V>(job: &Job<K, V>, value: Option<Arc<V>>, load_time: Duration) -> Row<V> {
    let lifetimes = &job.core.lifetimes;
    let jitter = lifetimes.jitter.max(if job.purpose == Purpose::Warm {
        WARM_JITTER
    } else {
        0.0
    });
    Row {
        life: lifetimes.begin(value.as_deref(), load_time, jitter),
        value,
    }
}
