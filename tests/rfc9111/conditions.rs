//! RFC 9111, section 4.3.2: a client's conditions and ranges, on a stored response.

use crate::stage::{GET, Stage};

const BEFORE: &str = "Fri, 31 Dec 1999 23:59:59 GMT";
const MODIFIED: &str = "Sat, 01 Jan 2000 00:00:00 GMT";
const AFTER: &str = "Sat, 01 Jan 2000 00:00:01 GMT";

async fn stored() -> Stage {
    Stage::primed(&format!(
        "200 | max-age=60 | etag: \"a\" | last-modified: {MODIFIED}"
    ))
    .await
}

#[tokio::test(start_paused = true)]
async fn tags_are_compared_weakly_and_come_before_dates() {
    let stage = stored().await;
    for (conditions, status) in [
        ("if-none-match: \"a\"", 304),
        ("if-none-match: W/\"a\"", 304),
        ("if-none-match: \"b\", \"a\"", 304),
        ("if-none-match: \"b\" | if-none-match: \"a\"", 304),
        ("if-none-match: *", 304),
        ("if-none-match: \"A\"", 200),
        ("if-none-match: a", 200),
        (&format!("if-modified-since: {MODIFIED}"), 304),
        (&format!("if-modified-since: {AFTER}"), 304),
        (&format!("if-modified-since: {BEFORE}"), 200),
        ("if-modified-since: yesterday", 200),
        (&format!("if-none-match: \"b\" | if-modified-since: {AFTER}"), 200),
        (
            &format!("if-none-match: \"a\" | if-modified-since: {BEFORE}"),
            304,
        ),
    ] {
        for method in ["GET", "HEAD"] {
            assert_eq!(
                stage.send(&format!("{method} /page | {conditions}")).await.status,
                status,
                "{conditions}"
            );
        }
    }
    assert_eq!(stage.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn date_stands_in_for_last_modified() {
    let stage = Stage::primed(&format!("200 | date: {MODIFIED}")).await;
    for (since, status) in [(BEFORE, 200), (MODIFIED, 304)] {
        assert_eq!(
            stage
                .send(&format!("{GET} | if-modified-since: {since}"))
                .await
                .status,
            status
        );
    }
}

/// With RFC 9110, section 15.4.5.
#[tokio::test(start_paused = true)]
async fn a_304_has_the_headers_that_update_the_clients_copy() {
    let stage =
        Stage::new("200 | max-age=60 | etag: \"a\" | vary: a | expires: 0 | content-location: /a").await;
    let (whole, brief) = (
        stage.send(GET).await,
        stage.send("GET /page | if-none-match: \"a\"").await,
    );
    assert_eq!((brief.status, brief.text()), (304, ""));
    for name in [
        "cache-control",
        "content-location",
        "date",
        "etag",
        "expires",
        "vary",
    ] {
        assert_eq!(brief.headers[name], whole.headers[name]);
    }
}

#[tokio::test(start_paused = true)]
async fn conditions_do_not_apply_to_a_redirect_or_an_error() {
    for status in [301, 404] {
        let stage = Stage::primed(&format!("{status} | max-age=60 | etag: \"a\"")).await;
        assert_eq!(
            stage
                .send("GET /page | if-none-match: \"a\" | range: bytes=0-1")
                .await
                .status,
            status
        );
    }
}

#[tokio::test(start_paused = true)]
async fn conditions_that_are_for_the_origin_reach_it() {
    for (method, name, value) in [
        ("GET", "if-match", "\"b\""),
        ("GET", "if-unmodified-since", BEFORE),
        ("PUT", "if-none-match", "*"),
    ] {
        let stage = stored().await;
        let reply = stage.send(&format!("{method} /page | {name}: {value}")).await;
        assert_eq!(
            (reply.text(), stage.asked(name).as_deref()),
            ("call 2", Some(value))
        );
    }
}

/// With section 3.3, and RFC 9110, sections 13.1.5 and 14. The whole is always a right answer.
#[tokio::test(start_paused = true)]
async fn a_part_is_marked_as_one_and_needs_a_strong_match_of_if_range() {
    let (stage, whole) = (stored().await, (200, "call 1", None));
    for (range, expected) in [
        ("bytes=1-3", (206, "all", Some("bytes 1-3/6"))),
        ("bytes=5-", (206, "1", Some("bytes 5-5/6"))),
        ("bytes=-3", (206, "l 1", Some("bytes 3-5/6"))),
        ("bytes=5-99", (206, "1", Some("bytes 5-5/6"))),
        ("bytes=1-3 | if-range: \"a\"", (206, "all", Some("bytes 1-3/6"))),
        ("bytes=1-3 | if-range: \"b\"", whole),
        ("bytes=1-3 | if-range: W/\"a\"", whole),
        (&format!("bytes=1-3 | if-range: {AFTER}"), whole),
        ("bytes=1-3 | if-none-match: \"a\"", (304, "", None)),
        ("bytes=0-1,3-4", whole),
        ("bytes=3-1", whole),
        ("bytes=6-", whole),
        ("bytes=-0", whole),
        ("lines=1-3", whole),
    ] {
        let reply = stage.send(&format!("{GET} | range: {range}")).await;
        assert_eq!(
            (reply.status, reply.text(), reply.header("content-range")),
            expected,
            "{range}"
        );
    }
    assert_eq!(stage.calls(), 1);
}
