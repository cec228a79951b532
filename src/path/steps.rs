//! The detail of the path's steps, kept out of its way.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Core, Fleet, Job, Purpose};
use crate::{
    Key, Source, Value, batcher,
    budget::Permit,
    error::{Error, Result, guarded},
    l2::L2,
    lease::Fill,
    row::Row,
    stats::Event,
};

/// Warmed rows are loaded together, so their expiries are spread at least this widely.
const WARM_JITTER: f64 = 0.5;
/// Far beyond the silence after which a connection is given up. Rows that live longer need no timer.
const SLOWEST_FILL: Duration = Duration::from_secs(10);

/// Redis may still hold the old row of a key that this process has just invalidated. Such a job
/// waits for the delete, and goes on without Redis if that fails. Gives back the others.
pub(super) fn hold_back_invalidated<K: Key, V: Value>(
    core: &Core<K, V>,
    fleet: &Fleet<K, V>,
    mut jobs: Vec<Job<K, V>>,
) -> Vec<Job<K, V>> {
    fn is_owed<K: Key, V: Value>(core: &Core<K, V>, fleet: &Fleet<K, V>, job: &Job<K, V>) -> bool {
        fleet.outbox.owes(core.names.id_of(job.key_in_redis()))
    }
    let held: Vec<_> = jobs.extract_if(.., |job| is_owed(core, fleet, job)).collect();
    if let Some(core) = held.first().map(|job| job.core.clone()) {
        tokio::spawn(async move {
            let Some(fleet) = &core.fleet else { return };
            fleet.outbox.settle().await;
            let (mut owed, delivered): (Vec<_>, Vec<_>) =
                held.into_iter().partition(|job| is_owed(&core, fleet, job));
            owed.iter_mut().for_each(|job| job.redis_key = None);
            fleet.reads.submit(delivered.into_iter().map(|job| job.in_lane(fleet)));
            super::queue(&core, owed);
        });
    }
    jobs
}

/// Polls for another process's load, at a small share of the time waited so far.
pub(super) fn read_again_soon<K: Key, V: Value>(jobs: Vec<Job<K, V>>) {
    let Some(newest) = jobs.iter().min_by_key(|job| job.waited()) else { return };
    let core = newest.core.clone();
    let pause = (newest.waited() / 24).min(Duration::from_millis(100));
    tokio::spawn(async move {
        tokio::time::sleep(pause).await;
        let patience = core.timeout.max(core.load_timeout);
        let (waiting, late): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.waited() < patience);
        late.into_iter().for_each(|job| job.report(Err(Error::Timeout)));
        super::dispatch(&core, waiting);
    });
}

/// One row for each job.
pub(super) async fn call_loader<K: Key, V: Value>(
    core: &Core<K, V>,
    jobs: &[Job<K, V>],
    permit: Arc<Permit>,
) -> Result<Vec<Row<V>>> {
    let Some(first) = jobs.first() else { return Ok(Vec::new()) };
    let mut own = None;
    for job in jobs {
        let mut wish = job.flight.plan.wish.lock();
        wish.permit = Arc::downgrade(&permit);
        own = wish.load.take();
    }
    if own.is_none() && core.loader.is_none() {
        return Err(Error::NoLoader);
    }
    let call = async {
        match (own, &core.loader) {
            (Some(load), _) => Ok(vec![load.await?.map(Arc::new)]),
            (None, Some(loader)) => {
                loader.call(jobs.iter().map(|job| job.flight.key.clone()).collect()).await
            }
            (None, None) => Ok(Vec::new()),
        }
    };
    let span =
        tracing::debug_span!(parent: &first.span, "load", cache = core.names.name(), keys = jobs.len());
    let began = Instant::now();
    core.counters.count(Event::Load);
    let values =
        tokio::time::timeout(core.load_timeout, permit.scope(guarded(call))).instrument(span.clone()).await;
    crate::metrics::record_load(core.names.name(), began.elapsed());
    let values = values.unwrap_or(Err(Error::Timeout)).inspect_err(|error| {
        core.counters.count(Event::LoadFailure);
        // The loader's error may quote a key, so it goes to the callers alone.
        tracing::debug!(parent: &span, timed_out = matches!(error, Error::Timeout), "the load failed");
    })?;
    let took = began.elapsed();
    let row = |(job, value): (&Job<K, V>, Option<Arc<V>>)| {
        let jitter = core.lifetimes.jitter.max(if job.purpose == Purpose::Warm { WARM_JITTER } else { 0.0 });
        Row { life: core.lifetimes.begin(value.as_deref(), took, jitter), value }
    };
    Ok(jobs.iter().zip(values).map(row).collect())
}

pub(super) fn store<K: Key, V: Value>(
    core: &Core<K, V>,
    rows: impl IntoIterator<Item = (Job<K, V>, Row<V>)>,
) {
    let fillings: Vec<_> = rows.into_iter().filter_map(|(job, row)| Filling::prepare(job, row)).collect();
    if let Some(fleet) = &core.fleet {
        fleet.fills.submit(fillings);
    }
}

/// A loaded row on its way to Redis.
pub(crate) struct Filling<K, V> {
    pub job: Job<K, V>,
    pub row: Row<V>,
    pub fill: Fill,
    /// A slow fill can outlast a short lifetime, and callers who come after that must not get this row.
    pub expiry: Option<AbortOnDropHandle<()>>,
}

impl<K: Key, V: Value> Filling<K, V> {
    /// With its lane. A job that had no lease never writes to L2, so it lands here.
    fn prepare(mut job: Job<K, V>, row: Row<V>) -> Option<(usize, Self)> {
        let core = job.core.clone();
        let fleet = core.fleet.as_ref().and_then(|fleet| Some((fleet, fleet.log.view()?)));
        let (Some(lease), Some((fleet, view))) = (job.lease.take(), fleet) else {
            job.land(row, Source::Loader);
            return None;
        };
        let keep = row.life.ends - Instant::now();
        let entry =
            if keep.is_zero() { Some(Vec::new()) } else { fleet.l2.encode(&row, lease.stamp, view.clock) };
        let entry = entry.unwrap_or_else(|| {
            core.counters.count(Event::Unstorable);
            tracing::debug!(cache = core.names.name(), "a value is too large for Redis, or can't be encoded");
            Vec::new()
        });
        // A reviser judges a row's age for itself.
        let last = if job.revising.is_some() { row.life.ends } else { row.life.expires };
        let expiry = (last < Instant::now() + SLOWEST_FILL).then(|| job.detach_at(last));
        let (lane, job) = job.in_lane(fleet);
        Some((lane, Self { job, row, fill: Fill { lease, entry, keep }, expiry }))
    }
}

impl<K: Key, V: Value> batcher::Item for Filling<K, V> {
    fn weight(&self) -> usize {
        L2::weight_of(self.fill.entry.len())
    }
}
