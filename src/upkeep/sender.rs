//! Delivers invalidations: deletes the rows, then tells the log. And does so again whenever a
//! failover may have swallowed either step.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Key, RedisError, Value, batcher,
    entry::Position,
    key::Id,
    log::{ANYONE, Batch, Delivered, Record, Repeats},
    path::{Core, Fleet},
};

const RETRY: Duration = Duration::from_millis(100);

struct Sender<'a, K, V> {
    core: &'a Core<K, V>,
    fleet: &'a Fleet<K, V>,
    delivered: Delivered,
}

pub(super) async fn run<K: Key, V: Value>(core: Arc<Core<K, V>>) {
    let Some(fleet) = &core.fleet else { return };
    let mut sender = Sender {
        core: &core,
        fleet,
        delivered: Delivered::default(),
    };
    let incidents = || (fleet.redis.incidents(), core.counters.snapshot().log_gaps);
    let (mut handled, mut next_round) = (incidents(), Instant::now());
    loop {
        let _ = tokio::time::timeout_at(next_round, fleet.outbox.enqueued()).await;
        let began = Instant::now();
        let (is_round, is_current) = (began >= next_round, fleet.log.is_current(began));
        sender.deliver(fleet.outbox.collect(is_round && is_current)).await;
        if is_round && is_current {
            let latest = incidents();
            if std::mem::replace(&mut handled, latest) != latest {
                let repeats = sender.delivered.all();
                sender.repeat(repeats).await;
            }
            let expired = sender.delivered.expire();
            if fleet.redis.hides_failovers() {
                sender.repeat(expired).await;
            }
        }
        if is_round {
            next_round = Instant::now() + RETRY.max(began.elapsed());
        }
    }
}

impl<K: Key, V: Value> Sender<'_, K, V> {
    async fn deliver(&mut self, batch: Batch) {
        let Fleet { log, outbox, .. } = self.fleet;
        let cleared = if batch.clear {
            log.clear().await.map(drop)
        } else {
            Ok(())
        };
        let mut failures = Vec::with_capacity(batch.ids.len());
        for ids in batch.ids.chunks(batcher::FULL) {
            let keys: Vec<_> = ids.iter().map(|id| (id.clone(), None)).collect();
            let (failed, logged) = self.send(&keys, log.member).await;
            failures.extend(failed);
            if let Some((position, records)) = logged {
                self.delivered.remember(position, records);
            }
        }
        outbox.acknowledge(batch, cleared, &failures);
    }

    /// Deletes only what was loaded before the first delivery, so a repeat costs the database nothing.
    async fn repeat(&mut self, repeats: Repeats) {
        if repeats.clear {
            return drop(self.core.enqueue_anyway(None));
        }
        let mut deliveries = repeats.deliveries.iter().peekable();
        while deliveries.peek().is_some() {
            let mut keys = Vec::new();
            while keys.len() < batcher::FULL
                && let Some(delivery) = deliveries.next()
            {
                keys.extend(
                    delivery
                        .keys
                        .ids()
                        .map(|id| (Id::copy_from_slice(id), Some(delivery.position))),
                );
            }
            let (failures, _) = self.send(&keys, ANYONE).await;
            let failed: Vec<_> = keys
                .into_iter()
                .zip(failures)
                .filter_map(|((id, _), failure)| failure.and(Some(id)))
                .collect();
            self.fleet.outbox.enqueue_again(failed.iter().cloned());
            failed.iter().for_each(|id| self.core.forget_id(id));
            // Callers' own invalidations don't wait for a long repeat.
            self.deliver(self.fleet.outbox.collect(false)).await;
        }
    }

    /// Gives each key's failure, and where the log took them.
    async fn send(
        &self,
        keys: &[(Id, Option<Position>)],
        writer: u64,
    ) -> (Vec<Option<RedisError>>, Option<(Position, Vec<Record>)>) {
        let rows: Vec<_> = keys.iter().map(|(id, _)| self.core.names.row(id)).collect();
        let deletes: Vec<_> = rows
            .iter()
            .zip(keys)
            .map(|(row, (_, before))| (&row[..], *before))
            .collect();
        let deleted = self.fleet.l2.delete(&deletes).await;
        // Also those whose shard is down: the other processes' L1 and gate must not wait for it.
        let records = Record::of_keys(keys.iter().map(|(id, _)| id));
        let logged = self.fleet.log.append(&records, writer).await;
        let failures = deleted
            .into_iter()
            .map(|deleted| deleted.and(logged.clone()).err())
            .collect();
        (failures, logged.ok().map(|position| (position, records)))
    }
}
