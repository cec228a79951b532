//! HTTP hits, in process and over a socket.

mod apps;
pub mod browsers;

use std::{hint::black_box, sync::atomic::Ordering::Relaxed, time::Instant};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::Body,
    http::{HeaderMap, HeaderName, HeaderValue, Request, Uri},
    serve::ListenerExt,
};
use http_body_util::BodyExt;
use tokio::{net::TcpListener, process::Command};
use tower::Service;

use crate::compare::{compare, trial};

type Headers = &'static [(&'static str, &'static str)];

const BROWSER: Headers = &[
    ("host", "shop.example"),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    ),
    (
        "accept",
        "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    ),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9"),
    ("referer", "https://shop.example/"),
    ("sec-fetch-dest", "document"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-site", "same-origin"),
    ("sec-ch-ua-platform", "\"Linux\""),
    ("upgrade-insecure-requests", "1"),
    ("x-forwarded-for", "192.0.2.7"),
    ("x-forwarded-proto", "https"),
    ("x-request-id", "0b5c1c9e-6f0a-4c53-9d7e-3f1f5f6b2a10"),
];
const PLAIN: Headers = BROWSER.split_at(1).0;

#[derive(Clone, Copy)]
struct Case {
    route: &'static str,
    pages: usize,
    requests: usize,
    headers: Headers,
}

pub async fn in_process(redis: &str) -> Result<()> {
    let small = Case {
        route: "small",
        pages: 100,
        requests: 100_000,
        headers: PLAIN,
    };
    let cases = [
        ("2 KB", small),
        (
            "2 KB, a browser's headers",
            Case {
                headers: BROWSER,
                ..small
            },
        ),
        (
            "1 MB",
            Case {
                route: "large",
                pages: 10,
                requests: 1_000,
                ..small
            },
        ),
        (
            "uncacheable",
            Case {
                route: "never",
                requests: 30_000,
                ..small
            },
        ),
    ];
    let entrants = apps::all(redis).await?.map(|(name, app)| {
        let round = async move |case: Case| {
            request(
                app.clone(),
                Case {
                    requests: case.pages * 10,
                    ..case
                },
            )
            .await?;
            let (calls, began) = (apps::CALLS.load(Relaxed), Instant::now());
            request(app.clone(), case).await?;
            let took = began.elapsed();
            ensure!(
                name == apps::UNCACHED || apps::CALLS.load(Relaxed) == calls,
                "some requests missed"
            );
            Ok(vec![took.as_nanos() as f64 / case.requests as f64])
        };
        (name, trial(round))
    });
    compare(
        "A request through an axum router, with its body read",
        &[("ns", 0)],
        &cases,
        &entrants,
    )
    .await
}

async fn request(mut app: Router, case: Case) -> Result<()> {
    let uris = (0..case.pages)
        .map(|id| format!("/{}/{id}", case.route).parse())
        .collect::<Result<Vec<Uri>, _>>()?;
    let line = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    let headers: HeaderMap = case.headers.iter().map(line).collect();
    for uri in uris.iter().cycle().take(case.requests) {
        let mut request = Request::new(Body::empty());
        (*request.uri_mut(), *request.headers_mut()) = (uri.clone(), headers.clone());
        let mut body = app.call(request).await?.into_body();
        while let Some(frame) = body.frame().await {
            black_box(frame?);
        }
    }
    Ok(())
}

pub async fn over_a_socket(redis: &str) -> Result<()> {
    let mut entrants = Vec::new();
    for (name, app) in apps::all(redis).await? {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).into_future());
        entrants.push((
            name,
            trial(async move |route: &str| wrk(&format!("http://{address}/{route}/1")).await),
        ));
    }
    let cases = [("2 KB", "small"), ("1 MB", "large")];
    compare(
        "wrk with 64 connections",
        &[("thousands a second", 1)],
        &cases,
        &entrants,
    )
    .await
}

async fn wrk(url: &str) -> Result<Vec<f64>> {
    let output = Command::new("wrk")
        .args(["-t1", "-c64", "-d1s", url])
        .output()
        .await
        .context("install wrk")?;
    let report = String::from_utf8(output.stdout)?;
    ensure!(!report.contains("Non-2xx"), "some requests failed: {report}");
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .context("wrk gave no rate")?;
    Ok(vec![rate.trim().parse::<f64>()? / 1e3])
}
