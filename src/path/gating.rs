//! Asking the gate, and giving the audit its samples of what the gate rejects.

use tokio::time::Instant;

use super::{Core, Purpose};
use crate::{Key, Value, gate::Verdict, stats::Event};

impl<K: Key, V: Value> Core<K, V> {
    pub fn verdict(&self, key: &K, purpose: Purpose, now: Instant) -> Verdict {
        let Some((gate, keeper)) = &self.gate else {
            return Verdict::Maybe;
        };
        let verdict = gate.check(key, self.is_current(now));
        // The audit's own key would be its next sample, and it would never check another.
        if verdict == Verdict::Absent && purpose != Purpose::Audit {
            keeper.note_rejected(key);
        }
        verdict
    }

    /// Takes out the keys that the gate knows to be absent. As in a single read, L1 comes first.
    pub fn sift(&self, keys: &mut Vec<K>, now: Instant) {
        let Some((gate, keeper)) = &self.gate else { return };
        let mut absent = gate.sift(keys, self.is_current(now));
        keys.extend(absent.extract_if(.., |key| self.l1.may_hold(key)));
        self.counters.add(Event::GateRejection, absent.len() as u64);
        if let Some(key) = fastrand::choice(&absent) {
            keeper.note_rejected(key);
        }
    }
}
