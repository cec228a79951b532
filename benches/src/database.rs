//! What every contender caches.

use std::{
    collections::HashMap,
    fmt::Display,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

pub trait Key: Clone + Display + Eq + Hash + Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: &str;

    fn nth(n: u64) -> Self;

    /// For the peers that take only strings, with no allocation.
    fn text<'a>(&'a self, digits: &'a mut itoa::Buffer) -> &'a str;
}

impl Key for u64 {
    const KIND: &str = "integer";

    fn nth(n: u64) -> Self {
        n
    }

    fn text<'a>(&'a self, digits: &'a mut itoa::Buffer) -> &'a str {
        digits.format(*self)
    }
}

impl Key for String {
    const KIND: &str = "string";

    fn nth(n: u64) -> Self {
        format!("customer:{n:011}")
    }

    fn text<'a>(&'a self, _: &'a mut itoa::Buffer) -> &'a str {
        self
    }
}

pub trait Value: Serialize + DeserializeOwned + Send + Sync + 'static {
    fn read(database: &Database, key: &impl Key) -> Self;
}

impl Value for Row {
    fn read(_: &Database, key: &impl Key) -> Self {
        Self::of(key)
    }
}

impl Value for String {
    fn read(database: &Database, _: &impl Key) -> Self {
        "x".repeat(database.text_bytes)
    }
}

/// About 130 bytes as JSON.
#[derive(Serialize, Deserialize)]
pub struct Row {
    name: String,
    email: String,
    city: String,
    created: u64,
    active: bool,
}

impl Row {
    pub fn of(key: &impl Key) -> Self {
        Self {
            name: format!("Customer {key}"),
            email: format!("customer-{key}@example.com"),
            city: "Rotterdam".into(),
            created: 1_700_000_000,
            active: true,
        }
    }
}

/// Has a row for every key, and counts the rows that were loaded.
#[derive(Clone, Default)]
pub struct Database {
    latency: Duration,
    text_bytes: usize,
    pool: Option<Arc<Semaphore>>,
    loads: Arc<AtomicU64>,
}

impl Database {
    pub fn with_latency(latency: Duration) -> Self {
        Self {
            latency,
            ..Self::default()
        }
    }

    /// Its `String` values are this long.
    pub fn with_text(text_bytes: usize) -> Self {
        Self {
            text_bytes,
            ..Self::default()
        }
    }

    pub fn pooled(self, connections: usize) -> Self {
        Self {
            pool: Some(Semaphore::new(connections).into()),
            ..self
        }
    }

    pub async fn load<V: Value>(&self, key: &impl Key) -> V {
        self.query(1).await;
        V::read(self, key)
    }

    pub async fn load_many<K: Key>(&self, keys: Vec<K>) -> HashMap<K, Row> {
        self.query(keys.len()).await;
        keys.into_iter().map(|key| (key.clone(), Row::of(&key))).collect()
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }

    async fn query(&self, rows: usize) {
        let _connection = match &self.pool {
            Some(pool) => pool.acquire().await.ok(),
            None => None,
        };
        self.loads.fetch_add(rows as u64, Relaxed);
        // Even a sleep of zero waits for the timer's next tick.
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
    }
}
