//! The harness's own table, in SQLite or PostgreSQL, which counts the queries that reach it.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, SqlitePool, pool::PoolOptions};
use tokio::time::timeout;

use crate::cleanup;

pub type Id = u32;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ROWS_AT_A_TIME: Id = 100_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub id: Id,
    /// How often it was updated.
    pub version: i64,
    body: String,
}

#[derive(Clone)]
enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

macro_rules! on_either {
    ($database:expr, |$pool:ident| $work:expr) => {
        match &$database.pool {
            Pool::Sqlite($pool) => $work,
            Pool::Postgres($pool) => $work,
        }
    };
}

#[derive(Clone)]
pub struct Database {
    pool: Pool,
    table: Arc<str>,
    rows: Id,
    queries: Arc<AtomicU64>,
}

impl Database {
    /// With its table made and filled.
    pub async fn in_memory(rows: Id) -> Result<Self> {
        let database = Self::connect("sqlite::memory:", 1, rows).await?;
        database.create_table().await?;
        database.fill().await?;
        Ok(database)
    }

    /// Changes nothing yet. The table will have a row of 100 bytes for each id below `rows`.
    pub async fn connect(url: &str, connections: u32, rows: Id) -> Result<Self> {
        let pool = match url.split_once(':') {
            Some(("sqlite", place)) => {
                // Connections to one database in memory lock each other out.
                let in_memory = place.contains(":memory:") || place.contains("mode=memory");
                let pool = options(if in_memory { 1 } else { connections })
                    .connect(url)
                    .await;
                Pool::Sqlite(
                    pool.context("SQLite did not open; end the URL in ?mode=rwc to make a new file")?,
                )
            }
            Some(("postgres" | "postgresql", _)) => {
                // A pool would try again for half a minute, and then not say what was wrong.
                let first = timeout(CONNECT_TIMEOUT, PgConnection::connect(url)).await;
                let advice = "can't connect; check each part of postgres://user:password@host:port/name";
                first.context(advice)?.context(advice)?.close().await?;
                let pool = options(connections).connect(url).await;
                Pool::Postgres(pool.context("can't open all the connections; lower --pool")?)
            }
            _ => bail!("begin the URL with postgres:// or sqlite:"),
        };
        let table = format!("cofferdam_{}", cleanup::unique_name()).into();
        Ok(Self {
            pool,
            table,
            rows,
            queries: Arc::default(),
        })
    }

    pub async fn create_table(&self) -> Result<()> {
        let key = match self.pool {
            Pool::Sqlite(_) => "id INTEGER PRIMARY KEY",
            Pool::Postgres(_) => "id BIGINT PRIMARY KEY",
        };
        let table = &self.table;
        let sql = format!("CREATE TABLE {table} ({key}, version BIGINT NOT NULL, body TEXT NOT NULL)");
        self.execute(sql)
            .await
            .context("can't make a table; use a database in which you may")
    }

    pub async fn fill(&self) -> Result<()> {
        let (table, body) = (&self.table, "x".repeat(100));
        for first in self.ids().step_by(ROWS_AT_A_TIME as usize) {
            let last = self.rows.min(first + ROWS_AT_A_TIME) - 1;
            let sql = format!(
                "WITH RECURSIVE ids(id) AS (SELECT {first} UNION ALL SELECT id + 1 FROM ids WHERE id < {last})
                 INSERT INTO {table} SELECT id, 0, '{body}' FROM ids"
            );
            self.execute(sql).await.context("can't fill the table")?;
        }
        // Or it may plan for an empty table. SQLite would keep the statistics in a table of their own.
        if let Pool::Postgres(_) = self.pool {
            self.execute(format!("ANALYZE {table}")).await?;
        }
        Ok(())
    }

    pub async fn drop_table(&self) -> Result<()> {
        let drop_and_close = async {
            self.execute(format!("DROP TABLE {}", self.table)).await?;
            on_either!(self, |pool| pool.close().await);
            anyhow::Ok(())
        };
        let dropped = timeout(cleanup::PATIENCE, drop_and_close)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        dropped.with_context(|| format!("can't drop the table {}", self.table))
    }

    /// The rows that exist among `ids`, in one query.
    pub async fn find(&self, ids: &[Id]) -> sqlx::Result<HashMap<Id, Row>> {
        self.queries.fetch_add(1, Relaxed);
        let among = match self.pool {
            Pool::Sqlite(_) => "IN (SELECT value FROM json_each('[' || $1 || ']'))",
            Pool::Postgres(_) => "= ANY (string_to_array($1, ',')::bigint[])",
        };
        let sql = AssertSqlSafe(format!(
            "SELECT id, version, body FROM {} WHERE id {among}",
            self.table
        ));
        let ids = ids.iter().map(Id::to_string).collect::<Vec<_>>().join(",");
        let rows: Vec<(i64, i64, String)> =
            on_either!(self, |pool| sqlx::query_as(sql).bind(ids).fetch_all(pool).await?);
        let rows = rows.into_iter().map(|(id, version, body)| Row {
            id: id as Id,
            version,
            body,
        });
        Ok(rows.map(|row| (row.id, row)).collect())
    }

    /// Commits a new version of the row, and gives its number.
    pub async fn update(&self, id: Id) -> sqlx::Result<i64> {
        let sql = format!(
            "UPDATE {} SET version = version + 1 WHERE id = $1 RETURNING version",
            self.table
        );
        // SQLite commits only when the last row has been fetched.
        let versions: Vec<i64> = on_either!(self, |pool| {
            sqlx::query_scalar(AssertSqlSafe(sql))
                .bind(i64::from(id))
                .fetch_all(pool)
                .await?
        });
        versions.first().copied().ok_or(sqlx::Error::RowNotFound)
    }

    /// The key source of the gate.
    pub fn scan(&self) -> impl Stream<Item = sqlx::Result<Id>> {
        let sql = AssertSqlSafe(format!("SELECT id FROM {}", self.table));
        on_either!(self, |pool| sqlx::query_scalar(sql).fetch(pool).boxed()).map_ok(|id: i64| id as Id)
    }

    pub fn ids(&self) -> Range<Id> {
        0..self.rows
    }

    pub fn product(&self) -> &'static str {
        match self.pool {
            Pool::Sqlite(_) => "SQLite",
            Pool::Postgres(_) => "PostgreSQL",
        }
    }

    /// Calls of [`Self::find`] so far.
    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }

    pub async fn execute(&self, sql: String) -> sqlx::Result<()> {
        on_either!(self, |pool| sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(pool)
            .await
            .map(drop))
    }
}

/// Connections stay open: a table in memory lives only as long as its connection.
fn options<D: sqlx::Database>(connections: u32) -> PoolOptions<D> {
    PoolOptions::new()
        .min_connections(connections)
        .max_connections(connections)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
}
