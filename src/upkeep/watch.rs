//! The events that say when the gate stops doing its job, and when it does it again.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use crate::{
    Key, Value,
    alarm::{Alarm, CHECK_EVERY, Transition},
    path::Core,
};

pub(super) async fn run<K: Key, V: Value>(core: Arc<Core<K, V>>) {
    let Some((gate, keeper)) = &core.gate else { return };
    let (doubt, failure) = (Alarm::default(), Alarm::default());
    // `None` until the gate is built.
    let mut doubts = None;
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        match failure.note(keeper.failure.lock().is_some()) {
            // The error may quote a key.
            Some(Transition::Began) => tracing::warn!(
                "the scan of `known_keys` failed, and is retried until it works: the gate is neither built \
                 nor replaced meanwhile. `health` has the error"
            ),
            Some(Transition::Ended) => tracing::info!("the scan of `known_keys` works again"),
            None => {}
        }
        let Some(built) = gate.built() else { continue };
        // A small gate can be doubted and rebuilt between two glances.
        let before = doubts.replace(gate.doubts());
        let is_doubted = !gate.trusts(&built) || before.is_some() && before != doubts;
        if core.closed.load(Relaxed) {
            return;
        }
        let keys = built.filter.keys();
        if before.is_none() && !is_doubted {
            tracing::info!(keys, "the gate is built: absent ids stop there");
        }
        match doubt.note(is_doubted) {
            Some(Transition::Began) => tracing::warn!(
                "the gate is in doubt, after a `clear`, a lost change log or an unannounced row: until it is \
                 rebuilt, absent ids reach the database, on spare budget"
            ),
            Some(Transition::Ended) => {
                tracing::info!(keys, "the gate is trusted again: absent ids stop there")
            }
            None => {}
        }
    }
}
