//! The caller's part of the path: L1, the gate, and joining or starting a flight.

use std::{
    borrow::Borrow,
    hash::Hash,
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::Span;

use super::{
    Answer, Core, Flight, Job, Plan, Purpose,
    job::{Flights, Wish},
};
use crate::{
    Key, Source, Value,
    budget::{Demand, Priority},
    error::{Error, Result},
    gate::Verdict,
    key,
    l1::Hot,
    loader::Load,
    row::{Life, Row},
    stats::Event,
};

pub(crate) enum Begun<K, V> {
    Answered(Answer<V>),
    Flying(Arc<Flight<K, V>>),
}

/// Makes the loader of one call, if it has one. It is called only if a load may follow.
pub(crate) type OwnLoad<'a, V> = Option<&'a mut dyn FnMut() -> Option<Load<V>>>;

/// Jobs that have been started, for [`dispatch`](super::dispatch) to send on together.
pub(crate) type Jobs<K, V> = Vec<Job<K, V>>;

impl<K: Key, V: Value> Core<K, V> {
    /// The fast path: a hit in the front of L1 that needs nothing else done.
    #[inline]
    pub fn hit<Q, T>(&self, key: &Q, read: impl FnOnce(&Hot<K, V>) -> T) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.l1.peek(key, read).inspect(|_| self.counters.count(Event::L1Hit))
    }

    pub fn begin<Q>(
        self: &Arc<Self>,
        key: &Q,
        now: Instant,
        purpose: Purpose,
        load: OwnLoad<V>,
        jobs: &mut Jobs<K, V>,
    ) -> Result<Begun<K, V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let hash = self.l1.hash(key);
        let mut flights = self.lock(hash)?;

        if let Some(entry) = self.l1.get(hash, key).filter(|entry| now < entry.row.life.ends) {
            let answer = Answer { row: entry.row.clone(), source: Source::L1 };
            jobs.extend(self.refresh_if_due(&mut flights, &entry, now, load));
            return Ok(Begun::Answered(answer));
        }

        let key = key.to_owned();
        let priority = match (purpose, self.verdict(&key, purpose, now)) {
            (Purpose::Miss | Purpose::Warm, Verdict::Absent) => {
                let life = Life { born: now, due: now, expires: now + self.timeout, ends: now };
                return Ok(Begun::Answered(Answer { row: Row { value: None, life }, source: Source::Gate }));
            }
            (Purpose::Miss, Verdict::Maybe) => Priority::Ordinary,
            (Purpose::Miss, Verdict::Unlikely) => Priority::Spare,
            _ => Priority::Patient,
        };
        let demand = match priority {
            Priority::Patient => Demand::background(priority, None),
            _ => Demand::foreground(priority, self.queue_deadline(now)),
        };

        if let Some(flight) = flights.find::<K>(hash, &key) {
            return self.join(flight, demand, load, now);
        }
        let job = self.start(&mut flights, key, plan(now, None, demand, load), purpose)?;
        let flight = job.flight.clone();
        jobs.push(job);
        Ok(Begun::Flying(flight))
    }

    pub(super) fn lock(&self, hash: u64) -> Result<MutexGuard<'_, Flights<K, V>>> {
        Some(self.flights.lock(hash)).filter(|_| !self.closed.load(Ordering::Relaxed)).ok_or(Error::Closed)
    }

    pub(super) fn join(
        &self,
        flight: &Arc<Flight<K, V>>,
        mut demand: Demand,
        load: OwnLoad<V>,
        now: Instant,
    ) -> Result<Begun<K, V>> {
        if let Some(standing) =
            flight.plan.standing.as_deref().filter(|standing| now < standing.row.life.ends)
        {
            return Ok(Begun::Answered(standing.clone()));
        }
        let mut wish = flight.plan.wish.lock();
        let asking = demand.parent.upgrade();
        if asking
            .iter()
            .flat_map(|permit| permit.lineage())
            .any(|permit| std::ptr::eq(permit, wish.permit.as_ptr()))
        {
            return Err(Error::Cycle);
        }
        if demand.priority >= Priority::Ordinary && wish.demand.priority >= Priority::Ordinary {
            demand.priority = Priority::Crowded;
        }
        if wish.demand.raise(&demand)
            && let Some(watcher) = &wish.watcher
        {
            watcher.notify_one();
        }
        if self.loader.is_none() && wish.load.is_none() {
            wish.load = load.and_then(|load| load());
        }
        self.counters.count(Event::Coalesced);
        Ok(Begun::Flying(flight.clone()))
    }

    pub(super) fn start(
        self: &Arc<Self>,
        flights: &mut Flights<K, V>,
        key: K,
        plan: Plan<V>,
        purpose: Purpose,
    ) -> Result<Job<K, V>> {
        // Also without Redis, so that a key that works in a test works in production.
        let json = &key::json(&key)?;
        key::verify(&key, json)?;
        let redis_key = self.fleet.as_ref().map(|_| self.names.row(json));
        let full = Error::Overloaded { retry_after: Duration::from_secs(1) };
        let flight = flights.start(self.l1.hash::<K>(&key), key, plan).ok_or(full)?;
        let span = if purpose == Purpose::Miss { Span::current() } else { Span::none() };
        Ok(Job {
            core: self.clone(),
            flight,
            purpose,
            span,
            redis_key,
            seen: Vec::new(),
            lease: None,
            lock: None,
            revising: None,
        })
    }

    /// A load that is not admitted by then is refused, so its callers hear that rather than a timeout.
    pub fn queue_deadline(&self, now: Instant) -> Instant {
        now + self.timeout - self.timeout / 10
    }

    #[inline]
    pub fn count_answer(&self, source: Source, life: &Life, now: Instant) {
        self.counters.count(match source {
            Source::L1 => Event::L1Hit,
            Source::Gate => Event::GateRejection,
            Source::L2 => Event::L2Hit,
            Source::Loader => Event::Loaded,
        });
        if now >= life.expires && source != Source::Loader {
            self.counters.count(Event::StaleHit);
        }
    }

    pub fn count_failure(&self, error: &Error) {
        match error {
            Error::Overloaded { .. } => self.counters.count(Event::Refusal),
            Error::Timeout => self.counters.count(Event::Timeout),
            _ => {}
        }
    }
}

pub(super) fn plan<V>(
    started: Instant,
    standing: Option<Answer<V>>,
    demand: Demand,
    load: OwnLoad<V>,
) -> Plan<V> {
    let wish =
        Wish { demand, load: load.and_then(|load| load()), watcher: None, permit: Weak::new(), seen: None };
    Plan { started, standing: standing.map(Box::new), wish: Mutex::new(wish) }
}

impl<K, V> Begun<K, V> {
    pub async fn answer(&self) -> Result<Answer<V>> {
        match self {
            Self::Answered(answer) => Ok(answer.clone()),
            Self::Flying(flight) => flight.outcome.wait().await.clone(),
        }
    }
}
