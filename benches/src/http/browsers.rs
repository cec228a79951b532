//! The hit ratio of pages that are not `public`, under browsers that differ in what they accept.
//!
//! The traffic is synthetic: the browsers' default headers, in shares that are our own estimate.

use std::time::Duration;

use anyhow::Result;
use axum::{Router, body::Body, http::Request, routing::get};
use cofferdam::http::CacheLayer;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rand_distr::Zipf;
use tower::ServiceExt;

use crate::compare::print_row;

#[derive(Clone, Copy)]
enum Client {
    Chromium,
    Safari,
    Firefox,
    Script,
}

const CLIENTS: [(Client, u32); 4] = [
    (Client::Chromium, 72),
    (Client::Safari, 18),
    (Client::Firefox, 5),
    (Client::Script, 5),
];

/// A visitor's first language. A quarter of them list a second.
#[rustfmt::skip]
const LOCALES: [(&str, u32); 20] = [
    ("en-US", 45), ("en-GB", 10), ("de-DE", 6), ("fr-FR", 5), ("es-ES", 4), ("pt-BR", 4), ("zh-CN", 4),
    ("en-IN", 3), ("ja-JP", 3), ("en-CA", 2), ("en-AU", 2), ("es-MX", 2), ("it-IT", 2), ("ru-RU", 2),
    ("nl-NL", 1), ("pl-PL", 1), ("tr-TR", 1), ("ko-KR", 1), ("sv-SE", 1), ("id-ID", 1),
];

pub async fn hit_ratio() -> Result<()> {
    println!("\nHits in one lifetime, in percent, under a mix of browsers and languages");
    print_row("", ["by default", "one language", "both harmless"]);
    for (pages, requests) in [(1, 10_000), (100, 100_000), (1_000, 100_000), (1_000, 1_000_000)] {
        let mut cells = Vec::new();
        for harmless in [&[][..], &["accept-language"], &["accept", "accept-language"]] {
            cells.push(format!("{:.1}", measure(pages, requests, harmless).await?));
        }
        print_row(&format!("{pages} pages, {requests} requests"), cells);
    }
    Ok(())
}

async fn measure(pages: u32, requests: u32, harmless: &[&str]) -> Result<f64> {
    let layer = CacheLayer::builder("pages")
        .ttl(Duration::from_secs(3600))
        .harmless_headers(harmless);
    let layer = layer.build().await?;
    let app = Router::new()
        .route("/{id}", get(async || "a page"))
        .layer(layer.clone())
        .with_state(());
    let (mut random, popularity) = (StdRng::seed_from_u64(1), Zipf::new(f64::from(pages), 1.0)?);
    for _ in 0..requests {
        let mut request = Request::get(format!("/{}", random.sample(popularity)));
        for (name, value) in headers(&mut random)? {
            request = request.header(name, value);
        }
        app.clone().oneshot(request.body(Body::empty())?).await?;
    }
    Ok(100.0 * layer.stats().l1_hits as f64 / f64::from(requests))
}

fn headers(random: &mut StdRng) -> Result<Vec<(&'static str, String)>> {
    let client = CLIENTS.choose_weighted(random, |(_, share)| *share)?.0;
    let count = if random.random_bool(0.25) { 2 } else { 1 };
    let mut tags = Vec::new();
    for _ in 0..count {
        let locale = LOCALES.choose_weighted(random, |(_, share)| *share)?.0;
        tags.extend(
            [locale, &locale[..2]]
                .into_iter()
                .filter(|tag| !tags.contains(tag))
                .collect::<Vec<_>>(),
        );
    }
    let html = "text/html,application/xhtml+xml,application/xml;q=0.9";
    let (accept, step) = match client {
        Client::Chromium => {
            let rest = "image/avif,image/webp,image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7";
            (format!("{html},{rest}"), 0.1)
        }
        Client::Safari => {
            tags.truncate(2);
            (format!("{html},*/*;q=0.8"), 0.1)
        }
        Client::Firefox => (format!("{html},*/*;q=0.8"), 1.0 / tags.len() as f64),
        Client::Script => return Ok(vec![("accept", "*/*".into())]),
    };
    let weighted = tags.iter().zip(0..).map(|(tag, rank)| match rank {
        0 => tag.to_string(),
        _ => format!("{tag};q={:.1}", 1.0 - step * f64::from(rank)),
    });
    Ok(vec![
        ("accept", accept),
        ("accept-language", weighted.collect::<Vec<_>>().join(",")),
    ])
}
