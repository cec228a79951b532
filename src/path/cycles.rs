//! Finding loads that wait for each other, which would otherwise wait until they time out.
//!
//! In a process, each flight lists the loader calls that wait for it, and each call its own flights. A
//! call may not wait for a flight that, by those links, is waiting for the call. Between processes, a
//! nested load that has long waited for another's lease notes in Redis which leases it is holding up.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Core, Flight, Job};
use crate::{
    Key, Value,
    entry::Token,
    error::{Error, Result},
};

/// Most waits for a lease are over by then, and so cost Redis nothing more.
const SUSPICIOUS: Duration = Duration::from_millis(100);

tokio::task_local!(static CURRENT: Arc<Call>);

/// One loader call, with each flight that it is to answer and that flight's lease.
pub(super) struct Call(SmallVec<[Answering; 1]>);

type Answering = (Arc<dyn AsRef<Waiters> + Send + Sync>, Option<Token>);

/// A call's wait for one flight. It counts until it is dropped.
pub(crate) struct Wait(Arc<Call>);

#[derive(Default)]
pub(crate) struct Waiters(Mutex<Vec<Weak<Wait>>>);

impl<K, V> AsRef<Waiters> for Flight<K, V> {
    fn as_ref(&self) -> &Waiters {
        &self.plan.waiters
    }
}

impl Call {
    pub fn of<K: Key, V: Value>(jobs: &[Job<K, V>]) -> Self {
        let answering =
            |job: &Job<K, V>| (job.flight.clone() as _, job.lease.as_ref().map(|lease| lease.token));
        Self(jobs.iter().map(answering).collect())
    }

    /// Marks the reads that the `load` makes as this call's.
    pub fn scope<F: Future>(self, load: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Arc::new(self), load)
    }
}

impl Waiters {
    fn calls(&self) -> Vec<Arc<Call>> {
        let waits = self.0.lock().clone();
        waits.iter().filter_map(Weak::upgrade).map(|wait| wait.0.clone()).collect()
    }
}

/// Notes that the call on this task, if there is one, waits for the flight with these `waiters`.
pub(super) fn wait_for(waiters: &Waiters) -> Result<Option<Arc<Wait>>> {
    let Ok(call) = CURRENT.try_with(Arc::clone) else { return Ok(None) };
    let wait = Arc::new(Wait(call.clone()));
    // The link is made before the search. So of two calls that close a cycle at once, one sees it.
    {
        let mut waits = waiters.0.lock();
        if waits.len() == waits.capacity() {
            waits.retain(|wait| wait.strong_count() > 0);
        }
        waits.push(Arc::downgrade(&wait));
    }
    let is_awaited = |(flight, _): &Answering| std::ptr::eq((**flight).as_ref(), waiters);
    if held_up_by(vec![call]).iter().flat_map(|call| &call.0).any(is_awaited) {
        return Err(Error::Cycle);
    }
    Ok(Some(wait))
}

/// These calls, and all in this process that wait for them at any depth.
fn held_up_by(mut unvisited: Vec<Arc<Call>>) -> Vec<Arc<Call>> {
    let (mut calls, mut seen) = (Vec::new(), HashSet::new());
    while let Some(call) = unvisited.pop() {
        if seen.insert(Arc::as_ptr(&call)) {
            unvisited.extend(call.0.iter().flat_map(|(flight, _)| (**flight).as_ref().calls()));
            calls.push(call);
        }
    }
    calls
}

/// Ends the jobs that wait for another process's load while that waits for them. Gives back the others.
pub(super) async fn fail_those_in_a_cycle<K: Key, V: Value>(
    core: &Core<K, V>,
    jobs: Vec<Job<K, V>>,
) -> Vec<Job<K, V>> {
    let check = async |job: Job<K, V>| {
        if is_in_a_cycle(core, &job).await == Some(true) {
            job.report(Err(Error::Cycle));
            return None;
        }
        Some(job)
    };
    join_all(jobs.into_iter().map(check)).await.into_iter().flatten().collect()
}

async fn is_in_a_cycle<K: Key, V: Value>(core: &Core<K, V>, job: &Job<K, V>) -> Option<bool> {
    let (fleet, holder) = core.fleet.as_ref().zip(job.holder).filter(|_| job.waited() >= SUSPICIOUS)?;
    let calls = held_up_by(job.flight.plan.waiters.calls());
    let held_up: Vec<_> = calls.iter().flat_map(|call| &call.0).filter_map(|(_, lease)| *lease).collect();
    Some(!held_up.is_empty() && fleet.leases.closes_cycle(holder, held_up).await)
}
