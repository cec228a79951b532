//! A flight on its way through the stages.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;

use super::{Core, Fleet, cycles::Waiters, revise::Revising};
use crate::{
    Key, LockGuard, Source, Value, batcher,
    budget::Demand,
    entry::{Position, Token},
    error::{Error, Result},
    flight,
    lease::Lease,
    loader::Load,
    row::Row,
};

pub(crate) type Flight<K, V> = flight::Flight<K, FlightState<V>, Result<Answer<V>>>;

pub(crate) type Flights<K, V> = flight::Shard<K, FlightState<V>, Result<Answer<V>>>;

pub(crate) struct Answer<V> {
    pub row: Row<V>,
    pub source: Source,
}

impl<V> Clone for Answer<V> {
    fn clone(&self) -> Self {
        Self {
            row: self.row.clone(),
            source: self.source,
        }
    }
}

/// What a flight's callers can see, and change, while it is under way.
pub(crate) struct FlightState<V> {
    pub started: Instant,
    /// In a refresh, the row being replaced. Callers take it rather than wait.
    pub current: Option<Box<Answer<V>>>,
    pub request: Mutex<LoadRequest<V>>,
    /// The loader calls that are waiting for this flight.
    pub waiters: Waiters,
}

/// What the callers ask of the load. Each that joins may add to it.
pub(crate) struct LoadRequest<V> {
    pub demand: Demand,
    /// From `get_with`.
    pub load: Option<Load<V>>,
    /// Told when the demand rises, while the job waits for the budget.
    pub watcher: Option<Arc<Notify>>,
    pub has_called_loader: bool,
    /// In a revision, the last row that it looked at.
    pub seen: Option<Box<Row<V>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A caller is waiting.
    Miss,
    /// With the hits that the new entry inherits.
    Refresh(u32),
    Warm,
    Audit,
}

/// Whoever holds the job must complete it. One that is dropped fails its flight, so no caller hangs.
pub(crate) struct Job<K, V> {
    pub core: Arc<Core<K, V>>,
    pub flight: Arc<Flight<K, V>>,
    pub purpose: Purpose,
    pub span: Span,
    /// Its key in Redis, unless it is going on without.
    pub redis_key: Option<Bytes>,
    /// The fingerprint of the row that it found there and could not use.
    pub seen: Vec<u8>,
    pub lease: Option<Lease>,
    /// The lease of another process, for whose load it is waiting.
    pub holder: Option<Token>,
    /// The id of the probes by which it looks for a cycle of such waits, and when it sent the last.
    pub probed: Option<(Token, Instant)>,
    /// It must not share a call of the batch loader.
    pub loads_alone: bool,
    /// With `locks`, the one that it had to wait for.
    pub lock: Option<Box<LockGuard>>,
    pub revising: Option<Box<Revising<V>>>,
}

impl<K: Key, V: Value> Job<K, V> {
    pub fn key_in_redis(&self) -> &Bytes {
        static NONE: Bytes = Bytes::new();
        self.redis_key.as_ref().unwrap_or(&NONE)
    }

    pub fn lacks_lease(&self) -> bool {
        self.redis_key.is_some() && self.lease.is_none()
    }

    pub fn waited(&self) -> Duration {
        self.flight.state.started.elapsed()
    }

    /// When the latest of its callers stops waiting for the budget. `None` if it has had no caller.
    pub fn deadline(&self) -> Option<Instant> {
        self.flight.state.request.lock().demand.deadline
    }

    pub fn in_lane(self, fleet: &Fleet<K, V>) -> (usize, Self) {
        (fleet.redis.shard_of(self.key_in_redis()), self)
    }

    /// The row from L2, if it ends this job.
    pub fn accept(&mut self, row: Option<Row<V>>, stamp: Position, now: Instant) -> Option<Row<V>> {
        let state = &self.flight.state;
        match (&mut self.revising, &state.current) {
            (Some(revising), _) => revising.consider(row, Some(stamp), &mut state.request.lock()),
            (None, Some(current)) if now < current.row.life.stale_until => {
                row.filter(|row| row.life.renews(&current.row.life, now))
            }
            _ => row,
        }
    }

    /// Background work queues first, so that no caller waits on a lease that is idle.
    pub fn claims_at_once(&self) -> bool {
        self.purpose == Purpose::Miss
            && !self
                .revising
                .as_ref()
                .is_some_and(|revising| revising.only_looks())
    }

    /// Stores the row in L1, unless its key was invalidated meanwhile, and tells the callers.
    pub fn complete(self, row: Row<V>, source: Source) {
        self.complete_then(row, source, |_| ());
    }

    /// As `complete`, and if the row is stored, runs `then` before the key's lock is released.
    pub fn complete_then(self, row: Row<V>, source: Source, then: impl FnOnce(&mut Flights<K, V>)) {
        let hits = if let Purpose::Refresh(hits) = self.purpose {
            hits
        } else {
            0
        };
        self.end(
            Ok(Answer {
                row: row.clone(),
                source,
            }),
            |flights, is_attached| {
                if is_attached && row.life.stale_until > row.life.loaded_at {
                    self.core
                        .l1
                        .insert(self.flight.hash, &self.flight.key, &row, hits);
                    then(flights);
                } else {
                    self.remove_replaced();
                }
            },
        );
    }

    /// Tells the callers of the `error`, and removes from L1 the row that it was to replace.
    pub fn fail_and_remove(self, error: Error) {
        self.end(Err(error), |_, _| self.remove_replaced());
    }

    fn remove_replaced(&self) {
        if let Some(current) = &self.flight.state.current {
            self.core
                .l1
                .remove_if_loaded_at(self.flight.hash, &self.flight.key, current.row.life.loaded_at);
        }
    }

    /// Takes no more callers from `moment` on, and then stores nothing, unless the timer is dropped first.
    pub fn detach_at(&self, moment: Instant) -> AbortOnDropHandle<()> {
        let (core, flight) = (self.core.clone(), self.flight.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep_until(moment).await;
            flight.detach_from(&mut core.flights.lock(flight.hash));
        }))
    }

    /// Tells the callers, and stores nothing.
    pub fn report(self, outcome: Result<Answer<V>>) {
        self.end(outcome, |_, _| ());
    }

    /// All are detached first, or a caller that tried again at once could get this failure twice.
    pub fn fail_all(jobs: Vec<Self>, error: &Error) {
        jobs.iter().for_each(|job| {
            _ = job
                .flight
                .detach_from(&mut job.core.flights.lock(job.flight.hash))
        });
        jobs.into_iter().for_each(|job| job.report(Err(error.clone())));
    }
}

impl<K, V> Job<K, V> {
    /// Detaches the flight, and runs `store` under the key's lock. That is told whether it was still attached.
    fn end(&self, outcome: Result<Answer<V>>, store: impl FnOnce(&mut Flights<K, V>, bool)) {
        let mut flights = self.core.flights.lock(self.flight.hash);
        let was_attached = self.flight.detach_from(&mut flights);
        store(&mut flights, was_attached);
        drop(flights);
        let _ = self.flight.outcome.set(outcome);
    }
}

impl<K, V> Drop for Job<K, V> {
    fn drop(&mut self) {
        if !self.flight.outcome.initialized() {
            self.end(
                Err(Error::load(
                    "it was cut short by a panic, or by the runtime's shutdown",
                )),
                |_, _| (),
            );
        }
    }
}

impl<K: Key, V: Value> batcher::Item for Job<K, V> {
    fn weight(&self) -> usize {
        self.core
            .fleet
            .as_ref()
            .map_or(1, |fleet| fleet.l2.typical_weight())
    }
}
