//! Only a whole page is stored, and nothing else is held up.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, to_bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::common::*;

both_ways!(
    the_first_bytes_of_a_stream_arrive_while_it_goes_on,
    an_upgrade_passes_through,
    a_body_over_the_limit_arrives_whole_and_is_not_stored,
    a_body_that_breaks_off_is_not_stored,
    no_partial_answer_becomes_the_page,
    a_hit_copies_no_body,
);
without_redis!(
    an_endless_body_is_read_no_further_than_the_limit_ahead_of_its_client,
    a_slow_body_does_not_time_its_waiters_out_and_is_stored_in_the_end,
);

fn chunks(chunks: impl futures_util::Stream<Item = &'static str> + Send + 'static) -> Body {
    Body::from_stream(chunks.map(Ok::<_, io::Error>))
}

pub fn unending() -> Body {
    chunks(stream::iter(["first"]).chain(stream::pending()))
}

async fn first_bytes(response: Response) -> Bytes {
    patiently("bytes arrive", response.into_body().into_data_stream().next())
        .await
        .unwrap()
        .unwrap()
}

async fn the_first_bytes_of_a_stream_arrive_while_it_goes_on(world: World) {
    let site = world
        .site(defaults, |request, _| {
            ([("content-type", request.uri.path()[1..].to_owned())], unending())
        })
        .await;
    for target in ["/text/event-stream", "/text/plain"].repeat(2) {
        let response = site.open(request("GET", target, &[])).await;
        assert_eq!(first_bytes(response).await, "first");
    }
    assert_eq!(world.db.queries(), 4);
}

async fn an_upgrade_passes_through(world: World) {
    let switch = |request: &Parts, _| match request.headers.contains_key("upgrade") {
        true => StatusCode::SWITCHING_PROTOCOLS,
        false => StatusCode::OK,
    };
    let site = world
        .site(defaults, move |request, call| {
            ([("cache-control", "public")], switch(request, call))
        })
        .await;
    for _ in 0..2 {
        let reply = site
            .get("/", &[("connection", "upgrade"), ("upgrade", "websocket")])
            .await;
        assert_eq!((reply.status, reply.cache_status()), (101, "fwd=bypass"));
        assert_eq!(site.get("/", &[]).await.status, 200);
    }
    assert_eq!(world.db.queries(), 3);
}

async fn a_body_over_the_limit_arrives_whole_and_is_not_stored(world: World) {
    let script = |request: &Parts, _| {
        let length = request.uri.query().unwrap().parse().unwrap();
        match request.uri.path() {
            "/sized" => Body::from("x".repeat(length)),
            _ => chunks(stream::repeat("x").take(length)),
        }
    };
    let site = world.site(|settings| settings.max_body_bytes(100), script).await;
    for path in ["/sized", "/streamed"] {
        for (length, calls) in [(100, 1), (101, 2), (500, 2)] {
            let before = world.db.queries();
            for _ in 0..2 {
                assert_eq!(text(&site, &format!("{path}?{length}")).await, "x".repeat(length));
            }
            assert_eq!(world.db.queries() - before, calls, "{path} {length}");
        }
    }
}

async fn a_body_that_breaks_off_is_not_stored(world: World) {
    let script = |request: &Parts, call| {
        let half = || stream::iter(["half"]);
        match request.uri.path() {
            _ if call % 2 == 0 => "whole".into_response(),
            "/fails" => {
                Body::from_stream(stream::iter([Ok("half"), Err(io::Error::other("lost"))])).into_response()
            }
            "/panics" => {
                chunks(half().chain(stream::poll_fn(|_| panic!("as the test asked")))).into_response()
            }
            _ => ([("content-length", "5")], chunks(half())).into_response(),
        }
    };
    let site = world.site(defaults, script).await;
    for target in ["/fails", "/panics", "/short"] {
        let body = to_bytes(site.open(request("GET", target, &[])).await.into_body(), 100).await;
        assert_eq!(body.is_ok(), target == "/short");
        assert_eq!(text(&site, target).await, "whole");
    }
}

async fn no_partial_answer_becomes_the_page(world: World) {
    let script = |request: &Parts, _| {
        let (status, body) = match header_of(request, "user-agent").parse() {
            Ok(status) => (status, "error"),
            _ if request.method == "HEAD" => (StatusCode::OK, ""),
            _ if request.headers.contains_key("if-none-match") => (StatusCode::NOT_MODIFIED, ""),
            _ if request.headers.contains_key("range") => (StatusCode::PARTIAL_CONTENT, "wh"),
            _ => (StatusCode::OK, "whole"),
        };
        (status, [("etag", "\"1\"")], body)
    };
    let [a, b] = pair(&world, defaults, script).await;
    for (method, header, status) in [
        ("HEAD", HARMLESS, 200),
        ("GET", ("if-none-match", "\"1\""), 304),
        ("GET", ("range", "bytes=0-1"), 206),
        ("GET", ("user-agent", "500"), 500),
        ("GET", ("user-agent", "429"), 429),
    ] {
        let target = format!("/{status}");
        assert_eq!(a.send(method, &target, &[header]).await.status, status);
        for site in [&b, &a] {
            let reply = site.get(&target, &[]).await;
            assert_eq!((reply.status, reply.text()), (200, "whole"), "after a {status}");
        }
    }
}

async fn a_hit_copies_no_body(world: World) {
    let [a, b] = pair(&world, defaults, |_, _| vec![7u8; 1 << 20]).await;
    a.get("/", &[]).await;
    for site in [a, b] {
        let hit = async || first_bytes(site.open(request("GET", "/", &[])).await).await;
        let (one, other) = (hit().await, hit().await);
        assert_eq!((one.as_ptr(), one.len()), (other.as_ptr(), 1 << 20));
    }
}

async fn an_endless_body_is_read_no_further_than_the_limit_ahead_of_its_client(world: World) {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let script = move |_: &_, _| {
        let counter = counter.clone();
        chunks(stream::repeat("x").then(move |chunk| {
            counter.fetch_add(1, Ordering::Relaxed);
            async move {
                sleep(MILLISECOND).await;
                chunk
            }
        }))
    };
    let site = world.site(|settings| settings.max_body_bytes(100), script).await;
    let response = site.open(request("GET", "/", &[])).await;
    sleep(60 * SECOND).await;
    assert_eq!(made.load(Ordering::Relaxed), 101);
    assert_eq!(
        response.into_body().into_data_stream().take(1000).count().await,
        1000
    );
}

async fn a_slow_body_does_not_time_its_waiters_out_and_is_stored_in_the_end(world: World) {
    let slow = || {
        chunks(stream::repeat("x").take(12).then(async |chunk| {
            sleep(SECOND).await;
            chunk
        }))
    };
    let site = world
        .site(defaults, move |_, _| ([("content-length", "12")], slow()))
        .await;
    let (hold, leader) = held(&world, &site, "/", &[]).await;
    let waiters = waiters(&site, &[HARMLESS; 3]).await;
    hold.release();
    for reply in replies(waiters.into_iter().chain([leader])).await {
        assert_eq!(reply.text(), "x".repeat(12));
    }
    sleep(SECOND).await;
    assert_eq!(site.get("/", &[]).await.cache_status(), "hit");
}
