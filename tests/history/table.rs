//! The database: it records each write and query, and is slow to answer once it has read.

use std::{collections::HashMap, io, sync::Arc};

use fastrand::Rng;
use parking_lot::Mutex;

use support::MILLISECOND;

use crate::record::{History, Key, Row, Value, What};

pub const KEYS: Key = 10;
/// These keys exist at first, and get most of the work. The others begin outside the gate.
pub const HOT_KEYS: Key = 3;

#[derive(Clone)]
pub struct Table {
    history: Arc<History>,
    state: Arc<Mutex<State>>,
}

struct State {
    rows: HashMap<Key, Row>,
    queries: Value,
    random: Rng,
}

impl Table {
    pub fn new(history: Arc<History>, random: Rng) -> Self {
        let state = Arc::new(Mutex::new(State {
            rows: HashMap::new(),
            queries: 0,
            random,
        }));
        let table = Self { history, state };
        (0..KEYS).for_each(|key| table.write(key, key < HOT_KEYS));
        table
    }

    /// Inserts, updates or deletes.
    pub fn write(&self, key: Key, exists: bool) {
        let rows = &mut self.state.lock().rows;
        let row = Row {
            version: rows.get(&key).map_or(0, |row| row.version + 1),
            exists,
        };
        rows.insert(key, row);
        self.history.add(self.history.now(), What::Write { key, row });
    }

    pub fn keys(&self) -> Vec<Key> {
        self.state
            .lock()
            .rows
            .iter()
            .filter(|(_, row)| row.exists)
            .map(|(key, _)| *key)
            .collect()
    }

    pub async fn select(self, keys: Vec<Key>) -> io::Result<HashMap<Key, Value>> {
        let start = self.history.now();
        let (number, rows, latency) = {
            let mut state = self.state.lock();
            state.queries += 1;
            let rows: Vec<_> = keys.into_iter().map(|key| (key, state.rows[&key])).collect();
            let slowest = if state.random.u8(..4) == 0 { 300 } else { 20 };
            (state.queries, rows, MILLISECOND * state.random.u32(..slowest))
        };
        tokio::time::sleep(latency).await;
        let found = rows
            .iter()
            .filter(|(_, row)| row.exists)
            .map(|(key, _)| (*key, number))
            .collect();
        self.history.add(start, What::Query { number, rows });
        Ok(found)
    }
}
