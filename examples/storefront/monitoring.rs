//! `/metrics` and `/health`. In production, keep them from the public.

use std::time::Duration;

use axum::{Json, Router, extract::State, routing::get};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder};
use serde_json::{Value, json};

use crate::Shop;

const SECONDS: [f64; 10] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0];

/// Also installs the program's recorder.
pub fn routes() -> Result<Router<Shop>, BuildError> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&SECONDS)?
        .install_recorder()?;
    // The recorder keeps each sample until this or a scrape sorts it into a bucket.
    let kept = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            kept.run_upkeep();
        }
    });
    Ok(Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .route("/health", get(health)))
}

/// Always a 200: without Redis every process is unhealthy at once, and all of them still serve.
async fn health(State(Shop { products, pages, .. }): State<Shop>) -> Json<Value> {
    let healthy = products.health().is_healthy() && pages.health().is_healthy();
    Json(json!({ "healthy": healthy, "products": products.stats(), "pages": pages.stats() }))
}
