//! What each instance does: operations begin at a steady pace, whether or not earlier ones have ended.

use std::{sync::Arc, time::Duration};

use cofferdam::{Cache, Error, RedisState};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use support::{MILLISECOND, SECOND, patiently};

use crate::{
    record::{History, Key, Read, Value, What},
    table::{HOT_KEYS, KEYS, Table},
};

/// An operation that is not meant to be cancelled has hung if it takes this long.
const HUNG: Duration = SECOND.saturating_mul(20);

#[derive(Clone)]
pub struct Instance {
    pub id: usize,
    pub cache: Cache<Key, Value>,
    pub table: Table,
    pub history: Arc<History>,
}

impl Instance {
    pub async fn work(&self, mut random: Rng, end: Instant) {
        let mut operations = JoinSet::new();
        while Instant::now() < end {
            operations.spawn(self.clone().operate(random.fork()));
            sleep(MILLISECOND * random.u32(..50)).await;
        }
        operations.join_all().await;
    }

    async fn operate(self, mut random: Rng) {
        let keys = if random.bool() { HOT_KEYS } else { KEYS };
        let key = random.u64(..keys);
        let patience = if random.u8(..6) == 0 {
            MILLISECOND * random.u32(..10)
        } else {
            HUNG
        };
        match random.u8(..100) {
            0..65 => _ = within(patience, self.lookup(key)).await,
            65..80 => {
                _ = within(
                    patience,
                    self.get_many(vec![key, (key + 1) % KEYS, (key + 5) % KEYS]),
                )
                .await
            }
            80..83 => _ = within(patience, self.sync()).await,
            83..85 => _ = self.note_if_drained(),
            draw => {
                self.table.write(key, random.u8(..4) > 0);
                self.invalidate(Some(key).filter(|_| draw < 98), patience).await;
                if random.bool() {
                    self.lookup(key).await;
                } else {
                    within(HUNG, self.sync()).await;
                }
            }
        }
    }

    /// With no key, clears.
    async fn invalidate(&self, key: Option<Key>, patience: Duration) {
        let start = self.history.now();
        let outcome = match key {
            Some(key) => within(patience, self.cache.invalidate(&key)).await,
            None => within(patience, self.cache.clear()).await,
        };
        let delivered = matches!(outcome, Some(Ok(())));
        self.history.add(
            start,
            What::Invalidate {
                instance: self.id,
                key,
                delivered,
            },
        );
    }

    async fn sync(&self) {
        let start = self.history.now();
        if self.cache.sync().await.is_ok() {
            self.history.add(start, What::Sync { instance: self.id });
        }
    }

    /// Says whether it got an answer while in touch with the others.
    async fn lookup(&self, key: Key) -> bool {
        let (start, cut_off) = (self.history.now(), self.is_cut_off());
        let Some(found) = answered(self.cache.lookup(&key).await) else {
            return false;
        };
        let (value, marks) = (found.value.as_deref().copied(), Some((found.source, found.stale)));
        self.history.add(
            start,
            What::Read(Read {
                instance: self.id,
                key,
                value,
                marks,
                cut_off,
            }),
        );
        !cut_off
    }

    async fn get_many(&self, keys: Vec<Key>) {
        let (start, cut_off) = (self.history.now(), self.is_cut_off());
        let Some(rows) = answered(self.cache.get_many(keys.clone()).await) else {
            return;
        };
        for key in keys {
            let value = rows.get(&key).map(|value| **value);
            self.history.add(
                start,
                What::Read(Read {
                    instance: self.id,
                    key,
                    value,
                    marks: None,
                    cut_off,
                }),
            );
        }
    }

    fn is_cut_off(&self) -> bool {
        self.cache.health().redis == RedisState::CutOff
    }

    fn note_if_drained(&self) -> bool {
        let start = self.history.now();
        let drained = self.cache.health().pending_invalidations == 0;
        if drained {
            self.history.add(start, What::Drained { instance: self.id });
        }
        drained
    }

    /// Makes no call that would help the delivery along.
    pub async fn await_delivery(&self) {
        retry("the invalidations are delivered", async || self.note_if_drained()).await;
    }

    pub async fn read_everything(&self) {
        let read = |key| retry("the instance has healed", async move || self.lookup(key).await);
        join_all((0..KEYS).map(read)).await;
    }
}

/// Cancels the operation when its time is up.
async fn within<T>(patience: Duration, operation: impl Future<Output = T>) -> Option<T> {
    let outcome = timeout(patience, operation).await.ok();
    assert!(outcome.is_some() || patience < HUNG, "an operation hung");
    outcome
}

async fn retry(what: &str, mut succeeds: impl AsyncFnMut() -> bool) {
    let attempts = async {
        while !succeeds().await {
            sleep(50 * MILLISECOND).await;
        }
    };
    patiently(what, attempts).await;
}

/// The database never fails here, and trouble with Redis is no reason for a read to.
fn answered<T>(outcome: Result<T, Error>) -> Option<T> {
    match outcome {
        Ok(answer) => Some(answer),
        Err(Error::Overloaded { .. } | Error::Timeout) => None,
        Err(error) => panic!("a read failed: {error}"),
    }
}
