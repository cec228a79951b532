//! One small site behind each cache, and behind none.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    http::{StatusCode, header},
    routing::get,
};
use cofferdam::{Redis, http::CacheLayer};
use hitbox::{Config, policy::PolicyConfig};
use hitbox_backend::format::BincodeFormat;
use hitbox_http::{
    extractors::{Method, path::PathExtractor},
    predicates::{NeutralRequestPredicate, NeutralResponsePredicate, response::StatusCodePredicate},
};
use hitbox_moka::MokaBackend;

use crate::contenders::{CAPACITY, TTL};

pub const UNCACHED: &str = "no cache";

/// Of the cacheable routes' handlers.
pub static CALLS: AtomicU64 = AtomicU64::new(0);

pub async fn all(redis: &str) -> Result<[(&'static str, Router); 4]> {
    let ttl: Duration = TTL * 10;
    let ours = CacheLayer::builder("pages")
        .redis(&Redis::connect(redis).await?)
        .ttl(ttl)
        .build()
        .await?;
    let config = Config::builder()
        .request_predicate(NeutralRequestPredicate::new())
        .response_predicate(NeutralResponsePredicate::new().status_code(StatusCode::OK))
        .extractor(Method::new().path("/{size}/{id}"))
        .policy(PolicyConfig::builder().ttl(ttl).build())
        .build();
    let backend = MokaBackend::builder()
        .max_entries(CAPACITY)
        .value_format(BincodeFormat)
        .build();
    Ok([
        ("cofferdam", site().layer(ours)),
        (
            "axum-response-cache",
            site().layer(axum_response_cache::CacheLayer::with_lifespan(ttl)),
        ),
        (
            "hitbox",
            site().layer(
                hitbox_tower::Cache::builder()
                    .backend(backend)
                    .config(config)
                    .build(),
            ),
        ),
        (UNCACHED, site()),
    ])
}

/// Its handlers do no work.
fn site() -> Router {
    let page = |bytes: usize| {
        let body = Bytes::from(vec![b'x'; bytes]);
        get(async move || {
            CALLS.fetch_add(1, Relaxed);
            ([(header::CONTENT_TYPE, "text/html")], body)
        })
    };
    // The peers read no `Cache-Control`, so it takes a status to keep them from storing it.
    let uncacheable = get(async || {
        (
            StatusCode::FOUND,
            [(header::CACHE_CONTROL, "no-store")],
            "elsewhere",
        )
    });
    Router::new()
        .route("/small/{id}", page(2 << 10))
        .route("/large/{id}", page(1 << 20))
        .route("/never/{id}", uncacheable)
        .with_state(())
}
