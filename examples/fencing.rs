//! A database refuses the write of a holder that was paused past its lease.
//!
//! Give it the URL that `scripts/deployment single` prints: `cargo run --example fencing -- URL`.

use std::{env, time::Duration};

use anyhow::{Context, Result, ensure};
use cofferdam::{LockGuard, Locks, Redis};
use sqlx::{Connection, SqliteConnection};
use tokio::runtime::Builder;

/// Compares the token and writes in one statement, so that no pause can come between the two.
async fn write(db: &mut SqliteConnection, text: &str, guard: &LockGuard) -> Result<bool> {
    let update = sqlx::query("UPDATE report SET text = ?1, token = ?2 WHERE token <= ?2");
    let accepted = update
        .bind(text)
        .bind(guard.token() as i64)
        .execute(db)
        .await?
        .rows_affected()
        == 1;
    println!(
        "{text:?} with token {}: {}",
        guard.token(),
        if accepted { "accepted" } else { "refused" }
    );
    Ok(accepted)
}

async fn open_database() -> Result<SqliteConnection> {
    let mut db = SqliteConnection::connect("sqlite::memory:").await?;
    sqlx::raw_sql("CREATE TABLE report (text TEXT, token INTEGER); INSERT INTO report VALUES ('', 0)")
        .execute(&mut db)
        .await?;
    Ok(db)
}

async fn lock_report(url: &str) -> Result<LockGuard> {
    let locks = Locks::redis(&Redis::connect(url).await?).lease(Duration::from_secs(1))?;
    Ok(locks.lock("fencing-example", Duration::from_secs(10)).await?)
}

fn main() -> Result<()> {
    let url = env::args()
        .nth(1)
        .context("give a Redis URL, such as `scripts/deployment single` prints")?;
    // Each stands for a process. Outside `block_on` it is paused, and renews nothing.
    let process = || Builder::new_current_thread().enable_all().build();
    let (first, second) = (process()?, process()?);
    let mut db = first.block_on(open_database())?;

    let stale = first.block_on(lock_report(&url))?;
    ensure!(first.block_on(write(&mut db, "first holder", &stale))?);

    println!("The first holder is paused, and its lease runs out.");
    second.block_on(async {
        let guard = lock_report(&url).await?;
        ensure!(write(&mut db, "second holder", &guard).await?);
        Ok(guard.release().await?)
    })?;

    ensure!(!first.block_on(write(&mut db, "first holder, awake again", &stale))?);
    Ok(())
}
