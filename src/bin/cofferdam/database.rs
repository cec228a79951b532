//! The table behind the cache, which counts the queries that reach it.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::Stream;
use serde::{Deserialize, Serialize};
use sqlx::{SqlitePool, sqlite::SqlitePoolOptions};

pub type Id = u32;

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub id: Id,
    body: String,
}

#[derive(Clone)]
pub struct Database {
    pool: SqlitePool,
    rows: Id,
    queries: Arc<AtomicU64>,
}

impl Database {
    /// Makes a table in memory, with a row of 100 bytes for each id below `rows`.
    pub async fn create(rows: Id) -> sqlx::Result<Self> {
        // The table lives only as long as its connection.
        let pool = SqlitePoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .test_before_acquire(false)
            .connect("sqlite::memory:")
            .await?;
        sqlx::query(
            "CREATE TABLE items (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
             WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT ?)
             INSERT INTO items SELECT id, hex(randomblob(50)) FROM ids",
        )
        .bind(rows)
        .execute(&pool)
        .await?;
        Ok(Self { pool, rows, queries: Arc::default() })
    }

    pub async fn find(self, id: Id) -> sqlx::Result<Option<Row>> {
        self.queries.fetch_add(1, Relaxed);
        let row = sqlx::query_as("SELECT id, body FROM items WHERE id = ?")
            .bind(id)
            .fetch_optional(&self.pool)
            .await?;
        Ok(row.map(|(id, body)| Row { id, body }))
    }

    /// The key source of the gate.
    pub fn scan(&self) -> impl Stream<Item = sqlx::Result<Id>> {
        sqlx::query_scalar("SELECT id FROM items").fetch(&self.pool)
    }

    pub fn ids(&self) -> Range<Id> {
        0..self.rows
    }

    /// Calls of [`Self::find`] so far.
    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }
}
