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
mod gating;
mod job;
mod locking;
mod refresh;
mod revise;
mod steps;

use std::{pin::pin, sync::Arc};

pub(crate) use batches::Batches;
pub(crate) use begin::{Begun, OwnLoad};
pub(crate) use job::{Answer, Flight, Job, Plan, Purpose};
pub(crate) use revise::Revision;
use steps::Filling;
use tokio::time::Instant;

use self::batches::Batch;
pub(crate) use self::core::{Core, Fleet};
use crate::{Key, Source, Value, lease::Claim, stats::Event};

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
        let found = fleet.l2.decode(bytes.as_deref(), view.floor, view.clock, &core.lifetimes, now);
        match job.accept(found.row, found.stamp, now) {
            Some(row) if now < row.life.due || job.revising.is_some() => job.land(row, Source::L2),
            Some(row) => core.land_due(job, row, &mut refreshes),
            None if found.leased => waiting.push(job),
            None => {
                core.counters.add(Event::Undecodable, found.undecodable.into());
                job.seen = found.fingerprint.to_vec();
                if job.claims_at_once() { unclaimed.push(job) } else { to_load.push(job) }
            }
        }
    }
    fleet.claims.submit(unclaimed.into_iter().map(|job| job.in_lane(fleet)));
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
    let Some((fleet, view)) = core.fleet.as_ref().and_then(|fleet| Some((fleet, fleet.log.view()?))) else {
        return jobs;
    };
    let (asking, mut to_load): (Vec<_>, Vec<_>) = jobs.into_iter().partition(Job::lacks_lease);
    let keys: Vec<_> = asking.iter().map(|job| (job.key_in_redis(), &job.seen[..])).collect();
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
    let (permit, jobs) = batch.admit(&core.budget).await;
    let (jobs, loaded) = match permit {
        Ok(permit) => {
            // What few loads need is boxed, so that the task of every other is small.
            let jobs =
                if jobs.iter().any(Job::lacks_lease) { Box::pin(claim(&core, jobs)).await } else { jobs };
            let (jobs, guards) = locking::lock(&core, jobs).await;
            let loaded = locking::holding(guards, pin!(steps::call_loader(&core, &jobs, permit))).await;
            (jobs, loaded)
        }
        Err(refusal) => (jobs, Err(refusal)),
    };
    match loaded {
        Ok(rows) => steps::store(&core, jobs.into_iter().zip(rows)),
        Err(error) => Job::fail_all(jobs, &error),
    }
}

/// The fenced fill: a row whose lease was revoked reaches its callers, and is stored nowhere.
async fn fill<K: Key, V: Value>(fillings: Vec<Filling<K, V>>) {
    let core = fillings[0].job.core.clone();
    let Some(fleet) = &core.fleet else { return };
    let (landings, fills): (Vec<_>, _) =
        fillings.into_iter().map(|Filling { job, row, fill, expiry }| ((job, row, expiry), fill)).unzip();
    for ((job, row, _expiry), revoked) in landings.into_iter().zip(fleet.leases.fill(fills).await) {
        if revoked {
            job.report(Ok(Answer { row, source: Source::Loader }))
        } else {
            job.land(row, Source::Loader)
        }
    }
}
