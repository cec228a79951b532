//! A shop's products behind the cache, and what each kind of traffic costs the database.
//!
//! `cargo run --release --example shop` needs no server. With `REDIS_URL` set, it uses Redis too.

use std::{env, process, time::Duration};

use anyhow::{Context, Result};
use cofferdam::{Cache, Redis};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use sqlx::{SqlitePool, sqlite::SqlitePoolOptions};

#[derive(Serialize, Deserialize)]
struct Product {
    name: String,
    cents: i64,
}

/// The query to protect. `None` means that there is no such row.
async fn find_product(db: SqlitePool, id: i64) -> sqlx::Result<Option<Product>> {
    let row = sqlx::query_as("SELECT name, cents FROM products WHERE id = ?")
        .bind(id)
        .fetch_optional(&db)
        .await?;
    Ok(row.map(|(name, cents)| Product { name, cents }))
}

async fn product_cache(db: &SqlitePool) -> Result<Cache<i64, Product>> {
    let (scanned, queried) = (db.clone(), db.clone());
    // Each run has a database of its own. The processes of a real service share one name.
    let mut builder = Cache::builder(format!("products-{}", process::id()))
        .ttl(Duration::from_secs(300))
        .rate_limit(500)
        .known_keys(move |keys| {
            let db = scanned.clone();
            async move {
                let ids = sqlx::query_scalar("SELECT id FROM products").fetch(&db);
                keys.extend(ids).await
            }
        })
        .loader(move |id| find_product(queried.clone(), id));
    if let Ok(url) = env::var("REDIS_URL") {
        builder = builder.redis(&Redis::connect(&url).await?);
    }
    Ok(builder.build().await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let db = open_shop().await?;
    let products = product_cache(&db).await?;
    products.ready().await?; // Reads work before this, but absent ids would cost a query each.

    let mut counted = 0;
    let mut report = |traffic: &str| {
        let loads = products.stats().loads;
        println!("{traffic:<48} queries: {}", loads - counted);
        counted = loads;
    };

    for id in 1_000_001..=1_010_000 {
        assert!(products.get(&id).await?.is_none());
    }
    report("10,000 requests for ids that don't exist");

    try_join_all((0..1_000).map(|_| products.get(&42))).await?;
    report("1,000 requests at once for one cold product");

    sqlx::query("UPDATE products SET cents = 799 WHERE id = 42")
        .execute(&db)
        .await?;
    products.invalidate(&42).await?; // After every committed insert, update or delete.
    let product = products.get(&42).await?.context("the product is gone")?;
    report(&format!(
        "A price cut from 999 cents, read back as {}",
        product.cents
    ));

    Ok(products.close().await?)
}

/// A table of 10,000 products, in memory.
async fn open_shop() -> sqlx::Result<SqlitePool> {
    let pool = SqlitePoolOptions::new().max_connections(1);
    let db = pool.connect("sqlite::memory:").await?;
    sqlx::query(
        "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);
         WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids LIMIT 10000)
         INSERT INTO products SELECT id, 'Product ' || id, 999 FROM ids",
    )
    .execute(&db)
    .await?;
    Ok(db)
}
