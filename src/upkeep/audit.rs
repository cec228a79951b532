//! Checks the gate against the database, to catch writers that do not call `invalidate`.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Key, Value,
    gate::Verdict,
    log::Record,
    path::{self, Core, Purpose},
};

const EVERY: Duration = Duration::from_secs(1);
/// How many rounds a rejected key waits for its check, and a row that is found for its announcement.
const GRACE: u32 = 3;

pub(super) async fn run<K: Key, V: Value>(core: Arc<Core<K, V>>) {
    let (Some((gate, keeper)), Some(_)) = (&core.gate, &core.loader) else {
        return;
    };
    let is_rejected = |key: &K| gate.check(key, core.is_current(Instant::now())) == Verdict::Absent;
    let mut samples: VecDeque<_> = (0..GRACE).map(|_| None).collect();
    loop {
        tokio::time::sleep(EVERY).await;
        samples.push_back(keeper.take_sample());
        let Some(key) = samples.pop_front().flatten().filter(is_rejected) else {
            continue;
        };
        if !exists(&core, &key).await {
            continue;
        }
        // It may have been inserted a moment ago, by a writer that is about to say so.
        tokio::time::sleep(EVERY * GRACE / 2).await;
        if is_rejected(&key) {
            tracing::warn!(
                "the gate rejected a row that exists: some writer does not call `invalidate` after an insert, \
                 or `known_keys` leaves rows out"
            );
            keeper.hear(gate, &Record::GateDoubted);
            if let Some(fleet) = &core.fleet {
                let _ = fleet.log.append(&[Record::GateDoubted], fleet.log.member).await;
            }
        }
    }
}

async fn exists<K: Key, V: Value>(core: &Arc<Core<K, V>>, key: &K) -> bool {
    let mut jobs = Vec::new();
    let begun = core.begin(key, Instant::now(), Purpose::Audit, None, &mut jobs);
    path::dispatch(core, jobs);
    match begun {
        Ok(begun) => begun
            .answer()
            .await
            .is_ok_and(|answer| answer.row.value.is_some()),
        Err(_) => false,
    }
}
