//! Scripts and crowds that several of these tests use.

pub use axum::http::request::Parts;
use axum::response::IntoResponse;
use cofferdam::http::Builder;
use futures_util::future::try_join_all;
use tokio::task::JoinHandle;

use support::database::Hold;
pub use support::site::*;
pub use support::*;

pub fn defaults(settings: Builder) -> Builder {
    settings
}

/// A page that tells which call of the handler made it.
pub fn numbered(_: &Parts, call: usize) -> String {
    call.to_string()
}

pub fn header_of(request: &Parts, name: &str) -> String {
    request
        .headers
        .get(name)
        .map_or("none", |value| value.to_str().unwrap())
        .to_owned()
}

pub async fn text(site: &Site, target: &str) -> String {
    site.get(target, &[]).await.text().to_owned()
}

/// Two instances that share their work. Without Redis, that takes clones of one.
pub async fn pair<R: IntoResponse>(
    world: &World,
    adjust: impl Fn(Builder) -> Builder,
    script: impl Fn(&Parts, usize) -> R + Clone + Send + Sync + 'static,
) -> [Site; 2] {
    let first = world.site(&adjust, script.clone()).await;
    [
        first.clone(),
        if world.has_redis() {
            world.site(&adjust, script).await
        } else {
            first
        },
    ]
}

/// A request whose handler has made its response, and is held.
pub async fn held(
    world: &World,
    site: &Site,
    target: &str,
    headers: Headers<'_>,
) -> (Hold, JoinHandle<Reply>) {
    let mut hold = world.db.hold();
    let leader = site.spawn_get(target, headers);
    hold.reached().await;
    (hold, leader)
}

/// Sends a request for `/` with each of these headers, and waits until all wait for a held handler.
pub async fn waiters(site: &Site, headers: &[(&str, &str)]) -> Vec<JoinHandle<Reply>> {
    let joined = site.layer.stats().coalesced + headers.len() as u64;
    let waiters = headers
        .iter()
        .map(|header| site.spawn_get("/", &[*header]))
        .collect();
    until("all have joined", async || site.layer.stats().coalesced >= joined).await;
    waiters
}

/// One that sets no request apart.
pub const HARMLESS: (&str, &str) = ("user-agent", "test");

pub async fn replies(clients: impl IntoIterator<Item = JoinHandle<Reply>>) -> Vec<Reply> {
    patiently("all are answered", try_join_all(clients))
        .await
        .unwrap()
}

/// The names of the keys in Redis that match.
pub fn keys(world: &World, pattern: &str) -> Vec<String> {
    world
        .servers()
        .on_masters::<Vec<String>>(&["KEYS", pattern])
        .concat()
}
