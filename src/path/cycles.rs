//! Finding loads that wait for each other, which would otherwise wait until they time out.
//!
//! In a process, each flight lists the loader calls that wait for it, and each call its own flights. A
//! call may not wait for a flight that, by those links, is waiting for the call. Between processes, a
//! nested load that has long waited for another's lease sends a probe along the waits,
//! through Redis. If the probe comes back to a lease that it is holding up, there is a cycle.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Core, Flight, Job};
use crate::{
    Key, Value,
    entry::Token,
    error::{Error, Result},
    lease::Probe,
};

/// How often a wait for a lease is probed. Most are over before the first time, and cost Redis nothing more.
const PROBE_EVERY: Duration = Duration::from_millis(100);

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
        &self.state.waiters
    }
}

impl Call {
    pub fn of<K: Key, V: Value>(jobs: &[Job<K, V>]) -> Self {
        let answering = |job: &Job<K, V>| {
            (
                job.flight.clone() as _,
                job.lease.as_ref().map(|lease| lease.token),
            )
        };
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
        waits
            .iter()
            .filter_map(Weak::upgrade)
            .map(|wait| wait.0.clone())
            .collect()
    }
}

/// Notes that the call on this task, if there is one, waits for the flight with these `waiters`.
pub(super) fn wait_for(waiters: &Waiters) -> Result<Option<Arc<Wait>>> {
    let Ok(call) = CURRENT.try_with(Arc::clone) else {
        return Ok(None);
    };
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
    if held_up_by(vec![call])
        .iter()
        .flat_map(|call| &call.0)
        .any(is_awaited)
    {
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
    mut jobs: Vec<Job<K, V>>,
) -> Vec<Job<K, V>> {
    let probes: Vec<_> = jobs.iter_mut().filter_map(next_probe).collect();
    let Some(fleet) = core.fleet.as_ref().filter(|_| !probes.is_empty()) else {
        return jobs;
    };
    let returned = fleet.leases.probe(&probes).await;
    let has_returned = |job: &mut Job<K, V>| job.probed.is_some_and(|(id, _)| returned.contains(&id));
    jobs.extract_if(.., has_returned)
        .for_each(|job| job.report(Err(Error::Cycle)));
    jobs
}

/// `None` unless a probe is due, and the job is holding up some lease.
fn next_probe<K, V>(job: &mut Job<K, V>) -> Option<Probe> {
    let (state, now) = (&job.flight.state, Instant::now());
    let holder = job
        .holder
        .filter(|_| now - job.probed.map_or(state.started, |(_, at)| at) >= PROBE_EVERY)?;
    let calls = held_up_by(state.waiters.calls());
    let held_up: Vec<_> = calls
        .iter()
        .flat_map(|call| &call.0)
        .filter_map(|(_, lease)| *lease)
        .collect();
    if held_up.is_empty() {
        return None;
    }
    let id = job.probed.map_or_else(crate::random_bytes, |(id, _)| id);
    job.probed = Some((id, now));
    Some(Probe { id, holder, held_up })
}
