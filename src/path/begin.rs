//! The caller's part of the path: L1, the gate, and joining or starting a flight.

use std::{
    borrow::Borrow,
    hash::Hash,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::Span;

use super::{
    Answer, Core, Flight, FlightState, Job, Purpose,
    cycles::{self, Wait},
    job::{Flights, LoadRequest},
};
use crate::{
    Budget, Key, Source, Value,
    budget::{Demand, Priority},
    error::{Error, Result},
    gate::Verdict,
    key,
    l1::{self, Hot},
    loader::Load,
    row::{Life, Row},
    stats::Event,
};

pub(crate) enum Started<K, V> {
    Answered(Answer<V>),
    /// With the wait of the loader call that is asking, if it is one.
    Flying(
        Arc<Flight<K, V>>,
        #[expect(dead_code, reason = "it counts while it lives")] Option<Arc<Wait>>,
    ),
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
        self.peek(key, read)
            .inspect(|_| self.counters.count(Event::L1Hit))
    }

    /// As `hit`, for a row that is not itself an answer.
    #[inline]
    pub fn peek<Q, T>(&self, key: &Q, read: impl FnOnce(&Hot<K, V>) -> T) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.l1.peek(key, |hot| {
            (!l1::is_sampled() || self.note_sample(key)).then(|| read(hot))
        })?
    }

    /// Tells moka of a hit in the front. While cut off it declines, so that the hit takes the whole
    /// path, which may read the row again.
    #[cold]
    fn note_sample<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let hash = self.l1.hash(key);
        self.is_current(Instant::now())
            && self
                .lock(hash)
                .is_ok_and(|_flights| self.l1.get(hash, key).is_some())
    }

    pub fn begin<Q>(
        self: &Arc<Self>,
        key: &Q,
        now: Instant,
        purpose: Purpose,
        load: OwnLoad<V>,
        jobs: &mut Jobs<K, V>,
    ) -> Result<Started<K, V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let hash = self.l1.hash(key);
        let mut flights = self.lock(hash)?;

        if let Some(entry) = self
            .l1
            .get(hash, key)
            .filter(|entry| now < entry.row.life.stale_until)
        {
            let answer = Answer {
                row: entry.row.clone(),
                source: Source::L1,
            };
            jobs.extend(self.refresh_if_due(&mut flights, &entry, now, load));
            return Ok(Started::Answered(answer));
        }

        let key = key.to_owned();
        let priority = match (purpose, self.verdict(&key, purpose, now)) {
            (Purpose::Miss | Purpose::Warm, Verdict::Absent) => {
                let life = Life {
                    loaded_at: now,
                    refresh_at: now,
                    fresh_until: now + self.timeout,
                    stale_until: now,
                };
                return Ok(Started::Answered(Answer {
                    row: Row { value: None, life },
                    source: Source::Gate,
                }));
            }
            (Purpose::Miss, Verdict::Maybe) => Priority::Ordinary,
            (Purpose::Miss, Verdict::Unlikely) => Priority::Low,
            _ => Priority::Background,
        };
        let demand = match priority {
            Priority::Background => Demand::background(priority, None),
            _ => Demand::foreground(priority, self.queue_deadline(now)),
        };

        if let Some(flight) = flights.find::<K>(hash, &key) {
            return self.join(flight, purpose, demand, load, now);
        }
        let job = self.start(&mut flights, key, new_state(now, None, demand, load), purpose)?;
        let begun = Started::waiting_for(&job.flight, purpose);
        jobs.push(job);
        begun
    }

    pub(super) fn lock(&self, hash: u64) -> Result<MutexGuard<'_, Flights<K, V>>> {
        Some(self.flights.lock(hash))
            .filter(|_| !self.closed.load(Ordering::Relaxed))
            .ok_or(Error::Closed)
    }

    pub(super) fn join(
        &self,
        flight: &Arc<Flight<K, V>>,
        purpose: Purpose,
        mut demand: Demand,
        load: OwnLoad<V>,
        now: Instant,
    ) -> Result<Started<K, V>> {
        if let Some(current) = flight
            .state
            .current
            .as_deref()
            .filter(|current| now < current.row.life.stale_until)
        {
            return Ok(Started::Answered(current.clone()));
        }
        let begun = Started::waiting_for(flight, purpose)?;
        let mut request = flight.state.request.lock();
        if demand.priority >= Priority::Ordinary && request.demand.priority >= Priority::Ordinary {
            demand.priority = Priority::Shared;
        }
        if request.demand.raise(&demand)
            && let Some(watcher) = &request.watcher
        {
            watcher.notify_one();
        }
        if self.loader.is_none() && request.load.is_none() {
            request.load = load.and_then(|load| load());
        }
        self.counters.count(Event::Coalesced);
        Ok(begun)
    }

    pub(super) fn start(
        self: &Arc<Self>,
        flights: &mut Flights<K, V>,
        key: K,
        state: FlightState<V>,
        purpose: Purpose,
    ) -> Result<Job<K, V>> {
        // Also without Redis, so that a key that works in a test works in production.
        let json = &key::json(&key)?;
        key::verify(&key, json)?;
        let redis_key = self.fleet.as_ref().map(|_| self.names.row(json));
        let full = Error::Overloaded {
            retry_after: Duration::from_secs(1),
        };
        let flight = flights.start(self.l1.hash::<K>(&key), key, state).ok_or(full)?;
        let span = if purpose == Purpose::Miss {
            Span::current()
        } else {
            Span::none()
        };
        Ok(Job {
            core: self.clone(),
            flight,
            purpose,
            span,
            redis_key,
            seen: Vec::new(),
            lease: None,
            holder: None,
            probed: None,
            loads_alone: false,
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
        if now >= life.fresh_until && source != Source::Loader {
            self.counters.count(Event::StaleHit);
        }
    }

    pub fn note_failed_load(&self, error: &Error) {
        self.counters.count(Event::LoadFailure);
        self.failures.note_failure(error);
    }

    pub fn count_failure(&self, error: &Error) {
        match error {
            Error::Overloaded { .. } => self.counters.count(Event::Refusal),
            Error::Timeout => self.counters.count(Event::Timeout),
            _ => {}
        }
    }
}

pub(super) fn new_state<V>(
    started: Instant,
    current: Option<Answer<V>>,
    demand: Demand,
    load: OwnLoad<V>,
) -> FlightState<V> {
    let load = load.and_then(|load| load());
    let request = LoadRequest {
        demand,
        load,
        watcher: None,
        has_called_loader: false,
        seen: None,
    };
    FlightState {
        started,
        current: current.map(Box::new),
        request: Mutex::new(request),
        waiters: Default::default(),
    }
}

impl<K: Key, V: Value> Started<K, V> {
    /// Fails if the caller is a loader for which the flight is itself waiting. Nobody waits for a refresh.
    pub(super) fn waiting_for(flight: &Arc<Flight<K, V>>, purpose: Purpose) -> Result<Self> {
        let is_awaited = !matches!(purpose, Purpose::Refresh(_));
        let wait = if is_awaited {
            cycles::wait_for(&flight.state.waiters)?
        } else {
            None
        };
        Ok(Self::Flying(flight.clone(), wait))
    }

    pub async fn answer(&self) -> Result<Answer<V>> {
        match self {
            Self::Answered(answer) => Ok(answer.clone()),
            Self::Flying(flight, _) => flight.outcome.wait().await.clone(),
        }
    }

    /// What to tell a caller whose time is up. Later callers may have kept the flight in the budget's
    /// queue, and for this one that is a refusal.
    pub fn lateness(&self, budget: &Budget) -> Error {
        match self {
            Self::Flying(flight, _) if flight.state.request.lock().watcher.is_some() => budget.refuse(),
            _ => Error::Timeout,
        }
    }

    pub fn has_called_loader(&self) -> bool {
        matches!(self, Self::Flying(flight, _) if flight.state.request.lock().has_called_loader)
    }
}
