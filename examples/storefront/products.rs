//! Reading products through the caches, and writing them past the caches.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use cofferdam::{Cache, Redis};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, PgTransaction};

use crate::{
    Shop,
    failure::{NO_PRODUCT, Result},
};

#[derive(Serialize, Deserialize)]
pub struct Product {
    name: String,
    cents: i32,
}

pub async fn cache(db: &PgPool, redis: &Redis) -> Result<Cache<i64, Product>, cofferdam::Error> {
    let (scanned, queried) = (db.clone(), db.clone());
    Cache::builder("products")
        .redis(redis)
        .ttl(Duration::from_secs(300))
        .rate_limit(500)
        .max_concurrent_loads(8) // The pool has 10 connections.
        .known_keys(move |keys| {
            let db = scanned.clone();
            async move {
                keys.extend(sqlx::query_scalar("SELECT id FROM products").fetch(&db))
                    .await
            }
        })
        .on_load_error(|error| tracing::error!("{error:#}"))
        .loader(move |id| find(queried.clone(), id))
        .build()
        .await
}

async fn find(db: PgPool, id: i64) -> sqlx::Result<Option<Product>> {
    let row = sqlx::query_as("SELECT name, cents FROM products WHERE id = $1")
        .bind(id)
        .fetch_optional(&db);
    Ok(row.await?.map(|(name, cents)| Product { name, cents }))
}

pub async fn read(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<Json<Arc<Product>>> {
    Ok(Json(shop.products.get(&id).await?.ok_or(NO_PRODUCT)?))
}

/// It reads the database. Made from `shop.products`, a page could outlive the row in it: another
/// process may hear of the page's invalidation a moment before the row's.
pub async fn page(State(shop): State<Shop>, Path(spelling): Path<String>) -> Result<String> {
    // `/products/042` would be a page that no write invalidates.
    let id = spelling
        .parse()
        .ok()
        .filter(|id: &i64| id.to_string() == spelling)
        .ok_or(NO_PRODUCT)?;
    let Product { name, cents } = find(shop.db, id).await?.ok_or(NO_PRODUCT)?;
    Ok(format!("{name} costs ${}.{:02}\n", cents / 100, cents % 100))
}

pub async fn create(State(shop): State<Shop>, Json(new): Json<Product>) -> Result<(StatusCode, Json<i64>)> {
    let mut transaction = shop.db.begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO products (name, cents) VALUES ($1, $2) RETURNING id");
    let id = insert
        .bind(new.name)
        .bind(new.cents)
        .fetch_one(&mut *transaction)
        .await?;
    commit(shop, transaction, id).await?;
    Ok((StatusCode::CREATED, Json(id)))
}

pub async fn update(State(shop): State<Shop>, Path(id): Path<i64>, Json(new): Json<Product>) -> Result<()> {
    let mut transaction = shop.db.begin().await?;
    let update = sqlx::query("UPDATE products SET name = $1, cents = $2 WHERE id = $3 RETURNING id");
    update
        .bind(new.name)
        .bind(new.cents)
        .bind(id)
        .fetch_optional(&mut *transaction)
        .await?
        .ok_or(NO_PRODUCT)?;
    commit(shop, transaction, id).await
}

/// Commits, then invalidates the page and the row, also if the client hangs up in between.
async fn commit(shop: Shop, transaction: PgTransaction<'static>, id: i64) -> Result<()> {
    let commit = async move {
        // Even a commit that reports an error may have gone through.
        let committed = transaction.commit().await;
        if let Err(error) = shop.pages.invalidate(&format!("/products/{id}")).await {
            tracing::warn!(%error, "the other processes will hear of a write when Redis is back");
        }
        committed
    };
    Ok(shop.products.invalidate_after([id], commit).await?)
}
