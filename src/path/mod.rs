//! The read path: the one place where the stages meet.
//!
//! ```text
//! get ─► L1 ─► gate ─► flight ─► L2 ─► lease ─► budget ─► loader ─► fenced fill
//! ```
//!
//! The caller's task goes as far as the flight ([`begin`]). From there on, the steps below take a
//! batch of jobs each, on tasks that no caller owns. A job that Redis fails goes on without it.

mod batches;
mod begin;
mod changes;
mod core;
mod cycles;
mod gating;
mod job;
mod locking;
mod refresh;
#[cfg_attr(
    not(feature = "http"),
    expect(dead_code, reason = "only the HTTP layer starts a revision")
)]
mod revise;
mod steps;
mod store;

use std::{pin::pin, sync::Arc, time::Duration};

pub(crate) use batches::Batches;
pub(crate) use begin::{OwnLoad, Started};
pub(crate) use job::{Answer, Flight, FlightState, Job, Purpose};
#[cfg(feature = "http")]
pub(crate) use revise::Revision;
use tokio::time::Instant;

pub(crate) use self::core::{Core, Fleet};
use self::{batches::Batch, store::Filling};
use crate::{
    Error, Key, Source, Value,
    lease::Claim,
    loader::{self, Loaded},
    stats::Event,
};

/// Sends new jobs on their way.
pub(crate) fn dispatch<K: Key, V: Value>(core: &Core<K, V>, jobs: Vec<Job<K, V>>) {
    match &core.fleet {
        _ if jobs.is_empty() => {}
        Some(fleet) => {
            let jobs = steps::hold_back_invalidated(core, fleet, jobs);
            fleet.reads.submit(jobs.into_iter().map(|job| job.in_lane(fleet)));
        }
        None => queue(core, jobs),
    }
}

/// L2: one read for the batch.
async fn read<K: Key, V: Value>(jobs: Vec<Job<K, V>>) {
    let core = jobs[0].core.clone();
    let Some(fleet) = &core.fleet else { return };
    let keys: Vec<_> = jobs.iter().map(|job| &job.key_in_redis()[..]).collect();
    let replies = fleet.l2.read(&keys).await;
    let (view, now) = (fleet.log.view(), Instant::now());

    let [mut waiting, mut unclaimed, mut to_load, mut refreshes] = Default::default();
    for (mut job, reply) in jobs.into_iter().zip(replies) {
        let (Ok(bytes), Some(view)) = (reply, view) else {
            job.redis_key = None;
            Vec::push(&mut to_load, job);
            continue;
        };
        let found = fleet
            .l2
            .decode(bytes.as_deref(), view.floor, view.clock, &core.lifetimes, now);
        job.holder = found.lease;
        match job.accept(found.row, found.stamp, now) {
            Some(row) if now < row.life.refresh_at || job.revising.is_some() => job.complete(row, Source::L2),
            Some(row) => core.complete_and_refresh(job, row, &mut refreshes),
            None if found.lease.is_some() => waiting.push(job),
            None => {
                core.counters.add(Event::Undecodable, found.undecodable.into());
                job.seen = found.fingerprint.to_vec();
                if job.claims_at_once() {
                    unclaimed.push(job)
                } else {
                    to_load.push(job)
                }
            }
        }
    }
    fleet
        .claims
        .submit(unclaimed.into_iter().map(|job| job.in_lane(fleet)));
    steps::read_again_soon(waiting);
    queue(&core, to_load);
    dispatch(&core, refreshes);
}

async fn claim_and_queue<K: Key, V: Value>(jobs: Vec<Job<K, V>>) {
    let core = jobs[0].core.clone();
    queue(&core, claim(&core, jobs).await);
}

/// The lease: gives back the jobs that are to load. The others wait for another process.
async fn claim<K: Key, V: Value>(core: &Core<K, V>, jobs: Vec<Job<K, V>>) -> Vec<Job<K, V>> {
    let Some((fleet, view)) = core
        .fleet
        .as_ref()
        .and_then(|fleet| Some((fleet, fleet.log.view()?)))
    else {
        return jobs;
    };
    let (asking, mut to_load): (Vec<_>, Vec<_>) = jobs.into_iter().partition(Job::lacks_lease);
    let keys: Vec<_> = asking
        .iter()
        .map(|job| (job.key_in_redis(), &job.seen[..]))
        .collect();
    let claims = fleet.leases.claim(&keys, view.floor, view.position).await;

    let mut waiting = Vec::new();
    for (mut job, claim) in asking.into_iter().zip(claims) {
        match claim {
            Claim::Granted(lease) => job.lease = Some(lease),
            Claim::Unavailable => job.redis_key = None,
            Claim::LookAgain => {
                waiting.push(job);
                continue;
            }
        }
        to_load.push(job);
    }
    steps::read_again_soon(waiting);
    to_load
}

/// The budget: jobs gather into batches while they wait for it.
fn queue<K: Key, V: Value>(core: &Core<K, V>, jobs: Vec<Job<K, V>>) {
    for (core, batch) in core.batches.add(revise::finish_without_load(core, jobs)) {
        tokio::spawn(load(core, batch));
    }
}

/// The loader: one call for the batch.
async fn load<K: Key, V: Value>(core: Arc<Core<K, V>>, batch: Arc<Batch<K, V>>) {
    let (permit, jobs) = batch.admit(&core).await;
    let (jobs, loaded) = match permit {
        Ok(permit) => {
            // What few loads need is boxed, so that the task of every other is small.
            let jobs = if jobs.iter().any(Job::lacks_lease) {
                Box::pin(claim(&core, jobs)).await
            } else {
                jobs
            };
            let (jobs, guards) = locking::lock(&core, jobs).await;
            let loaded =
                locking::holding(&core, guards, pin!(steps::call_loader(&core, &jobs, permit))).await;
            (jobs, loaded)
        }
        Err(refusal) => (jobs, Err(refusal)),
    };
    let (failed, error) = match loaded {
        Ok((loaded, took)) => match store_loaded(&core, jobs, loaded, took) {
            misspelt if misspelt.is_empty() => return,
            misspelt => (misspelt, loader::misspelt()),
        },
        Err(error) => (jobs, error),
    };
    Box::pin(fail(&core, failed, error)).await;
}

/// Stores the rows, and queues again the keys whose answer was ambiguous. Gives back the misspelt ones.
fn store_loaded<K: Key, V: Value>(
    core: &Core<K, V>,
    jobs: Vec<Job<K, V>>,
    loaded: Vec<Loaded<V>>,
    took: Duration,
) -> Vec<Job<K, V>> {
    let (mut rows, mut misspelt, mut ambiguous) = (Vec::with_capacity(jobs.len()), Vec::new(), Vec::new());
    for (mut job, loaded) in jobs.into_iter().zip(loaded) {
        match loaded {
            Loaded::Row(value) => {
                let row = steps::new_row(&job, value, took);
                rows.push((job, Ok(row)));
            }
            Loaded::Misspelt => misspelt.push(job),
            Loaded::Ambiguous => {
                job.loads_alone = true;
                ambiguous.push(job);
            }
        }
    }
    store::store(core, rows);
    if !ambiguous.is_empty() {
        queue(core, ambiguous);
    }
    misspelt
}

/// Tells the callers of the `error`. A stale value that may not hide it is removed, which takes a lease.
async fn fail<K: Key, V: Value>(core: &Core<K, V>, jobs: Vec<Job<K, V>>, error: Error) {
    let (removing, others) = jobs
        .into_iter()
        .partition(|job| store::ends_stale_value(job, &error));
    Job::fail_all(others, &error);
    if !Vec::is_empty(&removing) {
        let claimed = claim(core, removing).await;
        store::store(core, claimed.into_iter().map(|job| (job, Err(error.clone()))));
    }
}

/// The fenced fill: one script for the batch, which writes only where the lease still stands.
async fn fill<K: Key, V: Value>(fillings: Vec<Filling<K, V>>) {
    let core = fillings[0].ending.job.core.clone();
    let Some(fleet) = &core.fleet else { return };
    let (endings, fills): (Vec<_>, _) = fillings
        .into_iter()
        .map(|Filling { ending, lease, fill }| (ending, (lease, fill)))
        .unzip();
    for (ending, revoked) in endings.into_iter().zip(fleet.leases.fill(fills).await) {
        ending.complete(revoked);
    }
}
