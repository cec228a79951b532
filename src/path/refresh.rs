//! Reloading a row that is read near the end of its life, while it goes on being served.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Answer, Core, Job, Purpose,
    begin::{Jobs, OwnLoad, new_state},
    job::Flights,
};
use crate::{
    Key, Source, Value,
    budget::{Demand, Limiter, Priority},
    l1::Entry,
    row::Row,
    stats::Event,
};

/// While cut off, a hot entry this old is read again.
const REREAD_AGE: Duration = Duration::from_secs(5);

struct Refresh<V> {
    current: Answer<V>,
    priority: Priority,
    hits: u32,
}

impl<K: Key, V: Value> Core<K, V> {
    /// The job that a hit on this entry starts, if any.
    pub(super) fn refresh_if_due(
        self: &Arc<Self>,
        flights: &mut Flights<K, V>,
        entry: &Entry<K, V>,
        now: Instant,
        load: OwnLoad<V>,
    ) -> Option<Job<K, V>> {
        let (priority, hits) = self.attempt(entry, now, load.is_some())?;
        let current = Answer {
            row: entry.row.clone(),
            source: Source::L1,
        };
        self.refresh(
            flights,
            &entry.key,
            Refresh {
                current,
                priority,
                hits,
            },
            load,
        )
    }

    /// How to refresh the key's row now, if a hit on one with this `life` should. Attempts are spaced out.
    #[cfg(feature = "http")]
    pub fn refresh_of(&self, key: &K, life: &crate::row::Life, now: Instant) -> Option<(Purpose, Demand)> {
        if now < life.refresh_at && self.is_current(now) {
            return None;
        }
        let hash = self.l1.hash(key);
        let flights = self
            .lock(hash)
            .ok()
            .filter(|flights| flights.find(hash, key).is_none())?;
        let (priority, hits) = match self.l1.get(hash, key) {
            Some(entry) => self.attempt(&entry, now, true)?,
            None => (now >= life.refresh_at).then_some((Priority::Ordinary, 0))?,
        };
        drop(flights);
        Some((
            Purpose::Refresh(hits),
            Demand::background(priority, Some(self.queue_deadline(now))),
        ))
    }

    /// Notes an attempt, if one is due. Gives its priority, and the hits that the new entry inherits.
    fn attempt(&self, entry: &Entry<K, V>, now: Instant, has_load: bool) -> Option<(Priority, u32)> {
        let priority = self.refresh_priority(entry, now, has_load)?;
        entry.note_refresh(now);
        Some((priority, entry.hits() / 2))
    }

    /// `None` if the entry should be left alone.
    fn refresh_priority(&self, entry: &Entry<K, V>, now: Instant, has_load: bool) -> Option<Priority> {
        let life = &entry.row.life;
        if !has_load && self.loader.is_none() {
            None
        } else if now >= life.refresh_at {
            entry.may_refresh(now).then_some(if entry.is_hot() {
                Priority::Hot
            } else {
                Priority::Ordinary
            })
        } else {
            (!self.is_current(now)
                && entry.is_hot()
                && now - life.loaded_at > REREAD_AGE
                && entry.may_refresh(now)
                && self.may_reread())
            .then_some(Priority::Low)
        }
    }

    /// Re-reading takes a tenth of this process's share at most.
    fn may_reread(&self) -> bool {
        let limiter = || Limiter::drained(self.budget.share().unwrap_or(100.0) / 10.0);
        self.fleet
            .as_ref()
            .is_some_and(|fleet| fleet.rereads.lock().get_or_insert_with(limiter).take(1).is_ok())
    }

    fn refresh(
        self: &Arc<Self>,
        flights: &mut Flights<K, V>,
        key: &K,
        refresh: Refresh<V>,
        load: OwnLoad<V>,
    ) -> Option<Job<K, V>> {
        if flights.find::<K>(self.l1.hash(key), key).is_some() {
            return None;
        }
        let now = Instant::now();
        let demand = Demand::background(refresh.priority, Some(self.queue_deadline(now)));
        let state = new_state(now, Some(refresh.current), demand, load);
        let job = self
            .start(flights, key.clone(), state, Purpose::Refresh(refresh.hits))
            .ok()?;
        self.counters.count(Event::Refresh);
        Some(job)
    }

    /// Ends a job with a row from L2 that is due, and starts the refresh that a hit in L1 would.
    pub(super) fn complete_and_refresh(self: &Arc<Self>, job: Job<K, V>, row: Row<V>, jobs: &mut Jobs<K, V>) {
        let (flight, answer) = (
            job.flight.clone(),
            Answer {
                row: row.clone(),
                source: Source::L2,
            },
        );
        let mut load = flight.state.request.lock().load.take();
        // Under the same lock as the store, or an invalidation in between would leave its row standing.
        job.complete_then(row, Source::L2, |flights| {
            if load.is_some() || self.loader.is_some() {
                let refresh = Refresh {
                    current: answer,
                    priority: Priority::Ordinary,
                    hits: 0,
                };
                jobs.extend(self.refresh(flights, &flight.key, refresh, Some(&mut || load.take())));
            }
        });
    }
}
