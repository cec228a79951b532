//! RFC 9111, section 3: storing responses.

use std::io;

use axum::{body::Body, http::HeaderMap};
use futures_util::stream;
use http_body_util::BodyExt;

use crate::stage::{GET, Stage, assert_lifetimes, assert_never_reused};
use support::World;
use support::site::request;

/// Section 3.
#[tokio::test(start_paused = true)]
async fn only_the_response_to_a_get_is_stored() {
    for method in ["HEAD", "POST", "PUT", "DELETE", "OPTIONS", "TRACE", "BREW"] {
        let stage = Stage::new("200 | public, max-age=60").await;
        stage.send(&format!("{method} /page")).await;
        assert_eq!(stage.send(GET).await.text(), "call 2", "{method}");
    }
}

/// Sections 3, 3.3 and 3.4.
#[tokio::test(start_paused = true)]
async fn interim_partial_and_not_modified_responses_are_not_stored() {
    let partial = "206 | max-age=60 | content-range: bytes 0-5/100";
    assert_never_reused(&["103 | max-age=60", partial, "304 | max-age=60"]).await;
}

/// Section 3.
#[tokio::test(start_paused = true)]
async fn a_stated_lifetime_makes_other_statuses_storable() {
    for status in [201, 299, 302, 307, 400, 403, 499, 500, 503, 599] {
        assert_lifetimes(&[(&format!("{status} | max-age=60"), 60), (&format!("{status}"), 0)]).await;
    }
}

/// Section 3.1.
#[tokio::test(start_paused = true)]
async fn every_header_is_stored_with_its_lines_in_order() {
    let answer =
        "200 | max-age=60, novel=\"a, b\" | x-novel: 2 | x-novel: 1 | content-type: a/b | link: </a>";
    let stage = Stage::new(answer).await;
    let (mut first, mut second) = (stage.send(GET).await.headers, stage.send(GET).await.headers);
    for added in ["age", "cache-status"] {
        first.remove(added);
        second.remove(added);
    }
    assert_eq!((stage.calls(), &first), (1, &second));
    assert_eq!(Vec::from_iter(second.get_all("x-novel")), ["2", "1"]);
}

/// Section 3.1.
#[tokio::test(start_paused = true)]
async fn headers_of_one_connection_or_proxy_are_not_stored() {
    let of_a_hop = [
        "connection",
        "x-hop",
        "keep-alive",
        "proxy-connection",
        "te",
        "upgrade",
    ];
    let of_a_proxy = [
        "proxy-authenticate",
        "proxy-authentication-info",
        "proxy-authorization",
    ];
    for name in of_a_hop.into_iter().chain(of_a_proxy) {
        let stage = Stage::primed(&format!(
            "200 | max-age=60 | connection: close, X-Hop | {name}: x"
        ))
        .await;
        let reply = stage.send(GET).await;
        assert_eq!((reply.text(), reply.header(name)), ("call 1", None), "{name}");
    }
}

/// Sections 3.1 and 3.3.
#[tokio::test(start_paused = true)]
async fn a_body_that_is_cut_short_or_has_trailers_is_not_stored() {
    let failing = || Body::from_stream(stream::iter([Ok("abc"), Err(io::Error::other("reset"))]));
    let short = || Body::from_stream(stream::iter([io::Result::Ok("abc")]));
    let trailed = || Body::new(Body::from("abcdef").with_trailers(async { Some(Ok(HeaderMap::new())) }));
    for (index, body) in [failing, short, trailed].into_iter().enumerate() {
        let world = World::without_redis().await;
        let site = world
            .site(|layer| layer, move |_, _| ([("content-length", "6")], body()))
            .await;
        for _ in 0..2 {
            let _ = site
                .open(request("GET", "/page", &[]))
                .await
                .into_body()
                .collect()
                .await;
        }
        assert_eq!(world.db.queries(), 2, "body {index}");
    }
}

/// Section 3.5. `must-revalidate` would allow it too, but is too often set on personal pages.
#[tokio::test(start_paused = true)]
async fn the_response_to_an_authorized_request_is_reused_only_if_it_says_so() {
    for (answer, is_shared) in [
        ("200", false),
        ("200 | max-age=60", false),
        ("200 | max-age=60, must-revalidate", false),
        ("200 | max-age=60, public", true),
        ("200 | s-maxage=60", true),
    ] {
        for next in [
            GET,
            "GET /page | authorization: Bearer a",
            "GET /page | authorization: Bearer b",
        ] {
            let stage = Stage::new(answer).await;
            stage.send("GET /page | authorization: Bearer a").await;
            assert_eq!(stage.reuses(next).await, is_shared, "`{answer}` for `{next}`");
        }
    }
}
