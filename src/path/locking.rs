//! With `locks`, a load also holds a lock on each of its keys, which outlasts what Redis does to leases.
//!
//! Locks are tried only once the budget has admitted a load. So the budget protects the lock servers
//! too, and nothing waits for one lock while it holds another, or a place among the concurrent loads.

use futures_util::future::{join_all, select_all};
use tokio::time::Instant;

use super::{Core, Job, Purpose};
use crate::{Error, Key, LockGuard, Locks, Value, error::Result, key};

/// Gives back the jobs that have their lock, and the guards. The others wait for it, and queue again.
pub(super) async fn lock<K: Key, V: Value>(
    core: &Core<K, V>,
    jobs: Vec<Job<K, V>>,
) -> (Vec<Job<K, V>>, Vec<LockGuard>) {
    let Some(locks) = &core.locks else {
        return (jobs, Vec::new());
    };
    let try_lock = async |mut job: Job<K, V>| {
        let guard = match job.lock.take() {
            Some(guard) => Some(*guard),
            None => locks.try_lock(&name_of(&job)).await.ok().flatten(),
        };
        match guard {
            Some(guard) => return Some((job, guard)),
            None => tokio::spawn(wait(locks.clone(), job)),
        };
        None
    };
    join_all(jobs.into_iter().map(try_lock))
        .await
        .into_iter()
        .flatten()
        .unzip()
}

async fn wait<K: Key, V: Value>(locks: Locks, mut job: Job<K, V>) {
    // Background work may queue for long, so it keeps nothing that a caller could be waiting for.
    let has_callers = job.purpose == Purpose::Miss;
    job.lease = job.lease.take().filter(|_| has_callers);
    match await_lock(&locks, &job).await {
        Ok(guard) if has_callers => {
            // Were it to ask for a lease now, it could wait for a process that waits for this lock.
            job.redis_key = job.redis_key.take().filter(|_| job.lease.is_some());
            job.lock = Some(guard.into());
        }
        // If it were only dropped, the job's next try would find it still held.
        Ok(guard) => _ = guard.release().await,
        Err(Error::Held) => return job.report(Err(Error::Timeout)),
        Err(error) => {
            job.core.failures.note_failure(&error);
            return Box::pin(super::fail(&job.core.clone(), vec![job], error)).await;
        }
    }
    super::queue(&job.core.clone(), vec![job]);
}

/// Waits until the deadline of the job's latest caller, which may move meanwhile.
async fn await_lock<K: Key, V: Value>(locks: &Locks, job: &Job<K, V>) -> Result<LockGuard> {
    loop {
        let deadline = job.deadline();
        let patience = deadline.map_or(job.core.load_timeout, |deadline| deadline - Instant::now());
        match locks.lock(&name_of(job), patience).await {
            Err(Error::Held) if job.deadline() > deadline => {}
            outcome => return outcome,
        }
    }
}

/// Drops the `load` if a lock is lost, before another process can start its own.
pub(super) async fn holding<K: Key, V: Value, T>(
    core: &Core<K, V>,
    guards: Vec<LockGuard>,
    load: impl Future<Output = Result<T>>,
) -> Result<T> {
    if guards.is_empty() {
        return load.await;
    }
    tokio::select! {
        biased;
        _ = select_all(guards.iter().map(|guard| Box::pin(guard.lost()))) => {
            core.note_failed_load(&Error::LockLost);
            Err(Error::LockLost)
        }
        loaded = load => loaded,
    }
}

fn name_of<K: Key, V: Value>(job: &Job<K, V>) -> String {
    let id = key::json(&job.flight.key).unwrap_or_default();
    String::from_utf8_lossy(&job.core.names.row(&id)).into()
}
