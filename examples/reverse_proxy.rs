//! The HTTP layer before any upstream server.
//!
//! ```sh
//! cargo run --release --example reverse_proxy -- --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000
//! ```

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, Uri, Version, header},
    response::Response,
};
use clap::Parser;
use cofferdam::{Redis, http::CacheLayer};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::net::TcpListener;

/// A caching reverse proxy.
#[derive(Parser)]
struct Options {
    /// The address to listen on, such as 127.0.0.1:8080
    #[arg(long)]
    listen: SocketAddr,
    /// The server to stand before, such as http://127.0.0.1:3000
    #[arg(long)]
    upstream: Uri,
    /// Share pages with other proxies through this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The lifetime of a response that states none, such as 30s [default: it is not stored]
    #[arg(long, value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// Requests a second that may reach the upstream
    #[arg(long)]
    rate_limit: Option<u32>,
    /// Let a client's no-cache or max-age force a request to the upstream
    #[arg(long)]
    honour_client_no_cache: bool,
    /// More request headers that no response depends on
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    harmless_headers: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let options = Options::parse();
    let upstream = options.upstream;
    ensure!(
        upstream.scheme_str() == Some("http") && upstream.path() == "/",
        "write --upstream as http://host:port"
    );

    let mut pages = CacheLayer::builder("proxy")
        .honour_client_no_cache(options.honour_client_no_cache)
        .harmless_headers(options.harmless_headers);
    if let Some(url) = options.redis {
        pages = pages.redis(&Redis::connect(url).await?);
    }
    if let Some(ttl) = options.ttl {
        pages = pages.ttl(ttl);
    }
    if let Some(rate) = options.rate_limit {
        pages = pages.rate_limit(rate);
    }

    let client = Client::builder(TokioExecutor::new()).build_http();
    let app = Router::new()
        .fallback(forward)
        .layer(pages.build().await?)
        .with_state((client, upstream));
    let listener = TcpListener::bind(options.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

async fn forward(
    State((client, upstream)): State<(Client<HttpConnector, Body>, Uri)>,
    mut request: Request,
) -> Result<Response, StatusCode> {
    let mut target = upstream.into_parts();
    target.path_and_query = request.uri().path_and_query().cloned();
    *request.uri_mut() = Uri::from_parts(target).map_err(|_| StatusCode::BAD_REQUEST)?;
    *request.version_mut() = Version::HTTP_11;
    end_hop(request.headers_mut());
    let mut response = client
        .request(request)
        .await
        .map_err(|_| StatusCode::BAD_GATEWAY)?;
    end_hop(response.headers_mut());
    Ok(response.map(Body::new))
}

/// Drops the headers that were about the last connection.
fn end_hop(headers: &mut HeaderMap) {
    let lines: Vec<_> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    let listed = lines
        .iter()
        .flat_map(|line| line.to_str())
        .flat_map(|line| line.split(','));
    for name in listed.chain(["connection", "keep-alive", "te", "upgrade"]) {
        headers.remove(name.trim());
    }
}
