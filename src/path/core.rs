//! All that one cache is made of.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Answer, Batches, FlightState, Job,
    store::{Codec, Filling},
};
use crate::{
    Budget, Key, Locks, Redis, Value,
    batcher::Batcher,
    budget::Limiter,
    error::Result,
    failures::Failures,
    flight::Flights,
    gate::Gate,
    key::Namespace,
    l1::L1,
    l2::L2,
    lease::Leases,
    loader::Loader,
    log::{Log, Outbox},
    row::Lifetimes,
    stats::Counters,
    upkeep::Keeper,
};

pub(crate) struct Core<K, V> {
    pub names: Namespace,
    pub l1: L1<K, V>,
    pub gate: Option<(Gate<K>, Keeper<K>)>,
    pub flights: Flights<K, FlightState<V>, Result<Answer<V>>>,
    /// Without Redis, the shared stages are absent.
    pub fleet: Option<Fleet<K, V>>,
    pub budget: Budget,
    pub locks: Option<Locks>,
    pub batches: Batches<K, V>,
    pub loader: Option<Loader<K, V>>,
    pub lifetimes: Lifetimes<V>,
    pub timeout: Duration,
    pub load_timeout: Duration,
    pub counters: Counters,
    pub failures: Failures,
    pub closed: AtomicBool,
}

/// The stages that live in Redis, and the queues before them.
pub(crate) struct Fleet<K, V> {
    pub redis: Redis,
    pub l2: L2,
    pub leases: Arc<Leases>,
    pub log: Log,
    pub outbox: Outbox,
    pub(super) codec: Codec,
    pub(super) reads: Arc<Batcher<Job<K, V>>>,
    pub(super) claims: Arc<Batcher<Job<K, V>>>,
    pub(super) fills: Arc<Batcher<Filling<K, V>>>,
    /// Paces the re-reading of hot entries while cut off.
    pub(super) rereads: Mutex<Option<Limiter>>,
}

impl<K: Key, V: Value> Fleet<K, V> {
    pub fn new(redis: Redis, names: &Namespace, version: u32, longest_life: Duration) -> Self {
        Self {
            l2: L2::new(redis.clone(), version),
            leases: Leases::new(redis.clone()),
            log: Log::new(redis.clone(), names, longest_life),
            outbox: Outbox::default(),
            codec: Codec::default(),
            reads: Batcher::new(|jobs| Box::pin(super::read(jobs))),
            claims: Batcher::new(|jobs| Box::pin(super::claim_and_queue(jobs))),
            fills: Batcher::new(|fillings| Box::pin(super::fill(fillings))),
            rereads: Mutex::new(None),
            redis,
        }
    }
}

impl<K, V> Core<K, V> {
    /// Whether this process can vouch that it has heard of other processes' changes.
    pub fn is_current(&self, now: Instant) -> bool {
        self.fleet.as_ref().is_none_or(|fleet| fleet.log.is_current(now))
    }
}
