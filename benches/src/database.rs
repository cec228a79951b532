//! What every contender caches.

use std::{
    fmt::Display,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub trait Key: Clone + Display + Eq + Hash + Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: &str;

    fn nth(n: u64) -> Self;
}

impl Key for u64 {
    const KIND: &str = "integer";

    fn nth(n: u64) -> Self {
        n
    }
}

impl Key for String {
    const KIND: &str = "string";

    fn nth(n: u64) -> Self {
        format!("customer:{n:011}")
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

/// Has a row for every key, and counts its loads.
#[derive(Clone, Default)]
pub struct Database {
    latency: Duration,
    loads: Arc<AtomicU64>,
}

impl Database {
    pub fn with_latency(latency: Duration) -> Self {
        Self { latency, ..Self::default() }
    }

    pub async fn load(&self, key: &impl Key) -> Row {
        self.loads.fetch_add(1, Relaxed);
        // Even a sleep of zero waits for the timer's next tick.
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        Row::of(key)
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }
}
