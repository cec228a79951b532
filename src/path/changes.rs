//! What an invalidation does in this process, whichever process made it.

use std::sync::atomic::Ordering;

use super::Core;
use crate::{
    Key, Value,
    error::{Error, Result},
    key::{self, Id},
    log::{Change, Record},
    stats::Event,
};

impl<K: Key, V: Value> Core<K, V> {
    /// Takes effect here before it returns. The future gives the outcome in Redis.
    pub fn invalidate(&self, keys: Vec<K>) -> impl Future<Output = Result<()>> + use<K, V> {
        self.counters.add(Event::Invalidation, keys.len() as u64);
        // One unusable key must not cost the others their invalidation.
        let mut refusal = None;
        let encode = |key| key::encode(key).map_err(|error| refusal = Some(error)).ok();
        let ids: Vec<Id> = keys.iter().filter_map(encode).collect();
        ids.iter().for_each(|id| self.announce(id));
        // The outbox goes first: a flight that starts before it knows is detached below.
        let delivery = self.enqueue(Some(ids));
        keys.iter().for_each(|key| self.forget(key));
        async { delivery.await.and(refusal.map_or(Ok(()), Err)) }
    }

    pub fn clear(&self) -> impl Future<Output = Result<()>> + use<K, V> {
        self.enqueue(None)
    }

    /// Refuses once the cache is closing, or a steady stream of invalidations would keep it open.
    fn enqueue(&self, ids: Option<Vec<Id>>) -> impl Future<Output = Result<()>> + use<K, V> {
        let delivery = (!self.closed.load(Ordering::Relaxed)).then(|| self.enqueue_anyway(ids));
        async { delivery.ok_or(Error::Closed)?.await }
    }

    /// Hands these ids to the outbox, or a clear if there are none.
    pub fn enqueue_anyway(&self, ids: Option<Vec<Id>>) -> impl Future<Output = Result<()>> + use<K, V> {
        let asked_to_clear = ids.is_none();
        let (clears, delivery) = self.fleet.as_ref().map(|fleet| fleet.outbox.enqueue(ids)).unzip();
        if clears == Some(true) && !asked_to_clear {
            self.failures.note_overflow();
        }
        if clears.unwrap_or(asked_to_clear) {
            self.forget_all();
        }
        async move {
            match delivery {
                Some(delivery) => delivery.await,
                None => Ok(()),
            }
        }
    }

    /// Applies what the log brought.
    pub fn apply(&self, change: Change) {
        match change {
            Change::Joined | Change::Cleared => self.forget_all(),
            Change::Gap => {
                self.counters.count(Event::LogGap);
                self.forget_all();
            }
            Change::Record {
                record: record @ Record::Keys(_),
                own,
            } => {
                for id in record.ids() {
                    self.announce(id);
                    if !own {
                        self.forget_id(id);
                    }
                }
            }
            Change::Record { record, own } => {
                if let Some((gate, keeper)) = self.gate.as_ref().filter(|_| !own) {
                    keeper.hear(gate, &record);
                }
            }
        }
    }

    /// An id that does not decode is not the id of any key here.
    pub fn forget_id(&self, id: &[u8]) {
        if let Some(key) = key::decode(id) {
            self.forget(&key);
        }
    }

    fn announce(&self, id: &[u8]) {
        if let Some((gate, _)) = &self.gate {
            gate.announce(id);
        }
    }

    /// Detaching the flight forbids its store. That covers a late reply from Redis as well as a slow loader.
    fn forget(&self, key: &K) {
        let hash = self.l1.hash(key);
        let mut flights = self.flights.lock(hash);
        flights.detach(hash, |flight| flight.key == *key);
        self.l1.remove(hash, key);
    }

    /// Any row may have changed, or appeared.
    pub fn forget_all(&self) {
        if let Some((gate, keeper)) = &self.gate {
            gate.doubt();
            keeper.wake();
        }
        self.flights.detach_all(|| self.l1.clear());
    }
}
