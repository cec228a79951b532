//! Reads whose caller decides what is to happen from the row that is there, as the HTTP layer must.
//!
//! They take the same path as any other. The decision is made again for each row that is found on
//! the way, and a lease is granted only if Redis still holds the last of them.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Answer, Core, Job, Purpose, Started, begin::new_state, job::LoadRequest, store::store};
use crate::{
    Key, Source, Value,
    budget::{Demand, Priority},
    entry::Position,
    error::{Error, Result},
    loader::Load,
    row::Row,
    stats::Event,
};

pub(crate) enum Revision<V> {
    /// Answer with the row. If there is none, the read ends in [`Error::NoLoader`].
    Keep,
    /// Store what this gives. If it gives nothing, the row is left as it is.
    Load(Load<V>),
    /// Store this in its place, which spends no budget.
    Put(Arc<V>),
}

type Reviser<V> = Box<dyn Fn(Option<&Row<V>>) -> Revision<V> + Send + Sync>;

pub(crate) struct Revising<V> {
    revise: Reviser<V>,
    next: Next<V>,
}

enum Next<V> {
    Nothing,
    Load,
    /// A value may be made from the row that it replaces, so it takes over that row's place in the
    /// log: an invalidation that is delivered late must still find it old.
    Put(Arc<V>, Option<Position>),
}

impl<V> Revising<V> {
    /// Gives the row back if it is to be kept.
    pub(super) fn consider(
        &mut self,
        row: Option<Row<V>>,
        stamp: Option<Position>,
        request: &mut LoadRequest<V>,
    ) -> Option<Row<V>> {
        let revision = (self.revise)(row.as_ref());
        self.note(revision, stamp.filter(|_| row.is_some()), request);
        request.seen = row.clone().map(Box::new).or(request.seen.take());
        row.filter(|_| self.only_looks())
    }

    fn note(&mut self, revision: Revision<V>, stamp: Option<Position>, request: &mut LoadRequest<V>) {
        (self.next, request.load) = match revision {
            Revision::Keep => (Next::Nothing, None),
            Revision::Load(load) => (Next::Load, Some(load)),
            Revision::Put(value) => (Next::Put(value, stamp), None),
        };
    }

    pub(super) fn only_looks(&self) -> bool {
        matches!(self.next, Next::Nothing)
    }
}

impl<K: Key, V: Value> Core<K, V> {
    /// If the key has a flight already, this joins it, and `revise` has no say in how that ends.
    pub fn revise(
        self: &Arc<Self>,
        key: &K,
        purpose: Purpose,
        demand: Demand,
        revise: impl Fn(Option<&Row<V>>) -> Revision<V> + Send + Sync + 'static,
    ) -> Result<Started<K, V>> {
        let (hash, now) = (self.l1.hash(key), Instant::now());
        let mut flights = self.lock(hash)?;
        let flight = flights.find(hash, key);
        let held = self.l1.get(hash, key).map(|entry| entry.row.clone());
        let held = held.or_else(|| flight?.state.request.lock().seen.as_deref().cloned());
        let held = held.filter(|row| now < row.life.stale_until);
        let revision = match (revise(held.as_ref()), &held, flight) {
            (Revision::Keep, Some(row), _) => {
                return Ok(Started::Answered(Answer {
                    row: row.clone(),
                    source: Source::L1,
                }));
            }
            (_, _, Some(flight)) => return self.join(flight, purpose, demand, None, now),
            (revision, ..) => revision,
        };

        let mut state = new_state(now, None, demand, None);
        let mut revising = Revising {
            revise: Box::new(revise),
            next: Next::Nothing,
        };
        revising.note(revision, None, state.request.get_mut());
        state.request.get_mut().seen = held.map(Box::new);
        let mut job = self.start(&mut flights, key.clone(), state, purpose)?;
        drop(flights);
        job.revising = Some(Box::new(revising));
        self.counters
            .add(Event::Refresh, matches!(purpose, Purpose::Refresh(_)).into());
        let begun = Started::waiting_for(&job.flight, purpose);
        super::dispatch(self, vec![job]);
        begun
    }

    /// A revision that never loads: `amend` gives the value to put, if any.
    pub fn amend(
        self: &Arc<Self>,
        key: &K,
        amend: impl Fn(Option<&Row<V>>) -> Option<Arc<V>> + Send + Sync + 'static,
    ) -> Result<Started<K, V>> {
        let demand = Demand::background(Priority::Background, None);
        self.revise(key, Purpose::Miss, demand, move |row| {
            amend(row).map_or(Revision::Keep, Revision::Put)
        })
    }
}

impl<K, V> Started<K, V> {
    /// The last row that was found under the key, whatever came of it.
    pub fn seen(&self) -> Option<Row<V>> {
        match self {
            Self::Answered(answer) => Some(answer.row.clone()),
            Self::Flying(flight, _) => flight.state.request.lock().seen.as_deref().cloned(),
        }
    }
}

/// Ends the jobs that need no loader, and gives back the others.
pub(super) fn finish_without_load<K: Key, V: Value>(
    core: &Core<K, V>,
    mut jobs: Vec<Job<K, V>>,
) -> Vec<Job<K, V>> {
    let needs_no_load = |job: &mut Job<K, V>| {
        job.revising
            .as_ref()
            .is_some_and(|revising| !matches!(revising.next, Next::Load))
    };
    for mut job in jobs.extract_if(.., needs_no_load) {
        let Some(Next::Put(value, stamp)) = job.revising.as_ref().map(|revising| &revising.next) else {
            job.report(Err(Error::NoLoader));
            continue;
        };
        let life = core
            .lifetimes
            .begin(Some(value), Duration::ZERO, core.lifetimes.jitter);
        let row = Row {
            value: Some(value.clone()),
            life,
        };
        if let (Some(lease), Some(stamp)) = (&mut job.lease, stamp) {
            lease.stamp = *stamp;
        }
        store(core, [(job, Ok(row))]);
    }
    jobs
}
