//! A shop on axum, sqlx and PostgreSQL. Run as many as you like over one database and one Redis.
//!
//! ```sh
//! cargo run --features metrics --example storefront -- \
//!     --listen 127.0.0.1:3000 --database postgres:///shop --redis redis://127.0.0.1
//!
//! curl -i 127.0.0.1:3000/products/42
//! curl 127.0.0.1:3000/health 127.0.0.1:3000/metrics
//! curl -c jar 127.0.0.1:3000/signup --json '{"name": "ann", "password": "a long one"}'
//! curl -b jar 127.0.0.1:3000/api/products/42 -X PUT --json '{"name": "Kettle", "cents": 799}'
//! ```

mod accounts;
mod failure;
mod monitoring;
mod products;

use std::{net::SocketAddr, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    middleware::from_fn_with_state,
    routing::{get, post, put},
};
use clap::Parser;
use cofferdam::{Cache, Redis, http::CacheLayer};
use sqlx::PgPool;
use tokio::net::TcpListener;

use crate::{accounts::User, products::Product};

/// A shop behind the cache.
#[derive(Parser)]
struct Options {
    /// The address to listen on, such as 127.0.0.1:3000
    #[arg(long)]
    listen: SocketAddr,
    /// A PostgreSQL database, in which the shop makes its tables
    #[arg(long, value_name = "URL")]
    database: String,
    /// The Redis that the shop's processes share
    #[arg(long, value_name = "URL")]
    redis: String,
}

#[derive(Clone)]
struct Shop {
    db: PgPool,
    products: Cache<i64, Product>,
    pages: CacheLayer,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let options = Options::parse();
    let monitoring = monitoring::routes()?;
    let db = PgPool::connect(&options.database)
        .await
        .context("can't connect to --database")?;
    sqlx::raw_sql(include_str!("schema.sql"))
        .execute(&db)
        .await
        .context("can't make the tables")?;
    let redis = Redis::connect(&options.redis).await?;

    let products = products::cache(&db, &redis).await?;
    let pages = CacheLayer::builder("pages")
        .redis(&redis)
        .ttl(Duration::from_secs(60))
        .budget(products.budget())
        .gate(&products, |request| {
            request.uri.path().strip_prefix("/products/")?.parse().ok()
        })
        .identity(|request| request.extensions.get::<User>().map(|user| user.name.clone()))
        .build()
        .await?;
    let shop = Shop { db, products, pages };

    let listener = TcpListener::bind(options.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let interrupted = async { _ = tokio::signal::ctrl_c().await };
    axum::serve(listener, routes(&shop).merge(monitoring.with_state(shop.clone())))
        .with_graceful_shutdown(interrupted)
        .await?;
    let (products, pages) = tokio::join!(shop.products.close(), shop.pages.close());
    Ok(products.and(pages)?)
}

fn routes(shop: &Shop) -> Router {
    Router::new()
        .route("/account", get(accounts::page).layer(shop.pages.clone()))
        .route("/logout", post(accounts::log_out))
        .route("/api/products", post(products::create))
        .route("/api/products/{id}", put(products::update))
        // It guards the routes above, from outside the cache: a hit skips all that is inside.
        .route_layer(from_fn_with_state(shop.clone(), accounts::require_session))
        .route("/products/{id}", get(products::page).layer(shop.pages.clone()))
        .route("/api/products/{id}", get(products::read))
        .route("/signup", post(accounts::sign_up))
        .route("/login", post(accounts::log_in))
        .with_state(shop.clone())
}
