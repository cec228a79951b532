//! RFC 9111, sections 3.2 and 4.3: validating a stored response with the handler.

use crate::stage::{GET, Stage, wait};

const MODIFIED: &str = "Sat, 01 Jan 2000 00:00:00 GMT";
const TAGGED: &str = "200 | max-age=10 | etag: \"a\"";

/// Section 4.3.1.
#[tokio::test(start_paused = true)]
async fn validation_sends_both_validators_and_the_headers_that_chose_the_page() {
    let stage = Stage::new(&format!(
        "200 | no-cache | etag: W/\"a\" | last-modified: {MODIFIED} | vary: a"
    ))
    .await;
    stage.send("GET /page | a: 1").await;
    wait(1).await;
    stage.send("GET /page | a: 1").await;
    let asked = ["if-none-match", "if-modified-since", "a"].map(|name| stage.asked(name).unwrap());
    assert_eq!(asked, ["W/\"a\"", MODIFIED, "1"]);

    stage.send("GET /page | a: 2").await;
    assert_eq!(stage.asked("if-none-match"), None);
}

/// Section 4.3.2.
#[tokio::test(start_paused = true)]
async fn a_304_for_the_caches_tag_reaches_only_a_client_with_that_tag() {
    for (tag, expected) in [("\"a\"", (304, "")), ("\"b\"", (200, "call 1"))] {
        let stage = Stage::primed(TAGGED).await.later(10, "304 | etag: \"a\"").await;
        let reply = stage.send(&format!("{GET} | if-none-match: {tag}")).await;
        assert_eq!((reply.status, reply.text()), expected);
    }
}

/// Section 4.3.3.
#[tokio::test(start_paused = true)]
async fn a_full_response_to_a_validation_is_used_and_replaces_the_page() {
    for (answer, next) in [
        ("200 | etag: \"b\"", "call 2"),
        ("404", "call 2"),
        ("200 | no-store", "call 3"),
    ] {
        let stage = Stage::primed(TAGGED).await.later(10, answer).await;
        assert_eq!(
            [stage.send(GET).await.text(), stage.send(GET).await.text()],
            ["call 2", next],
            "{answer}"
        );
    }
}

/// Sections 3.2 and 4.3.4.
#[tokio::test(start_paused = true)]
async fn a_304_updates_the_headers_except_those_of_the_body_and_the_connection() {
    let stage = Stage::primed(&format!("{TAGGED} | age: 5 | kept: 1 | changed: 1 | changed: 2")).await;
    let update = "304 | max-age=50 | changed: 3 | added: 4 | content-length: 0 | content-encoding: br";
    let stage = stage
        .later(10, &format!("{update} | connection: hop | hop: 5"))
        .await;
    let validated = stage.send(GET).await;
    wait(20).await;
    let hit = stage.send(GET).await;
    assert_eq!(
        (stage.calls(), hit.header("age"), hit.header("hop")),
        (2, Some("20"), None)
    );
    for reply in [validated, hit] {
        assert_eq!((reply.status, reply.text()), (200, "call 1"));
        assert_eq!(Vec::from_iter(reply.headers.get_all("changed")), ["3"]);
        let headers = ["kept", "added", "content-length", "content-encoding"].map(|name| reply.header(name));
        assert_eq!(headers, [Some("1"), Some("4"), Some("6"), None]);
    }
}

/// Sections 3 and 4.3.4.
#[tokio::test(start_paused = true)]
async fn a_304_can_make_the_page_unstorable() {
    for update in [
        "304 | no-store",
        "304 | private",
        "304 | set-cookie: a=1",
        "304 | vary: *",
    ] {
        let stage = Stage::primed(TAGGED).await.later(10, update).await;
        assert_eq!(stage.send(GET).await.text(), "call 1");
        assert_eq!(
            stage.later(0, "200").await.send(GET).await.text(),
            "call 3",
            "{update}"
        );
    }
}

/// Section 4.3.4.
#[tokio::test(start_paused = true)]
async fn a_304_with_other_validators_updates_nothing_and_ends_the_page() {
    let (old, new) = (
        format!("last-modified: {MODIFIED}"),
        "last-modified: Sun, 02 Jan 2000 00:00:00 GMT",
    );
    for (stored, said, matches) in [
        ("etag: \"a\"", "etag: \"a\"", true),
        ("etag: \"a\"", "etag: W/\"a\"", true),
        ("etag: W/\"a\"", "etag: W/\"a\"", true),
        (&old, &*old, true),
        ("etag: \"a\"", "etag: \"b\"", false),
        ("etag: W/\"a\"", "etag: W/\"b\"", false),
        ("etag: W/\"a\"", "etag: \"a\"", false),
        ("etag: unquoted", "etag: other", false),
        (&old, new, false),
        (&old, "etag: \"b\"", false),
    ] {
        let stage = Stage::primed(&format!("200 | max-age=10 | {stored}")).await;
        let stage = stage.later(10, &format!("304 | {said} | added: 1")).await;
        assert_eq!(
            stage.send(GET).await.header("added").is_some(),
            matches,
            "`{stored}`, `{said}`"
        );
        let stage = stage.later(0, "200").await;
        assert_eq!(stage.reuses(GET).await, matches, "`{stored}`, `{said}`");
        if !matches {
            assert_eq!(
                [stage.asked("if-none-match"), stage.asked("if-modified-since")],
                [None, None]
            );
        }
    }
}

/// Section 4.3.5.
#[tokio::test(start_paused = true)]
async fn a_forwarded_head_that_shows_a_change_ends_the_page() {
    for (head, is_kept) in [
        ("200 | etag: \"a\"", true),
        ("200 | etag: \"b\"", false),
        ("200 | etag: \"a\" | content-length: 99", false),
        ("503 | etag: \"b\"", true),
    ] {
        let stage = Stage::primed_with(|layer| layer.honour_client_no_cache(true), TAGGED).await;
        let stage = stage.later(1, head).await;
        stage.send("HEAD /page | no-cache").await;
        assert_eq!(stage.later(0, "200").await.reuses(GET).await, is_kept, "{head}");
    }
}
